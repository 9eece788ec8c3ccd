"""The default order, departures from it, and the chooser that records them.

A schedule lists only the decisions that differed from the default. Each is anchored to one task's
own progress, not to a position in the run, so it keeps its meaning when others are deleted.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from .task import Task

SPIN_STEPS = 20
"""A task that takes this many steps in a row without blocking counts as spinning."""


class Switch(NamedTuple):
    """When `task` has taken `steps` steps and is next, run `to` first (None: the next timer)."""

    task: str
    steps: int
    to: str | None


class Point(NamedTuple):
    """The call of `choose` that a task makes after `earlier` others with the same label."""

    task: str
    label: str
    earlier: int


class Choice(NamedTuple):
    """At `point`, choose `value` and not 0."""

    point: Point
    value: int


Departure: TypeAlias = Switch | Choice


class Strategy:
    """Makes the decisions of one run. This base class never departs from the default."""

    race_timers = False
    """Whether the next timer may fire while tasks are ready."""

    def pick(self, ready: Sequence[Task], default: Task, timer: bool) -> Task | None:
        """Pick the task to step; or, if `timer` is true, None to fire the next timer.

        It is called only when there is more than one option.
        """
        return default

    def choose(self, n: int, point: Point) -> int:
        """Pick a number below `n`, which is at least 2."""
        return 0


class Chooser:
    """Puts each decision to the strategy, and keeps the departures."""

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy
        self.schedule: list[Departure] = []
        self._current: Task | None = None
        self._streak = 0
        self._calls: Counter[tuple[str, str]] = Counter()

    def default(self, ready: list[Task]) -> Task:
        """The task that just ran, unless it blocked or spins; else the one ready longest."""
        current = self._current
        if current is not None and self._streak < SPIN_STEPS and not current.frozen:
            return current
        return ready[0]

    def pick(
        self, ready: list[Task], default: Task, timer: bool, forced: Task | None
    ) -> Task | None:
        task = forced or self.strategy.pick(ready, default, timer)
        if task is not default:
            self.schedule.append(Switch(default.id, default.steps, task.id if task else None))
        return task

    def stepped(self, task: Task, still_ready: bool) -> None:
        self._streak = self._streak + 1 if task is self._current else 1
        self._current = task if still_ready else None

    def choose(self, n: int, task: str, label: str) -> int:
        point = Point(task, label, self._calls[task, label])
        self._calls[task, label] += 1
        value = self.strategy.choose(n, point) if n > 1 else 0
        if value:
            self.schedule.append(Choice(point, value))
        return value
