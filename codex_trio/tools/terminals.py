"""The service that owns the model's commands, so that they can outlive a turn."""

import secrets
from typing import TYPE_CHECKING, Protocol, TypeVar

import trio
from attrs import frozen

from ..ports import RunningService, Stage, ThreadContext
from ..protocol.errors import ToolError
from ..protocol.ops import CleanBackgroundTerminals, Submission

if TYPE_CHECKING:  # Hosts with only function tools never import `processes`.
    from ..processes import Reapers
    from .terminal import Terminal

T = TypeVar("T")

MAX_BACKGROUND_TERMINALS = 64

#: Drawn at random, so that an ID from before a restart is unlikely to name a new terminal.
_SESSION_IDS = range(1000, 100_000)


@frozen
class BackgroundTerminal:
    """A command that still has processes running after its call, `call_id`, has returned."""

    session_id: int
    call_id: str
    command: tuple[str, ...]
    cwd: str


class OpenTerminals:
    """One thread's terminals."""

    def __init__(self, thread: ThreadContext, nursery: trio.Nursery) -> None:
        self.thread = thread
        self._nursery = nursery
        #: Least recently used first. One that has ended stays until the model has read it.
        self._background: dict[int, Terminal] = {}

    def start(self, terminal: "Terminal", reapers: "Reapers") -> None:
        """The caller must `stop` or `keep` a terminal that does not end by itself."""
        self._nursery.start_soon(terminal.run, reapers, name="terminal")

    async def keep(self, terminal: "Terminal") -> list[int]:
        """Make `terminal` a background one. Returns the IDs of those stopped to make room."""
        stopped = []
        while len(self._background) >= MAX_BACKGROUND_TERMINALS:
            oldest = max(self._background, key=lambda id: self._background[id].has_ended)
            if not (evicted := self._background.pop(oldest)).has_ended:
                stopped.append(oldest)
                await evicted.stop()
                await trio.lowlevel.checkpoint_if_cancelled()
        while (session_id := secrets.choice(_SESSION_IDS)) in self._background:
            pass
        self._background[session_id] = terminal
        terminal.report.process_id = str(session_id)
        return stopped

    def use(self, session_id: int) -> "Terminal":
        if session_id not in self._background:
            running = ", ".join(str(entry.session_id) for entry in self.running()) or "none"
            raise ToolError(f"There is no session {session_id}. Running sessions: {running}.")
        terminal = self._background[session_id] = self._background.pop(session_id)
        return terminal

    def forget(self, session_id: int) -> None:
        self._background.pop(session_id, None)

    def running(self) -> list[BackgroundTerminal]:
        return [
            BackgroundTerminal(session_id, begin.call_id, begin.command, begin.cwd)
            for session_id, terminal in self._background.items()
            if not terminal.has_ended
            for begin in [terminal.report.begin]
        ]

    async def handle(self, submission: Submission) -> None:
        """`CleanBackgroundTerminals`. It spares a command that its call still waits on (TASK-4)."""
        terminals = list(self._background.values())
        for terminal in terminals:
            terminal.cancel()
        for terminal in terminals:
            await terminal.stop()


@frozen
class Terminals:
    ops = (CleanBackgroundTerminals,)
    tools = ()
    stage = Stage.TERMINALS

    async def serve(
        self, thread: ThreadContext, *, task_status: trio.TaskStatus[RunningService]
    ) -> None:
        async with trio.open_nursery() as nursery:
            task_status.started(OpenTerminals(thread, nursery))
            await trio.sleep_forever()


#: It holds no state. A thread tells services apart by identity, so the tools share this one.
TERMINALS = Terminals()


class _Thread(Protocol):
    def running_service(self, cls: type[T]) -> T | None: ...


def background_terminals(thread: _Thread) -> list[BackgroundTerminal]:
    """What `CleanBackgroundTerminals` would end, least recently used first."""
    terminals = thread.running_service(OpenTerminals)
    return terminals.running() if terminals else []
