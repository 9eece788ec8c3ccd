"""The path of an event. Nothing here waits, so events are in program order."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import trio

from ..protocol import events, trace
from ..protocol.errors import InvalidRequest
from ..protocol.events import Event, EventMsg
from ..protocol.records import Record
from ..protocol.turns import AgentStatus
from .jobs import logger
from .subscriptions import Subscription
from .tracing import TraceLog

S = TypeVar("S", bound=Subscription)

_LIFE_CYCLE = (events.TurnStarted, events.TerminalEvent, events.ShutdownComplete)
_STATUS_EVENTS = (*_LIFE_CYCLE, events.Error)
ABOUT_REQUESTS = (events.Request, events.RequestAnswered, events.RequestWithdrawn)
_RESERVED = (*_LIFE_CYCLE, *ABOUT_REQUESTS, events.EnteredReviewMode, events.ExitedReviewMode)


class Bus:
    def __init__(
        self, status: AgentStatus, append: Callable[[Record], None], log: TraceLog, max_lag: int
    ) -> None:
        self.status = status
        self.observers: list[Callable[[Event], None]] = []
        self.subscriptions: tuple[Subscription, ...] = ()
        self._append = append
        self._log = log
        self._max_lag = max_lag
        self._is_open = True

    @trio.lowlevel.enable_ki_protection
    def emit(self, id: str, msg: EventMsg, record: Record | None = None) -> None:
        """Observers, the rollout, the trace, the status, readers: in that order (EVENT-1)."""
        if not self._is_open:
            return
        event = Event(id, msg)
        for observer in self.observers:
            try:
                observer(event)
            except Exception:
                logger.exception("an observer of events failed")
        if record is not None:
            self._append(record)
        self.deliver(event)

    def deliver(self, event: Event) -> None:
        """The end of the path, for an event that is neither observed nor stored (EVENT-3)."""
        self._log(trace.Emitted, event)
        if isinstance(event.msg, _STATUS_EVENTS):
            self.status = _status_after(event.msg)
        self.push(event)

    def push(self, event: Event) -> None:
        """Straight to the readers, as for an event that is another thread's."""
        for subscription in self.subscriptions:
            subscription._push(event)

    def warn(self, message: str, id: str = "") -> None:
        logger.warning("%s", message)
        self.emit(id, events.Warning(message))

    def subscribe(
        self, make: Callable[[int, Callable[[Subscription], None]], S], opening: Iterable[Event]
    ) -> S:
        subscription = make(self._max_lag, self._unsubscribe)
        self.subscriptions += (subscription,)
        for event in opening:
            subscription._push(event)
        if not self._is_open:
            subscription._end()
        return subscription

    def _unsubscribe(self, subscription: Subscription) -> None:
        self.subscriptions = tuple(s for s in self.subscriptions if s is not subscription)

    def end_followers(self, turn_id: str) -> None:
        """The turn will have no terminal event here, so nobody may go on waiting for one."""
        for subscription in self.subscriptions:
            if subscription._turn_id == turn_id:
                subscription._end()

    def close(self) -> None:
        """End each stream after what it has yet to read."""
        self._is_open = False
        for subscription in self.subscriptions:
            subscription._end()


def _status_after(msg: EventMsg) -> AgentStatus:
    match msg:
        case events.TurnStarted():
            return AgentStatus("running")
        case events.TurnComplete():
            return AgentStatus("completed", msg.last_agent_message)
        case events.TurnAborted(reason="interrupted" | "budget_limited"):
            return AgentStatus("interrupted")
        case events.TurnAborted():
            return AgentStatus("errored", msg.reason)
        case events.Error():
            return AgentStatus("errored", msg.message)
    return AgentStatus("shutdown")


def check_not_reserved(msg: EventMsg) -> None:
    """Tools and extensions may emit events, but not those that readers steer by."""
    if isinstance(msg, _RESERVED) or not isinstance(msg, EventMsg):
        raise InvalidRequest(f"only the thread itself can emit {type(msg).__name__}")
