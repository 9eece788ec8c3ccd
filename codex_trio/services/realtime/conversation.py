"""One conversation, from its start to its one `RealtimeConversationClosed`."""

from typing import TYPE_CHECKING, Literal

import trio

from ...ports import ThreadContext
from ...protocol import events
from ...protocol.errors import CodexError, ErrorInfo, LimitExceeded
from ...protocol.tagged import Json
from .handoff import Handoffs
from .listener import Listener
from .outbox import Outbox

if TYPE_CHECKING:
    from .link import Link

#: How long a conversation that has ended may take to send the rest and say goodbye.
LINGER = 0.5


class Conversation:
    """`id` is that of the submission that started it. No method but `run` waits."""

    def __init__(self, thread: ThreadContext, id: str, session_id: str, link: "Link") -> None:
        self.outbox = Outbox()
        self.handoffs = Handoffs(thread, self.outbox)
        self.is_over = False
        self._thread = thread
        self._id = id
        self._session_id = session_id
        self._link = link
        self._listener = Listener(self._report, self.outbox, self.handoffs, link.quote)
        self._is_connected = False
        self._is_dropping = False
        # Shielded, so that a teardown ends it through `end`, with a proper close.
        self._life = trio.CancelScope(shield=True)
        self._handing_off = trio.CancelScope()

    async def run(self) -> None:
        with self._life:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._hand_off)
                try:
                    await self._link.run(self._opened, self._received, self.outbox.take)
                except CodexError as error:
                    self._fail(error)
                self.end("transport_closed")

    def end(self, reason: Literal["requested", "transport_closed", "error"], id: str = "") -> None:
        if not self.is_over:
            self.is_over = True
            self.outbox.close()
            self._handing_off.cancel()
            self._life.deadline = trio.current_time() + (LINGER if self._is_connected else 0)
            self._thread.emit(events.RealtimeConversationClosed(reason), id or self._id)

    def add_audio(self, samples: bytes) -> None:
        was_dropping, self._is_dropping = self._is_dropping, not self.outbox.add_audio(samples)
        if self._is_dropping and not was_dropping:
            warning = "Realtime audio is being dropped: the connection is not keeping up."
            self._thread.emit(events.Warning(warning), self._id)

    def observe(self, event: events.Event) -> None:
        try:
            self.handoffs.observe(event)
        except LimitExceeded as error:
            self._fail(error)

    async def _hand_off(self) -> None:
        try:
            with self._handing_off:
                await self.handoffs.run()
        except LimitExceeded as error:
            self._fail(error)

    def _opened(self) -> None:
        self._is_connected = True
        if not self.is_over:
            self._thread.emit(events.RealtimeConversationStarted(self._session_id), self._id)

    def _received(self, data: bytes) -> None:
        if not self.is_over:
            self._listener.take(data)

    def _report(self, name: str, content: Json) -> None:
        self._thread.emit(events.RealtimeConversationRealtime({name: content}), self._id)

    def _fail(self, error: CodexError) -> None:
        if self.is_over:
            return
        if self._is_connected:
            self._report("Error", str(error))
        else:  # MISC-10
            self._thread.emit(events.Error(str(error), ErrorInfo("other")), self._id)
        self.end("error")
