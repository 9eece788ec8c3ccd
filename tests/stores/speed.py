"""Time the stores, and the bare system calls: `python -m tests.stores.speed`."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import attrs
import trio

from codex_trio.protocol.codec import to_json
from codex_trio.stores import FileStore, PostgresStore

from ..postgres import running_server
from .samples import HEADER, note

RECORD = note("x" * 300)
LINE = to_json(RECORD) + b"\n"


def bare_append(path):
    with path.open("ab", buffering=0) as file:
        file.write(LINE)
        os.fdatasync(file.fileno())


async def compare(rounds, **jobs):
    times = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            await job()
            times[name].append(time.perf_counter() - start)
    for name, seconds in times.items():
        print(f"  {name}: {statistics.median(seconds) * 1000:.3f} ms")


async def populate(store, numbers):
    for number in numbers:
        rollout = await store.create(f"t{number}")
        await rollout.append([attrs.evolve(HEADER, metadata={"user": number})])
        await rollout.release(adoptable=number % 1000 == 0)


async def measure(store, folder):
    print(type(store).__name__)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(store.serve)
        rollout = await store.create("t")
        await rollout.append([HEADER, *[RECORD] * 6999])
        await compare(15, read_7000_records=lambda: store.read("t"))
        await compare(
            1000,
            append=lambda: rollout.append([RECORD]),
            bare_append=lambda: trio.to_thread.run_sync(bare_append, folder / "bare"),
        )
        async with trio.open_nursery() as writers:
            for first in range(4):
                writers.start_soon(populate, store, range(first, 10_000, 4))
        await compare(
            9,
            list_50_of_10000=store.list,
            find_1_of_10000=lambda: store.list(metadata={"user": 5}),
            orphans_10_of_10000=store.orphans,
        )
        await rollout.release()
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        trio.run(measure, FileStore(name), Path(name))
        with running_server() as server:
            trio.run(measure, PostgresStore(server.url), Path(name))
