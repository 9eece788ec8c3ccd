"""`@explore`: one async test, run under many schedules."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from itertools import count, islice
from random import Random
from typing import Any, TypeAlias, overload

from .overrides import OVERRIDES, fail_with, insist_on_reached, judge_replay, pass_on_skip
from .scheduling import (
    Exhaustive,
    Report,
    Run,
    RunLimits,
    Scenario,
    Strategy,
    decode_replay,
    portfolio,
)
from .scheduling.run import DEFAULT_LIMITS
from .simulation import FAULTS, Sim, failure_kind
from .simulation.latecomers import SpreadingStarts
from .simulation.sim import known_faults

Body: TypeAlias = Callable[..., Awaitable[object]]
Test: TypeAlias = Callable[..., None]
Strategies: TypeAlias = Callable[[int], Strategy] | Exhaustive

_FEW_DEPARTURES = 3
_MOST_FAILURES = 3


@overload
def explore(body: Body, /) -> Test: ...
@overload
def explore(
    *,
    schedules: int = ...,
    seed: int = ...,
    strategy: Strategies = ...,
    faults: bool | Collection[str] = ...,
    limits: RunLimits = ...,
    replay: str | None = ...,
) -> Callable[[Body], Test]: ...
def explore(
    body: Body | None = None,
    /,
    *,
    schedules: int = 1000,
    seed: int = 0,
    strategy: Strategies = portfolio,
    faults: bool | Collection[str] = False,
    limits: RunLimits = DEFAULT_LIMITS,
    replay: str | None = None,
) -> Test | Callable[[Body], Test]:
    """Turn an `async def` test into a plain one that runs its body once for each schedule.

    A parameter named `sim` is given a new `Sim` each time. The first failure is minimised, and
    raised as a `ScheduleFailure`. `strategy` is an `Exhaustive`, or makes a strategy from a seed.
    `faults` is true for all of `FAULTS`, or names some. With `replay`, only that schedule is run.
    """
    if schedules < 1:
        raise ValueError(f"schedules must be at least 1, not {schedules}")
    if not isinstance(strategy, Exhaustive) and not (
        callable(strategy) and isinstance(strategy(0), Strategy)
    ):
        raise TypeError("strategy must be like Exhaustive(2), or like PCT: a function of a seed")
    enabled = FAULTS if faults is True else known_faults(faults or ())

    def decorate(body: Body) -> Test:
        if not inspect.iscoroutinefunction(body):
            raise TypeError(f"@explore is for an `async def` test, not {body!r}")
        own = inspect.signature(body)
        outer = own.replace(parameters=[p for p in own.parameters.values() if p.name != "sim"])

        @functools.wraps(body)
        def test(*args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            overrides, given = OVERRIDES.get(), outer.bind(*args, **kwargs).arguments
            reached: dict[str, bool] = {}

            async def main(sim: Sim) -> None:
                bound = own.bind_partial()
                bound.arguments.update(given, **{"sim": sim} if "sim" in own.parameters else {})
                await body(*bound.args, **bound.kwargs)

            def play(run: Run, _: Sequence[object]) -> None:
                sim = Sim(run, enabled)
                sim.reached = reached
                with sim.logging_to_timeline(fail_on=lambda e: isinstance(e, AssertionError)):
                    sim.finish([run.spawn(main, sim, name="main")])
                    sim.check_the_end()

            payload = {"test": overrides.test or _name(body, given)}
            scenario = Scenario(play, limits, failure_kind, payload=lambda _: payload)
            if (string := overrides.replay or replay) is not None:
                judge_replay(scenario.replay(decode_replay(string).schedule))
                return
            chosen_seed = seed if overrides.seed is None else overrides.seed
            report = _search(scenario, strategy, chosen_seed, overrides.schedules or schedules)
            fail_with(report)
            insist_on_reached(reached)
            if isinstance(strategy, Exhaustive):
                more = "" if report.exhausted else " The bound allows more: raise `schedules`."
                overrides.tell(f"{report}{more}")

        vars(test).update(__signature__=outer, is_explored=True)
        return test

    return decorate if body is None else decorate(body)


def _name(body: Body, given: dict[str, Any]) -> str:
    case = ", ".join(f"{name}={value!r:.100}" for name, value in given.items() if name != "self")
    return f"{body.__module__}:{body.__qualname__}({case})"


def _search(scenario: Scenario, strategy: Strategies, seed: int, schedules: int) -> Report:
    __tracebackhide__ = True
    random, tried, steps = Random(seed), 0, 0
    strategies: Iterator[Strategy] = (
        iter(strategy)
        if isinstance(strategy, Exhaustive)
        else (SpreadingStarts(strategy(n), random, steps) for n in count(random.getrandbits(64)))
    )
    failures: list[Report] = []
    for each in islice(strategies, schedules):
        attempt = scenario.attempt(each)
        tried, steps = tried + 1, max(steps, attempt.run.steps)
        if attempt.error is not None:
            pass_on_skip(attempt.error)
            failures.append(report := scenario.explain(attempt))
            # Deleting departures can get stuck far from the minimum, where another start does not.
            if len(report.schedule) <= _FEW_DEPARTURES or len(failures) == _MOST_FAILURES:
                break
    if failures:
        return min(failures, key=lambda report: len(report.schedule))
    return Report(schedules=tried, exhausted=next(strategies, None) is None)
