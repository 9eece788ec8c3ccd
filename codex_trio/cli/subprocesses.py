"""Running a module of this program in a process of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import trio

from .concurrency import open_plain_nursery


async def run_child(module: str, *arguments: str, hear: Callable[[Any], object]) -> None:
    """Give `hear` each line of JSON that it prints. Cancelling this ends it, and waits for that."""
    run = partial(
        trio.run_process,
        [sys.executable, "-P", "-m", module, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # The same copy of the code.
        stdout=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for this process, which then ends its children.
        check=False,
    )
    async with open_plain_nursery() as nursery:
        process: trio.Process = await nursery.start(run)
        assert process.stdout is not None
        async with process.stdout:
            unfinished = b""
            async for chunk in process.stdout:
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    hear(json.loads(line))
    if process.returncode:
        raise click.ClickException(f"process {process.pid} ended with status {process.returncode}")
