"""Reading a thread. None of this waits, and all of it still works after the thread has ended."""

from collections.abc import Iterable
from typing import Self, TypeVar

from ..protocol.data import frozen
from ..protocol.events import Event, Request
from ..protocol.items import ResponseItem
from ..protocol.settings import Settings
from ..protocol.tagged import JsonObject
from ..protocol.turns import AgentInfo, AgentStatus, MemoryMode, Turn
from ..protocol.usage import Usage
from ..rollout import ThreadState
from .agents import info_of
from .session import Session
from .subscriptions import EventStream, Snapshot

T = TypeVar("T")


@frozen
class ThreadStatistics:
    """The depth of each thing that can pile up."""

    queued_ops: int
    open_handles: int
    pending_inputs: int
    waiting_mail: int
    open_requests: int
    subscriptions: int
    unsaved_records: int


@frozen
class StoredThread:
    """What `Engine.read_thread` finds. A turn that is `in_progress` may run anywhere."""

    id: str
    metadata: JsonObject
    settings: Settings
    turns: tuple[Turn, ...]
    history: tuple[ResponseItem, ...]
    requests: tuple[Request, ...]
    usage: Usage
    memory_mode: MemoryMode
    forked_from_id: str | None
    created_at_ms: int

    @classmethod
    def of(cls, state: ThreadState, turns: tuple[Turn, ...]) -> Self:
        return cls(
            state.created.thread_id,
            state.created.metadata,
            state.settings,
            turns,
            state.history,
            tuple(state.open_turn.lasting_requests) if state.open_turn else (),
            state.usage,
            state.memory_mode,
            state.created.forked_from_id,
            state.created.created_at_ms,
        )


class ThreadView:
    def __init__(self, session: Session) -> None:
        self._session = session

    def __repr__(self) -> str:
        return f"<Thread {self.id} {self.status.state}>"

    @property
    def id(self) -> str:
        return self._session.id

    @property
    def metadata(self) -> JsonObject:
        return self._session.state.created.metadata

    @property
    def created_at_ms(self) -> int:
        return self._session.state.created.created_at_ms

    @property
    def forked_from_id(self) -> str | None:
        return self._session.state.created.forked_from_id

    @property
    def status(self) -> AgentStatus:
        return self._session.bus.status

    @property
    def settings(self) -> Settings:
        """What the next turn will use."""
        return self._session.state.settings

    @property
    def active_turn(self) -> Turn | None:
        """The turn that is running here: set from its start until its terminal event."""
        turn = self._session.slot.turn
        return turn.opened.view() if turn else None

    @property
    def unfinished_turn(self) -> Turn | None:
        """A suspended or crashed turn. Unless it is recovered, the next turn interrupts it."""
        slot = self._session.slot
        return None if slot.turn else slot.unended()

    @property
    def turns(self) -> tuple[Turn, ...]:
        return self._session.slot.turns()

    @property
    def history(self) -> tuple[ResponseItem, ...]:
        """What the model is sent. Each call in it has its output."""
        return self._session.state.history

    @property
    def requests(self) -> tuple[Request, ...]:
        """The requests that await an answer, with an unfinished turn's and those of sub-agents."""
        dormant = (request for asker in self._askers() for request in asker.waiters.dormant)
        return (*dormant, *self._open_requests())

    @property
    def agents(self) -> tuple[AgentInfo, ...]:
        """The sub-agents that are loaded, at any depth. `Engine.resume_thread` gives a handle."""
        return tuple(map(info_of, self._session.family.descendants()))

    @property
    def memory_mode(self) -> MemoryMode:
        return self._session.state.memory_mode

    @property
    def usage(self) -> Usage:
        return self._session.state.usage

    def running_service(self, cls: type[T]) -> T | None:
        """What a started service passed to `started`, found by its class."""
        return self._session.services.find_running(cls)

    def statistics(self) -> ThreadStatistics:
        session = self._session
        opened = session.state.open_turn
        return ThreadStatistics(
            queued_ops=session.queue.depth,
            open_handles=session.queue.open_handles,
            pending_inputs=len(opened.pending) if opened else 0,
            waiting_mail=len(session.state.mailbox),
            open_requests=len(self.requests),
            subscriptions=len(session.bus.subscriptions),
            unsaved_records=session.journal.unsaved,
        )

    def events(self) -> EventStream:
        """Subscribe, as a context manager: `SessionConfigured`, open requests, then what follows.

        The stream ends with the thread. `stream.snapshot` has what came before.
        """
        turn = self._session.slot.turn
        opening = [Event("", self._session.configured), *self._asked(self.requests)]
        stream = self._session.bus.subscribe(EventStream, opening)
        stream.snapshot = Snapshot(self.turns, turn.partial_text if turn else {})
        return stream

    def _askers(self) -> list[Session]:
        return [self._session, *self._session.family.askers()]

    def _open_requests(self) -> tuple[Request, ...]:
        return tuple(request for asker in self._askers() for request in asker.waiters.requests)

    def _asked(self, requests: Iterable[Request]) -> list[Event]:
        own, turn = self._session.family.path, self._session.slot.turn
        return [
            Event(request.turn_id if request.agent == own else turn.id if turn else "", request)
            for request in requests
        ]

    def _is_active(self, turn_id: str) -> bool:
        turn = self._session.slot.turn
        return turn is not None and turn.id == turn_id
