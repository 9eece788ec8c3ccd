"""Many threads in one process, on a `FileStore`: `python -m tests.benchmarks.scale`. Linux only.

Exits with 1 if the host's task is delayed by 10 ms or more at p99 while the streams run.
"""

import argparse
import gc
import itertools
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from statistics import quantiles

import trio

from codex_trio import events, open_engine
from codex_trio.providers import Responses
from codex_trio.stores import FileStore

from ..trees import descriptors
from . import mock_model as mock
from .growth import Model

IDLE_THREADS, DESCRIPTOR_LIMIT, OPENERS = 10_000, 1024, 16
STREAMS, SECONDS, PROBE_SECONDS = 500, 10, 0.002
#: The streams begin at random moments within this time.
RAMP_SECONDS = 5


async def together(jobs):
    async with trio.open_nursery() as nursery:
        for job in jobs:
            nursery.start_soon(job)


def resident_kib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1024


@contextmanager
def reporting(what):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"  {what}: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of CPU")


async def idle(folder):
    """Each thread is stored, and has had a turn."""
    print(f"{IDLE_THREADS:,} idle threads, under a limit of {DESCRIPTOR_LIMIT:,} descriptors")
    store, threads, ids = FileStore(folder), [], (f"t{n}" for n in range(IDLE_THREADS))

    async def open_threads(engine):
        for id in ids:
            threads.append(thread := await engine.start_thread(id=id))
            assert (await thread.run("Hello.")).text

    held, memory = descriptors(), resident_kib()
    async with AsyncExitStack() as stack:
        engine = await stack.enter_async_context(open_engine(model=Model(), store=store))
        with reporting(f"opening them, {OPENERS} at a time, with a turn each"):
            await together([partial(open_threads, engine)] * OPENERS)
        memory = resident_kib() - memory
        print(f"  memory: {memory / 1024:.0f} MiB, {memory / IDLE_THREADS:.1f} KiB each")
        print(f"  descriptors: {descriptors()}, from {held}")
        assert (await threads[0].run("Still there?")).text
        with reporting("closing them"):
            await stack.aclose()
    assert (descriptors(), await store.orphans()) == (held, [])
    async with open_engine(model=Model(), store=store) as engine:
        assert len((await engine.resume_thread(threads[0].id)).turns) == 2


@asynccontextmanager
async def probing(what):
    """A task of the host, which notes how late it is for each tick, also for those it missed."""
    delays = []

    async def probe():
        for due in itertools.count(trio.current_time(), PROBE_SECONDS):
            if due > trio.current_time():
                await trio.sleep_until(due)
            delays.append((trio.current_time() - due) * 1000)

    wall, cpu = time.perf_counter(), time.process_time()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(probe)
        yield delays
        nursery.cancel_scope.cancel()
    load = (time.process_time() - cpu) / (time.perf_counter() - wall)
    p50, p99 = percentile(delays, 50), percentile(delays, 99)
    print(f"| {what} | {p50:.2f} | {p99:.2f} | {max(delays):.2f} | {load:.0%} |")


def percentile(values, rank):
    return quantiles(values, n=100, method="inclusive")[rank - 1]


async def streams(folder, port):
    heard = Counter()

    async def talk(thread, deltas, pause=0):
        await trio.sleep(pause)
        pieces = []
        async with thread.stream(mock.marker("slow", deltas)) as stream:
            async for event in stream:
                if isinstance(event.msg, events.AgentMessageContentDelta):
                    pieces.append(event.msg.delta)
                    heard[thread.id] += 1
        assert "".join(pieces) == mock.text(deltas)

    print("| How late the host's task wakes, in ms | p50 | p99 | At worst | CPU |")
    print("|---|--:|--:|--:|--:|")
    model = Responses("mock-model", base_url=f"http://127.0.0.1:{port}/v1", api_key="")
    async with open_engine(model=model, store=FileStore(folder)) as engine:
        threads = [await engine.start_thread() for _ in range(STREAMS)]
        await talk(threads[0], 1)
        async with probing("No streams"):
            await trio.sleep(SECONDS / 2)

        choose = random.Random(0)
        deltas = round((RAMP_SECONDS + SECONDS + 3) / mock.SLOW_SECONDS)
        async with trio.open_nursery() as nursery:
            async with probing(f"{STREAMS} turns begin in {RAMP_SECONDS} s"):
                for thread in threads:
                    nursery.start_soon(talk, thread, deltas, choose.uniform(0, RAMP_SECONDS))
                await trio.sleep(RAMP_SECONDS)
                while len(heard) < STREAMS:  # noqa: ASYNC110
                    await trio.sleep(0.1)
            before, began = heard.total(), trio.current_time()
            async with probing(f"{STREAMS} streams") as delays:
                await trio.sleep(SECONDS)
            rate = (heard.total() - before) / (trio.current_time() - began)

        async with probing(f"{STREAMS} short turns, all at once"):
            await together(partial(talk, thread, 1) for thread in threads)
    print(f"\nThe streams totalled {rate:,.0f} deltas a second.")
    return percentile(delays, 99) < 10


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["idle", "streams"])
    only = parser.parse_args().only
    with mock.running() as port:  # First, so that the limit is not the model's too.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTOR_LIMIT, most))
        if only != "streams":
            trio.run(idle, folder / "idle")
            gc.collect()
        return only == "idle" or trio.run(streams, folder / "streams", port)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch)) else "A figure missed its limit.")
