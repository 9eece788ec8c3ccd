"""Real processes that are hard to end, and ways to see whether they have."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import trio

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper and /proc")

# Prints its pid once it is in position.
SLEEPER = "sh -c 'echo $$; exec sleep 600'"

#: Each script leaves one sleeper behind, and then goes on.
STRAYS = {
    "holds the pipes": f"{SLEEPER} &",
    "closes the pipes": "sh -c 'echo $$; exec sleep 600 >&- 2>&-' &",
    "ignores signals": f"(trap '' HUP INT QUIT TERM; exec {SLEEPER}) &",
    "starts a session": f"setsid {SLEEPER} &",
    "forks twice": f"(setsid {SLEEPER} &) &",
    "nests sessions": "setsid sh -c "
    + shlex.quote(f"setsid sh -c {shlex.quote(f'setsid {SLEEPER} & wait')} & wait")
    + " &",
    "stops itself": "setsid sh -c 'echo $$; kill -STOP $$; sleep 600' &",
    "keeps forking": "setsid sh -c 'echo $$; while :; do setsid sleep 600 & sleep 0.01; done' &",
}
each_stray = pytest.mark.parametrize("stray", STRAYS.values(), ids=STRAYS)


def exists(pid):
    """True for a zombie too, so false means reaped."""
    return Path(f"/proc/{pid}").exists()


def _processes(matches):
    found = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if matches(entry):
                found.add(int(entry.name))
    return found


def working_in(folder):
    """The live processes in `folder`, whoever their parent is now."""
    return _processes(lambda entry: (entry / "cwd").readlink() == folder)


def children():
    line = b"\nPPid:\t%d\n" % os.getpid()
    return _processes(lambda entry: line in (entry / "status").read_bytes())


def descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


def tasks_below(task):
    children = {child for nursery in task.child_nurseries for child in nursery.child_tasks}
    return children.union(*map(tasks_below, children))


async def death_of(pid):
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return
    try:
        await trio.lowlevel.wait_readable(handle)
    finally:
        os.close(handle)


class Gate:
    """A named pipe at which a script waits until the test lets it go on."""

    def __init__(self, folder):
        self._path = folder / "gate"
        os.mkfifo(self._path)
        self.wait = f"read _ < {shlex.quote(str(self._path))}"

    async def open(self):
        await trio.Path(self._path).write_text("\n")
