"""Stand-ins for the machine, and wrappers that make a model or a tool misbehave on cue."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import trio
from attrs import Factory, evolve, frozen

from ...ports import (
    Completion,
    DeltaKind,
    Model,
    ModelOutput,
    ModelRequest,
    PreparedCall,
    Tool,
    ToolContext,
    ToolSpec,
)
from ...protocol.errors import ModelError
from ...protocol.items import ResponseItem, ToolOutput
from ..scheduling import Run

T = TypeVar("T")

FAULTS = frozenset(
    {
        "flush fails",
        "flush is slow",
        "flush is torn",
        "release fails",
        "stream is cut",
        "tool raises",
        "tool hangs",
        "tool ignores cancellation",
    }
)
#: Virtual seconds: past the grace period and the deadline for a flush, but not for ever.
A_LONG_TIME = 20


class InjectedFault(Exception):
    """A failure that the checker caused on purpose."""


@frozen
class Faults:
    run: Run
    enabled: Collection[str]
    injected: set[str] = Factory(set)

    def __call__(self, label: str) -> bool:
        __tracebackhide__ = True
        if is_due := label in self.enabled and bool(self.run.choose(2, label)):
            self.injected.add(label)
        return is_due


class SimSystem:
    """Short ids, the virtual clock, and blocking calls that take one step."""

    def __init__(self) -> None:
        self._ids = 0

    def new_id(self) -> str:
        self._ids += 1
        return f"id{self._ids}"

    def now_ms(self) -> int:
        return int(trio.current_time() * 1000)

    async def run_blocking(self, function: Callable[[], T]) -> T:
        await trio.lowlevel.checkpoint()
        return function()


@frozen
class FaultyModel:
    inner: Model
    faults: Faults
    on_request: Callable[[ModelRequest], None]

    @property
    def name(self) -> str:
        return self.inner.name

    async def respond(self, request: ModelRequest, output: ModelOutput) -> Completion:
        __tracebackhide__ = True
        self.on_request(request)
        return await self.inner.respond(request, _CuttingOutput(output, self.faults, request))


@frozen
class _CuttingOutput:
    inner: ModelOutput
    faults: Faults
    request: ModelRequest

    def delta(self, item_id: str, text: str, kind: DeltaKind = "text") -> None:
        self.inner.delta(item_id, text, kind)
        self._maybe_cut()

    def item(self, item: ResponseItem) -> None:
        self.inner.item(item)
        self._maybe_cut()

    def _maybe_cut(self) -> None:
        if self.faults("stream is cut"):
            retry_in = 0 if self.request.attempt < 2 else None
            raise ModelError(
                "the stream was cut", "response_stream_disconnected", retry_in=retry_in
            )


@frozen
class FaultyTool:
    inner: Tool
    faults: Faults

    @property
    def spec(self) -> ToolSpec:
        return self.inner.spec

    async def prepare(self, arguments: str, context: ToolContext[Any]) -> PreparedCall:
        prepared = await self.inner.prepare(arguments, context)

        async def run() -> ToolOutput:
            __tracebackhide__ = True
            if self.faults("tool raises"):
                raise InjectedFault
            if self.faults("tool hangs"):
                await trio.sleep(A_LONG_TIME)
            if self.faults("tool ignores cancellation"):
                with trio.CancelScope(shield=True):
                    await trio.sleep(A_LONG_TIME)
                context.progress("late")
            return await prepared.run()

        return evolve(prepared, run=run)
