"""Following one turn from the caller's side: answering its requests, and reading its result."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, TypeAlias, TypeVar

import trio

from ..protocol import events
from ..protocol.answers import Answer, Deny
from ..protocol.errors import (
    HandingOver,
    InternalAgentDied,
    InvalidOutput,
    RequestClosed,
    TurnFailed,
    TurnInterrupted,
    TurnSuspended,
)
from ..protocol.shapes import Shape
from ..protocol.turns import ExitedReviewItem, Turn, TurnResult
from .hosting import open_host_nursery
from .jobs import logger
from .subscriptions import Subscription

T = TypeVar("T")

RequestHandler: TypeAlias = Callable[[Any], Answer | Awaitable[Answer]]
SendAnswer: TypeAlias = Callable[[events.Request, Answer], Awaitable[None]]

#: The events that `answer_requests` needs.
REQUEST_EVENTS = (
    events.Request,
    events.RequestAnswered,
    events.RequestWithdrawn,
    events.TerminalEvent,
)


class TurnStream(Subscription, Generic[T]):
    """One turn's events, ending with its terminal event."""

    turn_id: str
    _result: Callable[[], Awaitable[TurnResult[T]]]

    async def result(self) -> TurnResult[T]:
        """What `run` would have returned or raised. Waits for the turn to end."""
        return await self._result()


def decline(request: events.Request) -> Answer:
    return Deny("Nobody is there to answer.")


async def answer_requests(
    subscription: Subscription, handler: RequestHandler, send: SendAnswer
) -> None:
    """Run `handler` on each request until the turn ends; cancel it if its request closes."""
    scopes: dict[str, trio.CancelScope] = {}
    async with open_host_nursery() as nursery:
        async for event in subscription:
            match event.msg:
                case events.Request(id=id) as request:
                    scopes[id] = trio.CancelScope()
                    nursery.start_soon(_answer, request, handler, send, scopes[id], name="handler")
                case events.RequestAnswered(id) | events.RequestWithdrawn(id) if id in scopes:
                    scopes.pop(id).cancel()
        nursery.cancel_scope.cancel()


async def _answer(
    request: events.Request, handler: RequestHandler, send: SendAnswer, scope: trio.CancelScope
) -> None:
    with scope:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            answer = handler(request)
            await _send(request, await answer if inspect.isawaitable(answer) else answer, send)
        except* Exception:
            logger.exception("the handler of request %r failed, which means no", request.id)
            await _send(request, Deny("The request could not be handled."), send)


async def _send(request: events.Request, answer: Answer, send: SendAnswer) -> None:
    with suppress(RequestClosed, HandingOver, InternalAgentDied):
        await send(request, answer)


def result_of(turn: Turn, shape: Shape[Any] | None, *, saved: bool) -> TurnResult[Any]:
    match turn.status:
        case "in_progress":
            raise TurnSuspended("the turn's worker went away before it ended", turn)
        case "interrupted":
            raise TurnInterrupted("the turn was interrupted", turn)
    if turn.error is not None:
        raise TurnFailed(turn.error.message, turn)
    for item in turn.items if turn.kind == "review" else ():
        if isinstance(item, ExitedReviewItem):
            text = str(item.output)
            return TurnResult(turn.id, text, item.output if shape else text, turn.usage, saved)
    text = turn.last_agent_message or ""
    try:
        output = text if shape is None else shape.parse(text)
    except ValueError as error:
        raise InvalidOutput(f"The model's answer does not fit: {error}") from None
    return TurnResult(turn.id, text, output, turn.usage, saved)
