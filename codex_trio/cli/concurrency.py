"""Running tasks side by side, with errors that are no groups."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import trio

T = TypeVar("T")


async def first_of(*rivals: Callable[[], Awaitable[T]]) -> T:
    """What the first to finish returns or raises. The others are cancelled, and waited for."""
    results: list[T] = []

    async def compete(rival: Callable[[], Awaitable[T]]) -> None:
        results.append(await rival())
        nursery.cancel_scope.cancel()

    async with open_plain_nursery() as nursery:
        for rival in rivals:
            nursery.start_soon(compete, rival)
    return results[0]


@asynccontextmanager
async def open_plain_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery that raises its first error as it is, so that `host` can report it in a line."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
