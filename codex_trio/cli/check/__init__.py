"""`codex-trio check`: starts the jobs, and adds up what they report."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import trio

from ..concurrency import open_plain_nursery
from ..output import ERASE_LINE, Output, columns
from ..reports import paragraph
from ..status import COMPLETED, FAILED
from ..subprocesses import run_child

_SECONDS_BETWEEN_FRAMES = 0.2


async def run_check(
    seed: int, jobs: int, seconds: float, schedules: int | None, *, tree: bool, as_json: bool
) -> int:
    output, latest = Output(), dict[int, Any]()
    shares = [math.inf] * jobs if schedules is None else _shares(schedules, jobs)

    def hear(job_seed: int, totals: Any) -> None:
        latest[job_seed] = totals
        if totals["failure"]:
            everything.cancel_scope.cancel()

    async def show_progress() -> None:
        while True:
            output.stderr.write(ERASE_LINE + _headline(_sum(seed, latest.values())))
            await output.flush()
            await trio.sleep(_SECONDS_BETWEEN_FRAMES)

    if not as_json:
        each = f"; {len(shares)} jobs, with seeds up to {seed + len(shares) - 1}"
        output.write_lines([f"Checking with --seed {seed}{each if len(shares) > 1 else ''}."])
        await output.flush()
    try:
        async with open_plain_nursery() as everything:
            if output.stderr.isatty():
                everything.start_soon(show_progress)
            async with open_plain_nursery() as nursery:
                for job_seed, share in enumerate(shares, seed):
                    job = partial(run_child, f"{__name__}.job", hear=partial(hear, job_seed))
                    nursery.start_soon(job, str(job_seed), str(seconds), str(share), str(tree))
            everything.cancel_scope.cancel()
    finally:  # A search that is stopped has still covered something.
        total = _sum(seed, latest.values())
        if output.stderr.isatty():
            output.stderr.write(ERASE_LINE)
        if as_json:
            output.write_json(total)
        else:
            output.write_lines(_summary(total))
        if trio.current_effective_deadline() == -math.inf:
            await output.flush_before_exit()
    await output.flush()
    return FAILED if total["failures"] else COMPLETED


def _shares(schedules: int, jobs: int) -> list[int]:
    return [(schedules + job) // jobs for job in range(jobs) if schedules + job >= jobs]


def _sum(seed: int, jobs: Iterable[Any]) -> dict[str, Any]:
    jobs = list(jobs)
    ops, rules = (
        sum((Counter(job[key]) for job in jobs), Counter[str]()) for key in ("ops", "rules")
    )
    return {
        "seed": seed,
        "schedules": sum(job["schedules"] for job in jobs),
        "steps": sum(job["steps"] for job in jobs),
        "seconds": round(max((job["seconds"] for job in jobs), default=0), 3),
        "failures": [job["failure"] for job in jobs if job["failure"]],
        "ops": dict(ops.most_common()),
        "rules": {rule: rules[rule] for rule in sorted(rules, key=_numerically)},
    }


def _numerically(rule: str) -> str:
    return re.sub("[0-9]+", lambda number: number[0].zfill(3), rule)


def _headline(total: dict[str, Any]) -> str:
    return (
        f"{total['schedules']:,} schedules, {sum(total['ops'].values()):,} Ops and "
        f"{total['steps']:,} steps in {total['seconds']:.1f} s"
    )


def _summary(total: dict[str, Any]) -> Iterator[str]:
    yield f"{_headline(total)}.\n"
    yield from columns([(f"  {op}", f"{count:>11,}") for op, count in total["ops"].items()])
    yield "\n" + paragraph(f"Rules exercised ({len(total['rules'])})", total["rules"])
    for failure in total["failures"]:
        yield f"\nFAILED with --seed {failure['seed']}.\n\n{failure['report']}"
    if not total["failures"]:
        yield "\nNo failure."
