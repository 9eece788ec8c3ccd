"""How resume time and file size grow with a thread: `python tests/benchmarks/growth.py`."""

import gc
import tempfile
import time
from pathlib import Path

import trio

from codex_trio import open_thread
from codex_trio.ports import Completion
from codex_trio.protocol.items import Message
from codex_trio.stores import FileStore

MIB = 1024 * 1024
ROUNDS = 7
NEVER_FULL = 10**9


class Model:
    """Unlike `ScriptedModel`, it keeps no requests, which would be quadratic."""

    name = "brief"

    async def respond(self, request, output):
        output.item(Message.of("assistant", "An answer of ordinary length. " * 7))
        return Completion()


def open_in(folder, **options):
    return open_thread(model=Model(), store=FileStore(folder), context_window=NEVER_FULL, **options)


async def build(folder, turns, compactions=0, large_item=0):
    async with open_in(folder, id="t") as thread:
        if large_item:
            await thread.run("x" * large_item)
        for number in range(1, turns + 1):
            await thread.run(f"Question {number}, which is of ordinary length too. " * 2)
            if compactions and number % (turns // compactions) == 0:
                await thread.wait((await thread.compact()).turn_id)
    return (folder / "t.jsonl").stat().st_size


async def time_resume(folder):
    """CPU seconds, and how many of them Python's garbage collector took."""
    marks = []
    gc.collect()
    gc.callbacks.append(lambda phase, info: marks.append(time.process_time()))
    began = time.process_time()
    async with open_in(folder, resume="t"):
        seconds = time.process_time() - began
        gc.callbacks.pop()
    return seconds, sum(marks[1::2]) - sum(marks[::2])


#: Each case's name, its shape, and the case that it is compared with.
CASES = [
    ("1,000 turns", {"turns": 1000}, 0),
    ("10,000 turns", {"turns": 10_000}, 0),
    ("20,000 turns", {"turns": 20_000}, 1),
    ("1,000 turns, 100 compactions", {"turns": 1000, "compactions": 100}, 0),
    ("10,000 turns, 1,000 compactions", {"turns": 10_000, "compactions": 1000}, 1),
    ("1,000 turns, 8 MiB item", {"turns": 1000, "large_item": 8 * MIB}, 0),
    (
        "1,000 turns, 8 MiB item, 500 compactions",
        {"turns": 1000, "large_item": 8 * MIB, "compactions": 500},
        5,
    ),
]


async def main(root):
    folders = [root / str(number) for number in range(len(CASES))]
    sizes = [await build(folder, **case[1]) for folder, case in zip(folders, CASES, strict=True)]
    # The cases take turns, so that a busy moment does not fall on one alone.
    rounds = [[await time_resume(folder) for folder in folders] for _ in range(ROUNDS)]
    times = [min(column) for column in zip(*rounds, strict=True)]

    print("| Thread | File | Resume | Of that, collector | Compared with | File | Resume |")
    print("|---|---|---|---|---|---|---|")
    for (name, _, base), size, (seconds, collecting) in zip(CASES, sizes, times, strict=True):
        print(
            f"| {name} | {size / MIB:.2f} MiB | {seconds * 1000:.0f} ms "
            f"| {collecting * 1000:.0f} ms | {CASES[base][0]} "
            f"| {size / sizes[base]:.2f}x | {seconds / times[base][0]:.2f}x |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        trio.run(main, Path(name))
