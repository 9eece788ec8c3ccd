"""Running `codex-trio` for real: on pipes, or on a terminal whose screen can be read."""

import io
import json
import os
import re
import select
import subprocess
import sys
import termios
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import pyte
import pytest

from codex_trio.cli import main

PROGRAM = [sys.executable, "-W", "error", "-m", "codex_trio"]
PATIENCE = 60
ROWS, COLUMNS = 100, 240

_NOT_TYPED = ("<turn_aborted>", "<environment_context>", "# AGENTS.md")

# Makes stdin the controlling terminal, so that Ctrl-C and hanging up send their signals.
_LOG_IN = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)


class Cli:
    def __init__(self, server, folder, env, stack, capfd):
        self.server, self.folder, self.env, self._stack = server, folder, env, stack
        self._capfd = capfd

    def script(self, *replies):
        self.server.replies.extend(replies)

    def configure(self, text, name="config.toml"):
        path = Path(self.env["CODEX_HOME"], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def wait_until_stored(self, text):
        home = Path(self.env["CODEX_HOME"])
        while not any(text.encode() in path.read_bytes() for path in home.rglob("*.jsonl")):
            os.sched_yield()

    def start(self, *arguments, program=PROGRAM, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        options = {"cwd": self.folder, "env": self.env, **pipes, **options}
        process = self._stack.enter_context(subprocess.Popen([*program, *arguments], **options))
        self._stack.callback(process.kill)
        return process

    def run(self, *arguments, input=b"", **options):
        return finish(self.start(*arguments, **options), input)

    def call(self, *arguments, input=b""):
        """Like `run`, but in this process, which is much quicker."""
        with (
            chdir(self.folder),
            mock.patch.dict(os.environ, self.env, clear=True),
            mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(input))),
            pytest.raises(SystemExit) as ending,
        ):
            main(arguments)
        return subprocess.CompletedProcess(arguments, ending.value.code, *self._capfd.readouterr())

    def on_terminal(self, *arguments, columns=COLUMNS, **options):
        ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (ROWS, columns))
        options = dict.fromkeys(["stdin", "stdout", "stderr"], theirs) | options
        program = [sys.executable, "-c", _LOG_IN, *PROGRAM]
        process = self.start(*arguments, program=program, start_new_session=True, **options)
        os.close(theirs)
        terminal = Terminal(ours, process, columns)
        self._stack.callback(terminal.hang_up)
        return terminal

    def rollouts(self):
        return list(Path(self.env["CODEX_HOME"], "codex-trio").glob("*.jsonl"))

    def user_texts(self):
        """What the user has said, according to the model's last request."""
        items = self.server.requests[-1].json["input"]
        texts = [item["content"][0]["text"] for item in items if item.get("role") == "user"]
        return [text for text in texts if not text.startswith(_NOT_TYPED)]

    def call_outputs(self):
        return [
            item["output"] for item in self.server.requests[-1].json["input"] if "output" in item
        ]


def finish(process, input=b""):
    stdout, stderr = process.communicate(input, PATIENCE)
    texts = [(data or b"").decode() for data in (stdout, stderr)]
    return subprocess.CompletedProcess(process.args, process.returncode, *texts)


def event_types(stdout):
    return [json.loads(line)["msg"]["type"] for line in stdout.splitlines()]


class Terminal:
    def __init__(self, descriptor, process, columns):
        self.process = process
        self.raw = b""
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        self._screen = pyte.Screen(columns, ROWS)
        self._stream = pyte.ByteStream(self._screen)

    @property
    def text(self):
        rows = (self._screen.buffer[row] for row in range(ROWS))
        lines = ("".join(row[x].data for x in range(max(row, default=-1) + 1)) for row in rows)
        return "\n".join(line.rstrip() for line in lines).rstrip()

    @property
    def is_restored(self):
        wanted = termios.ECHO | termios.ICANON | termios.ISIG
        return termios.tcgetattr(self._file)[3] & wanted == wanted

    def type(self, keys):
        self._file.write(keys.encode())

    def expect(self, pattern):
        """Read until the screen matches."""
        while not (found := re.search(pattern, self.text)):
            assert self._read(), f"the program ended without {pattern!r}:\n{self.text}"
        return found

    def colour_of(self, words):
        """Where they last stand on the screen."""
        *_, (row, line) = (pair for pair in enumerate(self.text.split("\n")) if words in pair[1])
        return self._screen.buffer[row][line.index(words)].fg

    def exit_status(self):
        while self._read():
            pass
        return self.process.wait(PATIENCE)

    def hang_up(self):
        self._file.close()

    def _read(self):
        assert select.select([self._file], [], [], PATIENCE)[0], f"stuck at:\n{self.text}"
        data = b""
        with suppress(OSError):  # How Linux reports the end.
            data = self._file.read(65536)
        self.raw += data
        self._stream.feed(data)
        return bool(data)
