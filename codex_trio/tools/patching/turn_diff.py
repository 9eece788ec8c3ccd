"""What the running turn's patches have changed, from the first version of each file to the last."""

import os
from pathlib import Path

import trio

from ...ports import RunningService, Stage, ThreadContext
from ...protocol import events
from ...protocol.ops import Submission
from ..files import File
from .diffs import file_diff, files_differ
from .writing import Versions

#: Once a turn holds this much, the further files that it changes are only named.
MAX_HELD_BYTES = 32 * 2**20
#: Each patch emits the whole diff again, so files that would take it past this are only named.
MAX_DIFF_CHARACTERS = 2_000_000


class TurnChanges:
    def __init__(self) -> None:
        #: Held from writing to emitting, since patches given as commands may overlap.
        self.lock = trio.Lock()
        self._originals: dict[Path, File | None] = {}
        self._diffs: dict[Path, str] = {}

    def add(self, versions: Versions, cwd: Path) -> str:
        """The turn's whole diff. This takes a while for large files, so keep it off the loop."""
        held = sum(len(file.data) for file in self._originals.values() if file)
        room = MAX_DIFF_CHARACTERS - sum(map(len, self._diffs.values()))
        for path, (before, after) in versions.items():
            if path not in self._diffs and held < MAX_HELD_BYTES:
                self._originals[path] = before
            room += len(self._diffs.get(path, ""))
            name = os.path.relpath(path, cwd)
            diff = self._diffs[path] = files_differ(name)
            if path in self._originals:
                diff = file_diff(name, self._originals[path], after)
            if len(diff) <= max(room, 0):
                self._diffs[path] = diff
            room -= len(self._diffs[path])
        return "".join(self._diffs[path] for path in sorted(self._diffs))


class RunningPatches:
    def __init__(self) -> None:
        self.turn = TurnChanges()

    def observe(self, event: events.Event) -> None:
        if isinstance(event.msg, events.TerminalEvent):
            self.turn = TurnChanges()

    async def handle(self, submission: Submission) -> None:
        """No Op comes here."""


class Patches:
    """The service that keeps each thread's `TurnChanges`. It has no state of its own."""

    ops = ()
    tools = ()
    stage = Stage.TURN

    async def serve(
        self, thread: ThreadContext, *, task_status: trio.TaskStatus[RunningService]
    ) -> None:
        running = RunningPatches()
        thread.watch(running.observe)
        task_status.started(running)
        await trio.sleep_forever()


PATCHES = Patches()
