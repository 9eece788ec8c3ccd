"""What the engine takes from the machine, so that a simulation can stand in for it."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Protocol, TypeVar

T = TypeVar("T")


class System(Protocol):
    def new_id(self) -> str:
        """A UUIDv7."""

    def now_ms(self) -> int:
        """Wall time, in milliseconds since the Unix epoch."""

    async def run_blocking(self, function: Callable[[], T]) -> T:
        """Run `function` off the event loop. Once it has begun, cancellation waits for it."""


class Closeable(Protocol):
    async def aclose(self) -> None: ...


C = TypeVar("C", bound=Closeable)


class Resources(Protocol):
    """Things that an engine's threads share, such as a connection pool."""

    async def get(self, key: Hashable, create: Callable[[], Awaitable[C]]) -> C:
        """The resource for `key`, created on first use and closed after the last thread."""
