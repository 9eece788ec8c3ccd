"""A nursery around the host's own code."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from .jobs import most_urgent


@asynccontextmanager
async def open_host_nursery() -> AsyncIterator[trio.Nursery]:
    """Like `trio.open_nursery`, but the body's exception, or Ctrl-C, leaves it unwrapped."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
        return
    except BaseExceptionGroup as group:
        error = most_urgent(group)
    raise error  # Outside the handler, so that the group does not become its context.
