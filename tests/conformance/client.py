"""A blocking JSON-RPC client for one server process."""

import contextlib
import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import time

PATIENCE = 30
OURS = [sys.executable, "-W", "error", "-m", "codex_trio", "app-server"]
#: The command of the server to test, if it is not this one.
OTHER = shlex.split(os.environ.get("CONFORMANCE_SERVER", ""))
HELLO = {
    "clientInfo": {"name": "conformance", "version": "1"},
    "capabilities": {"experimentalApi": True},
}


class Stuck(Exception):
    """Something that was waited for did not happen."""


def poll(condition, timeout=PATIENCE):
    """Wait for a condition that offers nothing to block on."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.01)
    return True


def dig(value, path):
    """Follow a dotted path through nested objects; None where it ends early."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def is_notice(message, method, where):
    """Whether a notification or a server's request has this method and these dotted params."""
    found = (dig(message, f"params.{path}") == value for path, value in where.items())
    return message.get("method") == method and all(found)


def is_response(message, id):
    return "method" not in message and message.get("id", ...) == id


def text(words):
    return [{"type": "text", "text": words}]


class Client:
    def __init__(self, argv, cwd, env, stderr):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with stderr.open("ab") as log:
            self.process = subprocess.Popen(
                argv, cwd=cwd, env=env, stderr=log, start_new_session=True, **pipes
            )
        self.received = []
        self.methods = {}  # Of the requests that were sent, by id.
        self.reading = threading.Event()
        self.reading.set()
        self._ids = itertools.count(1)
        self._unused = []
        self._ended = False
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                with self._changed:
                    self.received.append(message := _parse(line))
                    self._unused.append(message)
                    self._changed.notify_all()
                self.reading.wait()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    # Sending

    def write(self, data):
        try:
            self.process.stdin.write(data)
            self.process.stdin.flush()
        except (OSError, ValueError):
            raise Stuck("the server's stdin is closed") from None

    def send(self, **message):
        self.write(json.dumps(message).encode() + b"\n")

    def submit(self, method, /, **params):
        self.methods[id := next(self._ids)] = method
        self.send(id=id, method=method, params=params)
        return id

    def call(self, method, /, **params):
        response = self.response(self.submit(method, **params))
        if "result" not in response:
            raise Stuck(f"{method} was refused: {response}")
        return response["result"]

    def initialize(self):
        self.call("initialize", **HELLO)
        self.send(method="initialized")

    # Receiving

    def take(self, matches, timeout=PATIENCE):
        """The earliest matching message that was not taken before."""

        def find():
            return next((i for i, message in enumerate(self._unused) if matches(message)), None)

        with self._changed:
            self._changed.wait_for(lambda: self._ended or find() is not None, timeout)
            if (index := find()) is None:
                raise Stuck("the server closed stdout" if self._ended else "timed out")
            return self._unused.pop(index)

    def response(self, id, timeout=PATIENCE):
        return self.take(lambda message: is_response(message, id), timeout)

    def notice(self, method, where=None):
        return self.take(lambda message: is_notice(message, method, where or {}))

    def settle(self, quiet):
        """Return once nothing has arrived for `quiet` seconds."""
        with self._changed:
            while not self._ended and self._changed.wait(quiet):
                pass

    # Ending

    def close_stdin(self):
        """The exit status, or None if the server keeps running."""
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE)
            self.reading.set()
            self._reader.join(PATIENCE)
        return self.process.returncode

    def kill(self):
        """The whole process group, which includes any launcher in front of the server."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.close_stdin()


def _parse(line):
    with contextlib.suppress(ValueError):
        if isinstance(message := json.loads(line), dict):
            return message
    return {"garbage": line.decode(errors="replace")}
