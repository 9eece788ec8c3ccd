"""What a command costs: `python tests/benchmarks/commands.py`. Linux only."""

import resource
import shutil
import subprocess
import time
from contextlib import asynccontextmanager
from statistics import median

import trio

from codex_trio import events, open_thread
from codex_trio.testing import ScriptedModel, call, say
from codex_trio.tools import coding_tools


@asynccontextmanager
async def thread_running(cmd, turns):
    model = ScriptedModel([call("exec_command", cmd=cmd), say("Done.")] * turns)
    options = {"sandbox": "danger-full-access", "approval_policy": "never"}
    async with open_thread(model=model, tools=coding_tools(), **options) as thread:
        with thread.events() as stream:
            yield thread, stream


async def next_event(stream, kind):
    async for event in stream:
        if isinstance(event.msg, kind):
            return event.msg
    raise EOFError


def time_subprocess(argv):
    began = time.perf_counter()
    subprocess.run(argv, capture_output=True, env={"LC_ALL": "C.UTF-8"})
    return time.perf_counter() - began


async def warm_true(turns=300):
    calls, turn_times, theirs = [], [], []
    async with thread_running("true", turns) as (thread, stream):
        for _ in range(turns):
            began = time.perf_counter()
            await thread.run("Go.")
            turn_times.append(time.perf_counter() - began)
            calls.append((await next_event(stream, events.ExecCommandEnd)).duration)
            theirs.append(time_subprocess([shutil.which("bash"), "-c", "true"]))
    print(f"true, first:             {calls[0] * 1000:.1f} ms")
    print(f"true, warm:              {median(calls) * 1000:.2f} ms")
    print(f"true, its whole turn:    {median(turn_times) * 1000:.2f} ms")
    print(f"true, by subprocess.run: {median(theirs) * 1000:.2f} ms")


async def five_gigabytes():
    async with thread_running("head -c 5000000000 /dev/zero", 1) as (thread, stream):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        await thread.run("Go.")
        growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        end = await next_event(stream, events.ExecCommandEnd)
    print(f"5 GB of output:          {end.duration:.1f} s, peak memory +{growth / 1024:.1f} MB")


async def interrupted_flood(times=20):
    waits = []
    for _ in range(times):
        async with thread_running("cat /dev/zero", 1) as (thread, stream):
            await thread.start_or_steer("Go.")
            await trio.sleep(0.1)
            began = time.perf_counter()
            await thread.interrupt()
            await next_event(stream, events.TurnAborted)
            waits.append((time.perf_counter() - began) * 1000)
    print(f"interrupting a flood:    {median(waits):.1f} ms, at worst {max(waits):.1f} ms")


if __name__ == "__main__":
    for benchmark in (five_gigabytes, warm_true, interrupted_flood):
        trio.run(benchmark)
