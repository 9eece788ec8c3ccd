"""The engine: the threads that are loaded in this process, and what they share."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TypeAlias, Unpack, cast

import trio

from ..ports import Rollout, ThreadInfo, ThreadPage
from ..protocol import ops, records
from ..protocol.codec import checked_copy
from ..protocol.errors import (
    CodexError,
    InvalidRequest,
    RolloutDamaged,
    StoreError,
    ThreadExists,
    ThreadNotFound,
    UnsupportedFormat,
)
from ..protocol.items import ResponseItem
from ..protocol.settings import (
    NO_OVERRIDES,
    CollaborationMode,
    ModeSettings,
    SandboxPolicy,
    Settings,
    ThreadSettingsOverrides,
)
from ..protocol.tagged import JsonObject
from ..protocol.turns import SuspendOutcome
from ..rollout import ThreadState, check_well_formed, records_for_fork
from .adoption import Adoption
from .handover import go_on, release_all
from .hosting import open_host_nursery
from .jobs import logger
from .loading import fold
from .options import Equipment, Limits, ThreadOptions, settings_patch
from .registry import Registry
from .session import Session, Shared
from .thread import Thread
from .view import StoredThread

Configure: TypeAlias = Callable[[ThreadInfo], Awaitable[ThreadOptions]]
OptionsFor: TypeAlias = Callable[[StoredThread], Awaitable[ThreadOptions]]


class Engine:
    """Opens threads. Get one from `open_engine`."""

    def __init__(
        self,
        registry: Registry,
        shared: Shared,
        defaults: ThreadOptions,
        configure: Configure | None,
    ) -> None:
        self._registry = registry
        self._shared = shared
        self._store = shared.store
        self._defaults = defaults
        self._configure = configure
        self._adapt: Callable[[Equipment], Equipment] = lambda equipment: equipment  # For `Sim`.

    # Opening

    @trio.lowlevel.enable_ki_protection
    async def start_thread(
        self,
        *,
        id: str | None = None,
        history: Iterable[ResponseItem] = (),
        metadata: JsonObject | None = None,
        **options: Unpack[ThreadOptions],
    ) -> Thread:
        """Open a new thread. It ends when its last handle closes, or with the engine.

        `history` seeds earlier conversation. A thread with an `id`, `history` or `metadata` is
        stored at once, any other when it is first used. A duplicate id raises `ThreadExists`.
        """
        seeded = list(map(_seed, history))
        check_well_formed(record.item for record in seeded)
        return await self._create(id, metadata or {}, seeded, options)

    @trio.lowlevel.enable_ki_protection
    async def fork_thread(
        self,
        source_id: str,
        *,
        id: str | None = None,
        metadata: JsonObject | None = None,
        **options: Unpack[ThreadOptions],
    ) -> Thread:
        """A new thread with the ended turns, the settings and the metadata of another."""
        if (session := await self._registry.live(source_id)) is not None:
            session.journal.create()
            if not await session.journal.flush():
                raise StoreError(f"thread {source_id!r} is not saved: {session.journal.problem}")
        stored = await self._store.read(source_id)
        source = await fold(source_id, stored)
        if metadata is None:  # A sub-agent's says whose it is, and a fork is nobody's.
            metadata = {} if source.created.parent_id else source.created.metadata
        return await self._create(id, metadata, records_for_fork(stored), options, source)

    async def _create(
        self,
        id: str | None,
        metadata: JsonObject,
        past: Sequence[records.Record],
        options: ThreadOptions,
        source: ThreadState | None = None,
    ) -> Thread:
        system = self._shared.system
        thread_id, now = system.new_id() if id is None else id, system.now_ms()
        records.check_thread_id(thread_id)
        defaults = await self._defaults_for(ThreadInfo(thread_id, now, now, metadata, None))
        equipment = self._adapt(Equipment.of(defaults | options))
        base = source.settings if source else _settings_from(defaults, equipment.model.name)
        settings = base.patched(_patch(options))
        equipment.requirements(settings)
        created = records.ThreadCreated(
            records.FORMAT_VERSION,
            thread_id,
            now,
            settings,
            metadata,
            source.created.thread_id if source else None,
        )
        first = [checked_copy(created), *past]
        if source is not None:
            first += [records.SettingsChanged(settings), records.MemoryModeSet(source.memory_mode)]
        state = await fold(thread_id, first)

        if await self._registry.live(thread_id) is not None:
            raise ThreadExists(thread_id)
        async with self._registry.claiming(thread_id) as claim:
            claim.rollout = await self._store.create(thread_id)
            session = self._session(state, claim.rollout, equipment, 0)
            if id is not None or metadata or len(first) > 1:
                session.journal.create(first)
            thread = self._registry.launch(session)
        return await _when_ready(session, thread)

    @trio.lowlevel.enable_ki_protection
    async def resume_thread(
        self, id: str, *, options_for: OptionsFor | None = None, **options: Unpack[ThreadOptions]
    ) -> Thread:
        """Open a stored thread. Arguments beat its stored settings, which beat the defaults.

        `options_for` is shown the thread first, and returns further arguments. For a thread that is
        live here, this gives another handle; it keeps its tools and context. Raises
        `ThreadNotFound`, or `ThreadLocked` if another engine has it open.
        """
        records.check_thread_id(id)
        patch = _patch(options)
        if (session := await self._registry.live(id)) is None:
            return cast(Thread, await self._load(id, options, options_for, only_to_adopt=False))
        with _closed_on_failure(thread := Thread(session)):
            if options_for is not None:
                stored = StoredThread.of(session.state, session.slot.turns())
                patch = _patch(options | await options_for(stored))
        return await _when_ready(session, thread, patch)

    @trio.lowlevel.enable_ki_protection
    async def continue_thread(
        self, id: str, *, metadata: JsonObject | None = None, **options: Unpack[ThreadOptions]
    ) -> Thread:
        """The thread `id`, ready for input: resumed if there is one, and else started.

        An unfinished turn is recovered, since new input would end it. Many callers may ask at once.
        """
        while True:
            try:
                thread = await self.resume_thread(id, **options)
                break
            except ThreadNotFound as error:
                if error.thread_id != id:  # It is one that `configure` looked for.
                    raise
            with suppress(ThreadExists):  # Another caller came first, and may yet give up.
                return await self.start_thread(id=id, metadata=metadata, **options)
        with _closed_on_failure(thread):
            await go_on(thread._session)
        return thread

    async def _load(
        self,
        id: str,
        options: ThreadOptions,
        options_for: OptionsFor | None,
        *,
        only_to_adopt: bool,
    ) -> Thread | None:
        async with self._registry.claiming(id) as claim:
            claim.rollout, stored = await self._store.claim(id)
            state = await fold(id, stored)
            claim.is_adoptable = state.is_adoptable
            if only_to_adopt and not state.is_adoptable:
                return None
            if (created := state.created).parent_id is not None:
                raise InvalidRequest(
                    f"thread {id!r} is a sub-agent, and comes back only with {created.parent_id!r}"
                )
            if options_for is not None:
                options = options | await options_for(StoredThread.of(state, state.turns))
            info = ThreadInfo(id, created.created_at_ms, _last_used(state), created.metadata, None)
            equipment = self._adapt(Equipment.of(await self._defaults_for(info) | options))
            session = self._session(state, claim.rollout, equipment, len(stored))
            session.router.resume_with(_patch(options))
            thread = self._registry.launch(session)
        return await _when_ready(session, thread)

    def _session(
        self, state: ThreadState, rollout: Rollout, equipment: Equipment, stored: int
    ) -> Session:
        return Session(state, rollout, equipment, self._shared, self._registry, stored=stored)

    async def _defaults_for(self, info: ThreadInfo) -> ThreadOptions:
        if self._configure is None:
            return self._defaults
        _patch(configured := await self._configure(info))  # Reports a bad option.
        return self._defaults | configured

    # Looking, without a claim

    async def read_thread(self, id: str) -> StoredThread:
        """A thread as it stands, wherever it is open."""
        records.check_thread_id(id)
        await trio.lowlevel.checkpoint()
        if (session := self._registry.loaded(id)) is not None:
            return StoredThread.of(session.state, session.slot.turns())
        state = await fold(id, await self._store.read(id))
        return StoredThread.of(state, state.turns)

    async def list_threads(
        self, *, metadata: JsonObject | None = None, cursor: str | None = None, limit: int = 50
    ) -> ThreadPage:
        """Stored threads whose metadata includes `metadata`, most recently written first."""
        return await self._store.list(metadata=metadata, cursor=cursor, limit=limit)

    @trio.lowlevel.enable_ki_protection
    async def delete_thread(self, id: str) -> None:
        """Delete a thread and its sub-agents, after ending it if it is live here.

        If it is live elsewhere, this raises `ThreadLocked`.
        """
        records.check_thread_id(id)
        while (session := await self._registry.live(id)) is not None:
            session.jobs.forbid_reentry()
            session.journal.create()  # So that even an unused thread is there to be deleted.
            session.queue.close()
        with self._registry.exclusively(id):
            stored: Sequence[records.Record] = ()
            with suppress(RolloutDamaged, UnsupportedFormat):  # It can still be deleted.
                stored = await self._store.read(id)
            await self._store.delete(id)
        for record in stored:
            if isinstance(record, records.AgentSpawned):
                with suppress(ThreadNotFound):
                    await self.delete_thread(record.thread_id)

    # Moving between workers

    def adopt(self, *, interval: float = 1) -> Adoption:
        """Claim and recover turns that another worker suspended or died in, and yield the handles.

        Turns that are parked on a request stay where they are. This looks every `interval`
        seconds, and ends once `suspend_all` is called. Close each handle when its turn is over.
        """

        async def load(id: str) -> Thread | None:
            is_here = await self._registry.live(id) is not None
            return None if is_here else await self._load(id, {}, None, only_to_adopt=True)

        return Adoption(self._store, load, self._registry.stopped, interval)

    async def suspend_all(self, *, drain: float = 0) -> dict[str, SuspendOutcome | CodexError]:
        """Refuse new work, give running tools `drain` seconds, and then release every thread.

        Returns the outcome for each thread id. Sub-agents go before their parents, and an idle
        thread just closes. One whose outcome is an error or `HasLiveDescendants` may still be here;
        call this again, or leave the engine to interrupt it.
        """
        sessions = self._registry.stop_admitting()
        for session in sessions:
            session.jobs.forbid_reentry()
        return await release_all(sessions, drain)


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def run_engine(
    shared: Shared, defaults: ThreadOptions, configure: Configure | None, idle_timeout: float | None
) -> AsyncIterator[Engine]:
    """However the block is left, every thread is torn down in order, and waited for."""
    _patch(defaults)  # A bad option is reported here rather than by the first thread.
    if idle_timeout is not None and not idle_timeout > 0:
        raise InvalidRequest("idle_timeout must be more than 0 seconds")
    serving = trio.CancelScope(shield=True)  # Leases must last through the teardown.

    @trio.lowlevel.enable_ki_protection
    async def serve_store() -> None:
        with serving:
            try:
                await shared.store.serve()
            except Exception:
                logger.exception("the store's background work failed")

    async with open_host_nursery() as background:
        background.start_soon(serve_store, name="store")
        try:
            async with open_host_nursery() as nursery:
                registry = Registry(nursery, idle_timeout)
                try:
                    yield Engine(registry, shared, defaults, configure)
                finally:
                    for session in registry.stop_admitting():
                        if session.family.parent is None:  # It closes those below it.
                            session.queue.close()
        finally:
            serving.cancel()
            await shared.resources.close(defaults.get("limits", Limits()).service_deadline)
    if registry.crashes:
        raise registry.crashes[0]


def _seed(item: object) -> records.ItemRecorded:
    if not isinstance(item, ResponseItem):
        raise InvalidRequest(
            f'history holds items such as items.Message.of("user", text), not {type(item).__name__}'
        )
    return checked_copy(records.ItemRecorded(item))


def _patch(options: ThreadOptions) -> ThreadSettingsOverrides:
    return settings_patch(options, getattr(options.get("model"), "name", None))


def _settings_from(defaults: ThreadOptions, model: str) -> Settings:
    return Settings(
        cwd=str(Path.cwd()),
        approval_policy="on-request",
        sandbox_policy=SandboxPolicy("read-only"),
        collaboration_mode=CollaborationMode("default", ModeSettings(model)),
    ).patched(_patch(defaults))


def _last_used(state: ThreadState) -> int:
    last = state.open_turn.view() if state.open_turn else next(reversed(state.ended_turns), None)
    return (last.completed_at_ms or last.started_at_ms) if last else state.created.created_at_ms


async def _when_ready(
    session: Session, thread: Thread, patch: ThreadSettingsOverrides = NO_OVERRIDES
) -> Thread:
    with _closed_on_failure(thread):
        session.jobs.forbid_reentry()
        await session.ready.wait()
        await session.agents.restore(wake=False)
        if patch != NO_OVERRIDES and thread.settings.patched(patch) != thread.settings:
            await thread.perform(ops.ThreadSettings(patch))
        await session.journal.flush()
    return thread


@contextmanager
def _closed_on_failure(thread: Thread) -> Iterator[None]:
    try:
        yield
    except BaseException:
        thread.close()
        raise
