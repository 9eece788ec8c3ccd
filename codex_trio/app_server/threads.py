"""The methods that open and find threads."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import trio
from attrs import Factory, frozen

from .. import (
    Config,
    Engine,
    InvalidRequest,
    StoredThread,
    StoreError,
    Thread,
    ThreadNotFound,
    ThreadOptions,
)
from ..ports import ThreadStore
from ..tools import user_commands
from . import params, settings, shown
from .client import Client
from .configuring import Models, Setup, kept_with, set_up
from .relay import Relay
from .stored_calls import StoredCalls
from .wire import Json

DEFAULT_PAGE, MAX_PAGE = 25, 100


class Home(NamedTuple):
    """Where threads of one kind live."""

    engine: Engine
    store: ThreadStore


@frozen(kw_only=True)
class Threads:
    """A thread stays loaded until it is suspended or left at rest, or the server stops."""

    lasting: Home
    ephemeral: Home
    config: Config
    flags: Sequence[str]
    client: Client
    nursery: trio.Nursery
    loaded: dict[str, Relay] = Factory(dict)
    _ephemeral_ids: set[str] = Factory(set)
    _models: Models = Factory(Models)

    def relay(self, id: str) -> Relay:
        if id not in self.loaded or not self.loaded[id].is_subscribed:
            raise InvalidRequest(f"thread not found: {id!r} is not loaded; start or resume it")
        return self.loaded[id]

    def is_ephemeral(self, id: str) -> bool:
        return id in self._ephemeral_ids

    async def start(self, given: params.ThreadStart) -> Json:
        setup = await self._set_up(given, None)
        home = self.ephemeral if given.ephemeral else self.lasting
        thread = await home.engine.start_thread(metadata=setup.metadata, **setup.options)
        return self._open(thread, setup, home, None, is_new=True)

    async def resume(self, given: params.ThreadReopen) -> Json:
        home = self._home_of(id := given.thread_id)
        prepared: list[tuple[Setup, StoredCalls | None]] = []

        async def options_for(stored: StoredThread) -> ThreadOptions:
            prepared.append(await self._prepare(given, stored))
            return prepared[0][0].options

        thread = await home.engine.resume_thread(id, options_for=options_for)
        [(setup, calls)] = prepared
        if home is not self._home_of(id):  # An ephemeral one, which was unloaded meanwhile.
            thread.close()
            raise ThreadNotFound(id)
        if (relay := self.loaded.get(id)) is not None:
            if relay.is_subscribed:
                thread.close()
                return self._opened(relay, calls)
            relay.scope.cancel()
        return self._open(thread, setup, home, calls, is_new=False)

    async def fork(self, given: params.ThreadReopen) -> Json:
        home = self._home_of(id := given.thread_id)
        if bool(given.ephemeral) != (home is self.ephemeral):
            raise InvalidRequest("a fork is `ephemeral` if its source is, and only then")
        setup, calls = await self._prepare(given, await home.engine.read_thread(id))
        thread = await home.engine.fork_thread(id, metadata=setup.metadata, **setup.options)
        return self._open(thread, setup, home, calls, is_new=True)

    async def unsubscribe(self, given: params.OfThread) -> Json:
        if (relay := self.loaded.get(given.thread_id)) is None:
            return {"status": "notLoaded"}
        if not relay.is_subscribed:
            return {"status": "notSubscribed"}
        relay.unsubscribe()
        return {"status": "unsubscribed"}

    async def read(self, given: params.ThreadRead) -> Json:
        thread = await self._find(given.thread_id)
        if not given.include_turns:
            return {"thread": self.show(thread, None)}
        calls = await self.calls_of(thread)
        return {"thread": self.show(thread, calls)}

    async def list(self, given: params.ThreadList) -> Json:
        limit = min(given.limit or DEFAULT_PAGE, MAX_PAGE)
        found: list[Json] = []
        cursor = given.cursor
        while not given.archived and len(found) < limit:
            page = await self.lasting.engine.list_threads(cursor=cursor, limit=limit - len(found))
            for info in page.threads:
                if "parent_thread_id" in info.metadata:  # A sub-agent.
                    continue
                try:
                    thread = self.show(await self._find(info.id), None)
                except ThreadNotFound:  # It was deleted just now.
                    continue
                except StoreError as error:  # One that cannot be read must not hide the others.
                    self.client.outbox.notify("warning", {"message": f"Not listed: {error}"})
                    continue
                if _is_wanted(thread, given):
                    found.append(thread)
            if (cursor := page.cursor) is None:
                break
        return {"data": found, "nextCursor": None if given.archived else cursor}

    async def calls_of(self, thread: Thread | StoredThread) -> StoredCalls:
        """What it takes to show a thread's turns."""
        id, kept = thread.id, kept_with(thread.metadata)
        is_paginated = kept.history_mode == "paginated"
        ran = user_commands(await self._home_of(id).store.read(id)) if is_paginated else {}
        tools = {tool.name for tool in kept.dynamic_tools or ()}
        return StoredCalls(thread.settings.cwd, tools, is_paginated, ran)

    def show(self, thread: Thread | StoredThread, calls: StoredCalls | None) -> Json:
        kept, relay = kept_with(thread.metadata), self.loaded.get(thread.id)
        provider = relay.provider if relay else kept.model_provider or self.config.model_provider
        shown_thread = shown.thread(
            thread, provider, calls, is_ephemeral=self.is_ephemeral(thread.id)
        )
        return shown_thread | {"historyMode": kept.history_mode or "legacy"}

    def forget(self, relay: Relay) -> None:
        if self.loaded.get(relay.thread.id) is relay:
            del self.loaded[relay.thread.id]

    def _home_of(self, id: str) -> Home:
        return self.ephemeral if self.is_ephemeral(id) else self.lasting

    async def _find(self, id: str) -> Thread | StoredThread:
        relay = self.loaded.get(id)
        return relay.thread if relay else await self._home_of(id).engine.read_thread(id)

    async def _prepare(
        self, given: params.ThreadReopen, stored: StoredThread
    ) -> tuple[Setup, StoredCalls | None]:
        setup = await self._set_up(given, stored)
        return setup, None if given.exclude_turns else await self.calls_of(stored)

    async def _set_up(self, given: params.Opening, stored: StoredThread | None) -> Setup:
        setup = await trio.to_thread.run_sync(set_up, given, stored, self.flags)
        setup.options["model"] = self._models.shared(setup.options["model"])
        return setup

    def _open(
        self, thread: Thread, setup: Setup, home: Home, calls: StoredCalls | None, *, is_new: bool
    ) -> Json:
        if home is self.ephemeral:
            self._ephemeral_ids.add(thread.id)
        relay = self.loaded[thread.id] = Relay(thread, setup.config.model_provider, self.client)
        result = self._opened(relay, calls)
        # The task first runs after the response is sent.
        self.nursery.start_soon(self._follow, relay, is_new, setup.config.warnings, name="relay")
        return result

    def _opened(self, relay: Relay, calls: StoredCalls | None) -> Json:
        thread = self.show(relay.thread, calls)
        return {"thread": thread} | settings.as_opened(relay.thread.settings, relay.provider)

    async def _follow(self, relay: Relay, is_new: bool, warnings: Sequence[str]) -> None:
        if is_new:
            self.client.outbox.notify("thread/started", {"thread": self.show(relay.thread, None)})
        for warning in warnings:
            relay.warn(warning)
        with relay.scope:
            await relay.run()
        is_last_relay = self.loaded.get(id := relay.thread.id) is relay
        self.forget(relay)
        if is_last_relay and self.is_ephemeral(id):
            self._ephemeral_ids.remove(id)
            with suppress(ThreadNotFound):  # It was never used.
                await self.ephemeral.engine.delete_thread(id)


def _is_wanted(thread: Json, given: params.ThreadList) -> bool:
    folders = [given.cwd] if isinstance(given.cwd, str) else given.cwd
    return (
        (not folders or thread["cwd"] in map(os.path.abspath, folders))
        and (not given.model_providers or thread["modelProvider"] in given.model_providers)
        and (given.search_term or "") in thread["preview"]
    )
