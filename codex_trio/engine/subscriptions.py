"""One reader's queue of events. The thread never waits for it."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import ClassVar, Self

import trio
from attrs import evolve

from ..protocol.data import frozen
from ..protocol.errors import Lagged
from ..protocol.events import Event, EventMsg, TerminalEvent, TextDelta
from ..protocol.turns import Turn
from .sizes import size_of

#: A reader with this many events unread is lagging, and gets adjacent deltas merged.
MERGE_FROM = 64


class _Unread:
    """An event, and the text of any deltas that were merged into it."""

    __slots__ = ("event", "more_text", "size")

    def __init__(self, event: Event) -> None:
        self.event = event
        self.more_text: list[str] = []
        self.size = size_of(event.msg)

    def continues_with(self, delta: TextDelta) -> bool:
        msg = self.event.msg
        return isinstance(msg, type(delta)) and msg.item_id == delta.item_id

    def merged(self) -> Event:
        msg = self.event.msg
        if self.more_text and isinstance(msg, TextDelta):
            return Event(self.event.id, evolve(msg, delta="".join([msg.delta, *self.more_text])))
        return self.event


class Subscription:
    """An async iterator of events, and a context manager that ends the subscription."""

    _KINDS: ClassVar[tuple[type[EventMsg], ...]] = (EventMsg,)

    def __init__(self, max_lag: int, unsubscribe: Callable[["Subscription"], None]) -> None:
        self._max_lag = max_lag
        self._unsubscribe = unsubscribe
        self._turn_id: str | None = None
        self._unread: deque[_Unread] = deque()
        self._lag = 0
        self._readers = trio.lowlevel.ParkingLot()
        self._ended = False

    def _push(self, event: Event) -> None:
        if isinstance(event.msg, self._KINDS) and self._turn_id in (None, event.id):
            self._take(event)

    def _take(self, event: Event) -> None:
        msg, unread = event.msg, self._unread
        if (
            len(unread) >= MERGE_FROM
            and isinstance(msg, TextDelta)
            and unread[-1].continues_with(msg)
        ):
            unread[-1].more_text.append(msg.delta)
            unread[-1].size += len(msg.delta)
            self._lag += len(msg.delta)
        else:
            unread.append(_Unread(event))
            self._lag += unread[-1].size
        if self._lag > self._max_lag:
            self.close()
        elif self._turn_id is not None and isinstance(msg, TerminalEvent):
            self._end()
        elif self._readers:
            self._readers.unpark_all()

    def _follow(self, turn_id: str, *, is_active: bool) -> None:
        """From here on, yield one turn's events and then stop."""
        self._turn_id = turn_id
        self._unread = deque(entry for entry in self._unread if entry.event.id == turn_id)
        if not is_active:
            self._end()

    def _end(self) -> None:
        self._ended = True
        self._unsubscribe(self)
        self._readers.unpark_all()

    def close(self) -> None:
        """Stop listening, and drop what is unread."""
        self._unread.clear()
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    @trio.lowlevel.enable_ki_protection
    async def __anext__(self) -> Event:
        """Cancelling this loses no event. While events are unread it does not yield to Trio."""
        await trio.lowlevel.checkpoint_if_cancelled()
        while not self._unread:
            if self._lag > self._max_lag:
                raise Lagged(f"this reader fell {self._max_lag:,} bytes behind; subscribe again")
            if self._ended:
                raise StopAsyncIteration
            await self._readers.park()
        entry = self._unread.popleft()
        self._lag -= entry.size
        return entry.merged()


@frozen
class Snapshot:
    """A thread at the moment of subscribing. The events take it on from here.

    `partial_text` has the messages that are still streaming, by item id. Pending steers are in
    the last turn's `pending`.
    """

    turns: tuple[Turn, ...]
    partial_text: Mapping[str, str]


class EventStream(Subscription):
    """Every event of a thread, until the thread ends."""

    snapshot: Snapshot
