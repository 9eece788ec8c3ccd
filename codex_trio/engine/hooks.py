"""Calling extensions."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from ..ports import Extension, ThreadContext
from ..protocol import trace
from ..protocol.errors import InvalidRequest
from ..protocol.inputs import UserInput
from .bus import Bus
from .jobs import CtrlC, Jobs, describe, interruptible, logger
from .tracing import TraceLog
from .turn import ActiveTurn


class Hooks:
    def __init__(
        self,
        extensions: Sequence[Extension],
        thread: ThreadContext,
        jobs: Jobs,
        bus: Bus,
        log: TraceLog,
        deadline: float,
    ) -> None:
        self._extensions = extensions
        self._thread = thread
        self._jobs = jobs
        self._bus = bus
        self._log = log
        self._deadline = deadline

    def _methods(self, hook: str) -> list[tuple[str, Callable[..., Awaitable[Any]]]]:
        """Each extension's own `hook`, with a name for it."""
        default = getattr(Extension, hook)
        return [
            (f"{type(extension).__name__}.{hook}", method)
            for extension in self._extensions
            if (method := getattr(extension, hook, None)) is not None
            and getattr(method, "__func__", None) is not default
        ]

    async def call(self, hook: str, *arguments: object) -> None:
        """Call each extension that has `hook`. If none has, this is not even a checkpoint."""
        turn_id = str(arguments[0]) if hook.startswith("on_turn_") else None
        self._log(trace.HookCalled, hook, turn_id)
        for name, method in self._methods(hook):
            if problem := await self._problem_with(name, partial(method, self._thread, *arguments)):
                self._bus.warn(problem)

    async def screen(self, given: UserInput) -> None:
        """A guard that is broken lets nothing through."""
        for name, method in self._methods("before_input"):
            self._log(trace.HookCalled, "before_input")
            guard = partial(method, self._thread, given)
            if problem := await self._problem_with(name, guard, InvalidRequest):
                raise InvalidRequest(f"the input is refused, since {problem}")

    async def _problem_with(
        self, name: str, hook: Callable[[], Awaitable[None]], *refusals: type[Exception]
    ) -> str | None:
        try:
            await self._jobs.call(name, hook, self._deadline)
        except CtrlC:
            pass
        except refusals:
            raise
        except Exception as error:
            logger.exception("%s failed", name)
            return f"{name} failed: {describe(error)}"
        return None

    # Hooks that are part of a turn

    def of_turn(self, turn: ActiveTurn, hook: str) -> list[Callable[..., Awaitable[Any]]]:
        return [partial(self._in_turn, turn, hook, *found) for found in self._methods(hook)]

    async def call_in(self, turn: ActiveTurn, hook: str) -> None:
        for method in self.of_turn(turn, hook):
            await method(self._thread, turn.id)

    async def _in_turn(
        self,
        turn: ActiveTurn,
        hook: str,
        name: str,
        method: Callable[..., Awaitable[Any]],
        *arguments: object,
    ) -> Any:
        self._log(trace.HookCalled, hook, turn.id)
        with turn.busy_with(name):
            return await interruptible(partial(method, *arguments))
