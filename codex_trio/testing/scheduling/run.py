"""`Run`: Trio code under a scheduler that synchronous code cranks by hand."""

import gc
import math
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Self, TypeVarTuple

import attrs
import trio

from .errors import Deadlock, EndlessTime, Hang, Livelock, who_waits_where
from .loop import Loop
from .schedule import Chooser, Departure, Strategy
from .task import Task
from .teardown import tear_down
from .timeline import Timeline

Args = TypeVarTuple("Args")

_CURRENT = trio.lowlevel.RunVar["Run | None"]("controlled run", default=None)


@attrs.frozen(kw_only=True)
class RunLimits:
    """How long one run may go on before it counts as hung."""

    steps: int = attrs.field(default=50_000, validator=attrs.validators.gt(0))
    jumps: int = attrs.field(default=10_000, validator=attrs.validators.gt(0))
    """How often the clock may advance, by however much."""


DEFAULT_LIMITS = RunLimits()


def current_run() -> "Run":
    """The `Run` that controls the calling code."""
    if trio.lowlevel.in_trio_run() and (run := _CURRENT.get()):
        return run
    raise RuntimeError("this code is not running under the controlled scheduler")


class Run:
    """A Trio run on a virtual clock, in which a task moves only when it is stepped.

    Close it, or use it as a context manager: an OS thread has room for one run at a time. Between
    steps you may call Trio's synchronous API, such as `send_nowait`, `Event.set` or `cancel`.
    `step`, `drain`, `advance`, `finish` and `close` are for the code that drives the run; tasks may
    use the rest too. The garbage collector is paused meanwhile, since finalizers can wake tasks.
    """

    def __init__(
        self,
        strategy: Strategy | None = None,
        *,
        limits: RunLimits = DEFAULT_LIMITS,
        tracing: bool = False,
    ) -> None:
        if trio.lowlevel.in_trio_run():
            raise RuntimeError(
                "another Run is still open in this thread; close it first"
                if _CURRENT.get()
                else "the controlled scheduler starts a Trio run of its own, so it cannot be used "
                "inside one; call it from synchronous code, such as a plain `def` test"
            )
        self.limits = limits
        self.steps = 0
        self.timeline = Timeline() if tracing else None
        """What has happened so far; kept only if `tracing` is true."""
        self.after_close = ExitStack()
        """Exited once the last task has been unwound."""
        self._jumps = 0
        self._spawned: list[Task] = []
        self._chooser = Chooser(strategy or Strategy())
        self._closed = False
        self._loop = Loop()
        self._collecting = gc.isenabled()
        gc.disable()
        _CURRENT.set(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def strategy(self) -> Strategy:
        """What makes the decisions. It can be replaced between steps."""
        return self._chooser.strategy

    @strategy.setter
    def strategy(self, strategy: Strategy) -> None:
        self._chooser.strategy = strategy

    @property
    def schedule(self) -> tuple[Departure, ...]:
        """The departures so far. The same calls on a run with `Replay(schedule)` repeat them."""
        return tuple(self._chooser.schedule)

    @property
    def now(self) -> float:
        return self._loop.clock.now

    @property
    def next_deadline(self) -> float:
        """The time to which `advance` would go; infinite if no timer is set."""
        self._check_open()
        return self._loop.next_deadline()

    @property
    def current_task(self) -> Task | None:
        """The task that is taking a step; None between steps."""
        return self._loop.running

    def tasks(self) -> list[Task]:
        """The tasks that are neither done nor frozen, in the order of spawning."""
        return [task for task in self._loop.own_tasks() if not task.frozen]

    def ready(self) -> list[Task]:
        """The tasks that can be stepped, the one that has been ready longest first."""
        self._check_driver()
        return list(self._loop.ready())

    def spawn(
        self, async_fn: Callable[[*Args], Awaitable[object]], *args: *Args, name: str | None = None
    ) -> Task:
        """Add a task with no parent. If it raises, so does the step in which that happens.

        A schedule knows it by its name, so choose one that does not depend on the other tasks.
        """
        self._check_open()
        call = partial(async_fn, *args)
        task = self._loop.spawn(call, name or str(getattr(call.func, "__name__", "task")))
        self._spawned.append(task)
        return task

    def step(self, task: Task | None = None) -> Task | None:
        """Run `task`, or the strategy's pick, to its next checkpoint. None if no task is ready."""
        self._check_driver()
        if task is not None and task not in self._loop.ready():
            raise ValueError(f"task {task.name!r} is not ready")
        return self._step(task)

    def drain(self, steps: int | None = None) -> int:
        """Step until no task is ready, or at most `steps` times. Returns the number of steps."""
        self._check_driver()
        taken = 0
        while (steps is None or taken < steps) and self._step():
            taken += 1
        return taken

    def advance(self) -> bool:
        """Move the clock to the next deadline, even if tasks are ready. False if there is none."""
        self._check_driver()
        deadline = self._loop.next_deadline()
        if deadline == math.inf:
            return False
        if self._jumps >= self.limits.jumps:
            raise self._hang(
                EndlessTime, f"still going after {self._jumps} timers and {self.now:g} s"
            )
        self._jumps += 1
        self._loop.jump(deadline)
        if self.timeline:
            self.timeline.add_jump(self.now)
        self._raise_failure()
        return True

    def finish(self, *tasks: Task) -> None:
        """Go on until these tasks, or all from `spawn`, are done or frozen; or raise a `Hang`.

        The clock advances whenever no task is ready.
        """
        self._check_driver()
        for task in tasks or self._spawned:
            while not (task.done or task.frozen):
                if not self._step() and not self.advance():
                    raise self._hang(Deadlock, "no task can run, and no timer is set")

    def freeze(self, task: Task | trio.lowlevel.Task) -> None:
        """Stop a task and its descendants for good, as if their process had died.

        They run no cleanup, do not count as hung, and keep what they hold. A task that freezes
        itself goes on to its next checkpoint. Only `close` unwinds them.
        """
        self._check_open()
        living = self._loop.tasks.get(task.trio_task if isinstance(task, Task) else task)
        if living:
            self.note(f"{living.name} is frozen")
            self._loop.freeze(living)

    def choose(self, n: int, label: str) -> int:
        """Let the strategy pick a number below `n`. Make 0 the ordinary case: it is the default."""
        if n < 1:
            raise ValueError(f"there must be at least one option to choose from, not {n}")
        if self._closed:
            return 0
        task = self._loop.running
        value = self._chooser.choose(n, task.id if task else "", label)
        if value and self.timeline:
            self.timeline.add_choice(label if n == 2 else f"{label} = {value}")
        return value

    def note(self, note: object) -> None:
        """Add `str(note)` to the timeline at this point. Free if there is no timeline."""
        if self.timeline and not self._closed:
            self.timeline.add_note(str(note))

    def close(self) -> None:
        """End the run, and every task in it, by force if need be.

        The `finally` blocks of unfinished tasks run now, frozen ones included, so check your state
        first. What they raise is dropped, and the schedule and the timeline no longer change.
        """
        if self._closed:
            return
        self._check_between_steps()
        self._closed = True
        try:
            tear_down(self._loop)
        finally:
            self.after_close.close()
            if self._collecting:
                gc.enable()
        if isinstance(self._loop.error, KeyboardInterrupt):
            self._raise_failure()

    def _step(self, forced: Task | None = None) -> Task | None:
        loop, chooser = self._loop, self._chooser
        ready = loop.ready()
        if not ready:
            return None
        if self.steps >= self.limits.steps:
            raise self._hang(
                Livelock, f"still going after {self.steps} steps (no time passes while tasks run)"
            )
        task = default = chooser.default(ready)
        races_timers = chooser.strategy.race_timers
        while (timer := races_timers and loop.next_deadline() < math.inf) or len(ready) > 1:
            if picked := chooser.pick(ready, default, timer, forced):
                task = picked
                break
            if self.timeline:
                self.timeline.add_choice(f"a timer fires before {default.name} can run")
            self.advance()
            ready = loop.ready()
        self.steps += 1
        if self.timeline:
            self.timeline.begin_step(task, default)
        still_ready = loop.step(task, ready)
        chooser.stepped(task, still_ready)
        if self.timeline:
            self.timeline.end_step(task, still_ready)
        if loop.error is not None:
            self._raise_failure()
        return task

    def _raise_failure(self) -> None:
        error, self._loop.error = self._loop.error, None
        if error is not None:
            raise error

    def _hang(self, kind: type[Hang], summary: str) -> Hang:
        return kind(f"{summary}\n{who_waits_where(self.tasks(), self._loop.ready())}")

    def _check_driver(self) -> None:
        if self._closed or self._loop.finished or self._loop.running:
            self._check_open()
            self._check_between_steps()

    def _check_open(self) -> None:
        if self._closed or self._loop.finished:
            raise RuntimeError("this run has ended")

    def _check_between_steps(self) -> None:
        if trio.lowlevel.in_trio_task():
            raise RuntimeError("a run is driven from outside, not by one of its own tasks")
