"""The reaper: a small program that runs one command at a time, and owns all that it starts.

On Linux it is a subreaper: an orphan below it becomes its child instead of init's, so nothing
leaves the tree by forking twice or starting a session. Elsewhere the tree is the command's
process group.

Its stdin is a socket to the host:

    host     a request, with three descriptors
    reaper   FAILED, and it is idle again; or
             STARTED, then DETACHED if the command exits before its descendants,
             then FINISHED once the tree is empty, and it is idle again

There is one way to stop a tree: hang up. The reaper then kills it, reaps it and exits with 0.
A host that dies hangs up too, so it needs no case of its own.

The file is run as a script with `python -I -S`, so it imports only the standard library.
"""

import enum
import marshal
import os
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

LENGTH = struct.Struct("=I")
REPORT = struct.Struct("=Bi")

_PR_SET_CHILD_SUBREAPER = 36
#: How long to keep killing. Only a process of another user, or stuck in the kernel, lasts so long.
_PATIENCE = 5.0
#: How often to look for what no descriptor announces.
_LOOK_EVERY = 1.0


class Report(enum.IntEnum):
    FAILED = enum.auto()  # With an errno.
    STARTED = enum.auto()  # With the pid.
    DETACHED = enum.auto()  # With the exit code.
    FINISHED = enum.auto()  # With the exit code.


def encode_request(argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> bytes:
    # As bytes, since the reaper does not share the host's locale.
    raw = os.fsencode
    body = marshal.dumps(
        ([raw(word) for word in argv], raw(cwd), {raw(k): raw(v) for k, v in env.items()})
    )
    return LENGTH.pack(len(body)) + body


class _Dismissed(Exception):
    """The host hung up or died, or a signal asked the reaper to end."""


class _Host:
    """The reaper's end of the socket."""

    def __init__(self) -> None:
        self._socket = socket.socket(fileno=0)
        self._pid = os.getppid()
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def wait(self) -> bool:
        """Sleep until something may have changed. True if the socket is readable."""
        ready, _, _ = select.select([0, self._signals], [], [], _LOOK_EVERY)
        if self._signals in ready and set(os.read(self._signals, 4096)) != {signal.SIGCHLD}:
            raise _Dismissed
        if os.getppid() != self._pid:  # A fork of the dead host may hold the socket open.
            raise _Dismissed
        return 0 in ready

    def next_request(self) -> tuple[bytes, list[int]]:
        while not self.wait():
            pass
        header, stdio, _, _ = socket.recv_fds(self._socket, LENGTH.size, 3)
        header += self._read(LENGTH.size - len(header))
        return self._read(*LENGTH.unpack(header)), stdio

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data))):
                raise _Dismissed
            data += more
        return data

    def report(self, report: Report, value: int) -> None:
        self._socket.sendall(REPORT.pack(report, value))


class _Tree:
    """A command, which leads a session of its own, and its descendants."""

    def __init__(self, request: bytes, stdio: list[int]) -> None:
        argv, cwd, env = marshal.loads(request)
        self.exit_code = -1
        self.exited = False
        try:
            for fd in stdio:
                os.set_inheritable(fd, False)
            actions: list[tuple[object, ...]] = [
                (os.POSIX_SPAWN_DUP2, fd, to) for to, fd in enumerate(stdio)
            ]
            if os.isatty(stdio[0]):  # The first terminal that a session's leader opens controls it.
                actions[0] = (os.POSIX_SPAWN_OPEN, 0, os.ttyname(stdio[0]), os.O_RDWR, 0)
            os.chdir(cwd)
            self.pid = os.posix_spawn(
                argv[0],
                argv,
                env,
                file_actions=actions,
                setsid=True,
                # Python ignores the first two, and a host in the background may ignore the third.
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT),
            )
        finally:
            os.chdir("/")
            for fd in stdio:
                os.close(fd)

    def reap(self) -> bool:
        """Collect the dead. True if anything is left."""
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    return True
                if pid == self.pid and not self.exited:
                    code = os.waitstatus_to_exitcode(status)
                    self.exited, self.exit_code = True, code if code >= 0 else 128 - code
        return sys.platform != "linux" and _signal_group(self.pid, 0)

    def kill(self) -> None:
        """Kill a generation at a time: the orphans of one round are the children of the next."""
        deadline = time.monotonic() + _PATIENCE
        while self.reap():
            if time.monotonic() > deadline:
                os._exit(1)
            for group in set(self._groups()):
                _signal_group(group, signal.SIGKILL)
            time.sleep(0.001)

    def _groups(self) -> Iterator[int]:
        if sys.platform != "linux":
            yield self.pid
            return
        # A child keeps its pid until we reap it, and can only be in a group of its own session,
        # so this never names a stranger. Not every kernel has /proc/PID/task/TID/children.
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
            with suppress(ChildProcessError):
                os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                yield os.getpgid(pid)


def _signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _adopt_orphans() -> None:
    import ctypes  # The host imports this module too, and has no use for it.

    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def _serve_one(host: _Host) -> None:
    request, stdio = host.next_request()
    try:
        tree = _Tree(request, stdio)
    except OSError as error:
        host.report(Report.FAILED, error.errno or 0)
        return
    try:
        host.report(Report.STARTED, tree.pid)
        detached = False
        while tree.reap():
            if tree.exited and not detached:
                detached = True
                host.report(Report.DETACHED, tree.exit_code)
            if host.wait():  # The host sends nothing while a tree lives, so it has hung up.
                raise _Dismissed
    except BaseException:
        tree.kill()
        raise
    host.report(Report.FINISHED, tree.exit_code)


def _main() -> None:
    if sys.platform == "linux":
        _adopt_orphans()
    host = _Host()
    with suppress(_Dismissed, ConnectionError):
        while True:
            _serve_one(host)
    os._exit(0)  # An interrupt is waiting for this, and there is nothing to finalize.


if __name__ == "__main__":
    _main()
