"""TLS, proxies and many streams at once, through libcurl and through httpx2's own transport."""

import contextlib
import gzip
import socket
import ssl
from functools import partial
from urllib.parse import urlsplit

import pytest
import trio
import trustme

from codex_trio import TurnInterrupted, open_engine, open_thread
from codex_trio.providers import endpoint, pool

from ..loopback import CUT, DROP, Gate, Status, delta, frame, says
from .turns import Impatient, run_turn

REMOTE = "https://model.invalid/v1"


@pytest.fixture(autouse=True, params=["libcurl", "portable"])
def transport(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(pool, "_curl_client", pool._portable_client)


@pytest.fixture
def authority(monkeypatch, tmp_path):
    authority = trustme.CA()
    path = tmp_path / "autorit\N{LATIN SMALL LETTER E WITH ACUTE}.pem"
    authority.cert_pem.write_to_path(path)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    return authority


def certified(authority, name):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    return context


@contextlib.asynccontextmanager
async def proxy(handler):
    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(partial(trio.serve_tcp, handler, 0, host="127.0.0.1"))
        yield f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
        nursery.cancel_scope.cancel()


async def tunnel(server, client):
    async def copy(source, sink):
        with contextlib.suppress(trio.BrokenResourceError):
            async for data in source:
                await sink.send_all(data)
        nursery.cancel_scope.cancel()

    assert (await client.receive_some()).startswith(b"CONNECT model.invalid:443 ")
    port = int(server.url.split(":")[2].removesuffix("/v1"))
    async with await trio.open_tcp_stream("127.0.0.1", port) as onward:
        await client.send_all(b"HTTP/1.1 200 Connected\r\ncontent-type: text/html\r\n\r\n")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(copy, client, onward)
            nursery.start_soon(copy, onward, client)


async def test_a_trusted_server_is_reached_and_an_interrupt_hangs_up(serve, authority):
    gate = Gate()
    server = serve(says("Hello"), [delta("Half"), gate], tls=certified(authority, "127.0.0.1"))
    async with open_thread(model=Impatient(server.url)) as thread:
        assert (await thread.run("Hi")).text == "Hello"
        await thread.start_or_steer("Again")
        await gate.reached.wait()
        await thread.interrupt()
        await server.hung_up.wait()
    assert [request.connection for request in server.requests] == [0, 0]


@pytest.mark.parametrize("fault", ["authority", "name", "no setting"])
async def test_an_untrusted_server_is_sent_nothing(serve, authority, monkeypatch, fault):
    issuer = trustme.CA() if fault == "authority" else authority
    server = serve(says("Hi"), tls=certified(issuer, "a.test" if fault == "name" else "127.0.0.1"))
    if fault == "no setting":
        monkeypatch.delenv("SSL_CERT_FILE")
    outcome = await run_turn(model := Impatient(server.url))
    assert "has a certificate that is not trusted" in outcome.message
    assert (server.requests, model.waits) == ([], [None])


async def test_a_broken_certificate_setting_is_named(serve, authority, monkeypatch, tmp_path):
    server = serve(says("Hello"), tls=certified(authority, "127.0.0.1"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    assert "SSL_CERT_FILE" in (await run_turn(Impatient(server.url))).message


async def test_only_remote_hosts_go_through_a_proxy(serve, monkeypatch):
    server, proxy = serve(says("Direct")), serve(says("Proxied"))
    monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
    assert (await run_turn(Impatient(server.url))).text == "Direct"
    assert (await run_turn(Impatient("http://model.invalid/v1"))).text == "Proxied"


async def test_a_tunnels_answer_is_not_taken_for_the_servers(serve, authority, monkeypatch):
    server = serve(says("One"), DROP, says("Two"), tls=certified(authority, "model.invalid"))
    async with proxy(partial(tunnel, server)) as url:
        monkeypatch.setenv("HTTPS_PROXY", url)
        async with open_thread(model=Impatient(REMOTE)) as thread:
            assert [(await thread.run("Hi")).text for _ in range(2)] == ["One", "Two"]


async def test_a_proxy_that_refuses_is_named(monkeypatch):
    async def refuse(client):
        await client.receive_some()
        await client.send_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")

    async with proxy(refuse) as url:
        monkeypatch.setenv("HTTPS_PROXY", url)
        assert "through the proxy" in (await run_turn(Impatient(REMOTE))).message


@pytest.mark.parametrize(
    ("exempt", "answer"),
    [
        ("127.0.0.1", "Direct"),
        ("127.0.0.1:{port}", "Direct"),
        ("http://127.0.0.1", "Direct"),
        ("b\N{LATIN SMALL LETTER U WITH DIAERESIS}ro.invalid, *", "Direct"),
        ("127.0.0.1:1,https://127.0.0.1,*.invalid", "Proxied"),
    ],
)
async def test_no_proxy_is_read_as_people_write_it(serve, monkeypatch, exempt, answer):
    server, proxy = serve(says("Direct")), serve(says("Proxied"))
    monkeypatch.setattr(endpoint, "is_loopback", lambda host: False)
    monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
    monkeypatch.setenv("NO_PROXY", exempt.format(port=urlsplit(server.url).port))
    assert (await run_turn(Impatient(server.url))).text == answer


@pytest.mark.parametrize("address", ["http://me:hunter#2@127.0.0.1", "htp://me:hunter2@127.0.0.1"])
async def test_a_mistyped_proxy_is_named_without_its_password(monkeypatch, address):
    monkeypatch.setenv("HTTPS_PROXY", address)
    message = (await run_turn(Impatient(REMOTE))).message
    assert "proxy" in message
    assert "hunter" not in message


@pytest.mark.parametrize("transport", ["libcurl"], indirect=True)
async def test_a_proxy_that_is_down_is_named(monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{unheard.getsockname()[1]}")
        message = (await run_turn(Impatient(REMOTE))).message
    assert "through the proxy ([Errno 111] Connection refused)" in message


async def test_a_proxy_with_tls_is_trusted_as_a_server_is(serve, authority, monkeypatch):
    for issuer in (authority, trustme.CA()):
        proxy = serve(says("Proxied"), tls=certified(issuer, "127.0.0.1"))
        monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
        await run_turn(Impatient("http://model.invalid/v1"))
        assert len(proxy.requests) == (issuer is authority)


async def test_a_handshake_that_stalls_times_out():
    async with proxy(lambda client: trio.Event().wait()) as url:
        outcome = await run_turn(Impatient(url.replace("http", "https"), connect_timeout=0.05))
    assert "the connection timed out" in outcome.message


async def test_an_interim_head_is_skipped():
    async def answer(client):
        await client.receive_some()
        body = b"".join(map(frame, says("Hello")))
        await client.send_all(b"HTTP/1.1 103 Early Hints\r\ncontent-type: text/html\r\n\r\n")
        await client.send_all(
            b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        )
        async for _ in client:
            pass

    async with proxy(answer) as url:
        assert (await run_turn(Impatient(url))).text == "Hello"


async def test_a_compressed_stream_is_read(serve):
    body = gzip.compress(b"".join(map(frame, says("Hello"))))
    headers = {"content-type": "text/event-stream", "content-encoding": "gzip"}
    assert (await run_turn(Impatient(serve(Status(200, body, headers)).url))).text == "Hello"


async def test_a_large_request_and_an_empty_header_arrive(serve):
    server, prompt = serve(says("Hello")), "\N{SNOWMAN}" * 2**20
    await run_turn(Impatient(server.url, extra_headers={"x-empty": ""}), prompt)
    [request] = server.requests
    assert request.json["input"][-1]["content"][0]["text"] == prompt
    assert request.headers["x-empty"] == ""
    assert "expect" not in request.headers


@pytest.mark.parametrize("order", ["012", "021", "102", "120", "201", "210"])
async def test_streams_go_on_whichever_ends_first_and_however(serve, order):
    gates = [Gate(), Gate(), Gate()]
    server = serve(says("A", gates[0]), says("B", gates[1]), [gates[2], CUT], says("C"))
    async with open_engine(model=Impatient(server.url)) as engine:
        turns = []
        for gate in gates:
            thread = await engine.start_thread()
            turns.append((thread, (await thread.start_or_steer("Hi")).turn_id))
            await gate.reached.wait()
        for index in map(int, order):
            thread, turn_id = turns[index]
            if index == 0:
                await thread.interrupt()
                with pytest.raises(TurnInterrupted):
                    await thread.wait(turn_id)
            else:
                gates[index].open()
                assert (await thread.wait(turn_id)).text == "ABC"[index]
