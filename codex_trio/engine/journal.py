"""The rollout writer. Appending never waits; a flush says whether the store has it all."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import trio
from attrs import evolve

from ..ports import Rollout
from ..protocol import records, trace
from ..protocol.errors import InternalAgentDied, StoreError, ThreadLocked
from ..rollout import ThreadState
from .jobs import describe
from .options import Limits
from .sizes import size_of
from .tracing import TraceLog

FIRST_RETRY_DELAY, LONGEST_RETRY_DELAY = 0.25, 5.0
#: A slow append outlasts its waiters; one that takes this many deadlines is started again.
PATIENCE_IN_DEADLINES = 6
#: A pause of this process, however long, then costs the store only one slice of its time to answer.
SLICES_OF_A_DEADLINE = 2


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
        stored: int,
        limits: Limits,
        log: TraceLog,
        warn: Callable[[str], None],
        on_claim_lost: Callable[[], None],
    ) -> None:
        self.state = state
        self.problem: str | None = None
        self.is_closing = False
        self.has_lost_claim = False
        self._is_released = False
        self._on_claim_lost = on_claim_lost
        self._collected: list[records.Record] | None = None
        self._rollout = rollout
        self._length = stored  # Of the rollout, with what is unsaved.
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
        if self._length or not isinstance(record, records.SettingsChanged):  # SETTINGS-8
            self.create()
            self._unsaved.append(record)
            self._unsaved_bytes += size_of(record)
            self._length += 1
            if self._collected is not None:
                self._collected.append(record)

    def create(self, first: Sequence[records.Record] = ()) -> None:
        """Make sure that the next flush leaves a rollout. An unused thread has none.

        `first` are the records that the state was folded from, if it has more than a header.
        """
        if not self._length:
            self._unsaved += first or [evolve(self.state.created, settings=self.state.settings)]
            self._length = len(self._unsaved)

    @contextmanager
    def collecting(self) -> Iterator[tuple[int, list[records.Record]]]:
        """Gives the rollout's length now, and a list that gains what is appended after."""
        self._collected = []
        try:
            yield self._length, self._collected
        finally:
            self._collected = None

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
        if not self._unsaved or self.has_lost_claim:
            return not self._unsaved
        flush = self._current if self._writing == len(self._unsaved) else self._next
        flush.wanted.set()
        for _ in range(SLICES_OF_A_DEADLINE):
            with trio.move_on_after(self._limits.flush_deadline / SLICES_OF_A_DEADLINE):
                await flush.over.wait()
                break
        if not flush.over.is_set():
            self._report(f"the store gave no answer in {self._limits.flush_deadline:g} seconds")
        return flush.ok

    async def hand_over(self) -> bool:
        """Store everything and then let go of the thread. A failure leaves the writer running."""
        self.is_closing = True
        if await self.flush():
            await self._release()
        return self._is_released

    async def write_until_cancelled(self) -> None:
        try:
            while not self.has_lost_claim:
                if not self._next.wanted.is_set():  # Writing is checkpoint enough.
                    await self._next.wanted.wait()
                retry_delay = FIRST_RETRY_DELAY
                while not await self._write() and not self.has_lost_claim:
                    with trio.move_on_after(retry_delay):
                        await self._next.wanted.wait()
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
        async def append() -> None:
            try:
                await self._rollout.append(batch)
            except ThreadLocked:
                self.has_lost_claim = True
                self._on_claim_lost()
                raise

        if self.has_lost_claim:
            return "another worker has taken the thread over"
        return await _problem_with(append, PATIENCE_IN_DEADLINES * self._limits.flush_deadline)

    async def _release(self) -> None:
        if self._is_released:
            return
        # With records unsaved, the store may hold an open turn where memory holds none.
        adoptable = self.state.is_adoptable or bool(self._unsaved)
        release = partial(self._rollout.release, adoptable=adoptable)
        with trio.CancelScope(shield=True):
            problem = await _problem_with(release, self._limits.flush_deadline)
        self._is_released = problem is None
        if problem or not self._unsaved:
            self.problem = problem

    def _report(self, problem: str) -> None:
        is_news, self.problem = problem != self.problem, problem
        if is_news and not self.has_lost_claim:
            self._warn(f"The thread could not be saved, and will be retried: {problem}")


async def _problem_with(call: Callable[[], Awaitable[None]], seconds: float) -> str | None:
    try:
        with trio.move_on_after(seconds):
            await call()
            return None
    except Exception as error:
        return str(error) if isinstance(error, StoreError) and str(error) else describe(error)
    return f"the store gave no answer in {seconds:g} seconds"
