"""The rollout writer. Appending never waits; a flush says whether the store has it all."""

import math
from collections.abc import Awaitable, Callable
from functools import partial

import trio
from attrs import evolve

from ..ports import Rollout
from ..protocol import records, trace
from ..protocol.errors import InternalAgentDied, StoreError
from ..rollout import ThreadState
from .jobs import describe
from .options import Limits
from .sizes import size_of
from .tracing import TraceLog

FIRST_RETRY_DELAY, LONGEST_RETRY_DELAY = 0.25, 5.0
#: A slow append outlasts its waiters; one that takes this many deadlines is started again.
PATIENCE_IN_DEADLINES = 6


class _Flush:
    def __init__(self) -> None:
        self.wanted = trio.Event()
        self.over = trio.Event()
        self.ok = False


class Journal:
    def __init__(
        self,
        state: ThreadState,
        rollout: Rollout,
        *,
        exists: bool,
        limits: Limits,
        log: TraceLog,
        warn: Callable[[str], None],
    ) -> None:
        self.state = state
        self.problem: str | None = None
        self.is_closing = False
        self._rollout = rollout
        self._exists = exists
        self._limits = limits
        self._log = log
        self._warn = warn
        self._unsaved: list[records.Record] = []
        self._unsaved_bytes = 0
        self._writing = 0  # How many of the unsaved records the current flush covers.
        self._current = self._next = _Flush()

    @property
    def unsaved(self) -> int:
        return len(self._unsaved)

    def append(self, record: records.Record) -> None:
        """Apply `record` now, and store it with the next flush."""
        self.state.apply(record)
        if self._exists or not isinstance(record, records.SettingsChanged):  # SETTINGS-8
            self.create()
            self._unsaved.append(record)
            self._unsaved_bytes += size_of(record)

    def create(self) -> None:
        """Make sure that the next flush leaves a rollout. An unused thread has none."""
        if not self._exists:
            self._exists = True
            self._unsaved.append(evolve(self.state.created, settings=self.state.settings))

    def check_room(self) -> None:
        """Raise unless more input can be accepted."""
        if self.is_closing:
            raise InternalAgentDied("the thread has ended")
        if self._unsaved_bytes > self._limits.unsaved_bytes:
            reason = self.problem or "the store is slow"
            raise StoreError(f"too much is unsaved to accept more input: {reason}")

    def flush_soon(self) -> None:
        self._next.wanted.set()

    async def flush(self) -> bool:
        """Wait, up to the deadline, until all that is appended so far is stored."""
        if not self._unsaved:
            return True
        flush = self._current if self._writing == len(self._unsaved) else self._next
        flush.wanted.set()
        with trio.move_on_after(self._limits.flush_deadline):
            await flush.over.wait()
        if not flush.over.is_set():
            self._report(f"the store gave no answer in {self._limits.flush_deadline:g} seconds")
        return flush.ok

    async def write_until_cancelled(self) -> None:
        retry_delay = math.inf
        try:
            while True:
                with trio.move_on_after(retry_delay):
                    await self._next.wanted.wait()
                if await self._write():
                    retry_delay = math.inf
                elif retry_delay == math.inf:
                    retry_delay = FIRST_RETRY_DELAY
                else:
                    retry_delay = min(2 * retry_delay, LONGEST_RETRY_DELAY)
        finally:
            self._current.over.set()
            self._next.over.set()
            await self._release()

    async def _write(self) -> bool:
        flush = self._current = self._next
        self._next = _Flush()
        batch, size = tuple(self._unsaved), self._unsaved_bytes
        if not batch:
            return True
        self._writing = len(batch)
        self._log(trace.FlushBegan)
        problem = await self._try_append(batch) and await self._try_append(batch)  # EVENT-14
        self._writing, flush.ok = 0, problem is None
        self._log(trace.FlushEnded, flush.ok)
        if problem is None:
            del self._unsaved[: len(batch)]
            self._unsaved_bytes -= size
            self.problem = None
        else:
            self._report(problem)
        flush.over.set()
        return flush.ok

    async def _try_append(self, batch: tuple[records.Record, ...]) -> str | None:
        patience = PATIENCE_IN_DEADLINES * self._limits.flush_deadline
        return await _problem_with(partial(self._rollout.append, batch), patience)

    async def _release(self) -> None:
        with trio.CancelScope(shield=True):
            if problem := await _problem_with(self._rollout.release, self._limits.flush_deadline):
                self.problem = problem

    def _report(self, problem: str) -> None:
        is_news, self.problem = self.problem is None, problem
        if is_news:
            self._warn(f"The thread could not be saved, and will be retried: {problem}")


async def _problem_with(call: Callable[[], Awaitable[None]], seconds: float) -> str | None:
    try:
        with trio.move_on_after(seconds):
            await call()
            return None
    except Exception as error:
        return str(error) if isinstance(error, StoreError) and str(error) else describe(error)
    return f"the store gave no answer in {seconds:g} seconds"
