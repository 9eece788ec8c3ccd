"""Following one turn from the caller's side: its events, and its result."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from ..protocol.errors import (
    InvalidOutput,
    TurnFailed,
    TurnInterrupted,
    TurnSuspended,
)
from ..protocol.shapes import Shape
from ..protocol.turns import ExitedReviewItem, Turn, TurnResult
from .subscriptions import Subscription

T = TypeVar("T")


class TurnStream(Subscription, Generic[T]):
    """One turn's events, ending with its terminal event."""

    turn_id: str
    _result: Callable[[], Awaitable[TurnResult[T]]]

    async def result(self) -> TurnResult[T]:
        """What `run` would have returned or raised. Waits for the turn to end."""
        return await self._result()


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
