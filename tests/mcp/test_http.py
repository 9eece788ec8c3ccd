"""An HTTP server that refuses, forgets, stalls or says too much."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from codex_trio import events
from codex_trio.services.mcp import HttpServer
from codex_trio.testing import call

from .support import agent, next_event, over_http

pytestmark = over_http

JSON, EVENTS = "application/json", "text/event-stream"
TOOLS = ["echo", "drop", "garble", "flood", "flood_stream", "squeeze", "stall"]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        return

    def reply(self, status, body=b"", kind=JSON, **headers):
        self.send_response(status)
        for name, value in {"content-type": kind, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        server, message = (
            self.server,
            json.loads(self.rfile.read(int(self.headers["content-length"]))),
        )

        def result(**result):
            return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode()

        def text(words):
            return result(content=[{"type": "text", "text": words}])

        if server.status:
            return self.reply(server.status)
        if message["method"] == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "web", "version": "1"}}
            body = result(protocolVersion="2025-06-18", **about)
            return self.reply(200, body, mcp_session_id=server.session)
        if self.headers["mcp-session-id"] != server.session:
            return self.reply(404)
        match message.get("params", {}).get("name", message["method"]):
            case "tools/list":
                tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
                self.reply(200, result(tools=tools))
            case "notifications/initialized":
                self.reply(202)
            case "echo":
                server.echoes += 1
                self.reply(200, text("echo"))
            case "garble":
                self.reply(200, b"<html>")
            case "flood":
                self.reply(200, text("x" * 17 * 2**20))
            case "flood_stream":
                self.reply(200, b"data: %b\n\n" % text("x" * 17 * 2**20), EVENTS)
            case "squeeze":
                self.reply(200, gzip.compress(text("x" * 17 * 2**20), 1), content_encoding="gzip")
            case "stall" | "notifications/cancelled":
                server.released.wait()
        return None


class Web(ThreadingHTTPServer):
    status, session, echoes = None, "first", 0

    def handle_error(self, *_):
        """The client hangs up on a flood."""

    def entry(self, **options):
        url = f"http://127.0.0.1:{self.server_port}/mcp?key=secret"
        return HttpServer("plain", url, approval="approve", **options)


@pytest.fixture
def web():
    with Web(("127.0.0.1", 0), Handler) as server:
        server.released = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.released.set()
        server.shutdown()


async def test_a_bad_reply_fails_only_its_own_call(web):
    outcomes = {
        "garble": "Failed to parse",
        "flood": "over 16,777,216 bytes",
        "flood_stream": "16777216",
        "squeeze": "Failed to parse",
        "drop": "may have taken effect",
    }
    async with agent(web.entry()) as a:
        for name, outcome in outcomes.items():
            assert outcome in await a.use(name)
            assert await a.use("echo") == "echo"


async def test_a_server_that_has_restarted_gets_the_call_once(web):
    async with agent(web.entry()) as a:
        await a.tools()
        web.session = "second"
        assert (await a.use("echo"), web.echoes) == ("echo", 1)


async def test_a_refusal_names_its_cause_and_no_secret(web, monkeypatch):
    web.status = 401
    async with agent(web.entry(bearer_token_env_var="SHOP_TOKEN")) as a:
        for token, cause in [
            ("", "the variable SHOP_TOKEN is not set"),
            ("sec\nret", "the header 'Authorization' has a character"),
            ("secret", "HTTP 401 Unauthorized"),
        ]:
            monkeypatch.setenv("SHOP_TOKEN", token)
            assert await a.tools() == {}
            assert cause in a.statuses()[-1].error
        web.status = None
        assert await a.use("echo") == "echo"
    assert "secret" not in str(a.seen)


async def test_a_server_that_stalls_cannot_hold_up_an_interrupt(web):
    async with agent(web.entry(parallel=True)) as a:
        with a.thread.events() as stream:
            await a.start(*[call("mcp__plain__stall")] * 4, call("mcp__plain__echo"))
            await next_event(stream, events.McpToolCallEnd)
            await a.thread.interrupt()
            assert (await next_event(stream, events.TurnAborted)).stragglers == ()
