"""Running a command that takes no input to its end."""

import os
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

import trio
from attrs import frozen

from .command import Command
from .trees import Reapers

#: What a pipe holds by default, and the most that Linux lets a command enlarge it to.
_PIPE_BYTES = 64 * 1024
_LARGEST_PIPE_BYTES = 1024 * 1024


@frozen
class Outcome:
    #: `None` if the command timed out, or its reaper died.
    exit_code: int | None
    timed_out: bool
    #: The command exited before its descendants, which were then killed.
    killed_descendants: bool
    #: Some process of the tree may still run.
    escaped: bool


async def run_command(
    reapers: Reapers, command: Command, on_output: Callable[[bytes], None], *, timeout: float
) -> Outcome:
    """Run `command` until it exits or `timeout` seconds pass, then end its tree.

    `on_output` gets stdout and stderr, merged. Raises `OSError` if the command cannot start. When
    cancelled, this still ends the tree and delivers what it wrote.
    """
    async with AsyncExitStack() as stack:
        stdin = os.open(os.devnull, os.O_RDONLY)
        stack.callback(os.close, stdin)
        # Our copy of the writing end stays open. The end of the output is the end of the tree, not
        # of the pipe, which a process outside the tree may have been handed.
        reader, writer = os.pipe()
        stack.callback(os.close, reader)
        stack.callback(os.close, writer)
        os.set_blocking(reader, False)
        stack.callback(_read, reader, _LARGEST_PIPE_BYTES, on_output)
        tree = await stack.enter_async_context(
            reapers.open_tree(command, stdin=stdin, stdout=writer, stderr=writer)
        )
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_relay, reader, on_output)
            with trio.move_on_after(timeout) as limit:
                await tree.wait()
            nursery.cancel_scope.cancel()
    return Outcome(
        exit_code=tree.exit_code,
        timed_out=limit.cancelled_caught,
        killed_descendants=tree.exit_code is not None and not tree.finished,
        escaped=tree.escaped,
    )


async def _relay(reader: int, on_output: Callable[[bytes], None]) -> None:
    while True:
        await trio.lowlevel.wait_readable(reader)
        _read(reader, _PIPE_BYTES, on_output)


def _read(reader: int, size: int, on_output: Callable[[bytes], None]) -> None:
    with suppress(BlockingIOError):
        on_output(os.read(reader, size))
