"""Errors, and when they are retried."""

import email.utils
import logging
import socket
import time

import httpx2
import pytest

from codex_trio import open_thread
from codex_trio.protocol.errors import TurnFailed

from ..loopback import DROP, Status, error, says
from .turns import Impatient, run_turn

KEY = "sk-very-secret-0123456789"
OVERFLOW = {"error": {"code": 400, "type": "exceed_context_size_error", "message": "Too long"}}
TOO_LONG = [
    "Your input exceeds the context window of this model.",
    "The input token count (134123) exceeds the maximum number of tokens allowed (131072).",
    "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
    "Please reduce the length of the messages or completion.",
    "Input is too long for requested model.",
]


def failed(code, message="Oh no"):
    return [{"type": "response.failed", "response": {"error": {"code": code, "message": message}}}]


@pytest.mark.parametrize(
    ("reply", "code", "words"),
    [
        (Status(401, error("Bad key")), "unauthorized", "Bad key); set OPENAI_API_KEY"),
        (Status(403), "unauthorized", "denied access (HTTP 403)"),
        (Status(400, error("No", "model_not_found")), "bad_request", "check the model's name"),
        (Status(404, {"error": "model 'x' not found"}), "bad_request", "check the model's name"),
        (Status(404, b"<h1>\nNot Found\n</h1>"), "bad_request", "ends in /v1"),
        (Status(200, b"<html>", {"content-type": "text/html"}), "bad_request", "event stream"),
        (Status(307, headers={"location": "/elsewhere"}), "bad_request", "OPENAI_BASE_URL"),
        (Status(422, {"detail": "Bad top_p"}), "bad_request", "Bad top_p"),
        (Status(400, error("No", "context_length_exceeded")), "context_window_exceeded", "compact"),
        (Status(400, OVERFLOW), "context_window_exceeded", "Too long"),
        (Status(429, error("No", "insufficient_quota")), "usage_limit_exceeded", "billing"),
        (
            Status(429, headers={"retry-after": "3600"}),
            "response_too_many_failed_attempts",
            "try again in 3600 s",
        ),
        (Status(400, b"\x1b[2J" + b"x" * 2**20), "bad_request", "xxx…"),
        (failed("context_length_exceeded"), "context_window_exceeded", "Oh no"),
        (failed("cyber_policy"), "cyber_policy", "Oh no"),
        (failed("invalid_image"), "bad_request", "Oh no"),
        ([{"type": "error", "code": "invalid_prompt", "message": "Oh no"}], "bad_request", "Oh no"),
        ([{"type": "error", **error("No", "insufficient_quota")}], "usage_limit_exceeded", "quota"),
        ([OVERFLOW], "context_window_exceeded", "Too long"),
        *((Status(400, error(words)), "context_window_exceeded", words) for words in TOO_LONG),
        (failed(None, TOO_LONG[0]), "context_window_exceeded", "compact"),
        (Status(400, [error("In a list")]), "bad_request", "(HTTP 400: In a list)"),
        (Status(402, error("No credit")), "usage_limit_exceeded", "billing"),
        (Status(429, error("No", "project_spend_limit_exceeded")), "usage_limit_exceeded", "No"),
        (failed("credit_balance_exhausted"), "usage_limit_exceeded", "billing"),
        (failed("401"), "unauthorized", "Oh no"),
        (Status(500, headers={"x-should-retry": "false"}), "internal_server_error", "HTTP 500"),
    ],
)
async def test_a_final_error_is_one_line_and_leaves_the_thread_usable(serve, reply, code, words):
    server = serve(reply, says("Hello"))
    async with open_thread(model=Impatient(server.url)) as thread:
        with pytest.raises(TurnFailed) as raised:
            await thread.run("Hi")
        assert (await thread.run("Again")).text == "Hello"
    failure = raised.value.turn.error
    assert failure.codex_error_info.code == code
    assert words in failure.message
    assert failure.message.isprintable()
    assert len(failure.message) < 600


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Status(429), "response_too_many_failed_attempts"),
        (Status(408), "internal_server_error"),
        (Status(502, b"Bad Gateway"), "internal_server_error"),
        (Status(503), "server_overloaded"),
        (failed("server_error"), "internal_server_error"),
        (failed("slow_down"), "server_overloaded"),
        (failed(0), "internal_server_error"),
        (Status(400, headers={"x-should-retry": "true"}), "bad_request"),
        ([{"type": "response.failed", "response": {"error": None}}], "internal_server_error"),
        ([{"type": "error", "code": None, "message": "Oh no"}], "internal_server_error"),
    ],
)
async def test_a_passing_error_is_retried_with_backoff_up_to_the_limit(serve, reply, code):
    model = Impatient(serve(*[reply] * 4).url, max_retries=3)
    outcome = await run_turn(model)
    assert outcome.code == code
    assert outcome.turn.error.codex_error_info.http_status_code == getattr(reply, "code", None)
    assert model.waits == [*(pytest.approx(wait, rel=0.25) for wait in (0.2, 0.4, 0.8)), None]


