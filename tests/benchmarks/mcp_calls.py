"""What a thread adds to an MCP call: `python -m tests.benchmarks.mcp_calls`. Linux only."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import trio
from mcp import Client, StdioServerParameters

from codex_trio import open_engine, open_thread
from codex_trio.services.mcp import HttpServer, Mcp, StdioServer
from codex_trio.testing import ScriptedModel, call, say

from ..mcp.support import SDK, TRUSTED, plain, sdk_url, starts
from ..trees import children, descriptors, exists

CALLS, THREADS = 1000, 200


async def compare(label, target, server):
    """The two take turns, each with a connection of its own.

    A thread's call is timed from the model's reply to its next request: approval, the record of
    the start, events, the call, its output and the building of that request. The store is memory.
    """
    bare, through, marks = [], [], []

    def script(_):
        marks.append(time.perf_counter())
        return call("mcp__shop__add", a=1, b=2) if len(marks) % 2 else say("Done.")

    async with (
        Client(target, mode="legacy", validate_tool_results=False) as client,
        open_thread(model=ScriptedModel(script), services=[Mcp([server])]) as thread,
    ):
        for _ in range(CALLS):
            began = time.perf_counter()
            await client.call_tool("add", {"a": 1, "b": 2})
            bare.append(time.perf_counter() - began)
            await thread.run("Go.")
            through.append(marks[-1] - marks[-2])
        assert thread.history[-2].output.endswith('{"result":3}')
    sdk, ours = median(bare) * 1000, median(through) * 1000
    print(f"{label}: SDK {sdk:.2f} ms, thread {ours:.2f} ms, {ours - sdk:+.2f} ms")


async def open_and_close(folder):
    before = children(), descriptors()
    model = ScriptedModel(
        [call("mcp__plain__spawn", script="echo $$; sleep 600"), say("Hi.")] * THREADS
    )
    pids, began = [], time.perf_counter()
    async with open_engine(model=model, services=[Mcp([plain(folder)])]) as engine:
        for _ in range(THREADS):
            async with await engine.start_thread() as thread:
                await thread.run("Go.")
                pids.append(int(thread.history[-2].output.split()[-1]))
                await thread.shutdown()
        pids += starts(folder)
        left = sum(map(exists, pids))
    each = (time.perf_counter() - began) / THREADS * 1000
    print(f"{THREADS} threads, {each:.0f} ms each: {left} of their {len(pids)} processes are left")
    print(f"children and descriptors are as before: {(children(), descriptors()) == before}")


if __name__ == "__main__":
    program = StdioServerParameters(command=sys.executable, args=SDK)
    trio.run(compare, "stdio", program, StdioServer("shop", sys.executable, SDK, **TRUSTED))
    with sdk_url() as url:
        trio.run(compare, "HTTP", url, HttpServer("shop", url, **TRUSTED))
    with tempfile.TemporaryDirectory() as folder:
        trio.run(open_and_close, Path(folder))
