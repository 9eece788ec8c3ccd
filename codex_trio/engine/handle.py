"""`Thread`: a host's handle on a thread's submission channel."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack, cast, overload

import trio
from attrs import evolve

from ..protocol import inputs, ops
from ..protocol.answers import Answer
from ..protocol.errors import (
    CodexError,
    InternalAgentDied,
    InvalidRequest,
    RequestClosed,
    ThreadBusy,
    TurnNotCompleted,
)
from ..protocol.events import Request
from ..protocol.inputs import NotSubmitted, Routed, Started, Steered, TurnInputRequest
from ..protocol.settings import Settings
from ..protocol.shapes import Shape
from ..protocol.turns import ThreadEnd, TurnResult
from .following import (
    REQUEST_EVENTS,
    RequestHandler,
    TurnStream,
    answer_requests,
    decline,
    result_of,
)
from .hosting import open_host_nursery
from .options import SettingsOptions, settings_patch
from .requests import op_for
from .session import Session
from .submissions import Reply, Sender
from .subscriptions import Subscription
from .view import ThreadView

T = TypeVar("T")

InputLike: TypeAlias = (
    str | inputs.Content | Iterable[str | inputs.Content] | inputs.Input | TurnInputRequest
)


class Envelope(TypedDict, total=False):
    """`trace` defaults to the caller's span. The turn ids are the lineage of mail."""

    trace: inputs.TraceCarrier | None
    parent_turn_id: str | None
    root_turn_id: str | None


class RunOptions(TypedDict, total=False):
    on_request: RequestHandler | None
    client_id: str | None
    context: object


class HandleClosed(InternalAgentDied, trio.ClosedResourceError):
    """This handle was closed. The thread may live on through others."""


