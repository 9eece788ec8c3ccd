"""`Sim`: one schedule's world."""

import inspect
import logging
import math
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

import trio
from attrs import frozen

from ... import api
from ...engine.engine import Engine
from ...engine.jobs import first_leaf, logger
from ...engine.thread import Thread
from ...spec import Verifier
from ..scheduling import Run, Task
from ..scheduling.errors import leaves
from .faults import FAULTS, Faults, SimSystem
from .latecomers import Latecomers
from .monitors import Monitors
from .store import SimStore
from .worker import Worker

P = ParamSpec("P")
T = TypeVar("T")

#: A side of a race that is still waiting this many virtual seconds after a crash has died. It is
#: past the engine's deadlines, yet a worker that polls meanwhile stays within a run's limits.
_SECONDS_TO_GIVE_UP = 600
_ENGINE_OPTIONS = ("store", "tracer_provider")


@frozen
class Crashed:
    """From `Sim.race`: this side was waiting on an engine that crashed."""


def known_faults(names: Collection[str]) -> frozenset[str]:
    chosen = frozenset([names] if isinstance(names, str) else names)
    if unknown := chosen - FAULTS:
        raise ValueError(f"there is no fault {min(unknown)!r}; choose from {sorted(FAULTS)}")
    return chosen


def _typed_like(
    real: Callable[P, T],
) -> "Callable[[Callable[..., T]], Callable[Concatenate[Sim, P], T]]":
    """Has a type checker hold a method's `**options` to the parameters of `real`."""
    return lambda method: method


