"""A scripted Responses or Chat Completions server on a real loopback socket.

It runs in threads, so it serves Trio tests, plain tests and subprocesses alike:

    gate = Gate()
    with Loopback(calls("add", a=1, b=2), [delta("Thr"), gate], Status(429)) as server:
        model = Responses("any", base_url=server.url)
        ...
        await gate.reached.wait()      # or .wait_blocking()
        await server.hung_up.wait()
        server.requests[0].json["input"]

Each reply answers one request. It is a `Status`, `DROP`, a function from the `Request` to a reply,
or a list of steps: an event (a dict), raw bytes, a `Gate` or `CUT`. The body ends after the last
step. A gate that is never opened is a stall.
"""

import contextlib
import itertools
import json
import select
import socket
import ssl
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trio

CUT = object()  # A step: close the socket in the middle of the body.
DROP = object()  # A reply: close the socket without a word.
DONE = b"data: [DONE]\n\n"  # A step: the end of a chat completion.

_PATIENCE = 60
_POLL = 0.005
_serials = itertools.count(1)


class Signal(threading.Event):
    def wait_blocking(self):
        assert super().wait(_PATIENCE), "the loopback server never saw this happen"

    async def wait(self):
        await trio.to_thread.run_sync(self.wait_blocking, abandon_on_cancel=True)


class Gate:
    """Holds a stream until it is opened, or the client hangs up."""

    def __init__(self):
        self.reached = Signal()
        self.is_open = False

    def open(self):
        self.is_open = True


@dataclass
class Status:
    """A reply that is not a stream. `body` is bytes, or anything else to send as JSON."""

    code: int
    body: object = b""
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict  # Names are in lower case.
    json: dict
    connection: int  # The same for requests that shared a socket.


def error(message, code=None):
    """The body of an error `Status`."""
    return {"error": {"message": message, "type": "invalid_request_error", "code": code}}


def delta(text, item_id="msg_0", kind="output_text"):
    return {"type": f"response.{kind}.delta", "item_id": item_id, "delta": text}


def done(**item):
    return {"type": "response.output_item.done", "item": item}


def completed(**response):
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    return {"type": "response.completed", "response": {"id": "resp_1", "usage": usage, **response}}


def message(*pieces):
    """The steps of one assistant message. A piece is the text of a delta, or any other step."""
    item = {"type": "message", "id": f"msg_{next(_serials)}", "role": "assistant"}
    text = "".join(piece for piece in pieces if isinstance(piece, str))
    return [
        {"type": "response.output_item.added", "item": {**item, "content": []}},
        *(delta(piece, item["id"]) if isinstance(piece, str) else piece for piece in pieces),
        done(**item, content=[{"type": "output_text", "text": text, "annotations": []}]),
    ]


def function_call(name, /, **arguments):
    serial = next(_serials)
    ids = {"id": f"fc_{serial}", "call_id": f"call_{serial}"}
    return done(type="function_call", name=name, arguments=json.dumps(arguments), **ids)


def says(*pieces):
    """A whole reply that is one message."""
    return [*message(*pieces), completed()]


def calls(name, /, **arguments):
    """A whole reply that is one tool call."""
    return [function_call(name, **arguments), completed()]


def chunk(finish_reason=None, **delta):
    """One event of a chat completion."""
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "any"}
    return {**head, "choices": [choice]}


def finished(reason="stop", **usage):
    """The last steps of a chat completion."""
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15, **usage}
    return [chunk(reason), {**chunk(), "choices": [], "usage": usage}, DONE]


def chats(*texts):
    """A whole chat completion that is one message."""
    return [chunk(role="assistant"), *(chunk(content=text) for text in texts), *finished()]


def frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


class Loopback:
    def __init__(self, *replies, tls=None):
        self.replies = deque(replies)
        self.requests = []
        self.sockets = []
        self.hung_up = Signal()  # A client closed its socket before its reply had ended.
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.loopback = self
        self._thread = threading.Thread(target=self._server.serve_forever, args=[_POLL])
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}/v1"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._thread.join()
        for connection in self.sockets:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    daemon_threads = False  # So that closing joins them.
    request_queue_size = 128

    def process_request(self, request, client_address):
        self.loopback.sockets.append(request)
        super().process_request(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except (ConnectionError, EOFError, ssl.SSLError):
            self.server.loopback.hung_up.set()

    def do_POST(self):
        loopback = self.server.loopback
        request = self._read_request()
        loopback.requests.append(request)
        unscripted = Status(400, error("the script has no reply left"))
        reply = loopback.replies.popleft() if loopback.replies else unscripted
        if callable(reply):
            reply = reply(request)
        if reply is DROP:
            self.close_connection = True
        elif isinstance(reply, Status):
            self._send_status(reply)
        else:
            self._send_stream(reply)

    def _read_request(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        size = int(headers["content-length"])
        if len(body := self.rfile.read(size)) < size:
            raise EOFError
        connection = self.server.loopback.sockets.index(self.connection)
        return Request(self.path, headers, json.loads(body), connection)

    def _send_head(self, code, headers):
        self.send_response_only(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_status(self, status):
        body = status.body if isinstance(status.body, bytes) else json.dumps(status.body).encode()
        headers = {"content-type": "application/json", "content-length": len(body)}
        self._send_head(status.code, headers | status.headers)
        self.wfile.write(body)

    def _send_stream(self, steps):
        self._send_head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        unsent = b""  # Adjacent steps go out in one write, so that none can lag behind another.
        for step in steps:
            if isinstance(step, dict | bytes):
                data = step if isinstance(step, bytes) else frame(step)
                unsent += b"%x\r\n%b\r\n" % (len(data), data)
                continue
            self.wfile.write(unsent)
            unsent = b""
            if step is CUT:
                self.close_connection = True
                return
            self._hold(step)
        self.wfile.write(unsent + b"0\r\n\r\n")

    def _hold(self, gate):
        gate.reached.set()
        while not gate.is_open:
            if select.select([self.connection], [], [], _POLL)[0]:
                raise EOFError
