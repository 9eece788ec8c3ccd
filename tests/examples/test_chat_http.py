"""What the chat example refuses, and what it makes safe to repeat."""

import json
import uuid

import httpx2
import pytest
import trio

from .chat_server import ChatServer

HELLO = {"text": "Hello", "client_id": "first"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ChatServer(tmp_path_factory.mktemp("chat")) as server:
        server.start()
        yield server


@pytest.fixture
def chat_url(server):
    return f"{server.url}/chats/{uuid.uuid4()}"


@pytest.fixture(scope="module")
def client():
    # Hypercorn drops a connection whose request it refused unread, so none is used twice.
    limits = httpx2.Limits(max_keepalive_connections=0)
    with httpx2.Client(trust_env=False, timeout=60, limits=limits) as client:
        yield client


def inputs_of(client, chat_url):
    with client.stream("GET", f"{chat_url}/events") as response:
        data = next(line for line in response.iter_lines() if line.startswith("data: "))
    turns = json.loads(data.removeprefix("data: "))["turns"]
    shown = [entry for turn in turns for entry in turn.get("items", []) + turn.get("pending", [])]
    return [entry["client_id"] for entry in shown if "client_id" in entry]


def test_other_origins_and_host_names_are_refused(server, client, chat_url):
    for headers, status in [
        ({"Host": f"elsewhere.example:{server.port}"}, 400),
        ({"Host": "localhost.example", "Origin": "http://localhost.example"}, 400),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ]:
        assert client.get(server.url, headers=headers).status_code == status
        assert client.get(f"{chat_url}/events", headers=headers).status_code == status
        assert client.post(f"{chat_url}/say", json=HELLO, headers=headers).status_code == status
    assert not list(server.data.glob(f"threads/{chat_url.rpartition('/')[2]}*"))

    own = {"Host": f"localhost:{server.port}", "Origin": f"http://localhost:{server.port}"}
    assert client.post(f"{chat_url}/say", json=HELLO, headers=own).status_code == 204


def test_bad_requests_are_refused_with_their_cause(server, client, chat_url):
    for action, body, status, cause in [
        ("say", b"\xff", 400, "not a valid Message"),
        ("say", b"[]", 400, "not a valid Message"),
        ("say", b'{"text": 1, "client_id": "a"}', 400, "text"),
        ("say", b'{"text": "", "client_id": "a"}', 400, "text"),
        ("stop", b"{}", 400, "turn_id"),
        ("answer", b'{"request_id": "a", "approve": "false"}', 400, "approve"),
        ("answer", b'{"request_id": "a", "approve": true}', 409, "not open"),
        ("say", b" " * (2**20 + 1), 413, "Too Large"),
    ]:
        response = client.post(f"{chat_url}/{action}", content=body)
        assert (response.status_code, cause in response.text) == (status, True), response.text
    assert inputs_of(client, chat_url) == []
    assert client.get(f"{server.url}/chats/not-an-id/events").status_code == 404


async def test_a_message_that_is_sent_many_times_at_once_arrives_once(client, chat_url):
    def send():
        assert client.post(f"{chat_url}/say", json=HELLO).status_code == 204

    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(trio.to_thread.run_sync, send)
    assert await trio.to_thread.run_sync(inputs_of, client, chat_url) == ["first"]
