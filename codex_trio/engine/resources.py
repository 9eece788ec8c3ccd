"""What an engine's threads share."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

import trio

from ..ports.system import Closeable
from .jobs import logger

C = TypeVar("C", bound=Closeable)


class SharedResources:
    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._making: dict[Hashable, trio.Event] = {}

    async def get(self, key: Hashable, create: Callable[[], Awaitable[C]]) -> C:
        while key in self._making:
            await self._making[key].wait()
        if key not in self._made:
            self._making[key] = trio.Event()
            try:
                self._made[key] = await create()
            finally:
                self._making.pop(key).set()
        resource: C = self._made[key]
        return resource

    async def close(self, deadline: float) -> None:
        """Close them all, newest first, even if the caller is cancelled."""
        while self._made:
            _, resource = self._made.popitem()
            with trio.move_on_after(deadline, shield=True):
                try:
                    await resource.aclose()
                except Exception:
                    logger.exception("%r could not be closed", resource)
