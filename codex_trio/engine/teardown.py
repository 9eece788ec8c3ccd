"""The one way in which a thread ends, whatever the cause (CLOSE-1, CLOSE-2, CLOSE-5, SUSPEND-4)."""

from attrs import define

from ..ports import Stage
from ..protocol import events
from ..protocol.errors import ErrorInfo, Fatal
from ..protocol.turns import (
    EndReason,
    HasLiveDescendants,
    NotActive,
    Suspended,
    SuspendOutcome,
    UnsupportedTask,
    UserMessageItem,
)
from .bus import Bus
from .closings import Closings
from .family import Family
from .hooks import Hooks
from .jobs import Job, logger
from .journal import Journal
from .services import Services
from .slot import Slot
from .submissions import SubmissionQueue
from .tracing import annotate


@define(kw_only=True)
class Teardown:
    queue: SubmissionQueue
    slot: Slot
    services: Services
    family: Family
    hooks: Hooks
    journal: Journal
    writer: Job
    bus: Bus
    closings: Closings
    flush_deadline: float
    reason: EndReason | None = None
    #: The turn of a suspension that is past the point of no return. Until it is retried with
    #: success, or the thread is shut down, the thread takes no other Op.
    handing_over: str | None = None

    async def run(self, reason: EndReason, submission_id: str | None = None) -> None:
        """Runs at most once. `submission_id` is that of the Op that is the cause, if one is."""
        if self.reason is not None:
            return
        self.reason = reason
        self.queue.abandon()
        await self._stop_work()
        if reason == "shutdown":
            annotate("codex.turn_count", self._user_turns())
        await self.hooks.call("on_thread_stop")
        self.journal.is_closing = True
        problem = await self.closings.in_turn(self._close_writer)

        if problem is not None:
            logger.error("%s", problem)
        if submission_id is not None:
            if problem is not None:
                self.bus.emit(submission_id, events.Error(problem, ErrorInfo("other")))
            self.bus.deliver(events.Event(submission_id, events.ShutdownComplete()))
        self.bus.close()

    async def suspend(self, submission_id: str) -> SuspendOutcome:
        """Leave the turn for another worker. All that can fail comes before `run`."""
        if self.handing_over is None:
            flushed, is_saved = None, False
            # The turn may end meanwhile, and a successor gets a flush of its own (SUSPEND-9).
            while (refusal := self._refusal()) is None and self.slot.turn is not flushed:
                flushed, is_saved = self.slot.turn, await self.journal.flush()
                await self.slot.settled()
            if refusal is not None:
                return refusal
            if not is_saved:
                raise Fatal(f"the turn goes on, since it is not saved: {self.journal.problem}")
            assert self.slot.turn is not None
            self.handing_over = self.slot.turn.id

        if (problem := await self._let_go()) is not None:
            self.bus.end_followers(self.handing_over)
            raise Fatal(f"the hand-over failed, and can be retried: {problem}")
        await self.run("suspended", submission_id)
        return Suspended(self.handing_over)

    async def _let_go(self) -> str | None:
        if not await self.slot.release():
            return f"{', '.join(self.slot.stragglers) or 'the turn'} is still running"
        await self._stop_work()
        return None if await self.journal.hand_over() else self.journal.problem or "it is unsaved"

    def _refusal(self) -> SuspendOutcome | None:
        if self.slot.turn is None:
            return NotActive()
        if self.slot.turn.opened.kind != "regular":
            return UnsupportedTask()
        return HasLiveDescendants() if self.family.has_live_descendants else None

    async def _stop_work(self) -> None:
        """Harmless to repeat: what has stopped stays stopped."""
        self.slot.takes_mail = False
        for stage in Stage:
            if stage is Stage.TURN:
                if not await self.slot.stop("interrupted"):
                    await self.slot.cancel_work()
                await self.family.close_agents()
            elif stage is Stage.SESSION_END and self.services.runs(stage):
                await self.journal.flush()
            await self.services.stop(stage)

    async def _close_writer(self) -> str | None:
        await self.journal.flush()
        stopped = await self.writer.stop(self.flush_deadline)
        if stopped and not self.journal.unsaved and self.journal.problem is None:
            return None
        cause = self.journal.problem or "the store did not let go of the thread"
        return f"The rollout did not close cleanly; {self.journal.unsaved} records unsaved: {cause}"

    def _user_turns(self) -> int:
        return sum(
            any(isinstance(item, UserMessageItem) for item in turn.items)
            for turn in self.journal.state.ended_turns
        )
