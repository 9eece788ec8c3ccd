"""Taking back the last turns. The rollout only gains a marker, and no file is touched."""

from collections.abc import Awaitable, Callable, Sequence

from ..protocol import events, records
from ..protocol.data import frozen
from ..protocol.errors import RollbackFailed
from ..protocol.turns import Turn
from ..protocol.usage import Usage
from .bus import Bus
from .jobs import Jobs, describe
from .journal import Journal
from .loading import fold
from .slot import Slot


@frozen(kw_only=True)
class Rollback:
    read: Callable[[], Awaitable[Sequence[records.Record]]]
    deadline: float
    slot: Slot
    journal: Journal
    bus: Bus
    jobs: Jobs

    async def __call__(self, submission_id: str, num_turns: int) -> tuple[Turn, ...]:
        """Returns the turns that went."""
        if num_turns < 1:
            raise RollbackFailed("num_turns must be at least 1")
        if self.slot.turn is not None:
            raise RollbackFailed("a turn is running; interrupt it first")
        await self._reload()
        await self.slot.close_unfinished()  # So that its pending input is handed back.

        state = self.journal.state
        removed = tuple(state.ended_turns[-num_turns:])
        self.journal.append(records.RolledBack(num_turns))
        in_context = Usage(total_tokens=state.context.tokens)
        info = events.TokenUsageInfo(state.usage, in_context, state.settings.context_window)
        self.bus.emit(submission_id, events.TokenCount(info))
        if not await self.journal.flush():
            if self.journal.has_lost_claim:
                raise RollbackFailed("another worker has taken the thread over")
            self.bus.warn(f"The rollback is not saved yet: {self.journal.problem}", submission_id)
        self.bus.deliver(events.Event(submission_id, events.ThreadRolledBack(num_turns)))
        await self.slot.start_for_mail()
        return removed

    async def _reload(self) -> None:
        """The marker applies to what the store holds, not to memory (ROLLBACK-3)."""
        journal = self.journal
        journal.create()
        with journal.collecting() as (length, later):
            if not await journal.flush():
                raise RollbackFailed(f"the thread could not be saved first: {journal.problem}")
            try:
                stored = await self.jobs.call("read the rollout", self.read, self.deadline)
                state = await fold(journal.state.created.thread_id, stored[:length])
            except Exception as error:
                raise RollbackFailed(f"the thread could not be read: {describe(error)}") from error
        if len(stored) < length:
            raise RollbackFailed("the store has lost some of the thread's records")
        for record in later:
            state.apply(record)
        journal.state.become(state)
