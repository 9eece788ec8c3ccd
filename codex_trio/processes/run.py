"""Running a command on a console."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio
from attrs import frozen

from .command import Command
from .console import Console
from .trees import ProcessTree, Reapers


@frozen
class Outcome:
    #: `None` if the command timed out, or its reaper died.
    exit_code: int | None
    timed_out: bool
    #: The command exited before its descendants, which were then killed.
    killed_descendants: bool
    #: Some process of the tree may still run.
    escaped: bool


@asynccontextmanager
async def open_command(
    reapers: Reapers, command: Command, console: Console
) -> AsyncIterator[ProcessTree]:
    """Start `command`, or raise `OSError`, and relay its console while the block runs.

    Leaving the block, for any reason, ends the tree and then delivers the rest of what it wrote.
    """
    stdio = {"stdin": console.stdin, "stdout": console.stdout, "stderr": console.stdout}
    try:
        async with reapers.open_tree(command, **stdio) as tree, trio.open_nursery() as nursery:
            nursery.start_soon(console.relay_output)
            nursery.start_soon(console.relay_input)
            yield tree
            nursery.cancel_scope.cancel()
    finally:
        console.drain()


async def run_command(
    reapers: Reapers, command: Command, on_output: Callable[[bytes], None], *, timeout: float
) -> Outcome:
    """Run `command`, with no input, until it exits or `timeout` seconds pass; then end its tree."""
    with Console(on_output) as console:
        async with open_command(reapers, command, console) as tree:
            with trio.move_on_after(timeout) as limit:
                await tree.wait()
    return Outcome(
        exit_code=tree.exit_code,
        timed_out=limit.cancelled_caught,
        killed_descendants=tree.exit_code is not None and not tree.finished,
        escaped=tree.escaped,
    )