class Thread(ThreadView, trio.abc.AsyncResource):
    """A handle on a thread. The thread ends when its last handle closes.

    Cancelling a call never takes back an Op that is already in the queue. If the thread ends
    before it handles the Op, the call raises `InternalAgentDied`.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._sender = session.queue.open_sender()
        self._is_closed = False

    # The handle

    @trio.lowlevel.enable_ki_protection
    def clone(self) -> "Thread":
        """Another handle, which keeps the thread open until it too is closed."""
        self._check_open()
        return Thread(self._session)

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
        return await self._route(_request(input, client_id), inputs.StartOrSteer(), context)

    async def start_if_idle(
        self, input: InputLike, *, client_id: str | None = None, context: object = None
    ) -> Started | NotSubmitted:
        """Start a turn, unless other work is in the way."""
        routed = await self._route(_request(input, client_id), inputs.StartIfIdle(), context)
        return cast(Started | NotSubmitted, routed)

    async def steer(
        self, input: InputLike, turn_id: str, *, client_id: str | None = None
    ) -> Steered | NotSubmitted:
        """Add to the turn `turn_id`, if it is still running. Never starts a turn."""
        routed = await self._route(_request(input, client_id), inputs.Steer(turn_id), None)
        return cast(Steered | NotSubmitted, routed)

    async def _route(
        self, request: TurnInputRequest, mode: inputs.TurnInputMode, context: object
    ) -> Routed:
        submission = self._session.queue.wrap(ops.TurnInput(request, mode))
        routed: Routed = await self._perform(evolve(submission, locals=ops.TurnLocals(context)))
        if isinstance(routed, NotSubmitted):
            return routed
        return type(routed)(routed.turn_id, saved=await self._session.journal.flush())

    async def interrupt(self, turn_id: str | None = None) -> bool:
        """Stop the running turn, and return once it has ended. False if nothing was stopped."""
        return bool(await self.perform(ops.Interrupt(turn_id)))

    async def answer(
        self, request: Request | str, answer: Answer, *, by: str | None = None
    ) -> None:
        """Answer a request, or raise `RequestClosed`. `by` is recorded as who answered."""
        await self._answer(self._sender, request, answer, by)

    async def _answer(
        self, sender: Sender, request: Request | str, answer: Answer, by: str | None = None
    ) -> None:
        asked = next((open for open in self.requests if request in (open, open.id)), None)
        if asked is not None:
            op = evolve(op_for(asked, answer), by=by, expected_request_id=asked.id)
            if await self._perform(self._session.queue.wrap(op), sender):
                return
        request_id = request if isinstance(request, str) else request.id
        raise RequestClosed(f"request {request_id!r} is not open")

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

    # Finished

    @overload
    async def wait(
        self, turn_id: str, *, on_request: RequestHandler | None = None
    ) -> TurnResult[str]: ...
    @overload
    async def wait(
        self, turn_id: str, *, output: type[T], on_request: RequestHandler | None = None
    ) -> TurnResult[T]: ...
    async def wait(
        self, turn_id: str, *, output: Any = str, on_request: RequestHandler | None = None
    ) -> TurnResult[Any]:
        """The turn's result, or `TurnFailed`, `TurnInterrupted` or `TurnSuspended`.

        Without `on_request`, requests are left to others. Cancelling this leaves the turn running.
        """
        return await self._wait(turn_id, _shape(output), on_request)

    async def _wait(
        self, turn_id: str, shape: Shape[Any] | None, handler: RequestHandler | None
    ) -> TurnResult[Any]:
        self._session.jobs.forbid_reentry()
        if self._session.slot.find_turn(turn_id) is None:
            with suppress(InternalAgentDied):  # Its input may still be in the queue.
                await self.perform(ops.UnknownOp("barrier", {}))
        with self._session.bus.subscribe(Subscription, self._opening(), REQUEST_EVENTS) as asked:
            asked._follow(turn_id, is_active=self._is_active(turn_id))
            if handler is not None:
                # The thread's own sender, so that closing this handle strands no request.
                send = partial(self._answer, self._session.queue.own_sender)
                await answer_requests(asked, handler, send)
            async for _ in asked:
                pass
        if (turn := self._session.slot.find_turn(turn_id)) is None:
            raise InvalidRequest(f"this thread has no turn {turn_id!r}")
        return result_of(turn, shape, saved=self._session.journal.problem is None)

    @overload
    async def run(self, input: InputLike, **options: Unpack[RunOptions]) -> TurnResult[str]: ...
    @overload
    async def run(
        self, input: InputLike, *, output: type[T], **options: Unpack[RunOptions]
    ) -> TurnResult[T]: ...
    async def run(
        self, input: InputLike, *, output: Any = str, **options: Unpack[RunOptions]
    ) -> TurnResult[Any]:
        """Start a turn and wait for its result. Raises `ThreadBusy` rather than steer.

        Without `on_request`, requests are declined. Cancelling this interrupts the turn.
        """
        shape = _shape(output)
        async with self._own_turn(input, shape, **options) as (turn_id, handler):
            return await self._wait(turn_id, shape, handler)

    @overload
    def stream(
        self, input: InputLike, **options: Unpack[RunOptions]
    ) -> AbstractAsyncContextManager[TurnStream[str]]: ...
    @overload
    def stream(
        self, input: InputLike, *, output: type[T], **options: Unpack[RunOptions]
    ) -> AbstractAsyncContextManager[TurnStream[T]]: ...
    @asynccontextmanager
    async def stream(
        self, input: InputLike, *, output: Any = str, **options: Unpack[RunOptions]
    ) -> AsyncIterator[TurnStream[Any]]:
        """Like `run`, but gives the turn's events. Leaving the block early interrupts the turn."""
        shape = _shape(output)
        with self._session.bus.subscribe(TurnStream, self._opening()) as stream:
            async with (
                self._own_turn(input, shape, **options) as (turn_id, handler),
                open_host_nursery() as nursery,
            ):
                stream.turn_id, stream._result = turn_id, partial(self._wait, turn_id, shape, None)
                stream._follow(turn_id, is_active=self._is_active(turn_id))
                nursery.start_soon(self._answer_for, turn_id, handler, name="requests")
                yield stream
                nursery.cancel_scope.cancel()

    async def _answer_for(self, turn_id: str, handler: RequestHandler) -> None:
        with suppress(TurnNotCompleted):
            await self._wait(turn_id, None, handler)

    @asynccontextmanager
    async def _own_turn(
        self,
        input: InputLike,
        shape: Shape[Any] | None,
        *,
        on_request: RequestHandler | None = None,
        client_id: str | None = None,
        context: object = None,
    ) -> AsyncIterator[tuple[str, RequestHandler]]:
        """Start a turn that does not outlive the block."""
        self._session.jobs.forbid_reentry()
        queue, request = self._session.queue, _request(input, client_id)
        if shape is not None:
            request = evolve(
                request, start=evolve(request.start, final_output_json_schema=shape.schema)
            )
        submission = evolve(
            queue.wrap(ops.TurnInput(request, inputs.StartIfIdle())),
            locals=ops.TurnLocals(context, shape.parse if shape else None),
        )
        try:
            routed: Routed = await self._perform(submission)
        except CodexError:
            raise
        except BaseException:
            await self._abandon(submission.id)
            raise
        if isinstance(routed, NotSubmitted):
            raise ThreadBusy(routed.reason)
        try:
            yield routed.turn_id, on_request or decline
        finally:
            # A resent `client_id` joins a turn that is its first sender's to stop.
            if routed.turn_id == submission.id and self._is_active(routed.turn_id):
                await self._abandon(routed.turn_id)

    async def _abandon(self, turn_id: str) -> None:
        """Stop a turn whose caller has gone, even if the caller's handle has closed too."""
        queue = self._session.queue
        with trio.CancelScope(shield=True), suppress(InternalAgentDied):
            await self._perform(queue.wrap(ops.Interrupt(turn_id)), queue.own_sender)


def _shape(output: Any) -> Shape[Any] | None:
    return None if output is str else Shape(output)


def _request(given: InputLike, client_id: str | None) -> TurnInputRequest:
    if isinstance(given, str | inputs.Content):
        given = [given]
    if isinstance(given, Mapping):
        raise InvalidRequest("input is a string, content items or a TurnInputRequest, not a dict")
    if isinstance(given, Iterable):
        given = inputs.UserInput(
            tuple(inputs.Text(part) if isinstance(part, str) else part for part in given)
        )
    request = given if isinstance(given, TurnInputRequest) else TurnInputRequest(given)
    if client_id is None:
        return request
    if not isinstance(request.input, inputs.UserInput):
        raise InvalidRequest("only user input can have a client_id")
    return evolve(request, input=evolve(request.input, client_id=client_id))
