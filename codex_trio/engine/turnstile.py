"""Draining a thread before a hand-over: running tools may finish, and no more start."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio


class Turnstile:
    def __init__(self) -> None:
        self.is_closed = False
        self._inside = 0
        self._changed = trio.lowlevel.ParkingLot()

    async def wait_until_open(self) -> None:
        while self.is_closed:
            await self._changed.park()

    @contextmanager
    def passing(self) -> Iterator[None]:
        self._inside += 1
        try:
            yield
        finally:
            self._inside -= 1
            self._changed.unpark_all()

    async def wait_until_empty(self) -> None:
        while self._inside:
            await self._changed.park()

    def set_closed(self, is_closed: bool) -> None:
        self.is_closed = is_closed
        self._changed.unpark_all()
