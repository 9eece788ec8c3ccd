"""A store's own OS threads: whatever else blocks in the host cannot starve a flush."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar, cast

import trio
from trio.lowlevel import Abort

T = TypeVar("T")


class Workers:
    def __init__(self, limit: int) -> None:
        self._limiter = trio.CapacityLimiter(limit)

    @trio.lowlevel.enable_ki_protection
    async def run(self, function: Callable[[], T]) -> T:
        """`trio.to_thread.run_sync` at half the cost. Once begun, a call runs to its end."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._limiter.available_tokens:
            self._limiter.acquire_nowait()
        else:
            await self._limiter.acquire()
        try:
            task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
            wake = partial(token.run_sync_soon, trio.lowlevel.reschedule, task)
            trio.lowlevel.start_thread_soon(function, wake)
            return cast(T, await trio.lowlevel.wait_task_rescheduled(lambda _: Abort.FAILED))
        finally:
            self._limiter.release()
