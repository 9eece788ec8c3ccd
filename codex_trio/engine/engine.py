"""The engine: the threads that are loaded in this process, and what they share."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Unpack

import trio
from opentelemetry.trace import Tracer

from ..ports import Rollout, System, ThreadStore
from ..protocol import ops, records
from ..protocol.codec import checked_copy
from ..protocol.errors import InternalAgentDied, RolloutDamaged, ThreadExists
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
from ..rollout import ThreadState, check_well_formed
from .handle import Thread
from .hosting import open_host_nursery
from .options import Equipment, Limits, ThreadOptions, settings_patch
from .resources import SharedResources
from .session import Session

#: Loading a long thread lets other tasks run after this many records.
RECORDS_BETWEEN_CHECKPOINTS = 1000


class Engine:
    """Opens threads. Get one from `open_engine`."""

    def __init__(
        self,
        nursery: trio.Nursery,
        store: ThreadStore,
        system: System,
        tracer: Tracer,
        resources: SharedResources,
        defaults: ThreadOptions,
    ) -> None:
        self._nursery = nursery
        self._store = store
        self._system = system
        self._tracer = tracer
        self._resources = resources
        self._defaults = defaults
        self._sessions: dict[str, Session] = {}
        self._opening: dict[str, trio.Event] = {}
        self._crashes: list[Exception] = []
        self._is_open = True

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
        thread_id = self._system.new_id() if id is None else id
        records.check_thread_id(thread_id)
        equipment = Equipment.of(self._defaults | options)
        settings = _default_settings(equipment.model.name).patched(_patch(self._defaults))
        created = records.ThreadCreated(
            records.FORMAT_VERSION,
            thread_id,
            self._system.now_ms(),
            settings.patched(_patch(options)),
            metadata or {},
        )
        state = ThreadState(checked_copy(created))
        seeded = [checked_copy(records.ItemRecorded(item)) for item in history]
        check_well_formed(record.item for record in seeded)

        if await self._live(thread_id) is not None:
            raise ThreadExists(thread_id)
        async with self._claiming(thread_id) as claims:
            claims.append(rollout := await self._store.create(thread_id))
            session = self._session(state, rollout, equipment, resumed=False)
            if id is not None or metadata:
                session.journal.create()
            for record in seeded:
                session.journal.append(record)
            thread = self._launch(session)
        return await _when_ready(session, thread)

    @trio.lowlevel.enable_ki_protection
    async def resume_thread(self, id: str, **options: Unpack[ThreadOptions]) -> Thread:
        """Open a stored thread. Arguments beat its stored settings, which beat the defaults.

        For a thread that is live here, this gives another handle; it keeps its tools and context.
        Raises `ThreadNotFound`, or `ThreadLocked` if another engine has it open.
        """
        records.check_thread_id(id)
        patch = _patch(options)
        if (session := await self._live(id)) is not None:
            return await _when_ready(session, Thread(session), patch)

        equipment = Equipment.of(self._defaults | options)
        async with self._claiming(id) as claims:
            rollout, stored = await self._store.claim(id)
            claims.append(rollout)
            state = await _fold(id, stored)
            session = self._session(state, rollout, equipment, resumed=True)
            if (settings := state.settings.patched(patch)) != state.settings:
                session.journal.append(records.SettingsChanged(settings))
            thread = self._launch(session)
        return await _when_ready(session, thread)

    async def _live(self, thread_id: str) -> Session | None:
        """Waits out a thread that is opening or closing."""
        while True:
            session = self._sessions.get(thread_id)
            if thread_id in self._opening:
                await self._opening[thread_id].wait()
            elif session is not None and not session.queue.is_open:
                session.jobs.forbid_reentry()
                await session.closed.wait()
            else:
                return session

    @asynccontextmanager
    async def _claiming(self, thread_id: str) -> AsyncIterator[list[Rollout]]:
        """Keeps other openers out, and releases the claim if no session takes it over."""
        self._check_open()
        self._opening[thread_id] = trio.Event()
        claims: list[Rollout] = []
        try:
            yield claims
        except BaseException:
            with trio.move_on_after(Limits().flush_deadline, shield=True):
                for rollout in claims:
                    await rollout.release()
            raise
        finally:
            self._opening.pop(thread_id).set()

    def _session(
        self, state: ThreadState, rollout: Rollout, equipment: Equipment, *, resumed: bool
    ) -> Session:
        return Session(
            state,
            rollout,
            equipment,
            resumed=resumed,
            resources=self._resources,
            system=self._system,
            tracer=self._tracer,
        )

    def _launch(self, session: Session) -> Thread:
        self._check_open()
        self._sessions[session.id] = session
        self._nursery.start_soon(self._supervise, session, name="thread")
        return Thread(session)

    @trio.lowlevel.enable_ki_protection
    async def _supervise(self, session: Session) -> None:
        await session.supervise(on_closed=partial(self._sessions.pop, session.id))
        if isinstance(session.failure, Exception):
            self._crashes.append(session.failure)  # Raising it now would cancel the host.
        elif session.failure is not None:
            raise session.failure

    def _check_open(self) -> None:
        if not self._is_open:
            raise InternalAgentDied("the engine is closed")

    def _close(self) -> None:
        self._is_open = False
        for session in self._sessions.values():
            session.queue.close()


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def run_engine(
    store: ThreadStore, system: System, tracer: Tracer, defaults: ThreadOptions
) -> AsyncIterator[Engine]:
    """However the block is left, every thread is torn down in order, and waited for."""
    _patch(defaults)  # A bad option is reported here rather than by the first thread.
    resources = SharedResources()
    try:
        async with open_host_nursery() as nursery:
            engine = Engine(nursery, store, system, tracer, resources, defaults)
            try:
                yield engine
            finally:
                engine._close()
    finally:
        await resources.close(defaults.get("limits", Limits()).service_deadline)
    if engine._crashes:
        raise engine._crashes[0]


def _patch(options: ThreadOptions) -> ThreadSettingsOverrides:
    return settings_patch(options, getattr(options.get("model"), "name", None))


def _default_settings(model: str) -> Settings:
    return Settings(
        cwd=str(Path.cwd()),
        approval_policy="on-request",
        sandbox_policy=SandboxPolicy("read-only"),
        collaboration_mode=CollaborationMode("default", ModeSettings(model)),
    )


async def _fold(thread_id: str, stored: Sequence[records.Record]) -> ThreadState:
    if not isinstance(stored[0], records.ThreadCreated) or stored[0].thread_id != thread_id:
        raise RolloutDamaged(f"record 1 of thread {thread_id!r} does not create that thread")
    state = ThreadState(stored[0])
    for number, record in enumerate(stored[1:], 2):
        try:
            state.apply(record)
        except (RolloutDamaged, LookupError, ValueError) as error:
            raise RolloutDamaged(
                f"record {number} of thread {thread_id!r} ({record.tag}) does not follow from "
                f"those before it: {error}"
            ) from None
        if number % RECORDS_BETWEEN_CHECKPOINTS == 0:
            await trio.lowlevel.checkpoint()
    return state


async def _when_ready(
    session: Session, thread: Thread, patch: ThreadSettingsOverrides = NO_OVERRIDES
) -> Thread:
    try:
        session.jobs.forbid_reentry()
        await session.ready.wait()
        if thread.settings.patched(patch) != thread.settings:
            await thread.perform(ops.ThreadSettings(patch))
        await session.journal.flush()
    except BaseException:
        thread.close()
        raise
    return thread
