"""The ports for code that lives as long as a thread: extensions and services."""

import enum
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import trio

from ..protocol.errors import TurnError
from ..protocol.events import Event, EventMsg
from ..protocol.items import Message
from ..protocol.ops import Op, Submission
from ..protocol.settings import Settings
from ..protocol.turns import AbortReason
from .system import Resources
from .tools import Tool

T = TypeVar("T")
IdleCause: TypeAlias = Literal["completed", "failed", "interrupted"]


class ThreadContext(Protocol):
    """A thread from the inside. Holding one does not keep the thread open."""

    @property
    def id(self) -> str: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def context(self) -> Any:
        """The thread's `context=` object."""

    @property
    def resources(self) -> Resources: ...

    async def run_blocking(self, function: Callable[[], T]) -> T: ...

    def set_preamble(self, key: str, *messages: Message) -> None:
        """Put `messages` ahead of history in each later request, in place of those under `key`.

        They are not stored, so compaction and rollback leave them alone.
        """

    def emit(self, msg: EventMsg, id: str = "") -> None: ...

    def watch(self, observer: Callable[[Event], None]) -> None:
        """Show each later event to `observer`, before anyone else sees it."""

    def inject(self, message: Message) -> None:
        """Add to the running turn's pending input, or else to history. Starts no turn."""

    def inject_if_running(self, message: Message) -> bool:
        """Add to the running turn's pending input; false if there is no such turn."""

    async def submit(self, op: Op) -> str:
        """Enqueue an Op, without waiting for it to be handled."""


class Extension(Protocol):
    """Life-cycle hooks. Subclass it, and override those that you need.

    Extensions are called one at a time, in order, while the thread waits. A hook that fails or
    runs out of time causes a `Warning`, and the thread goes on.
    """

    async def on_thread_start(self, thread: ThreadContext) -> None:
        return

    async def on_thread_resume(self, thread: ThreadContext) -> None:
        return

    async def on_config_changed(self, thread: ThreadContext, settings: Settings) -> None:
        return

    async def on_turn_start(self, thread: ThreadContext, turn_id: str) -> None:
        return

    async def on_turn_error(self, thread: ThreadContext, turn_id: str, error: TurnError) -> None:
        return

    async def on_turn_stop(self, thread: ThreadContext, turn_id: str) -> None:
        return

    async def on_turn_abort(self, thread: ThreadContext, turn_id: str, reason: AbortReason) -> None:
        return

    async def on_thread_idle(self, thread: ThreadContext, cause: IdleCause) -> None:
        return

    async def on_thread_stop(self, thread: ThreadContext) -> None:
        return


class Stage(enum.IntEnum):
    """The order of teardown. A service of stage `TURN` stops just after the turn."""

    PREWARM = enum.auto()
    REALTIME = enum.auto()
    TURN = enum.auto()
    TERMINALS = enum.auto()
    MCP_PREWARM = enum.auto()
    MCP = enum.auto()
    GUARDIAN = enum.auto()
    SESSION_END = enum.auto()


class RunningService(Protocol):
    async def handle(self, submission: Submission) -> None:
        """Handle one Op while the loop waits. An exception becomes an `Error` event."""


class Service(Protocol):
    """Background work with a scope of its own in each thread that uses it."""

    @property
    def ops(self) -> Collection[type[Op]]: ...

    @property
    def tools(self) -> Sequence[Tool]: ...

    @property
    def stage(self) -> Stage: ...

    async def serve(
        self, thread: ThreadContext, *, task_status: trio.TaskStatus[RunningService]
    ) -> None:
        """Called on first use. Call `started`, then run until cancelled at this `stage`."""
