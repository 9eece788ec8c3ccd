"""The slot for a thread's one turn, and every way into it and out of it.

    empty --reserve--> reserved --launch--> running --(finish | stop)--> ending --> empty

It has one owner at a time. That is the submission loop, except while a turn that finished by
itself is ending: then it is that turn's task, and the loop waits in `settled`. So no Op ever
finds the slot reserved or ending.
"""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext

import trio
from opentelemetry.trace import INVALID_SPAN, Tracer, use_span

from ..ports import System
from ..protocol import events, records
from ..protocol.inputs import TurnStartOptions
from ..protocol.items import Message
from ..protocol.settings import Settings
from ..protocol.turns import AbortReason, AgentStatus, Turn, TurnKind
from .bus import Bus
from .hooks import Hooks
from .jobs import Job, Jobs
from .journal import Journal
from .mail import lineage_of
from .options import Equipment
from .tracing import current_trace_id, turn_span
from .turn import ActiveTurn
from .waiters import Waiters

INTERRUPT_MARKER = Message.of(
    "user",
    "<turn_aborted>\nThe previous turn was interrupted before it finished. Any call that it had "
    "started may have taken effect in part, so check before you repeat one.\n</turn_aborted>",
)


class Slot:
    def __init__(
        self,
        *,
        task: Callable[[ActiveTurn], Awaitable[None]],
        equipment: Equipment,
        journal: Journal,
        bus: Bus,
        waiters: Waiters,
        hooks: Hooks,
        jobs: Jobs,
        system: System,
        tracer: Tracer,
        before_turn: Callable[[], None],
    ) -> None:
        self.turn: ActiveTurn | None = None
        self.takes_mail = True
        self.is_draining = False
        self.stragglers: list[str] = []
        self._task = task
        self._marker = INTERRUPT_MARKER if equipment.interrupt_marker else None
        self._grace_period = equipment.limits.grace_period
        self._journal = journal
        self._state = journal.state
        self._bus = bus
        self._waiters = waiters
        self._hooks = hooks
        self._jobs = jobs
        self._system = system
        self._tracer = tracer
        self._before_turn = before_turn
        self._job: Job | None = None
        self._auxiliary: list[Job] = []
        self._ending: trio.Event | None = None
        self._unfinished_end: events.TerminalEvent | None = None
        self._unannounced: Turn | None = None

    async def settled(self) -> None:
        while self._ending is not None:
            await self._ending.wait()

    # In

    def reserve(
        self, turn_id: str, options: TurnStartOptions, kind: TurnKind = "regular"
    ) -> ActiveTurn:
        self._conclude_unfinished()
        self._before_turn()
        return self._fill(records.TurnOpened(turn_id, self._system.now_ms(), kind, options))

    def reserve_again(self, settings: Settings) -> ActiveTurn:
        turn = self._fill(records.TurnRecovered(settings))
        turn.working = self.stragglers  # Those of its interrupted run are still its own (G2).
        return turn

    def _fill(self, record: records.Record) -> ActiveTurn:
        self._journal.append(record)
        self.turn = self._pen()
        return self.turn

    def _pen(self) -> ActiveTurn:
        assert self._state.open_turn is not None
        return ActiveTurn(self._state.open_turn, self._journal, self._bus, self._system)

    async def close_unfinished(self) -> None:
        """A turn that another worker left, and that is not recovered, ends as interrupted (G1)."""
        self._conclude_unfinished()
        await self._announce_unfinished()

    def _conclude_unfinished(self) -> None:
        if self._state.open_turn is not None:
            self._waiters.withdraw_all()
            self._unfinished_end = self._pen().conclude("interrupted", self._marker)

    async def _announce_unfinished(self) -> None:
        if self._unfinished_end is not None:
            await self._save_ending(self._unfinished_end.turn_id)
            if not self._journal.has_lost_claim:
                self._bus.emit(self._unfinished_end.turn_id, self._unfinished_end)
            self._unfinished_end = None

    async def launch(self, turn: ActiveTurn) -> None:
        await self._announce_unfinished()
        await self._hooks.call("on_turn_start", turn.id)
        turn.emit(
            events.TurnStarted(
                turn.id,
                current_trace_id(),
                turn.opened.started_at_ms // 1000,
                turn.settings.context_window,
                turn.settings.collaboration_mode.mode,
            )
        )
        # Here rather than in the task, so that no interrupt can come before the prompt.
        turn.deliver()
        self._journal.flush_soon()
        job = self._job = self._jobs.start("turn", lambda: self._run(turn, job))

    async def start_for_mail(self, turn_id: str | None = None) -> None:
        """The scheduler: trigger mail starts a turn if the slot is empty (MAIL-3)."""
        if self.takes_mail and not self.is_draining and self.turn is None and self.is_mail_due:
            turn = self.reserve(turn_id or self._system.new_id(), lineage_of(self._state.mailbox))
            with nullcontext() if turn_id else use_span(INVALID_SPAN):  # Not the last turn's trace.
                await self.launch(turn)

    def start_beside(self, work: Callable[[], Awaitable[None]]) -> None:
        """Auxiliary work. It outlives a turn that finishes, but nothing that is stopped (G2)."""
        self._auxiliary = [job for job in self._auxiliary if not job.done.is_set()]
        self._auxiliary.append(self._jobs.start("auxiliary", work))

    @property
    def is_mail_due(self) -> bool:
        """While a regular turn is unfinished, mail belongs to it and triggers nothing (G3)."""
        state = self._state
        return state.has_trigger_mail and (self.turn is not None or not state.can_be_recovered)

    # Out

    async def _run(self, turn: ActiveTurn, job: Job) -> None:
        with turn_span(self._tracer, self._state, turn.opened.kind):
            await self._task(turn)
        # No checkpoint since the task's last look at its input, so no steer came between (G3).
        if not job.scope.cancel_called:
            self._ending = ending = trio.Event()
            try:
                await self._end(turn, None)
            finally:
                self._ending = None
                ending.set()

    async def interrupt(self, expected_turn_id: str | None) -> bool:
        """Stop the turn, whether it runs here or was left unfinished."""
        if self.turn is None and expected_turn_id is None:
            await self.cancel_work()  # A user's command may have outlived its turn (SHELL-8).
        opened = self._state.open_turn
        if opened is None or expected_turn_id not in (None, opened.id):
            return False
        if self.turn is not None:
            return await self.stop("interrupted")
        await self.close_unfinished()
        await self.start_for_mail()
        return True

    async def stop(self, reason: AbortReason, *, by: str | None = None) -> bool:
        """Stop the running turn and see it to its end. Returns whether there was one."""
        await self.settled()
        if (turn := self.turn) is None:
            return False
        turn.aborted_by = by
        if reason == "interrupted":
            self._bus.status = AgentStatus("interrupted")  # TASK-11
        await self.cancel_work()
        await self._end(turn, reason)
        return True

    async def cancel_work(self) -> bool:
        """Cancel the turn's task and all auxiliary work. Returns whether they ended in time."""
        if self.turn is not None:
            self.turn.is_stopping = True
        jobs = [*self._auxiliary, self._job] if self._job else self._auxiliary
        self._auxiliary, deadline = [], trio.current_time() + self._grace_period
        for job in jobs:
            job.scope.cancel()
        for job in jobs:
            await job.join(max(0, deadline - trio.current_time()))
        self._auxiliary = [job for job in jobs if not job.done.is_set() and job is not self._job]
        return all(job.done.is_set() for job in jobs)

    async def release(self) -> bool:
        """Stop the turn but leave it open, for another worker. Returns whether all has stopped."""
        self.takes_mail = False
        job, has_stopped = self._job, await self.cancel_work()
        if (turn := self.turn) is not None:
            self._waiters.withdraw_all()
            turn.keep_partial_items()
            self._vacate(turn)
            self._auxiliary += [job] if job else []  # So that a retry waits for it too.
        return has_stopped

    def _vacate(self, turn: ActiveTurn) -> None:
        turn.is_released = True
        self.turn, self._job, self.stragglers = None, None, turn.working

    async def _end(self, turn: ActiveTurn, aborted: AbortReason | None) -> None:
        self._waiters.withdraw_all()
        if self._journal.has_lost_claim:  # The turn's ending is its new owner's to give (G8).
            self._vacate(turn)
            return
        terminal = turn.conclude(aborted, self._marker if aborted == "interrupted" else None)
        self._unannounced = turn.opened.view()
        if not aborted:
            await self._hooks.call("on_turn_stop", turn.id)
        await self._save_ending(turn.id)

        self._vacate(turn)
        if self._journal.has_lost_claim:
            return
        self._unannounced = None
        self._bus.emit(turn.id, terminal)

        if aborted:
            await self._hooks.call("on_turn_abort", turn.id, aborted)
        elif not self._state.has_trigger_mail:
            await self._hooks.call("on_thread_idle", "failed" if turn.error else "completed")
        if aborted in (None, "interrupted"):
            await self.start_for_mail()

    async def _save_ending(self, turn_id: str) -> None:
        if not await self._journal.flush() and not self._journal.has_lost_claim:
            self._bus.warn(f"The end of this turn is not saved: {self._journal.problem}", turn_id)

    # Views

    def unended(self) -> Turn | None:
        """The turn that has had no terminal event, even if it has its terminal record (G9)."""
        opened = self._state.open_turn
        if opened is None:
            return self._unannounced
        return opened.view() if self.turn else self._state.as_unfinished(opened)

    def find_turn(self, turn_id: str) -> Turn | None:
        if (turn := self.unended()) is not None and turn.id == turn_id:
            return turn
        return next((t for t in reversed(self._state.ended_turns) if t.id == turn_id), None)

    def turns(self) -> tuple[Turn, ...]:
        ended, last = self._state.ended_turns, self.unended()
        if last is None:
            return tuple(ended)
        return (*(ended[:-1] if last is self._unannounced else ended), last)
