"""The one way in which a thread ends, whatever the cause (CLOSE-1, CLOSE-2, CLOSE-5)."""

from attrs import define

from ..ports import Stage
from ..protocol import events
from ..protocol.errors import ErrorInfo
from ..protocol.turns import UserMessageItem
from .bus import Bus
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
    hooks: Hooks
    journal: Journal
    writer: Job
    bus: Bus
    flush_deadline: float
    has_begun: bool = False
    was_shutdown: bool = False

    async def run(self, shutdown_id: str | None = None) -> None:
        """Runs at most once. `shutdown_id` is that of the `Shutdown` Op, if one is the cause."""
        if self.has_begun:
            return
        self.has_begun, self.was_shutdown = True, shutdown_id is not None
        self.queue.abandon()
        self.slot.seal()

        for stage in Stage:
            if stage is Stage.TURN:
                await self.slot.stop("interrupted")
            elif stage is Stage.SESSION_END:
                await self.journal.flush()
            await self.services.stop(stage)

        if shutdown_id is not None:
            annotate("codex.turn_count", self._user_turns())
        await self.hooks.call("on_thread_stop")
        problem = await self._close_writer()

        if problem is not None:
            logger.error("%s", problem)
        if shutdown_id is not None:
            if problem is not None:
                self.bus.emit(shutdown_id, events.Error(problem, ErrorInfo("other")))
            self.bus.deliver(events.Event(shutdown_id, events.ShutdownComplete()))
        self.bus.close()

    async def _close_writer(self) -> str | None:
        self.journal.is_closing = True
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
