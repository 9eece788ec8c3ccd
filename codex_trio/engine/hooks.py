"""Calling extensions."""

from collections.abc import Sequence
from functools import partial

from ..ports import Extension, ThreadContext
from ..protocol import trace
from .bus import Bus
from .jobs import CtrlC, Jobs, describe, logger
from .tracing import TraceLog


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

    async def call(self, hook: str, *arguments: object) -> None:
        """Call each extension that has `hook`. If none has, this is not even a checkpoint."""
        turn_id = str(arguments[0]) if hook.startswith("on_turn_") else None
        self._log(trace.HookCalled, hook, turn_id)
        for extension in self._extensions:
            method = getattr(extension, hook, None)
            if method is None or getattr(method, "__func__", None) is getattr(Extension, hook):
                continue
            name = f"{type(extension).__name__}.{hook}"
            try:
                await self._jobs.call(
                    name, partial(method, self._thread, *arguments), self._deadline
                )
            except CtrlC:
                pass
            except Exception as error:
                logger.exception("%s failed", name)
                self._bus.warn(f"{name} failed: {describe(error)}")
