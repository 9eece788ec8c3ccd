"""What a command costs: `python -m tests.benchmarks.commands`. Linux only.

Exits with 1 if a figure misses its limit.
"""

import random
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median

import trio
from attrs import evolve

from codex_trio import events
from codex_trio.tools import coding_tools

from ..commands import command, watched_thread
from ..trees import STRAYS, children, descriptors, working_in

FLOOD_BYTES = 5_000_000_000
FLOOD = f"head -c {FLOOD_BYTES} /dev/zero"


@asynccontextmanager
async def agent(**options):
    with tempfile.TemporaryDirectory() as folder:
        cwd = Path(await trio.Path(folder).resolve())
        async with watched_thread(cwd, **options) as run:
            yield run, cwd


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def milliseconds_since(began):
    return (time.perf_counter() - began) * 1000


async def five_gigabytes():
    async with agent() as (run, _):
        await run.do(command("true"))
        before = peak_megabytes()
        await run.start(command(FLOOD))
        end = await run.next(events.ExecCommandEnd)
        growth = peak_megabytes() - before
    assert f"... {FLOOD_BYTES - 2**20} bytes omitted ..." in end.aggregated_output
    print(f"5 GB of output: {end.duration:.1f} s, peak memory +{growth:.1f} MB")
    return growth < 50


async def interrupted_flood(sandbox, times=40):
    choose, waits = random.Random(0), []
    async with agent(sandbox=sandbox) as (run, _):
        for _ in range(times):
            await run.start(command(FLOOD))
            await run.next(events.ExecCommandOutputDelta)
            await trio.sleep(choose.uniform(0, 0.3))
            began = time.perf_counter()
            await run.thread.interrupt()
            await run.next(events.TurnAborted)
            waits.append(milliseconds_since(began))
            run.events.clear()
    print(f"interrupting it: {median(waits):.1f} ms, at worst {max(waits):.1f} ms in {times}")
    return max(waits) < 200


class Timed:
    """Times a tool's calls, from the check of their arguments to their output."""

    def __init__(self, tool):
        self.spec, self.times, self._tool = tool.spec, [], tool

    async def prepare(self, arguments, context):
        began = time.perf_counter()
        prepared = await self._tool.prepare(arguments, context)

        async def run():
            output = await prepared.run()
            self.times.append(milliseconds_since(began))
            return output

        return evolve(prepared, run=run)


async def warm_true(times=500):
    tool = Timed(next(tool for tool in coding_tools() if tool.spec.name == "exec_command"))
    calls, turns, theirs = tool.times, [], []
    async with agent(tools=[tool]) as (run, cwd):
        for _ in range(times):
            began = time.perf_counter()
            await run.start(command("true"))
            end = await run.next(events.ExecCommandEnd)
            await run.next(events.TurnComplete)
            turns.append(milliseconds_since(began))

            began = time.perf_counter()
            run_directly(end.command, cwd)
            theirs.append(milliseconds_since(began))
    ratio = median(calls) / median(theirs)
    print(f"true, with a new reaper: {calls[0]:.0f} ms")
    print(f"true, warm: {median(calls):.2f} ms, in a turn of {median(turns):.2f} ms")
    print(f"true, by subprocess.run: {median(theirs):.2f} ms, so ours is {ratio:.2f} times that")
    return ratio < 2


def run_directly(argv, cwd):
    subprocess.run(argv, cwd=cwd, capture_output=True, env={"LC_ALL": "C.UTF-8"}, check=True)


async def random_interrupts(sandbox, commands=1000):
    choose, begun, aborted, left = random.Random(0), 0, 0, 0
    scripts = ["true", "yes", "cat", *(f"{stray}\nsleep 600" for stray in STRAYS.values())]
    before = len(children()), descriptors()
    async with agent(sandbox=sandbox) as (run, cwd):
        while begun < commands:
            turn = await run.start(command(choose.choice(scripts), tty=choose.random() < 0.5))
            await run.next(choose.choice([events.TurnStarted, events.ExecCommandBegin]))
            with trio.move_on_after(choose.choice([0, 0.001, 0.01, 0.05])):
                await run.thread.wait(turn.turn_id)
            await run.thread.interrupt()
            aborted += isinstance(await run.next(events.TerminalEvent), events.TurnAborted)
            begun += len(run.seen(events.ExecCommandBegin))
            left += len(working_in(cwd))
            run.events.clear()
        still_open = len(children()), descriptors()
    after = len(children()), descriptors()
    print(f"{begun} commands, {aborted} turns interrupted: {left} processes outlived their turn")
    print(f"(children, descriptors): {before} before, {still_open} while open, {after} after")
    return not left and after == before


if __name__ == "__main__":
    met = [trio.run(five_gigabytes), trio.run(warm_true)]
    for sandbox in ("danger-full-access", "workspace-write"):
        print(f"With sandbox={sandbox!r}")
        met += [trio.run(interrupted_flood, sandbox), trio.run(random_interrupts, sandbox)]
    sys.exit(0 if all(met) else "A figure missed its limit.")
