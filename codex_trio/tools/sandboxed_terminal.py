"""A terminal whose command runs in the sandbox."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio

from ..processes import Command, Reapers
from .exec_report import ExecReport
from .terminal import Terminal


class SandboxedTerminal(Terminal):
    """It calls `clean_up` after its tree, and is not done before that has returned."""

    def __init__(
        self,
        command: Command,
        report: ExecReport,
        clean_up: Callable[[], Awaitable[None]],
        **options: Any,
    ) -> None:
        super().__init__(command, report, **options)
        self._clean_up = clean_up
        self._cleaned = trio.Event()

    async def run(self, reapers: Reapers) -> None:
        try:
            await super().run(reapers)
        finally:
            with trio.CancelScope(shield=True):
                await self._clean_up()
            self._cleaned.set()

    async def wait(self, seconds: float) -> None:
        await super().wait(seconds)
        if self.has_ended:
            await self._cleaned.wait()

    async def stop(self) -> None:
        await super().stop()
        with trio.CancelScope(shield=True):
            await self._cleaned.wait()
