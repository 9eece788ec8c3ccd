"""A review: a turn whose work is one errand. However it ends, `ActiveTurn` records its exit."""

from ...ports import ThreadContext
from ...protocol.data import frozen
from ...protocol.errors import CodexError, TurnFailed
from ...protocol.review import parse_review
from ..turn import ActiveTurn


@frozen
class ReviewTask:
    thread: ThreadContext

    async def __call__(self, turn: ActiveTurn) -> None:
        assert turn.errand is not None
        try:
            with turn.busy_with("the reviewer"):
                turn.review_output = parse_review(await self.thread.children.ask(turn.errand))
        except TurnFailed as failure:
            error = CodexError(f"The review failed: {failure}")
            if (cause := failure.turn.error) and (info := cause.codex_error_info):
                error.code, error.http_status_code = info.code, info.http_status_code
            raise error from None
        turn.deliver_items()
