"""The methods that open and find threads."""

import os
from collections.abc import Sequence

import trio
from attrs import Factory, frozen

from .. import (
    Config,
    Engine,
    InvalidRequest,
    RolloutDamaged,
    StoredThread,
    Thread,
    ThreadNotFound,
    UnsupportedFormat,
)
from . import params, settings, shown
from .client import Client
from .configuring import Setup, kept_with, set_up
from .relay import Relay
from .wire import Json

DEFAULT_PAGE, MAX_PAGE = 25, 100


@frozen(kw_only=True)
class Threads:
    """A thread stays loaded until it is suspended or left at rest, or the server stops."""

    lasting: Engine
    ephemeral: Engine
    config: Config
    flags: Sequence[str]
    client: Client
    nursery: trio.Nursery
    loaded: dict[str, Relay] = Factory(dict)
    _ephemeral_ids: set[str] = Factory(set)

    def relay(self, id: str) -> Relay:
        if id not in self.loaded or not self.loaded[id].is_subscribed:
            raise InvalidRequest(f"thread not found: {id!r} is not loaded; start or resume it")
        return self.loaded[id]

    async def start(self, given: params.ThreadStart) -> Json:
        setup = await self._set_up(given, None)
        engine = self.ephemeral if given.ephemeral else self.lasting
        thread = await engine.start_thread(metadata=setup.metadata, **setup.options)
        return self._open(thread, setup, engine, is_new=True, with_turns=False)

    async def resume(self, given: params.ThreadReopen) -> Json:
        engine = self._engine_of(given.thread_id)
        setup = await self._set_up(given, await engine.read_thread(given.thread_id))
        thread = await engine.resume_thread(given.thread_id, **setup.options)
        if (relay := self.loaded.get(thread.id)) is not None:
            if relay.is_subscribed:
                thread.close()
                return self._opened(relay, with_turns=not given.exclude_turns)
            relay.scope.cancel()
        return self._open(thread, setup, engine, is_new=False, with_turns=not given.exclude_turns)

    async def fork(self, given: params.ThreadReopen) -> Json:
        engine = self._engine_of(given.thread_id)
        if bool(given.ephemeral) != (engine is self.ephemeral):
            raise InvalidRequest("a fork is `ephemeral` if its source is, and only then")
        setup = await self._set_up(given, await engine.read_thread(given.thread_id))
        thread = await engine.fork_thread(given.thread_id, metadata=setup.metadata, **setup.options)
        return self._open(thread, setup, engine, is_new=True, with_turns=not given.exclude_turns)

    async def unsubscribe(self, given: params.OfThread) -> Json:
        if (relay := self.loaded.get(given.thread_id)) is None:
            return {"status": "notLoaded"}
        if not relay.is_subscribed:
            return {"status": "notSubscribed"}
        relay.unsubscribe()
        return {"status": "unsubscribed"}

    async def read(self, given: params.ThreadRead) -> Json:
        thread = await self._find(given.thread_id)
        return {"thread": self.show(thread, with_turns=given.include_turns)}

    async def list(self, given: params.ThreadList) -> Json:
        limit = min(given.limit or DEFAULT_PAGE, MAX_PAGE)
        found: list[Json] = []
        cursor = given.cursor
        while not given.archived and len(found) < limit:
            page = await self.lasting.list_threads(cursor=cursor, limit=limit - len(found))
            for info in page.threads:
                if "parent_thread_id" in info.metadata:  # A sub-agent.
                    continue
                try:
                    thread = self.show(await self._find(info.id), with_turns=False)
                except ThreadNotFound:  # It was deleted just now.
                    continue
                except (RolloutDamaged, UnsupportedFormat) as error:
                    self.client.outbox.notify("warning", {"message": f"Not listed: {error}"})
                    continue
                if _is_wanted(thread, given):
                    found.append(thread)
            if (cursor := page.cursor) is None:
                break
        return {"data": found, "nextCursor": None if given.archived else cursor}

    def show(self, thread: Thread | StoredThread, *, with_turns: bool) -> Json:
        if (relay := self.loaded.get(thread.id)) is not None:
            provider = relay.provider
        else:
            provider = kept_with(thread.metadata).model_provider or self.config.model_provider
        is_ephemeral = thread.id in self._ephemeral_ids
        return shown.thread(thread, provider, is_ephemeral=is_ephemeral, with_turns=with_turns)

    def forget(self, relay: Relay) -> None:
        if self.loaded.get(relay.thread.id) is relay:
            del self.loaded[relay.thread.id]

    def _engine_of(self, id: str) -> Engine:
        return self.ephemeral if id in self._ephemeral_ids else self.lasting

    async def _find(self, id: str) -> Thread | StoredThread:
        relay = self.loaded.get(id)
        return relay.thread if relay else await self._engine_of(id).read_thread(id)

    async def _set_up(self, given: params.Opening, stored: StoredThread | None) -> Setup:
        return await trio.to_thread.run_sync(set_up, given, stored, self.flags)

    def _open(
        self, thread: Thread, setup: Setup, engine: Engine, *, is_new: bool, with_turns: bool
    ) -> Json:
        if engine is self.ephemeral:
            self._ephemeral_ids.add(thread.id)
        relay = self.loaded[thread.id] = Relay(thread, setup.config.model_provider, self.client)
        result = self._opened(relay, with_turns=with_turns)
        news = {"thread": result["thread"] | {"turns": ()}} if is_new else None
        # The task first runs after the response is sent.
        self.nursery.start_soon(self._follow, relay, news, setup.config.warnings, name="relay")
        return result

    def _opened(self, relay: Relay, *, with_turns: bool) -> Json:
        thread = self.show(relay.thread, with_turns=with_turns)
        return {"thread": thread} | settings.as_opened(relay.thread.settings, relay.provider)

    async def _follow(self, relay: Relay, news: Json | None, warnings: Sequence[str]) -> None:
        if news is not None:
            self.client.outbox.notify("thread/started", news)
        for warning in warnings:
            relay.warn(warning)
        with relay.scope:
            await relay.run()
        self.forget(relay)


def _is_wanted(thread: Json, given: params.ThreadList) -> bool:
    folders = [given.cwd] if isinstance(given.cwd, str) else given.cwd
    return (
        (not folders or thread["cwd"] in map(os.path.abspath, folders))
        and (not given.model_providers or thread["modelProvider"] in given.model_providers)
        and (given.search_term or "") in thread["preview"]
    )
