"""A user's own command: a turn by itself, or auxiliary work beside the turn that is running."""

from collections.abc import Callable
from functools import partial

import trio

from ...ports import UserShell
from ...protocol import events
from ...protocol.data import frozen
from ...protocol.errors import CodexError
from ...protocol.items import Message
from ...protocol.text import valid_unicode
from ..bus import Bus, check_not_reserved
from ..jobs import describe, first_leaf, interruptible, logger
from ..turn import ActiveTurn
from .call_context import CallContext, CallHost


class _AuxiliaryContext(CallContext):
    """Its events carry the turn's id, but belong to the thread, so they outlast the turn (G1)."""

    bus: Bus

    @trio.lowlevel.enable_ki_protection
    def emit(self, msg: events.EventMsg) -> None:
        check_not_reserved(msg)
        self.bus.emit(self.turn_id, msg)


@frozen
class ShellRunner:
    shell: UserShell
    host: CallHost
    bus: Bus
    inject: Callable[[Message], None]

    async def as_task(self, turn: ActiveTurn) -> None:
        context = CallContext(self.host, turn, self.host.system.new_id())
        with turn.busy_with("the user's command"):
            await self._run(turn.command, context, turn.note)
        turn.deliver_items()

    async def beside(self, turn: ActiveTurn, command: str) -> None:
        """Its result joins whichever turn is running by then, or else history (SHELL-7)."""
        context = _AuxiliaryContext(self.host, turn, self.host.system.new_id())
        context.bus = self.bus
        try:
            with turn.busy_with("the user's command"):
                await self._run(command, context, self.inject)
        except* Exception as group:
            if not isinstance(error := first_leaf(group), CodexError):
                logger.exception("the user's command failed")
            self.bus.warn(f"The command's result is not in history: {describe(error)}")

    async def _run(
        self, command: str, context: CallContext, keep: Callable[[Message], None]
    ) -> None:
        @trio.lowlevel.enable_ki_protection
        def report(text: str) -> None:
            keep(Message.of("user", valid_unicode(text)))

        await trio.lowlevel.checkpoint_if_cancelled()
        await interruptible(partial(self.shell.run, command, context, report))
