"""The tool port."""

from collections.abc import Awaitable, Callable, Hashable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from attrs import frozen

from ..protocol import events
from ..protocol.answers import (
    Decision,
    DynamicToolResult,
    Elicited,
    PermissionGrant,
    UserAnswers,
)
from ..protocol.items import ToolOutput
from ..protocol.settings import Settings
from ..protocol.tagged import JsonObject
from .system import Resources

if TYPE_CHECKING:
    from .extensions import Extension, Service, ThreadContext

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@frozen(eq=False)
class ToolSpec:
    """What the model is told about a tool, and how its calls are scheduled.

    A `parallel` call overlaps other parallel ones; any other runs alone. `timeout` is in seconds,
    and does not count the wait for approval. With a Lark `grammar`, a provider that can do so asks
    for free text in place of `parameters`. A thread that has the tool also gets its `services` and
    `extensions`. A reviewer gets only `confined` tools: those that change nothing, or that keep to
    the thread's sandbox. Nor is it shown the `private_paths`, which the tool hides from the model.
    """

    name: str
    description: str
    parameters: JsonObject
    parallel: bool = False
    idempotent: bool = False
    timeout: float | None = None
    grammar: str | None = None
    services: "tuple[Service, ...]" = ()
    extensions: "tuple[Extension, ...]" = ()
    confined: bool = False
    private_paths: tuple[str, ...] = ()


class ToolContext(Protocol[T_co]):
    """One call's view of its thread. After the turn has ended, its output is dropped."""

    @property
    def context(self) -> T_co:
        """The host's `context=` object: the turn's if it has one, else the thread's."""

    @property
    def thread(self) -> "ThreadContext": ...

    @property
    def thread_id(self) -> str: ...

    @property
    def turn_id(self) -> str: ...

    @property
    def call_id(self) -> str: ...

    @property
    def idempotency_key(self) -> str:
        """Unique to this call, and the same in every process that loads the thread."""

    @property
    def settings(self) -> Settings:
        """The settings that the turn started with."""

    @property
    def resources(self) -> Resources: ...

    @property
    def private_paths(self) -> tuple[str, ...]:
        """Where the thread's store keeps its files. A model's commands must not reach them."""

    def progress(self, message: str) -> None:
        """Emit `ToolProgress`."""

    def emit(self, msg: events.EventMsg) -> None:
        """Emit an event under the turn's id."""

    @overload
    async def ask(self, request: events.ApprovalRequest, /) -> Decision: ...
    @overload
    async def ask(self, request: events.RequestUserInput, /) -> UserAnswers: ...
    @overload
    async def ask(self, request: events.RequestPermissions, /) -> PermissionGrant: ...
    @overload
    async def ask(self, request: events.DynamicToolCallRequest, /) -> DynamicToolResult: ...
    @overload
    async def ask(self, request: events.ElicitationRequest, /) -> Elicited: ...
    async def ask(self, request: Any, /) -> Any:
        """Put a request to the client and wait for its answer. Cancellation withdraws it."""

    async def wait_for_input(self) -> None:
        """Return once a steer or mail is waiting for the model."""

    async def service(self, service: object) -> Any:
        """What one of this thread's services passed to `started`. Starts it if need be."""

    async def run_blocking(self, function: Callable[[], T]) -> T:
        """Run `function` off the event loop. Once it has begun, cancellation waits for it."""


@frozen
class PreparedCall:
    """A call whose arguments are valid. With `approval`, only a yes to that request runs it.

    `ApproveForSession` covers later calls whose `approval_keys` have all been approved so. Without
    keys, it covers identical requests.
    """

    run: Callable[[], Awaitable[ToolOutput]]
    approval: events.ApprovalRequest | None = None
    approval_keys: tuple[Hashable, ...] = ()


class Tool(Protocol):
    """Something that a model can call. `@tool` makes one from a function."""

    @property
    def spec(self) -> ToolSpec: ...

    async def prepare(self, arguments: str, context: ToolContext[Any]) -> PreparedCall:
        """Check the model's arguments, without any effect. `ToolError` tells it what is wrong."""
