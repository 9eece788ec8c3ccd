"""Which threads are loaded here. One task at a time may load, unload or delete a thread."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

import trio
from attrs import define

from ..ports import Rollout
from ..protocol.errors import InternalAgentDied, ReentrantCall, StoreError
from .keeper import Keeper
from .options import Limits
from .session import Session
from .thread import Thread


@define
class Claim:
    rollout: Rollout | None = None
    is_adoptable: bool = True  # Until the records say otherwise, another worker should look.


class Registry:
    def __init__(self, nursery: trio.Nursery, idle_timeout: float | None) -> None:
        self.stopped = trio.Event()
        self.crashes: list[Exception] = []
        self._nursery = nursery
        self._idle_timeout = idle_timeout
        self._sessions: dict[str, Session] = {}
        self._changing: dict[str, tuple[trio.lowlevel.Task, trio.Event]] = {}

    def loaded(self, thread_id: str) -> Session | None:
        return self._sessions.get(thread_id)

    async def live(self, thread_id: str) -> Session | None:
        """Waits out a thread that is opening or closing."""
        while True:
            session = self._sessions.get(thread_id)
            if thread_id in self._changing:
                task, changed = self._changing[thread_id]
                if task is trio.lowlevel.current_task():
                    raise ReentrantCall(f"thread {thread_id!r} is waiting for this code to open it")
                if session is not None:
                    session.jobs.forbid_reentry()
                await changed.wait()
            elif session is not None and not session.queue.is_open:
                session.jobs.forbid_reentry()
                await session.closed.wait()
            else:
                return session

    @contextmanager
    def exclusively(self, thread_id: str) -> Iterator[None]:
        """Enter this straight after `live`, with no checkpoint between."""
        self._changing[thread_id] = trio.lowlevel.current_task(), trio.Event()
        try:
            yield
        finally:
            self._changing.pop(thread_id)[1].set()

    @asynccontextmanager
    async def claiming(self, thread_id: str) -> AsyncIterator[Claim]:
        """Releases the claim unless a session is launched to take it over."""
        self._check_admitting()
        claim = Claim()
        with self.exclusively(thread_id):
            try:
                yield claim
            finally:
                if claim.rollout is not None and thread_id not in self._sessions:
                    deadline = Limits().flush_deadline
                    with trio.move_on_after(deadline, shield=True), suppress(StoreError):
                        await claim.rollout.release(adoptable=claim.is_adoptable)

    def launch(self, session: Session) -> Thread:
        self._check_admitting()
        self._sessions[session.id] = session
        session.on_closed.append(partial(self._sessions.pop, session.id))
        if (parent := session.family.parent) is not None:
            parent.jobs.start("agent", partial(self._supervise, session, None))
            return Thread(session)
        keep = None
        if self._idle_timeout is not None:
            keep = Keeper(session, self._idle_timeout, partial(self.exclusively, session.id)).keep
        self._nursery.start_soon(self._supervise, session, keep, name="thread")
        return Thread(session)

    @trio.lowlevel.enable_ki_protection
    async def _supervise(
        self, session: Session, keep: Callable[[], Awaitable[None]] | None
    ) -> None:
        await session.supervise(keep)
        if isinstance(session.failure, Exception):
            self.crashes.append(session.failure)  # Raising it now would cancel the host.
        elif session.failure is not None:
            raise session.failure

    def stop_admitting(self) -> list[Session]:
        """Returns the threads that are here. No more will come."""
        self.stopped.set()
        return list(self._sessions.values())

    def _check_admitting(self) -> None:
        if self.stopped.is_set():
            raise InternalAgentDied("the engine is closing, and opens no more threads")
