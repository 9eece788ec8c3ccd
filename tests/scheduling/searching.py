"""Searching the schedules of an async function for one that makes it fail."""

import random
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import count

import attrs

from codex_trio.testing.scheduling.replay_string import decode_replay
from codex_trio.testing.scheduling.reports import Report, Scenario
from codex_trio.testing.scheduling.run import DEFAULT_LIMITS, Run, RunLimits
from codex_trio.testing.scheduling.schedule import Strategy
from codex_trio.testing.scheduling.strategies import Exhaustive, portfolio


def search(
    async_fn: Callable[[], Awaitable[object]],
    *,
    schedules: int = 1000,
    seed: int = 0,
    strategy: Callable[[int], Strategy] | Exhaustive = portfolio,
    limits: RunLimits = DEFAULT_LIMITS,
    payload: object = None,
) -> Report:
    """Run `async_fn` under up to `schedules` schedules, and explain the first that fails.

    `async_fn` is called afresh for each, so it should make its own state. `strategy` is an
    `Exhaustive`, or makes a strategy from a seed, as `Uniform` and `portfolio` do. `payload` is any
    JSON to carry in the replay string. A failure is returned in the report, not raised.
    """
    if schedules < 1:
        raise ValueError(f"schedules must be at least 1, not {schedules}")
    scenario = _scenario(async_fn, limits, payload)
    strategies: Iterator[Strategy] = (
        iter(strategy)
        if isinstance(strategy, Exhaustive)
        else map(strategy, count(random.Random(seed).getrandbits(64)))
    )
    tried = steps = 0
    for each in strategies:
        if tried == schedules:
            return Report(schedules=tried, steps=steps)
        attempt = scenario.attempt(each)
        tried += 1
        steps += attempt.run.steps
        if attempt.error is not None:
            return attrs.evolve(scenario.explain(attempt), schedules=tried, steps=steps)
    return Report(schedules=tried, steps=steps, exhausted=True)


def replay(
    async_fn: Callable[[], Awaitable[object]], string: str, *, limits: RunLimits = DEFAULT_LIMITS
) -> Report:
    """Run `async_fn` under the schedule in a replay string. The report always has a timeline."""
    schedule, payload = decode_replay(string)
    return _scenario(async_fn, limits, payload).replay(schedule)


def _scenario(
    async_fn: Callable[[], Awaitable[object]], limits: RunLimits, payload: object
) -> Scenario:
    def play(run: Run, actions: Sequence[object]) -> None:
        run.finish(run.spawn(async_fn, name="main"))

    return Scenario(play, limits=limits, payload=lambda actions: payload)
