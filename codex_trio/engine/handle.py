"""A host's handle on a thread's submission channel, with a method for each Op."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Self, TypeAlias, TypedDict, Unpack, cast

import trio
from attrs import evolve

from ..protocol import inputs, ops
from ..protocol.answers import Abort, Answer
from ..protocol.errors import (
    InternalAgentDied,
    InvalidRequest,
    RequestClosed,
    UnsupportedOperation,
)
from ..protocol.events import Request
from ..protocol.inputs import NotSubmitted, Routed, Started, Steered, TurnInputRequest
from ..protocol.review import Custom, ReviewRequest, ReviewTarget, UncommittedChanges
from ..protocol.settings import Settings
from ..protocol.turns import Suspended, SuspendOutcome, ThreadEnd, Turn
from .handover import go_on
from .options import SettingsOptions, settings_patch
from .requests import op_for
from .session import Session
from .submissions import Reply, Sender
from .subscriptions import Subscription
from .view import ThreadView

InputLike: TypeAlias = (
    str | inputs.Content | Iterable[str | inputs.Content] | inputs.Input | TurnInputRequest
)
_UNCOMMITTED = UncommittedChanges()


class Envelope(TypedDict, total=False):
    """`trace` defaults to the caller's span. The turn ids are the lineage of mail."""

    trace: inputs.TraceCarrier | None
    parent_turn_id: str | None
    root_turn_id: str | None


class HandleClosed(InternalAgentDied, trio.ClosedResourceError):
    """This handle was closed. The thread may live on through others."""


class Handle(ThreadView, trio.abc.AsyncResource):
    """Cancelling a call never takes back an Op that is already in the queue.

    If the thread ends before it handles the Op, the call raises `InternalAgentDied`.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._sender = session.queue.open_sender()
        self._is_closed = False

    # The handle

    @trio.lowlevel.enable_ki_protection
    def clone(self) -> Self:
        """Another handle, which keeps the thread open until it too is closed."""
        self._check_open()
        return type(self)(self._session)

    @trio.lowlevel.enable_ki_protection
    def close(self) -> None:
        """Close this handle. Teardown starts if it was the last; `wait_closed` waits for that."""
        self._is_closed = True
        self._session.queue.close_sender(self._sender)

    @trio.lowlevel.enable_ki_protection
    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()

    async def wait_closed(self) -> ThreadEnd:
        """Wait until the thread is torn down, and say why it ended."""
        self._session.jobs.forbid_reentry()
        await self._session.closed.wait()
        assert self._session.end is not None
        return self._session.end

    def _check_open(self) -> None:
        if self._is_closed:
            raise HandleClosed("this handle is closed")

    # Enqueued

    async def submit(self, op: ops.Op, **envelope: Unpack[Envelope]) -> str:
        """Enqueue an Op, and return its submission id. Waits only if the queue is full."""
        submission = self._session.queue.wrap(op, **envelope)
        await self._send(submission, self._sender)
        return submission.id

    async def _send(self, submission: ops.Submission, sender: Sender) -> None:
        if isinstance(submission.op, ops.SuspendTurnAndShutdown) and self._session.family.parent:
            raise UnsupportedOperation("only a root thread can be suspended")  # SUSPEND-1
        try:
            await self._session.queue.send(sender, submission)
        except InternalAgentDied:
            self._check_open()
            raise

    # Handled

    async def perform(self, op: ops.Op, **envelope: Unpack[Envelope]) -> object:
        """Enqueue any Op, wait until it is handled, and return its result or raise its error."""
        return await self._perform(self._session.queue.wrap(op, **envelope))

    async def _perform(self, submission: ops.Submission, sender: Sender | None = None) -> Any:
        self._session.jobs.forbid_reentry()
        await self._send(evolve(submission, reply=(reply := Reply())), sender or self._sender)
        return await reply.wait()

    async def start_or_steer(
        self, input: InputLike, *, client_id: str | None = None, context: object = None
    ) -> Routed:
        """Add to the running turn, or else start one. `context` is for a turn that this starts."""
        return await self._route(request_for(input, client_id), inputs.StartOrSteer(), context)

    async def start_if_idle(
        self, input: InputLike, *, client_id: str | None = None, context: object = None
    ) -> Started | NotSubmitted:
        """Start a turn, unless other work is in the way."""
        routed = await self._route(request_for(input, client_id), inputs.StartIfIdle(), context)
        return cast(Started | NotSubmitted, routed)

    async def steer(
        self, input: InputLike, turn_id: str, *, client_id: str | None = None
    ) -> Steered | NotSubmitted:
        """Add to the turn `turn_id`, if it is still running. Never starts a turn."""
        routed = await self._route(request_for(input, client_id), inputs.Steer(turn_id), None)
        return cast(Steered | NotSubmitted, routed)

    async def _route(
        self, request: TurnInputRequest, mode: inputs.TurnInputMode, context: object
    ) -> Routed:
        return await self._start(ops.TurnInput(request, mode), context)

    async def _start(self, op: ops.Op, context: object) -> Routed:
        submission = self._session.queue.wrap(op)
        routed: Routed = await self._perform(evolve(submission, locals=ops.TurnLocals(context)))
        if isinstance(routed, NotSubmitted):
            return routed
        return type(routed)(routed.turn_id, saved=await self._session.journal.flush())

    async def interrupt(self, turn_id: str | None = None) -> bool:
        """Stop the running or unfinished turn, and return once it has ended. False if none."""
        return bool(await self.perform(ops.Interrupt(turn_id)))

    async def answer(
        self, request: Request | str, answer: Answer, *, by: str | None = None
    ) -> None:
        """Answer a request, or raise `RequestClosed`. `by` is recorded as who answered.

        If the request is an unfinished turn's, that turn is recovered first.
        """
        for asker in self._askers():
            if _is_dormant(asker, request):
                self._check_open()
                await _revive(asker, request)
        await self._answer(self._sender, request, answer, by)

    async def _answer(
        self, sender: Sender, request: Request | str, answer: Answer, by: str | None = None
    ) -> None:
        for asker in self._askers():
            if asked := asker.waiters.find(request):
                op = evolve(op_for(asked, answer), by=by, expected_request_id=asked.id)
                if asker is self._session:
                    is_taken = await self._perform(asker.queue.wrap(op), sender)
                else:
                    is_taken = await self._answer_below(asker, op, stops=isinstance(answer, Abort))
                if is_taken:
                    return
                break
        request_id = request if isinstance(request, str) else request.id
        raise RequestClosed(f"request {request_id!r} is not open")

    async def _answer_below(self, asker: Session, op: ops.Op, *, stops: bool) -> bool:
        """An abort stops this thread's turn too, which may be waiting for the one that asked."""
        is_taken = False
        # The abort withdraws the request, and that would cancel its handler half-way.
        with trio.CancelScope(shield=stops), suppress(InternalAgentDied):
            if (is_taken := bool(await asker.queue.perform(op))) and stops:
                await self._session.queue.perform(ops.Interrupt())
        return is_taken

    async def update_settings(
        self, *, model: str | None = None, **changes: Unpack[SettingsOptions]
    ) -> Settings:
        """Change the settings of later turns, all or nothing, and return the whole result."""
        if code := changes.keys() - SettingsOptions.__optional_keys__:
            raise TypeError(f"{min(code)!r} is not a setting")
        patch = settings_patch(changes, model)
        return cast(Settings, await self.perform(ops.ThreadSettings(patch)))

    async def shutdown(self) -> ThreadEnd:
        """End the thread for every handle, and wait for that. Fine to call when it has ended."""
        self._session.jobs.forbid_reentry()
        try:
            await self.submit(ops.Shutdown())
        except InternalAgentDied:
            if self._session.queue.is_open:
                raise
        return await self.wait_closed()

    async def suspend(self) -> SuspendOutcome:
        """Stop the turn without ending it, and release the thread for another worker.

        Any outcome but `Suspended` is a refusal, and the thread goes on. After `Fatal` this worker
        still has the thread: call this again, or `shutdown`.
        """
        outcome = cast(SuspendOutcome, await self.perform(ops.SuspendTurnAndShutdown()))
        if isinstance(outcome, Suspended):
            await self.wait_closed()
        return outcome

    async def recover(
        self, turn_id: str | None = None, *, context: object = None
    ) -> Started | NotSubmitted:
        """Run the unfinished turn again; with `turn_id`, also a last turn that was interrupted."""
        if turn_id is not None:
            op = ops.RecoverTurn(turn_id)
        elif (turn := self._session.slot.unended()) is not None:
            op = ops.RecoverTurn(turn.id, only_if_unfinished=True)
        else:
            raise InvalidRequest("this thread has no unfinished turn")
        return cast(Started | NotSubmitted, await self._start(op, context))

    async def compact(self) -> Started:
        """Replace any running turn with one that summarises history. `wait` gives its outcome."""
        return cast(Started, await self._start(ops.Compact(), None))

    async def review(self, target: ReviewTarget | str = _UNCOMMITTED) -> Started:
        """Replace any running turn with a review. A string is custom instructions.

        `wait(turn_id, output=ReviewOutput)` gives the findings. Raises `ReviewFailed`.
        """
        request = ReviewRequest(Custom(target) if isinstance(target, str) else target)
        return cast(Started, await self._start(ops.Review(request), None))

    async def shell(self, command: str) -> Started | Steered:
        """Run the user's own command, unsandboxed: as a turn, or beside the one that is running."""
        return cast(Started | Steered, await self._start(ops.RunUserShellCommand(command), None))

    async def rollback(self, num_turns: int = 1) -> tuple[Turn, ...]:
        """Take back the last entries of `turns`, and return them. Raises `RollbackFailed`."""
        return cast(tuple[Turn, ...], await self.perform(ops.ThreadRollback(num_turns)))


