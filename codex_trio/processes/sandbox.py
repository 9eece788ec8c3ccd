"""Confining a command with bubblewrap.

Two of its usual options are left out. `--new-session` guards the caller's terminal, but a command
already leads a session on a terminal of its own. `--die-with-parent` would kill `server &` when its
shell exits, and the reaper already ends the tree when the host dies.
"""

import os
import shutil
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

from attrs import frozen

from ..policy import Access
from ..ports import Resources
from .command import Command
from .mounts import mount_options
from .output import CappedOutput
from .run import run_command
from .seccomp import MACHINES, seccomp_filter
from .trees import Reapers

_PROBE_SECONDS = 10
_NAMESPACES = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts")
#: The sandbox's own, which ends with it.
_SCRATCH = "/dev/shm"

# bubblewrap reads its options and the filter from descriptors, which this shell opens for it.
_LAUNCH = 'options=$1 filter=$2; shift 2; exec "$@" 3<"$options" 4<"$filter"'
# Ctrl-C reaches bubblewrap too. It must ignore that, and the command must not inherit the ignoring.
_IGNORE_KEYS = "trap '' INT QUIT; "
_HEED_KEYS = ("/usr/bin/env", "--default-signal=INT,QUIT")


class SandboxUnavailable(Exception):
    """The message completes "there is no sandbox, since ..."."""


def is_in_workspace(path: Path, access: Access, cwd: str) -> bool:
    """Whether `path`, or a folder on the way to it, is in `cwd` or a writable root. This blocks."""
    roots = {Path(os.path.realpath(cwd)), *(p for p, level in access.places if level == "write")}
    steps = (Path(os.path.realpath(step)) for step in (path, *path.parents))
    return any(not roots.isdisjoint([step, *step.parents][:-1]) for step in steps)


def find_bubblewrap(access: Access, cwd: str) -> str:
    """Its path, or `SandboxUnavailable`. This blocks."""
    if sys.platform != "linux" or os.uname().machine not in MACHINES:
        raise SandboxUnavailable("there is one only for Linux on x86-64 and ARM64")
    for folder in os.environ.get("PATH", os.defpath).split(os.pathsep):
        found = folder.startswith("/") and shutil.which("bwrap", path=folder)
        if found and not is_in_workspace(Path(found), access, cwd):
            return os.path.realpath(found)
    raise SandboxUnavailable("bubblewrap (bwrap) is not on PATH outside the workspace")


@frozen
class Sandbox:
    """A bubblewrap that has been seen to work."""

    _program: str
    #: False where `env` is too old for `_HEED_KEYS`. Ctrl-C then ends the whole command.
    _survives_keys: bool

    @classmethod
    async def of(cls, program: str, resources: Resources) -> Self:
        """Try `program` once for each engine. A `SandboxUnavailable` is not remembered."""
        return await resources.get((__name__, program), partial(cls._probe, program, resources))

    @classmethod
    async def _probe(cls, program: str, resources: Resources) -> Self:
        reapers = await Reapers.of(resources)
        trial = Command(("/bin/sh", "-c", "echo confined"), "/", {})
        for sandbox in (cls(program, True), cls(program, False)):
            output = CappedOutput()
            try:
                command, cleanup = sandbox.confine(trial, Access())  # It has no mounts to look up.
                with cleanup:
                    await run_command(reapers, command, output.append, timeout=_PROBE_SECONDS)
            except OSError as error:
                raise SandboxUnavailable(f"bubblewrap cannot be started: {error}") from error
            if output.text().endswith("confined\n"):
                return sandbox
        raise SandboxUnavailable(f"bubblewrap fails here: {output.text(400).strip()!r}")

    def confine(self, command: Command, access: Access) -> tuple[Command, ExitStack]:
        """What to run in place of `command`, and what to close after its tree. Both block."""
        with ExitStack() as cleanup:
            return self._wrap(command, access, cleanup), cleanup.pop_all()

    def _wrap(self, command: Command, access: Access, cleanup: ExitStack) -> Command:
        options = [*_NAMESPACES, "--cap-drop", "ALL", "--seccomp", "4"]
        options += [*mount_options(access, cleanup), "--chdir", command.cwd]
        env = dict(command.env)
        if not access.network:
            options.append("--unshare-net")
            env["CODEX_SANDBOX_NETWORK_DISABLED"] = "1"
        if access.level(Path(os.path.realpath(env.get("TMPDIR", "/tmp")))) != "write":
            env["TMPDIR"] = _SCRATCH
        # Not as bubblewrap's own environment, where `LD_PRELOAD` would act outside the sandbox, nor
        # as its arguments, which other users can read.
        for name, value in env.items():
            options += ["--setenv", name, value]
        files = [
            _in_memory(b"".join(os.fsencode(word) + b"\0" for word in options), cleanup),
            _in_memory(seccomp_filter(os.uname().machine), cleanup),
        ]
        outside, inside = (_IGNORE_KEYS, _HEED_KEYS) if self._survives_keys else ("", ())
        launcher = ("/bin/sh", "-c", outside + _LAUNCH, "sandbox", *files)
        argv = (*launcher, self._program, "--args", "3", "--", *inside, *command.argv)
        return Command(argv, "/", {})

    async def aclose(self) -> None:
        """It holds nothing, but is kept among the engine's resources."""


def _in_memory(data: bytes, cleanup: ExitStack) -> str:
    """The path of a file that no sandboxed command can reach."""
    descriptor = os.memfd_create("sandbox")
    cleanup.callback(os.close, descriptor)
    with os.fdopen(descriptor, "wb", closefd=False) as stream:
        stream.write(data)
    return f"/proc/{os.getpid()}/fd/{descriptor}"
