"""A loopback model whose replies are encoded, and whose requests are parsed, off the clock."""

import json
import threading
from collections import deque
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ...loopback import frame


class Model:
    """A reply is a list of steps, as for `tests.loopback`."""

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}/v1"
        self.replies = deque()
        self.answering = threading.Event()
        self.answering.set()
        self.body = b""

    def script(self, *replies):
        for steps in replies:
            frames = (step if isinstance(step, bytes) else frame(step) for step in steps)
            self.replies.append(b"".join(frames))

    @property
    def request(self):
        """The last one."""
        return json.loads(self.body)

    @property
    def outputs(self):
        """Of the calls in the last request, in either API."""
        items = (request := self.request).get("input") or request["messages"]
        return [
            item.get("output") or item["content"]
            for item in items
            if "output" in item or item.get("role") == "tool"
        ]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        model = self.server.model
        model.body = self.rfile.read(int(self.headers["content-length"]))
        model.answering.wait()
        reply = model.replies.popleft() if model.replies else b""
        self.send_response_only(200 if reply else 400)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", len(reply))
        self.end_headers()
        self.wfile.write(reply)


@contextmanager
def running_model():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.model = Model(server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            yield server.model
        finally:
            server.shutdown()
