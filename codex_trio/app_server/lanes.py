"""Work in order of arrival for each key, and at once across keys."""

from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeAlias

import trio

Work: TypeAlias = Callable[[], Awaitable[None]]


class Lanes:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._lanes: dict[Hashable, deque[tuple[Work, int]]] = {}
        self._weight = 0
        self._waiting = trio.lowlevel.ParkingLot()

    def add(self, key: Hashable, work: Work, weight: int) -> None:
        if key not in self._lanes:
            self._lanes[key] = deque()
            self._nursery.start_soon(self._run, key, name="lane")
        self._lanes[key].append((work, weight))
        self._weight += weight

    async def room(self, max_weight: int) -> None:
        """Wait until the unfinished work weighs no more than this."""
        while self._weight > max_weight:
            await self._waiting.park()

    async def _run(self, key: Hashable) -> None:
        lane = self._lanes[key]
        while lane:
            work, weight = lane.popleft()
            await work()
            self._weight -= weight
            if self._waiting:
                self._waiting.unpark_all()
        del self._lanes[key]
