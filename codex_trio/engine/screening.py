"""The slow part of taking up an Op, done first, so that the decision on it is one step."""

from functools import partial

from ..ports import Errand, Reviewer, System, ThreadContext
from ..protocol import ops
from ..protocol.data import frozen
from ..protocol.errors import CodexError, InvalidRequest, ReviewFailed
from ..protocol.inputs import Input, TurnInputRequest, UserInput
from ..protocol.review import ReviewTarget
from ..rollout import ThreadState
from .attachments import names_files, with_files_read
from .hooks import Hooks
from .jobs import Jobs, describe, logger
from .options import Limits


@frozen(kw_only=True)
class Screen:
    state: ThreadState
    thread: ThreadContext
    reviewer: Reviewer
    hooks: Hooks
    jobs: Jobs
    system: System
    limits: Limits

    async def __call__(self, op: ops.Op) -> Input | Errand | CodexError | None:
        """Input with its files read, a review's errand, or why the Op fails."""
        try:
            if isinstance(op, ops.TurnInput):
                return await self._input(op.request)
            if isinstance(op, ops.Review):
                return await self._errand(op.review_request.target)
        except CodexError as error:
            return error
        return None

    async def _input(self, request: TurnInputRequest) -> Input:
        given = request.input
        if not isinstance(given, UserInput) or given.client_id in self.state.receipts:
            return given
        if names_files(given):
            cwd = self.state.settings.patched(request.thread_settings).cwd
            read = partial(with_files_read, given, cwd, self.limits.message_bytes * 3 // 4)
            off_the_loop = partial(self.system.run_blocking, read)
            try:
                given = await self.jobs.call("read files", off_the_loop, self.limits.flush_deadline)
            except TimeoutError as error:
                raise InvalidRequest(f"cannot read the attached files: {error}") from None
        if not given.is_empty and self.thread.role in ("root", "agent"):
            await self.hooks.screen(given)
        return given

    async def _errand(self, target: ReviewTarget) -> Errand:
        prepare = partial(self.reviewer.prepare, target, self.thread)
        try:
            return await self.jobs.call("prepare a review", prepare, self.limits.hook_deadline)
        except CodexError:
            raise
        except Exception as error:
            logger.exception("the review could not be prepared")
            raise ReviewFailed(f"the review could not be prepared: {describe(error)}") from error
