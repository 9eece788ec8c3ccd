"""From a failing run to a report: minimise it, run it twice, and draw it."""

import traceback
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, filterfalse, islice
from typing import Any, NamedTuple

import attrs

from .errors import Nondeterminism, ReplayStringError, Uncontrolled, leaves
from .locations import printable
from .minimising import failure_kind, minimise
from .replay_string import encode_replay
from .run import DEFAULT_LIMITS, Run, RunLimits
from .schedule import Choice, Departure, Strategy, Switch
from .strategies import Exhaustive, Replay

_MINIMISING_STEPS = 1_000_000
_STEPS_PER_START = 50


@attrs.frozen(kw_only=True)
class Report:
    """What a search or a replay found. `str()` tells it all, short of the traceback."""

    error: BaseException | None = None
    timeline: str = ""
    replay: str | None = None
    """The replay string; None after a search that passed, or if it would be too long."""
    schedule: tuple[Departure, ...] = ()
    actions: tuple[Any, ...] = ()
    nondeterminism: str | None = None
    """How two runs of this schedule differed, if they did."""
    skipped: int = 0
    """How many of the departures asked for did not apply, as when the code has changed."""
    schedules: int = 1
    steps: int = 0
    exhausted: bool = False
    """Whether an `Exhaustive` search passed every schedule within its bound."""

    def __str__(self) -> str:
        parts = [self._verdict(), self.timeline]
        if self.nondeterminism:
            parts.append(
                f"The run is not deterministic, so a replay may differ: {self.nondeterminism}.\n"
                "Look for state that outlives a run, randomness, real time or the order of a set."
            )
        if self.skipped:
            parts.append(f"Departures that no longer apply: {self.skipped}.")
        if self.error is not None:
            parts.append(f"Replay: {self.replay or 'the schedule is too long for a string'}")
        return "\n\n".join(filter(None, parts))

    def _verdict(self) -> str:
        if self.error is not None:
            lines = [traceback.format_exception_only(leaf) for leaf in leaves(self.error)]
            return "\n".join(map(printable, "".join(chain(*lines)).rstrip().split("\n")))
        count = "1 schedule" if self.schedules == 1 else f"{self.schedules} schedules"
        return f"No failure in {count}{', all that the bound allows' if self.exhausted else ''}."


class Attempt(NamedTuple):
    """A closed run, and the exception that ended it."""

    run: Run
    error: BaseException | None


@attrs.frozen
class Scenario:
    """A way to drive a run through a list of the caller's own actions.

    `play(run, actions)` builds fresh state, performs the actions, and raises if something is
    wrong. It must accept any sublist: let it skip an action that makes no sense there.
    """

    play: Callable[[Run, Sequence[Any]], object]
    limits: RunLimits = DEFAULT_LIMITS
    kind: Callable[[BaseException], Hashable] = failure_kind
    """Which failures count as the same while minimising."""
    simpler: Callable[[Any], Iterable[Any]] = lambda action: ()
    """Replacements to try for an action, simplest first: fewer steps, say."""
    payload: Callable[[Sequence[Any]], object] = list
    """The JSON that a replay string carries for these actions."""

    def attempt(
        self, strategy: Strategy, actions: Sequence[Any] = (), *, tracing: bool = False
    ) -> Attempt:
        """Play once. Any exception but Ctrl-C is a failure, since pytest's are not `Exception`s."""
        with Run(strategy, limits=self.limits, tracing=tracing) as run:
            try:
                self.play(run, actions)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                return Attempt(run, error)
            return Attempt(run, None)

    def replay(self, schedule: Sequence[Departure], actions: Sequence[Any] = ()) -> Report:
        """Play a schedule twice, draw it, and report any difference between the two runs."""
        first, second = (self.attempt(Replay(schedule), actions, tracing=True) for _ in range(2))
        assert first.run.timeline is not None
        assert second.run.timeline is not None
        difference = first.run.timeline.difference(second.run.timeline)
        if not difference and self._failure(first) != self._failure(second):
            difference = printable(f"one run gave {first.error!r}; the other {second.error!r}")
        shown = second if first.error is None else first
        return attrs.evolve(
            self._report(shown, actions),
            nondeterminism=difference,
            skipped=max(0, len(schedule) - len(shown.run.schedule)),
        )

    def explain(self, failed: Attempt, actions: Sequence[Any] = ()) -> Report:
        """Minimise the actions and the schedule of a failed run together, and replay the result."""
        if failed.error is None:
            raise ValueError("there is no failure to explain")
        kind = self._failure(failed)
        if self._failure(self.attempt(Replay(failed.run.schedule), actions)) == kind:
            report = self.replay(*self._minimise(failed, actions))
            if report.error is not None:
                return attrs.evolve(report, skipped=0)
        difference = "the failure did not recur under the same schedule"
        return attrs.evolve(self._report(failed, actions), nondeterminism=difference)

    def _minimise(
        self, failed: Attempt, actions: Sequence[Any]
    ) -> tuple[list[Departure], list[Any]]:
        def failure_of(items: list[Any]) -> Hashable | None:
            schedule, actions = _split(items)
            return self._failure(self.attempt(Replay(schedule), actions))

        def simpler(item: Any) -> Iterable[Any]:
            return _simpler_departures(item) if _is_departure(item) else self.simpler(item)

        kind, items = self._failure(failed), list(actions)
        if failure_of(items) != kind:
            items += failed.run.schedule
        if isinstance(failed.error, Uncontrolled):  # Each try would touch the real world.
            return _split(items)
        attempts = _MINIMISING_STEPS // (failed.run.steps + _STEPS_PER_START)
        shrink = partial(
            minimise, failure_of=failure_of, simpler=simpler, merge=_shortcut, attempts=attempts
        )
        schedule, fewer = _split(shrink(items))
        if len(schedule) > 1 and (single := self._single_departure(fewer, kind, attempts // 4)):
            return _split(shrink([*fewer, *single]))
        return schedule, fewer

    def _single_departure(
        self, actions: Sequence[Any], kind: Hashable, attempts: int
    ) -> Sequence[Departure]:
        """Deleting cannot turn a race into its mirror image, which may need just one departure."""
        with suppress(Nondeterminism):  # The replay reports it, and says where.
            for strategy in islice(Exhaustive(1), attempts):
                attempt = self.attempt(strategy, actions)
                if self._failure(attempt) == kind:
                    return attempt.run.schedule
        return ()

    def _failure(self, attempt: Attempt) -> Hashable | None:
        return None if attempt.error is None else (self.kind(attempt.error),)

    def _report(self, attempt: Attempt, actions: Sequence[Any]) -> Report:
        run = attempt.run
        try:
            replay = encode_replay(run.schedule, self.payload(actions))
        except ReplayStringError:
            replay = None
        return Report(
            error=attempt.error,
            timeline=str(run.timeline or ""),
            replay=replay,
            schedule=run.schedule,
            actions=tuple(actions),
            steps=run.steps,
        )


def _is_departure(item: object) -> bool:
    return isinstance(item, Switch | Choice)


def _split(items: list[Any]) -> tuple[list[Departure], list[Any]]:
    return list(filter(_is_departure, items)), list(filterfalse(_is_departure, items))


def _shortcut(first: object, second: object) -> Switch | None:
    """In place of a detour through one task, go straight to the next."""
    if isinstance(first, Switch) and isinstance(second, Switch):
        return first._replace(to=second.to)
    return None


def _simpler_departures(departure: Departure) -> Iterable[Departure]:
    if isinstance(departure, Switch):
        return ()
    return (departure._replace(value=value) for value in range(1, departure.value))
