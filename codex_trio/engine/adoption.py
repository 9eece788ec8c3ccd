"""`Engine.adopt`: taking over the turns that other workers left."""

import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Self

import trio

from ..ports import ThreadStore
from ..protocol.errors import (
    CodexError,
    InternalAgentDied,
    StoreError,
    ThreadLocked,
    ThreadNotFound,
)
from .handover import go_on
from .jobs import describe, logger
from .thread import Thread

#: A thread that cannot be adopted is left alone for this many seconds.
SECONDS_BEFORE_ANOTHER_TRY = 60


class Adoption:
    """An async iterator of handles, each on a thread whose turn is running again."""

    def __init__(
        self,
        store: ThreadStore,
        load: Callable[[str], Awaitable[Thread | None]],
        stopped: trio.Event,
        interval: float,
    ) -> None:
        self._store = store
        self._load = load
        self._stopped = stopped
        self._interval = interval
        self._candidates: deque[str] = deque()
        self._not_before: dict[str, float] = {}
        self._next_look = -math.inf

    def __aiter__(self) -> Self:
        return self

    @trio.lowlevel.enable_ki_protection
    async def __anext__(self) -> Thread:
        await trio.lowlevel.checkpoint()
        while not self._stopped.is_set():
            if not self._candidates:
                await self._look()
            elif (thread := await self._adopt(self._candidates.popleft())) is not None:
                return thread
        raise StopAsyncIteration

    async def _look(self) -> None:
        with trio.move_on_at(self._next_look):
            await self._stopped.wait()
            return
        now = trio.current_time()
        self._next_look = now + self._interval
        self._not_before = {id: time for id, time in self._not_before.items() if time > now}
        try:
            orphans = await self._store.orphans()
        except StoreError as error:
            logger.warning("cannot look for threads to adopt: %s", error)
        else:
            self._candidates += [id for id in orphans if id not in self._not_before]

    async def _adopt(self, thread_id: str) -> Thread | None:
        try:
            thread = await self._load(thread_id)
        except (ThreadLocked, ThreadNotFound, InternalAgentDied):
            return None  # Another worker was first, or this one is stopping.
        except Exception as error:
            logger.error("cannot adopt thread %s: %s", thread_id, describe(error))
            self._not_before[thread_id] = trio.current_time() + SECONDS_BEFORE_ANOTHER_TRY
            return None
        if thread is None:
            return None
        # Once recovery is asked for, dropping the handle would interrupt the turn.
        with trio.CancelScope(shield=True), suppress(CodexError):
            if await go_on(thread._session):
                return thread
        thread.close()
        return None
