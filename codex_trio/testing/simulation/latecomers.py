"""Starting one side of a race in the middle of the others' work.

Switching tasks at random seldom keeps a side waiting for dozens of steps, and never across a sleep.
So it is a choice of its own, which also makes it two lines of a timeline instead of dozens.
"""

from collections.abc import Sequence
from random import Random

import trio

from ..scheduling import Point, Run, Strategy, Task

#: How much virtual time a side may let pass: room for a fake's delays, short of real deadlines.
_MOST_SECONDS = 5
_HELD, _STARTS = " is held back", " starts now"


class Latecomers:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._held: dict[str, tuple[trio.Event, float]] = {}

    def start_signal(self, name: str) -> trio.Event | None:
        """What the side has to wait for, if this schedule holds it back."""
        if not self._run.choose(2, name + _HELD):
            return None
        self._held[name] = (signal := trio.Event()), self._run.now + _MOST_SECONDS
        return signal

    def before_step(self) -> None:
        run = self._run
        for name, (signal, latest) in list(self._held.items()):
            if (not run.ready() and run.next_deadline > latest) or run.choose(2, name + _STARTS):
                del self._held[name]
                signal.set()


class SpreadingStarts(Strategy):
    """`inner`, except that sides are often held back, each to any of a run's `steps` alike."""

    def __init__(self, inner: Strategy, random: Random, steps: int) -> None:
        self.race_timers = inner.race_timers
        self._inner = inner
        self._random = random
        self._steps = steps

    def pick(self, ready: Sequence[Task], default: Task, timer: bool) -> Task | None:
        return self._inner.pick(ready, default, timer)

    def choose(self, n: int, point: Point) -> int:
        if point.label.endswith(_HELD):
            return self._random.randrange(2)
        if point.label.endswith(_STARTS):
            return int(self._random.randrange(max(1, self._steps - point.earlier)) == 0)
        return self._inner.choose(n, point)