def _is_dormant(asker: Session, request: Request | str) -> bool:
    return any(request in (asked, asked.id) for asked in asker.waiters.dormant)


async def _revive(asker: Session, request: Request | str) -> None:
    """Recover the turn that made `request`, and wait until it has asked again."""
    asker.jobs.forbid_reentry()
    with asker.bus.subscribe(Subscription, []) as news:
        await go_on(asker)
        while asker.slot.turn is not None and _is_dormant(asker, request):
            if await anext(news, None) is None:
                break


def _content_of(part: object) -> inputs.Content:
    if not isinstance(part, str | inputs.Content):
        raise InvalidRequest(
            f"a list of input holds strings and content such as Image, not {type(part).__name__}; "
            "pass only the new message, since the thread keeps its history"
        )
    return inputs.Text(part) if isinstance(part, str) else part


def request_for(given: InputLike, client_id: str | None) -> TurnInputRequest:
    if isinstance(given, str | inputs.Content):
        given = [given]
    if isinstance(given, Mapping) or not isinstance(
        given, Iterable | inputs.Input | TurnInputRequest
    ):
        kind = type(given).__name__
        raise InvalidRequest(f"input is a string, content items or a TurnInputRequest, not {kind}")
    if isinstance(given, Iterable):
        given = inputs.UserInput(tuple(map(_content_of, given)))
    request = given if isinstance(given, TurnInputRequest) else TurnInputRequest(given)
    if client_id is None:
        return request
    if not isinstance(request.input, inputs.UserInput):
        raise InvalidRequest("only user input can have a client_id")
    return evolve(request, input=evolve(request.input, client_id=client_id))
