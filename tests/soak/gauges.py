"""Readings of this process, and the rule by which they count as flat."""

import ctypes
import gc
import os
import sys
import time
from pathlib import Path

import trio
from trio._core._thread_cache import THREAD_CACHE

from ..trees import children, descriptors, tasks_below, working_in

#: How far a reading at rest may be above the last one of the warm-up. An engine keeps up to
#: 8 reapers, with 2 descriptors each, and 20 connections.
SLACK = {
    "tasks": 0,
    "OS threads": 0,
    "processes": 8,
    "descriptors": 8 * 2 + 20,
    "Python blocks": 10_000,
    "resident MiB": 48,
}
#: With the engine closed, these are exactly what they were before it opened.
COUNTED = ("tasks", "OS threads", "processes", "descriptors")


def os_threads():
    """Without those that idle in Trio's cache. One that is just leaving it is gone in a moment."""
    counts = []
    for _ in range(3):
        threads = list(Path("/proc/self/task").iterdir())
        counts.append(len(threads) - len(THREAD_CACHE._idle_workers))
        time.sleep(0.01)
    return min(counts)


def read(workspace):
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # Else glibc keeps what the busiest moment needed.
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "tasks": len(tasks_below(trio.lowlevel.current_root_task())),
        "OS threads": os_threads(),
        "processes": len(children() | working_in(workspace)),
        "descriptors": descriptors(),
        "Python blocks": sys.getallocatedblocks(),
        "resident MiB": pages * os.sysconf("SC_PAGE_SIZE") >> 20,
    }


def show(label, cells):
    print(f"{label:<16}", *(f"{cell:>14}" for cell in cells), flush=True)


def check(report, slack, before, after):
    for name, allowed in slack.items():
        if after[name] > before[name] + allowed:
            report.fail(name, f"grew from {before[name]} to {after[name]}")
