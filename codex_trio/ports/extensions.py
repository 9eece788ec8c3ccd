"""The ports for code that lives as long as a thread: extensions and services."""

import enum
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import trio

from ..protocol.answers import Decision, Elicited
from ..protocol.errors import TurnError
from ..protocol.events import ApprovalRequest, ElicitationRequest, Event, EventMsg
from ..protocol.inputs import UserInput
from ..protocol.items import Call, Message, ResponseItem, ToolOutput
from ..protocol.ops import Op, Submission
from ..protocol.settings import Settings
from ..protocol.turns import AbortReason
from .children import Children, Role
from .system import Resources
from .tools import Tool, ToolContext

T = TypeVar("T")
IdleCause: TypeAlias = Literal["completed", "failed", "interrupted"]


class ThreadContext(Protocol):
    """A thread from the inside. Holding one does not keep the thread open."""

    @property
    def id(self) -> str: ...

    @property
    def role(self) -> Role: ...

    @property
    def agent_path(self) -> str:
        """`/root`, or the thread's place below its root."""

    @property
    def settings(self) -> Settings:
        """What the next turn will use."""

    @property
    def turn_settings(self) -> Settings:
        """The running turn's settings; with no turn, the next one's."""

    @property
    def history(self) -> tuple[ResponseItem, ...]: ...

    @property
    def parent(self) -> "ThreadContext | None": ...

    @property
    def children(self) -> Children: ...

    @property
    def private_paths(self) -> tuple[str, ...]:
        """The store's files, and what the tools hide. Relative ones start from `cwd`."""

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

    def set_tools(self, key: str, tools: Sequence[Tool]) -> None:
        """Offer `tools` in each later request, in place of those under `key`.

        A name that is taken raises `InvalidRequest`. Their `services` and `extensions` are ignored.
        """

    async def service(self, service: object) -> Any:
        """What one of this thread's services passed to `started`. Starts it if need be."""

    async def ask(self, request: ElicitationRequest) -> Elicited:
        """Ask the client something that belongs to no turn. Cancellation withdraws it."""

    def emit(self, msg: EventMsg, id: str = "") -> None: ...

    def watch(self, observer: Callable[[Event], None]) -> None:
        """Show each later event to `observer`, before anyone else sees it."""

    def inject(self, message: Message) -> None:
        """Add to the running turn's pending input, or else to history. Starts no turn."""

    def inject_if_running(self, message: Message) -> bool:
        """Add to the running turn's pending input; false if there is no such turn."""

    async def submit(self, op: Op) -> str:
        """Enqueue an Op, without waiting for it to be handled."""

    async def perform(self, op: Op) -> object:
        """Enqueue an Op, and return its result. Not for code that the thread is waiting for."""


class Extension(Protocol):
    """Hooks. Subclass it, and override those that you need.

    Extensions are called one at a time, in order. The thread waits for a hook named `on_...`; one
    that fails or runs out of time causes a `Warning`, and the thread goes on. It waits as long for
    `before_input`. The others are part of a turn: they have no deadline, an interrupt cancels them,
    and their failure is that of the call or the turn.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        """A guard with a misspelt name would guard nothing, and nobody would know."""
        super().__init_subclass__(**options)
        hooks = [name for name in vars(Extension) if not name.startswith("_")]
        for name in vars(cls).keys() - hooks:
            if name.startswith(("on_", "before_", "after_")):
                raise TypeError(
                    f"{cls.__name__}.{name} is not a hook; if it is a helper, begin its name with "
                    f"an underscore. The hooks are {', '.join(hooks)}"
                )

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

    async def before_input(self, thread: ThreadContext, input: UserInput) -> None:
        """Raise `InvalidRequest` to refuse a user's message. Any failure refuses it too."""
        return

    async def before_step(self, thread: ThreadContext, turn_id: str) -> None:
        """Before each model request, and before a recovered turn takes up its calls."""
        return

    async def before_call(self, call: Call, context: ToolContext[Any]) -> None:
        """Raise `ToolError` to keep a call from running."""
        return

    async def decide(self, request: ApprovalRequest, context: ToolContext[Any]) -> Decision | None:
        """Answer an approval in the client's place, or pass it on with `None`."""
        return None

    async def after_call(
        self, call: Call, output: ToolOutput, context: ToolContext[Any]
    ) -> ToolOutput:
        """What the model gets of a call that returned."""
        return output

    async def before_compaction(self, thread: ThreadContext, turn_id: str) -> None:
        return

    async def after_compaction(self, thread: ThreadContext, turn_id: str) -> None:
        return

    async def before_finish(self, thread: ThreadContext, turn_id: str) -> None:
        """The model has answered. To have it go on, `inject` a message."""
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
    """What a service that has `ops` passes to `started`."""

    async def handle(self, submission: Submission) -> None:
        """Handle one Op while the loop waits. An exception becomes an `Error` event."""


class Service(Protocol):
    """Background work with a scope of its own in each thread that uses it.

    With an attribute `is_eager = True` it starts with the thread, unless that is a reviewer. One
    that is also an `Extension` gets its hooks called.
    """

    @property
    def ops(self) -> Collection[type[Op]]: ...

    @property
    def tools(self) -> Sequence[Tool]: ...

    @property
    def stage(self) -> Stage: ...

    async def serve(self, thread: ThreadContext, *, task_status: trio.TaskStatus[Any]) -> None:
        """Called on first use. Call `started`, then run until cancelled at this `stage`.

        Pass it what tools are to get. If there are `ops`, that must be a `RunningService`.
        """
