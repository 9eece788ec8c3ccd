"""Each feature at its usual size and at ten times that: `python -m tests.benchmarks.wide`.

Times are in milliseconds, against a loopback model, on a `FileStore` unless the row says otherwise.
Those of the CLI include the start of its process. Every result is checked.
"""

import argparse
import functools
import gc
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import trio

from ...postgres import find_binaries, running_server
from . import checking, coding, stored, turns
from .cases import Case
from .fronts import AppServer, Cli, Library
from .model import running_model

CASES = {
    name: case
    for module in (turns, coding, stored, checking)
    for name, case in vars(module).items()
    if isinstance(case, Case)
}
FRONTS = {front.name.lower(): front for front in (Library, AppServer, Cli)}


async def measure(case, make_front, size):
    """The median time under each of the case's labels."""
    gc.collect()
    with tempfile.TemporaryDirectory() as root, running_model() as model:
        front = make_front(Path(await trio.Path(root).resolve()), model)
        async with front.stack:
            await case.run(front, size)
    return {label: median(times) * 1000 for label, times in front.times.items() if label}


def print_rows(case, cls, make_front):
    usual = trio.run(measure, case, make_front, case.size)
    larger = trio.run(measure, case, make_front, case.size * 10) if case.size else {}
    for label, time in usual.items():
        cells = [label, cls.name, "", f"{time:,.1f}", "", ""]
        if larger:
            cells[2] = f"{case.size:,} {case.unit}"
            cells[4:] = f"{larger[label]:,.1f}", f"{larger[label] / time:.1f}"
        print("|", " | ".join(cells), "|", flush=True)


def main(stack):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, metavar="CASE")
    parser.add_argument("--through", nargs="+", choices=FRONTS, default=FRONTS)
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a machine that is busy")
    parser.epilog = f"The cases: {', '.join(CASES)}."
    arguments = parser.parse_args()
    postgres = functools.cache(lambda: stack.enter_context(running_server()))

    def new_database():
        postgres().execute(f"CREATE DATABASE {(name := postgres().new_schema())}")
        return postgres().url.removesuffix("postgres") + name

    print("| What | Through | Usual size | Time | At 10 times the size | Ratio |")
    print("|---|---|---|--:|--:|--:|")
    for name in arguments.only:
        if name.startswith("postgres") and find_binaries() is None:
            print(f"| {name} is left out: no PostgreSQL server is installed | | | | | |")
            continue
        for cls in CASES[name].fronts:
            if cls.name.lower() in arguments.through:
                make_front = functools.partial(cls, new_database=new_database, by_cpu=arguments.cpu)
                print_rows(CASES[name], cls, make_front)


if __name__ == "__main__":
    with ExitStack() as resources:
        main(resources)
