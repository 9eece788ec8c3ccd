"""`Thread`: a handle that can also follow a turn to its end."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

import trio
from attrs import evolve

from ..protocol import inputs, ops
from ..protocol.errors import (
    CodexError,
    InternalAgentDied,
    InvalidRequest,
    ThreadBusy,
)
from ..protocol.inputs import NotSubmitted, Routed
from ..protocol.shapes import Shape
from ..protocol.turns import TurnResult
from .answering import Answerer, RequestHandler, decline
from .following import TurnStream, result_of
from .handle import Handle, InputLike, request_for
from .hosting import open_host_nursery

if TYPE_CHECKING:
    # It covers unions and literals. The overloads with `type` are for checkers that predate it.
    from typing_extensions import TypeForm

T = TypeVar("T")


class RunOptions(TypedDict, total=False):
    on_request: RequestHandler | None
    client_id: str | None
    context: object


class Thread(Handle):
    """A handle on a thread. The thread ends when its last handle closes.

    `submit` returns once an Op is enqueued; the methods named after Ops, once it is handled; and
    `wait`, `run` and `stream` once a turn has finished.
    """

    @overload
    async def wait(
        self, turn_id: str, *, on_request: RequestHandler | None = None
    ) -> TurnResult[str]: ...
    @overload
    async def wait(
        self, turn_id: str, *, output: type[T], on_request: RequestHandler | None = None
    ) -> TurnResult[T]: ...
    @overload
    async def wait(
        self, turn_id: str, *, output: "TypeForm[T]", on_request: RequestHandler | None = None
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
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._is_active(turn_id):
            async with open_host_nursery() as nursery:
                with self._answering(turn_id, handler, nursery) as until_its_end:
                    await anext(until_its_end, None)
        if (turn := self._session.slot.find_turn(turn_id)) is None:
            raise InvalidRequest(f"this thread has no turn {turn_id!r}, or it was rolled back")
        return result_of(turn, shape, saved=self._session.journal.problem is None)

    @overload
    async def run(self, input: InputLike, **options: Unpack[RunOptions]) -> TurnResult[str]: ...
    @overload
    async def run(
        self, input: InputLike, *, output: type[T], **options: Unpack[RunOptions]
    ) -> TurnResult[T]: ...
    @overload
    async def run(
        self, input: InputLike, *, output: "TypeForm[T]", **options: Unpack[RunOptions]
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
    @overload
    def stream(
        self, input: InputLike, *, output: "TypeForm[T]", **options: Unpack[RunOptions]
    ) -> AbstractAsyncContextManager[TurnStream[T]]: ...
    @asynccontextmanager
    async def stream(
        self, input: InputLike, *, output: Any = str, **options: Unpack[RunOptions]
    ) -> AsyncIterator[TurnStream[Any]]:
        """Like `run`, but gives the turn's events. Leaving the block early interrupts the turn."""
        shape = _shape(output)
        stream: TurnStream[Any]
        with self._session.bus.subscribe(TurnStream, self._asked(self._open_requests())) as stream:
            async with (
                self._own_turn(input, shape, **options) as (turn_id, handler),
                open_host_nursery() as nursery,
            ):
                stream.turn_id, stream._result = turn_id, partial(self._wait, turn_id, shape, None)
                stream._follow(turn_id, is_active=self._is_active(turn_id))
                with self._answering(turn_id, handler, nursery):
                    yield stream

    def _answering(
        self, turn_id: str, handler: RequestHandler | None, nursery: trio.Nursery
    ) -> Answerer:
        # The thread's own sender, so that closing this handle strands no request.
        send = partial(self._answer, self._session.queue.own_sender)
        answerer = self._session.bus.subscribe(
            partial(Answerer, turn_id, handler, send, nursery), self._asked(self._open_requests())
        )
        answerer._follow(turn_id, is_active=self._is_active(turn_id))
        return answerer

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
        queue, request = self._session.queue, request_for(input, client_id)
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
        with trio.CancelScope(shield=True), suppress(CodexError):
            await self._session.queue.perform(ops.Interrupt(turn_id))


def _shape(output: Any) -> Shape[Any] | None:
    return None if output is str else Shape(output)
