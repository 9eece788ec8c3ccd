"""Threads that end together take turns, so that none spends its deadline in the store's queue."""

import math
from collections.abc import Awaitable, Callable

import trio

AT_ONCE = 256


class Closings:
    def __init__(self) -> None:
        self._limiter = trio.CapacityLimiter(AT_ONCE)

    async def in_turn(self, close: Callable[[], Awaitable[str | None]]) -> str | None:
        """`close` gives its problem. After one, nobody waits: a dead store would stall each."""
        limiter, problem = self._limiter, None
        try:
            limiter.acquire_nowait()
        except trio.WouldBlock:
            await limiter.acquire()
        try:
            problem = await close()
        finally:
            limiter.release()
        if not limiter.borrowed_tokens:
            limiter.total_tokens = AT_ONCE
        elif problem is not None:
            limiter.total_tokens = math.inf
        return problem
