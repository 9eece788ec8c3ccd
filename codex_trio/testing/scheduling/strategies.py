"""Ways to make a run's decisions: from a seed, from a recorded schedule, or exhaustively.

None of them holds a ready task back for ever, so a correct program never looks like a livelock.
"""

import random
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

import attrs

from .errors import Nondeterminism
from .schedule import Choice, Departure, Point, Strategy, Switch
from .task import Task


class _Seeded(Strategy):
    """What the random strategies share: faults and racing timers."""

    def __init__(self, seed: int, *, race_timers: bool = False) -> None:
        self.race_timers = race_timers
        self._random = random.Random(seed)
        self._timer_rate = self._random.choice((0.01, 0.05, 0.25))
        self._fault_rates: dict[str, float] = {}

    def pick(self, ready: Sequence[Task], default: Task, timer: bool) -> Task | None:
        if timer and self._random.random() < self._timer_rate:
            return None
        return self._pick_task(ready, default)

    def _pick_task(self, ready: Sequence[Task], default: Task) -> Task:
        return ready[int(self._random.random() * len(ready))]

    def choose(self, n: int, point: Point) -> int:
        # A rate for each label, often zero: one frequent fault would hide all that lies behind it.
        if point.label not in self._fault_rates:
            self._fault_rates[point.label] = self._random.choice((0, 0, 0, 0.03, 0.2, 0.6))
        if self._random.random() < self._fault_rates[point.label]:
            return self._random.randrange(1, n)
        return 0


class Uniform(_Seeded):
    """Steps each ready task with equal chance."""


class Sticky(_Seeded):
    """Stays with a task for long stretches, and now and then switches at random."""

    def __init__(self, seed: int, *, race_timers: bool = False) -> None:
        super().__init__(seed, race_timers=race_timers)
        self._switch_rate = self._random.choice((0.03, 0.1, 0.3))

    def _pick_task(self, ready: Sequence[Task], default: Task) -> Task:
        if self._random.random() < self._switch_rate:
            return super()._pick_task(ready, default)
        return default


class Starving(_Seeded):
    """Holds one task back for a long stretch, then another, and steps the rest at random."""

    _victim: Task | None = None
    _remaining = 0

    def _pick_task(self, ready: Sequence[Task], default: Task) -> Task:
        task = super()._pick_task(ready, default)
        if self._remaining and self._victim in ready:
            self._remaining -= 1
        elif self._random.random() < 0.25:
            self._victim, self._remaining = task, 2 ** self._random.randint(2, 8)
        else:
            return task
        others = [other for other in ready if other is not self._victim]
        return super()._pick_task(others or ready, default)


class PCT(_Seeded):
    """Probabilistic concurrency testing, for bugs that need `depth` things in a certain order.

    It steps the ready task of highest random priority, and demotes that task at `depth - 1` random
    points. Since the length of a run is not known beforehand, it does so in each window of
    decisions, whose size the seed sets.
    """

    def __init__(self, seed: int, *, race_timers: bool = False, depth: int = 3) -> None:
        if depth < 2:
            raise ValueError(f"depth must be at least 2, not {depth}")
        super().__init__(seed, race_timers=race_timers)
        self._window = depth * 2 ** self._random.randint(1, 7)
        self._depth = depth
        self._demotions: list[int] = []
        self._decisions = 0
        self._priorities: dict[Task, float] = defaultdict(self._random.random)

    def _pick_task(self, ready: Sequence[Task], default: Task) -> Task:
        position = self._decisions % self._window
        self._decisions += 1
        if position == 0:
            self._demotions = self._random.sample(range(self._window), self._depth - 1)
        if position in self._demotions:
            self._priorities[max(ready, key=self._priorities.__getitem__)] = -self._decisions
        return max(ready, key=self._priorities.__getitem__)


def portfolio(seed: int, *, race_timers: bool = False) -> Strategy:
    """One of the random strategies; consecutive seeds take them in turn."""
    members = Uniform, Sticky, Starving, PCT
    return members[seed % len(members)](seed, race_timers=race_timers)


class Replay(Strategy):
    """Follows a recorded schedule, and skips any departure that no longer applies."""

    def __init__(self, schedule: Iterable[Departure]) -> None:
        self._switches: dict[tuple[str, int], deque[str | None]] = defaultdict(deque)
        self._choices: dict[Point, int] = {}
        for departure in schedule:
            match departure:
                case Switch(task, steps, to):
                    self._switches[task, steps].append(to)
                    self.race_timers |= to is None
                case Choice(point, value):
                    self._choices[point] = value

    def pick(self, ready: Sequence[Task], default: Task, timer: bool) -> Task | None:
        targets = self._switches.get((default.id, default.steps))
        while targets:
            target = targets.popleft()
            if target is None and timer:
                return None
            for task in ready:
                if task.id == target:
                    return task
        return default

    def choose(self, n: int, point: Point) -> int:
        value = self._choices.get(point, 0)
        return value if value < n else 0


class _Path(Strategy):
    """Takes given options at given decisions, and notes how many options each decision had."""

    def __init__(self, options: dict[int, int], race_timers: bool) -> None:
        self.race_timers = race_timers
        self.options = options
        self.widths: list[int] = []

    def pick(self, ready: Sequence[Task], default: Task, timer: bool) -> Task | None:
        option = self._decide(len(ready) + timer)
        return [default, *(task for task in ready if task is not default), None][option]

    def choose(self, n: int, point: Point) -> int:
        return self._decide(n)

    def _decide(self, width: int) -> int:
        option = self.options.get(len(self.widths), 0)
        self.widths.append(width)
        return option if option < width else 0


@attrs.frozen
class Exhaustive:
    """Every schedule with at most `departures` departures from the default, once each.

    Iterating gives a strategy for each; finish its run before you take the next. The search is
    depth first, except that it tries all of a schedule's extensions before any of theirs. It raises
    `Nondeterminism` if the program does not repeat itself, since it would then miss schedules.
    """

    departures: int = attrs.field(default=2, validator=attrs.validators.ge(0))
    race_timers: bool = attrs.field(default=False, kw_only=True)

    def __iter__(self) -> Iterator[Strategy]:
        root = _Path({}, self.race_timers)
        yield root
        if self.departures:
            yield from self._extend(root)

    def _extend(self, parent: _Path) -> Iterator[Strategy]:
        extensible = []
        for decision in range(max(parent.options, default=-1) + 1, len(parent.widths)):
            for option in range(1, parent.widths[decision]):
                path = _Path({**parent.options, decision: option}, self.race_timers)
                yield path
                if path.widths[: decision + 1] != parent.widths[: decision + 1]:
                    raise Nondeterminism(
                        "the same decisions led to different options, so the search cannot be "
                        "exhaustive; look for state that outlives a run, randomness or real time"
                    )
                if len(path.options) < self.departures:
                    extensible.append(path)
        for path in extensible:
            yield from self._extend(path)
