"""The submission loop: the only reader of a thread's queue."""

from typing import Any

from attrs import evolve
from opentelemetry.trace import Tracer

from ..protocol import events, ops, trace
from ..protocol.answers import Abort, ApproveWithRule
from ..protocol.data import frozen
from ..protocol.errors import CodexError, HandingOver, UnsupportedOperation
from .bus import Bus
from .jobs import logger
from .requests import normalised
from .rollback import Rollback
from .routing import Router
from .screening import Screen
from .services import Services
from .slot import Slot
from .submissions import SubmissionQueue
from .teardown import Teardown
from .tracing import TraceLog, dispatch_span
from .waiters import Waiters

_REPLY_BEARING = (
    ops.TurnInput,
    ops.InterAgentCommunication,
    ops.RecoverTurn,
    ops.SuspendTurnAndShutdown,
)
#: With no terminals, servers or configuration, these have nothing to do.
_UPKEEP = (ops.CleanBackgroundTerminals, ops.RefreshMcpServers, ops.ReloadUserConfig)


@frozen(kw_only=True)
class Loop:
    queue: SubmissionQueue
    screen: Screen
    slot: Slot
    router: Router
    waiters: Waiters
    services: Services
    rollback: Rollback
    teardown: Teardown
    bus: Bus
    log: TraceLog
    tracer: Tracer

    async def run(self) -> None:
        """Dispatch in order, one at a time, until the queue is closed and empty."""
        while (submission := await self.queue.receive()) is not None:
            screened = await self.screen(submission.op)
            await self.slot.settled()
            self.log(trace.Dispatched, submission)
            with dispatch_span(self.tracer, submission):
                try:
                    self.queue.reply(await self._dispatch(submission, screened))
                except CodexError as error:
                    self._fail(submission, error)

    async def _dispatch(self, submission: ops.Submission, screened: Any) -> object:
        match op := submission.op:
            case ops.Shutdown():
                await self.teardown.run("shutdown", submission.id)
            case ops.SuspendTurnAndShutdown():
                return await self.teardown.suspend(submission.id)
            case _ if self.teardown.handing_over:
                raise HandingOver("a hand-over failed; suspend the thread again, or shut it down")
            case _ if isinstance(screened, CodexError):
                raise screened
            case ops.TurnInput():
                await self.router.route(submission, op, screened)
            case ops.Interrupt():
                return await self.slot.interrupt(op.expected_turn_id)
            case ops.AnswerOp():
                return await self._answer(submission, op)
            case ops.ThreadSettings():
                return await self.router.update_settings(submission.id, op.thread_settings)
            case ops.InterAgentCommunication():
                await self.router.post(submission, op.communication)
            case ops.RecoverTurn():
                await self.router.recover(submission, op)
            case ops.Compact():
                await self.router.compact(submission.id)
            case ops.Review():
                await self.router.review(submission.id, op.review_request, screened)
            case ops.RunUserShellCommand():
                await self.router.run_command(submission.id, op.command)
            case ops.ThreadRollback():
                return await self.rollback(submission.id, op.num_turns)
            case ops.SetThreadMemoryMode():
                await self.router.set_memory_mode(op.mode)
            case ops.UnknownOp():
                logger.debug("ignoring the unknown Op %r", op.type)
            case _:
                await self._delegate(submission)
        return None

    async def _answer(self, submission: ops.Submission, op: ops.AnswerOp) -> bool:
        if not self.waiters.is_stale(op):
            match op:
                case ops.ExecApproval(decision=Abort()) | ops.PatchApproval(decision=Abort()):
                    return await self.slot.stop("interrupted", by=op.by)
                case ops.ExecApproval(decision=ApproveWithRule()):
                    await self._store_rule(submission, op)
            if self.waiters.resolve(op):
                return True
            if isinstance(op, ops.ResolveElicitation) and self.services.handler_of(op):
                await self._delegate(evolve(submission, op=normalised(op)))
                return True
        logger.info("dropping %s: no request is waiting for it", op.tag)
        return False

    async def _store_rule(self, submission: ops.Submission, op: ops.ExecApproval) -> None:
        try:
            await self._delegate(submission)
        except CodexError as error:
            self.bus.warn(f"The rule was not stored: {error}", op.turn_id or op.id)

    async def _delegate(self, submission: ops.Submission) -> None:
        if (service := self.services.handler_of(submission.op)) is not None:
            await self.services.handle(service, submission)
        elif not isinstance(submission.op, _UPKEEP):
            raise UnsupportedOperation(f"no service of this thread handles {submission.op.tag}")

    def _fail(self, submission: ops.Submission, error: CodexError) -> None:
        # An `Error` event changes the status, so these fail only in their reply, if they have one.
        if submission.reply is None or not isinstance(submission.op, _REPLY_BEARING):
            self.bus.emit(submission.id, events.Error(str(error), error.info))
        self.queue.reply(error)