BACKOFF = pytest.approx(0.2, rel=0.25)


@pytest.mark.parametrize(
    ("reply", "wait"),
    [
        (Status(429, headers={"retry-after": "7"}), 7),
        (Status(503, headers={"retry-after": "7", "retry-after-ms": "1500"}), 1.5),
        (Status(429, headers={"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}), 0),
        (Status(429, headers={"retry-after": "soon"}), BACKOFF),
        (Status(429, headers={"retry-after": "nan", "retry-after-ms": "-1"}), BACKOFF),
        (failed("rate_limit_exceeded", "Please try again in 11.5s."), 11.5),
        (failed("rate_limit_exceeded", "Please try again in 28ms."), pytest.approx(0.028)),
        (failed("rate_limit_exceeded", "Please try again in 1m30.5s."), 90.5),
        (failed("rate_limit_exceeded", "Please retry after 6 seconds."), 6),
        (failed("rate_limit_exceeded", "Try again in 2 months."), BACKOFF),
    ],
)
async def test_the_wait_that_the_service_asks_for_is_kept(serve, reply, wait):
    model = Impatient(serve(reply, says("Hello")).url)
    assert (await run_turn(model)).text == "Hello"
    assert model.waits == [wait]


async def test_retry_after_may_be_a_date(serve):
    deadline = int(time.time()) + 100
    headers = {"retry-after": email.utils.formatdate(deadline, usegmt=True)}
    model = Impatient(serve(Status(429, headers=headers), says("Hello")).url)
    await run_turn(model)
    assert deadline - time.time() <= model.waits[0] <= 100


async def test_a_dropped_connection_is_retried_at_once_the_first_time(serve):
    server = serve(DROP, DROP, says("Hello"))
    model = Impatient(server.url)
    assert (await run_turn(model)).text == "Hello"
    assert [request.connection for request in server.requests] == [0, 1, 2]
    assert model.waits == [0, pytest.approx(0.4, rel=0.25)]


async def test_an_unreachable_endpoint_is_given_up_soon():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        model = Impatient(url, max_retries=100)
        outcome = await run_turn(model)
    assert outcome.code == "http_connection_failed"
    assert f"{url}/responses cannot be reached" in outcome.message
    assert "refused); start the server" in outcome.message
    assert len(model.waits) == 4


@pytest.fixture
async def offline():
    """A client that fails the turn if it is used."""
    transport = httpx2.MockTransport(lambda request: httpx2.Response(418))
    async with httpx2.AsyncClient(transport=transport) as client:
        yield client


async def test_openai_without_a_key_is_not_asked(offline):
    outcome = await run_turn(Impatient(None, http_client=offline))
    assert outcome.code == "unauthorized"
    assert outcome.message.startswith("OpenAI needs an API key; set OPENAI_API_KEY")


@pytest.mark.parametrize(
    "url",
    [
        "localhost:8080/v1",
        "ftp://localhost",
        "http://",
        "http://localhost:port",
        "http://localhost:99999",
        "http://localhost:-1",
        "http://[::1",
        "http://local host",
        "http://localhost/\nv1",
        f"http://me:{KEY}@localhost",
        f"me:{KEY}@localhost",
    ],
)
async def test_a_malformed_base_url_is_named(offline, url):
    outcome = await run_turn(Impatient(url, http_client=offline))
    assert outcome.message.startswith("the base URL")
    assert outcome.message.isprintable()
    assert KEY not in outcome.message


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": KEY},
        {"api_key": f"{KEY}\r\nx-injected: yes"},
        {"api_key": f"{KEY}\u2026"},
        {"extra_headers": {"Api-Key": KEY}},
    ],
)
async def test_the_key_is_never_shown(serve, caplog, options):
    caplog.set_level(logging.DEBUG)
    model = Impatient(serve(Status(401, error(f"Incorrect API key: {KEY}."))).url, **options)
    outcome = await run_turn(model)
    assert "API key" in outcome.message
    assert KEY not in f"{model!r} {outcome.messages} {caplog.text}"
