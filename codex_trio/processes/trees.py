"""Process trees as the host sees them, each held by a reaper from a pool."""

import os
import signal
import socket
import subprocess
import sys
from array import array
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

import trio

from ..ports.system import Resources
from . import reaper as program
from .command import Command
from .reaper import REPORT, Report

MAX_IDLE_REAPERS = 8

#: All that a reaper inherits. Some builds of Python cannot start without these.
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class _Reaper:
    """The host's end of one reaper process: see `reaper.py` for the conversation."""

    def __init__(self, process: trio.Process, link: socket.socket) -> None:
        self._process = process
        self._link = trio.socket.from_stdlib_socket(link)
        self._received = b""

    @classmethod
    async def start(cls) -> Self:
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                process = await trio.lowlevel.open_process(
                    [sys.executable, "-I", "-S", program.__file__],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    cwd="/",
                    env={key: os.environ[key] for key in _LOADER_VARIABLES if key in os.environ},
                    start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
                )
        except BaseException:
            ours.close()
            raise
        return cls(process, ours)

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    async def send(self, command: Command, stdio: tuple[int, int, int]) -> None:
        request = program.encode_request(command.argv, command.cwd, command.env)
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", stdio))
        sent = await self._link.sendmsg([request], [rights])
        while sent < len(request):
            sent += await self._link.send(request[sent:])

    async def receive(self) -> tuple[Report, int]:
        """The next report, or `ConnectionError` if the reaper is gone."""
        while len(self._received) < REPORT.size:
            if not (data := await self._link.recv(64)):
                raise ConnectionError("the process that supervises commands has died")
            self._received += data
        kind, value = REPORT.unpack_from(self._received)
        self._received = self._received[REPORT.size :]
        return Report(kind), value

    async def dismiss(self) -> bool:
        """Hang up and wait for the exit, even if cancelled. True if it left nothing behind."""
        with self._link, suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)  # Unlike closing, this holds after a fork.
        self._process.send_signal(signal.SIGCONT)  # A stopped reaper would not notice.
        with trio.CancelScope(shield=True):
            await self._process.wait()
        return self._process.returncode == 0


class ProcessTree:
    """A running command and its descendants. `pid` also names its session and its group."""

    def __init__(self, reaper: _Reaper, pid: int) -> None:
        self._reaper = reaper
        self.pid = pid
        #: As a shell reports it: 128 + N after signal N. Set by `wait`.
        self.exit_code: int | None = None
        #: Whether the last process of the tree was seen to exit.
        self.finished = False
        #: Whether processes may have outlived the `async with`.
        self.escaped = False

    async def wait(self) -> None:
        """Wait for the command itself. `exit_code` stays `None` if its reaper died first."""
        if self.exit_code is None:
            await self._take_report()

    async def wait_for_all(self) -> None:
        """Wait for its descendants too. `finished` stays false if its reaper died first."""
        await self.wait()
        if not self.finished:
            await self._take_report()

    def interrupt(self) -> None:
        """Send SIGINT to the command's group, while its pid cannot name another."""
        if self.exit_code is None:
            self._signal_group(signal.SIGINT)

    def terminate(self) -> None:
        """The same with SIGTERM."""
        if self.exit_code is None:
            self._signal_group(signal.SIGTERM)

    async def _take_report(self) -> None:
        with suppress(ConnectionError):
            report, self.exit_code = await self._reaper.receive()
            self.finished = report is Report.FINISHED

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    async def _kill(self) -> None:
        if not await self._reaper.dismiss():
            self.escaped = True
            self._signal_group(signal.SIGKILL)  # All that can be found without the reaper.


class Reapers:
    """An engine's pool of reapers. A tree that ends by itself leaves its reaper for the next."""

    def __init__(self) -> None:
        self._idle: list[_Reaper] = []

    @classmethod
    async def of(cls, resources: Resources) -> Self:
        async def create() -> Self:
            return cls()

        return await resources.get(__name__, create)

    @asynccontextmanager
    async def open_tree(
        self, command: Command, *, stdin: int, stdout: int, stderr: int
    ) -> AsyncIterator[ProcessTree]:
        """Start `command` on copies of these descriptors, or raise `OSError`.

        Leaving the block, for any reason, kills and reaps whatever is left of the tree.
        """
        reaper = await self._take()
        try:
            await reaper.send(command, (stdin, stdout, stderr))
            report, value = await reaper.receive()
        except BaseException:
            await reaper.dismiss()
            raise
        if report is Report.FAILED:
            await self._give_back(reaper)
            raise OSError(value, os.strerror(value))
        tree = ProcessTree(reaper, pid=value)
        try:
            yield tree
        finally:
            await (self._give_back(reaper) if tree.finished else tree._kill())

    async def aclose(self) -> None:
        """End the idle reapers. Call it once every tree has been left."""
        while self._idle:
            await self._idle.pop().dismiss()

    async def _take(self) -> _Reaper:
        while self._idle:
            reaper = self._idle.pop()
            if reaper.alive:
                return reaper
            await reaper.dismiss()
        return await _Reaper.start()

    async def _give_back(self, reaper: _Reaper) -> None:
        if len(self._idle) < MAX_IDLE_REAPERS:
            self._idle.append(reaper)
        else:
            await reaper.dismiss()
