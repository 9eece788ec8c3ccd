"""Letting a provider get ready while the thread waits for its first input."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from ..ports import Resources, RunningService, Stage, ThreadContext
from ..protocol.data import frozen
from ..protocol.errors import ModelError


@frozen
class Prewarm:
    ops = ()
    tools = ()
    stage = Stage.PREWARM
    is_eager = True
    prewarm: Callable[[Resources], Awaitable[None]]

    async def serve(
        self, thread: ThreadContext, *, task_status: trio.TaskStatus[RunningService]
    ) -> None:
        with suppress(ModelError):  # The first request meets it again, and reports it.
            await self.prewarm(thread.resources)
