"""What all kinds of task share: however one fails, its turn still gets its ending (TASK-17)."""

from collections.abc import Awaitable, Callable, Mapping

import trio

from ...protocol import events
from ...protocol.data import frozen
from ...protocol.errors import CodexError, TurnError
from ...protocol.turns import TurnKind
from ..hooks import Hooks
from ..jobs import describe, first_leaf, logger
from ..turn import ActiveTurn


@frozen
class Tasks:
    by_kind: Mapping[TurnKind, Callable[[ActiveTurn], Awaitable[None]]]
    hooks: Hooks

    async def __call__(self, turn: ActiveTurn) -> None:
        try:
            await self.by_kind[turn.opened.kind](turn)
        except* Exception as group:
            error = first_leaf(group)
            if not isinstance(error, CodexError):
                logger.exception("turn %s crashed", turn.id)
                error = CodexError(f"The turn crashed: {describe(error)}")
            await report_failure(turn, error, self.hooks)


async def report_failure(turn: ActiveTurn, error: CodexError, hooks: Hooks) -> None:
    await trio.lowlevel.checkpoint_if_cancelled()
    await hooks.call("on_turn_error", turn.id, TurnError(str(error), error.info))
    turn.emit(events.Error(str(error), error.info))
