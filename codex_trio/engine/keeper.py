"""`idle_timeout`: the engine's own handle, which it closes once nobody needs the thread."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager

import trio

from ..protocol import events
from ..protocol.errors import CodexError
from .handle import Handle
from .handover import release_all
from .jobs import logger
from .session import Session

_SIGNS_OF_LIFE = (
    events.TurnStarted,
    events.TerminalEvent,
    events.Request,
    events.RequestAnswered,
    events.RequestWithdrawn,
    events.ItemCompleted,
)


class Keeper:
    def __init__(
        self,
        session: Session,
        timeout: float,
        exclusively: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._session = session
        self._timeout = timeout
        self._exclusively = exclusively
        self._handle = Handle(session)
        self._stirred = trio.Event()
        session.bus.observers.append(self._observe)
        session.queue.on_handle_closed = self._stir

    def _observe(self, event: events.Event) -> None:
        if isinstance(event.msg, _SIGNS_OF_LIFE) and not self._is_held:  # Closing will stir it.
            self._stir()

    def _stir(self) -> None:
        self._stirred.set()

    @property
    def _is_unneeded(self) -> bool:
        return not self._stirred.is_set() and all(
            session.queue.open_handles == 1
            and not session.queue.depth
            and session.family.is_at_rest
            for session in self._tree
        )

    @property
    def _tree(self) -> list[Session]:
        return [self._session, *self._session.family.descendants()]

    async def keep(self) -> None:
        while self._session.queue.is_open:
            self._stirred = trio.Event()
            with trio.move_on_after(math.inf if self._is_held else self._timeout):
                await self._stirred.wait()
            if self._is_unneeded and await self._session.journal.flush() and self._is_unneeded:
                await self._unload()

    @property
    def _is_held(self) -> bool:
        return self._session.queue.open_handles > 1

    async def _unload(self) -> None:
        if not any(session.slot.turn for session in self._tree):
            self._handle.close()
            return
        with self._exclusively():  # Nobody may be given a handle on a thread that is going.
            outcome = (await release_all(self._tree, 0))[self._session.id]
        if isinstance(outcome, CodexError):
            logger.warning("thread %s could not be unloaded: %s", self._session.id, outcome)