class Sim:
    """What a test is given for one schedule. The rules are checked on every thread it opens.

    `faults` names the failures to inject at the ports, from `FAULTS`.
    """

    def __init__(self, run: Run, faults: Collection[str] = ()) -> None:
        self.run = run
        self.faults = Faults(run, known_faults(faults))
        self.system = SimSystem()
        self.store = SimStore(self.faults)
        self.verifier = Verifier()
        self.monitors = Monitors(self.store)
        self.reached: dict[str, bool] = {}
        self.workers: list[Worker] = []
        self._races = 0
        self._latecomers = Latecomers(run)
        self._crashes = 0
        self._joins: list[trio.CancelScope] = []
        self._failure: BaseException | None = None

    # For tests

    @_typed_like(api.open_engine)
    @asynccontextmanager
    async def open_engine(self, **options: Any) -> AsyncIterator[Engine]:
        """`codex_trio.open_engine`, on the shared `store`, in a worker that `crash` can kill."""
        __tracebackhide__ = True
        worker = self.start_worker(**options)
        try:
            await worker.ready.wait()
            if worker.engine is None:
                assert worker.failure is not None
                raise worker.failure
            yield worker.engine
        finally:
            worker.leave.set()
            with trio.CancelScope(shield=True):
                await worker.over.wait()
        if worker.failure is not None:
            raise worker.failure

    @_typed_like(api.open_thread)
    @asynccontextmanager
    async def open_thread(
        self, *, resume: str | None = None, **options: Any
    ) -> AsyncIterator[Thread]:
        __tracebackhide__ = True
        for_engine = {name: options.pop(name) for name in _ENGINE_OPTIONS if name in options}
        async with self.open_engine(**for_engine) as engine:
            if resume is None:
                yield await engine.start_thread(**options)
            else:
                yield await engine.resume_thread(resume, **options)

    def crash(self, victim: Engine | Thread) -> None:
        """Kill an engine, or a thread's: its tasks never run again, and its claims are free."""
        if not isinstance(victim, Engine | Thread):
            raise TypeError(f"only an engine or a thread can crash, not {victim!r}")
        for worker in self.workers:
            is_host = isinstance(victim, Thread) and victim._session in worker.sessions.values()
            if (is_host or worker.engine is victim) and not worker.over.is_set():
                worker.die()
                self._crashes += 1
                for patience in self._joins:
                    patience.deadline = trio.current_time() + _SECONDS_TO_GIVE_UP

    async def race(self, *sides: Callable[[], object]) -> list[Any]:
        """Run plain or async functions at once. Returns each one's value, or its exception.

        A side may start at any point of the others' work, up to 5 virtual seconds late. A failed
        assertion is raised, not returned. A side that a crash leaves waiting gives `Crashed()`.
        """
        __tracebackhide__ = True
        for side in sides:
            if not callable(side):
                raise TypeError(f"race takes functions, such as `lambda: f(x)`, not {side!r}")
        self._races += 1
        suffix = f" of race {self._races}" if self._races > 1 else ""
        names = [f"side {n + 1}{suffix}" for n in range(len(sides))]
        signals = [self._latecomers.start_signal(name) for name in names]
        results: list[Any] = [Crashed()] * len(sides)
        scopes = [trio.CancelScope() for _ in sides]
        over = [trio.Event() for _ in sides]
        earlier_crashes = self._crashes

        async def run_side(index: int) -> None:
            __tracebackhide__ = True
            with scopes[index]:
                if (signal := signals[index]) is not None:
                    await signal.wait()
                try:
                    result = sides[index]()
                    results[index] = await result if inspect.isawaitable(result) else result
                except Exception as error:
                    if any(isinstance(leaf, AssertionError) for leaf in leaves(error)):
                        raise
                    self.run.note(f"gives {error!r}")
                    results[index] = error
            over[index].set()

        async def join() -> None:
            __tracebackhide__ = True
            with trio.CancelScope() as patience:
                self._joins.append(patience)
                if self._crashes > earlier_crashes:
                    patience.relative_deadline = _SECONDS_TO_GIVE_UP
                for event in over:
                    await event.wait()
            for task in tasks:
                self.run.freeze(task)

        # Not in a nursery, which could never be left while a side waits on a dead engine.
        tasks = [self.run.spawn(run_side, n, name=name) for n, name in enumerate(names)]
        try:
            await join()
        except trio.Cancelled:
            for scope in scopes:
                scope.cancel()
            with trio.CancelScope(shield=True):
                await join()
            raise
        return results

    async def fault(self, label: str) -> bool:
        """A checkpoint that is true in some schedules: a place where your own fake may fail."""
        __tracebackhide__ = True
        await trio.lowlevel.checkpoint()
        return bool(self.run.choose(2, label))

    def sometimes(self, condition: object, label: str) -> None:
        """Fail the test unless `condition` is true in at least one schedule."""
        self.reached[label] = self.reached.get(label, False) or bool(condition)

    # For whoever drives the run

    def start_worker(self, **options: Any) -> Worker:
        self.workers.append(worker := Worker(self, f"worker {len(self.workers) + 1}", options))
        return worker

    def guarded(self, check: Callable[[T], None], subject: T) -> None:
        """Run a check from inside the engine, which would swallow its failure."""
        if self._failure is None:
            try:
                check(subject)
            except Exception as error:
                self._failure = error

    def step(self) -> bool:
        """Run one task to its next checkpoint, and raise if a rule is broken. False if none can."""
        if self._races:
            self._latecomers.before_step()
        has_stepped = self.run.step() is not None
        if self._failure is not None:
            raise self._failure
        if not has_stepped:
            self.verifier.check_quiet(timers=self.run.next_deadline < math.inf)
        return has_stepped

    def finish(self, tasks: Iterable[Task]) -> None:
        """Go on until these are done or frozen. The clock moves whenever nothing else can."""
        for task in tasks:
            while not (task.done or task.frozen):
                if not self.step() and not self.run.advance():
                    self.run.finish(task)  # It reports who waits where.

    def check_the_end(self) -> None:
        """Once every engine has been left, nothing may be owed, and no claim held."""
        if any(worker.has_opened_a_thread for worker in self.workers):
            self.verifier.finish()
        if not self.faults.injected & {"release fails", "flush is slow"}:
            for worker in self.workers:
                self.monitors.require("G10", not worker.store.held, "a claim was never released")

    @property
    def exercised(self) -> Counter[str]:
        return self.monitors.used + Counter(self.verifier.exercised)

    @contextmanager
    def logging_to_timeline(self, *, fail_on: Callable[[BaseException], bool]) -> Iterator[None]:
        """The engine logs a tool's exception and goes on. Here some of those fail the test."""

        def divert(record: logging.LogRecord) -> bool:
            if record.exc_info and (error := record.exc_info[1]) is not None:
                error = first_leaf(error)
                self.run.note(f"{record.getMessage()}: {error!r}")
                if fail_on(error):
                    self._failure = self._failure or error
            return False

        logger.addFilter(divert)
        self.run.after_close.callback(logger.removeFilter, divert)  # Unwinding logs too.
        yield
