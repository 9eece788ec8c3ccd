"""Seeing a stored thread before it is resumed, with one read of its rollout.

The configuration depends on the thread's folder, and the engine needs the configuration first.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, cast

import trio

from ..engine.engine import Engine
from ..engine.options import Limits
from ..ports import Rollout, ThreadStore
from ..protocol.errors import StoreError, ThreadLocked, ThreadNotFound
from ..protocol.records import Record, SettingsChanged, ThreadCreated, check_thread_id
from ..protocol.settings import Settings
from ..protocol.tagged import JsonObject


class Glimpse(NamedTuple):
    settings: Settings
    metadata: JsonObject


class EarlyClaims:
    """Stands for `store`. Open the engine on its `as_store`."""

    def __init__(self, store: ThreadStore) -> None:
        self.as_store = cast(ThreadStore, self)
        self._store = store
        self._held: dict[str, tuple[Rollout, Sequence[Record]]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def claim(self, thread_id: str) -> tuple[Rollout, Sequence[Record]]:
        return self._held.pop(thread_id, None) or await self._store.claim(thread_id)

    @asynccontextmanager
    async def hold(self, engine: Engine, id: str) -> AsyncIterator[Glimpse]:
        """Resume the thread inside the block. If that is not done, its claim is given up."""
        check_thread_id(id)
        try:
            self._held[id] = _, records = await self._store.claim(id)
        except (ThreadLocked, ThreadNotFound):  # It may be live here, and not even stored yet.
            records = ()
        try:
            if records and isinstance(created := records[0], ThreadCreated):
                changes = (r.settings for r in reversed(records) if isinstance(r, SettingsChanged))
                yield Glimpse(next(changes, created.settings), created.metadata)
            else:
                thread = await engine.read_thread(id)
                yield Glimpse(thread.settings, thread.metadata)
        finally:
            if records and (unused := self._held.pop(id, None)):
                with trio.move_on_after(Limits().flush_deadline, shield=True), suppress(StoreError):
                    await unused[0].release(adoptable=True)  # Only a look would tell if it is not.
