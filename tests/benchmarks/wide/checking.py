"""The commands that need no model."""

import json

from codex_trio.testing import TraceWriter

from .cases import case
from .fronts import Cli
from .stored import converse


@case(20, "schedules", Cli)
async def check(front, size):
    with front.timed("check"):
        report = json.loads(front.run("check", "--seed=7", f"--schedules={size}", "--json"))
    assert (report["schedules"], report["failures"]) == (size, [])


@case(200, "turns", Cli)
async def verify(front, size):
    with (front.cwd / "trace").open("wb") as file:
        await converse(size, trace=TraceWriter(file))
    with front.timed("verify"):
        assert "TURN-" in front.run("verify", "trace")


@case(0, "", Cli)
async def usage(front, size):
    for command in (["--help"], ["run", "--help"]):
        with front.timed(" ".join(command)):
            assert front.run(*command).startswith("Usage:")
