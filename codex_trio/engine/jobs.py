"""Tasks in a thread's nursery that can be stopped, and given up on, one by one.

Trio cannot stop code by force. So whatever the thread has to wait for runs as a job: if it outstays
its deadline, the thread goes on, and only the nursery still waits for it.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import trio

from ..protocol.errors import InternalAgentDied, ReentrantCall

T = TypeVar("T")

logger = logging.getLogger("codex_trio")


class CtrlC(InternalAgentDied):
    """A job has no result because Ctrl-C landed in it. That is reported elsewhere."""


class Job:
    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self.done = trio.Event()

    async def join(self, seconds: float) -> bool:
        if not self.done.is_set():
            with trio.move_on_after(seconds):
                await self.done.wait()
        return self.done.is_set()

    async def stop(self, seconds: float) -> bool:
        """Cancel the job. Returns whether it ended in time."""
        self.scope.cancel()
        return await self.join(seconds)


class Jobs:
    def __init__(self, grace_period: float, on_crash: Callable[[BaseException], None]) -> None:
        self.nursery: trio.Nursery
        self._grace_period = grace_period
        self._on_crash = on_crash
        self._awaited: set[trio.lowlevel.Task] = set()

    def start(self, name: str, work: Callable[[], Awaitable[object]]) -> Job:
        """An exception from `work` ends the thread, in order."""
        job = Job()
        self.nursery.start_soon(self._run, job, work, name=name)
        return job

    @trio.lowlevel.enable_ki_protection
    async def _run(self, job: Job, work: Callable[[], Awaitable[object]]) -> None:
        try:
            with job.scope:
                await work()
        except BaseException as error:
            if isinstance(first_leaf(error), trio.Cancelled | GeneratorExit):
                raise
            self._on_crash(first_leaf(error))
        finally:
            job.done.set()

    async def call(self, name: str, work: Callable[[], Awaitable[T]], deadline: float) -> T:
        """Wait for the host's code. Raises what it raises, or `TimeoutError`."""
        results: list[T] = []
        errors: list[BaseException] = []

        async def awaited() -> None:
            try:
                with self.holding_up():
                    results.append(await interruptible(work))
            except* Exception as group:
                errors.append(first_leaf(group))

        job = self.start(name, awaited)
        try:
            if not await job.join(deadline):
                errors.append(TimeoutError(f"no result after {deadline:g} seconds"))
        finally:
            if not job.done.is_set():
                with trio.CancelScope(shield=True):
                    await job.stop(self._grace_period)
        if results:
            return results[0]
        raise errors[0] if errors else CtrlC("the thread is being torn down")

    @contextmanager
    def holding_up(self) -> Iterator[None]:
        """The thread may be waiting for the current task, which so must not wait for it."""
        self._awaited.add(task := trio.lowlevel.current_task())
        try:
            yield
        finally:
            self._awaited.remove(task)

    def is_holding_up(self) -> bool:
        task = trio.lowlevel.current_task()
        while self._awaited and task not in self._awaited and task.parent_nursery is not None:
            task = task.parent_nursery.parent_task
        return task in self._awaited

    def forbid_reentry(self) -> None:
        """Turn a certain deadlock into an error."""
        if self.is_holding_up():
            raise ReentrantCall(
                "the thread is waiting for this code, which so cannot wait for the thread; "
                "use submit()"
            )


@trio.lowlevel.disable_ki_protection
async def interruptible(work: Callable[[], Awaitable[T]]) -> T:
    """Let Ctrl-C break into the host's code, which might spin. It never breaks into ours."""
    try:
        return await work()
    except (Exception, BaseExceptionGroup, trio.Cancelled, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # One tool's `sys.exit()` must not end every thread.
        raise RuntimeError(describe(error)) from error


def first_leaf(error: BaseException) -> BaseException:
    """What a group is about: Ctrl-C if it has one, else its first exception."""
    while isinstance(error, BaseExceptionGroup):
        error = most_urgent(error)
    return error


def most_urgent(group: BaseExceptionGroup[BaseException]) -> BaseException:
    return min(
        group.exceptions,
        key=lambda error: (isinstance(error, trio.Cancelled), isinstance(error, Exception)),
    )


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
