"""Running a litmus test under one schedule after another."""

import itertools
from collections.abc import Iterator, Sequence
from random import Random

from attrs import define

from ...spec.litmus import Litmus, Outcome, allowed_outcomes
from ..scheduling import Exhaustive, Report, Run, Scenario, Strategy, portfolio
from ..simulation import failure_kind
from .race import outcome_in


class ForbiddenOutcome(AssertionError):
    """The engine reached an outcome that the model does not allow."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(f"the model does not allow {outcome}")
        self.outcome = outcome


@define
class Findings:
    """`counts` says how often each of the `allowed` outcomes has been reached."""

    allowed: list[Outcome]
    counts: list[int]
    schedules: int = 0
    failure: Report | None = None

    @property
    def unreached(self) -> list[Outcome]:
        return [each for each, count in zip(self.allowed, self.counts, strict=True) if not count]


def search(test: Litmus, seed: int = 0) -> Iterator[Findings]:
    """Yield the same running totals after each schedule, and stop at the first failure.

    Raises `LimitExceeded` if the race is too large for the model.
    """
    allowed = allowed_outcomes(test)
    findings, reached = Findings(allowed, [0] * len(allowed)), 0

    def play(run: Run, _: Sequence[object]) -> None:
        nonlocal reached
        if (outcome := outcome_in(run, test)) not in allowed:
            raise ForbiddenOutcome(outcome)
        reached = allowed.index(outcome)

    scenario = Scenario(play, kind=failure_kind)
    for strategy in _strategies(seed):
        attempt = scenario.attempt(strategy)
        findings.schedules += 1
        if attempt.error is not None:
            findings.failure = scenario.explain(attempt)
            yield findings
            return
        findings.counts[reached] += 1
        yield findings


def _strategies(seed: int) -> Iterator[Strategy]:
    """Random schedules take turns with those that depart at most twice from the default order."""
    nearby = iter(Exhaustive(2))
    for number in itertools.count(Random(seed).getrandbits(64)):
        yield from itertools.islice(nearby, 1)
        yield portfolio(number)
