"""Tools that are slow or fail, and a disk whose flushes do."""

import errno
import os
import random
import time
from contextlib import contextmanager
from unittest.mock import patch

import trio

from codex_trio import ToolError, tool

GRACE_PERIOD = 0.5
OUTAGE_SECONDS = 0.1


class ToolCrash(Exception):
    pass


@tool(parallel=True, idempotent=True)
async def look() -> str:
    return "Nothing new. " * 50


@tool(parallel=True, timeout=1)
async def dawdle(seconds: float) -> str:
    await trio.sleep(seconds)
    return "Rested."


@tool(parallel=True)
def block(seconds: float) -> str:
    time.sleep(seconds)
    return "Unblocked."


@tool(approval=True)
async def pay(cents: int) -> str:
    return f"Paid {cents}."


@tool(parallel=True)
async def fail(kindly: bool) -> str:
    raise ToolError("It failed.") if kindly else ToolCrash


@tool
async def linger() -> str:
    with trio.CancelScope(shield=True):
        await trio.sleep(1.5 * GRACE_PERIOD)
    return "Left."


TOOLS = [look, dawdle, block, pay, fail, linger]


@contextmanager
def failing_disk(seed):
    """The fault is beneath `FileStore`, so that it has to take back what it wrote.

    Failures come in outages, because a single one is retried at once.
    """
    draws, flush, back_at = random.Random(seed), os.fdatasync, 0

    def flush_or_fail(descriptor):
        nonlocal back_at
        if draws.random() < 0.002:
            back_at = time.monotonic() + draws.uniform(0, OUTAGE_SECONDS)
        if draws.random() < 0.01:
            time.sleep(draws.uniform(0, 0.1))
        if time.monotonic() < back_at:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        flush(descriptor)

    with patch.object(os, "fdatasync", flush_or_fail):
        yield
