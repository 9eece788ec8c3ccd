"""Time `FileStore` against the bare system calls: `python -m tests.stores.speed`."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import trio

from codex_trio.protocol.codec import to_json
from codex_trio.stores import FileStore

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
        print(f"{name}: {statistics.median(seconds) * 1000:.3f} ms")


async def main(folder):
    store = FileStore(folder)
    rollout = await store.create("t")
    await rollout.append([HEADER, *[RECORD] * 6999])
    await compare(15, read_7000_records=lambda: store.read("t"))
    await compare(
        1000,
        append=lambda: rollout.append([RECORD]),
        bare_append=lambda: trio.to_thread.run_sync(bare_append, folder / "bare"),
    )
    await rollout.release()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        trio.run(main, Path(name))
