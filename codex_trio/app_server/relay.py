"""One thread's events, as notifications and requests."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
import trio

from .. import (
    Abort,
    Deny,
    EventStream,
    InternalAgentDied,
    InvalidRequest,
    Lagged,
    RequestClosed,
    Settings,
    Thread,
    events,
    items,
    turns,
)
from . import asking, news, settings, shown
from .calls import Calls, is_reviewer, qualified
from .client import Client
from .content import returned
from .wire import MIB, Json, Message

logger = logging.getLogger("codex_trio")

#: With this much unsent, events stay in the thread's own queue, which merges and bounds them.
MAX_UNSENT_BYTES = MIB

_DELTAS: dict[type[events.EventMsg], tuple[str, Json]] = {
    events.AgentMessageContentDelta: ("item/agentMessage/delta", {}),
    events.ReasoningContentDelta: ("item/reasoning/summaryTextDelta", {"summaryIndex": 0}),
    events.ReasoningRawContentDelta: ("item/reasoning/textDelta", {"contentIndex": 0}),
}
_TIMES = {"item/started": "startedAtMs", "item/completed": "completedAtMs"}


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


class Relay:
    def __init__(self, thread: Thread, provider: str, client: Client) -> None:
        self.thread = thread
        self.provider = provider
        self.is_subscribed = True
        self.scope = trio.CancelScope()
        self._id = thread.id
        self._client = client
        self._outbox = client.outbox
        self._stream = thread.events()
        self._calls = Calls(self._about_turn)
        self._held: trio.Event | None = None
        # What the client has been told:
        self._turn_id = active.id if (active := thread.active_turn) else None
        self._ended = {t.id for t in self._stream.snapshot.turns if t.status != "in_progress"}
        self._status = shown.status(is_active=active is not None, requests=thread.requests)
        self._settings = thread.settings
        self._asked: dict[str, tuple[int, events.Request]] = {}
        self._last_message: Json | None = None
        self._reasoning: items.Reasoning | None = None

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keep events back, so that a response comes before the notifications that it causes."""
        self._held = held = trio.Event()
        try:
            yield
        finally:
            self._held = None
            held.set()

    def unsubscribe(self) -> None:
        """Only `thread/closed` follows, when the engine finds the thread at rest and unloads it."""
        self.is_subscribed = False
        self.thread.close()
        while self._asked:
            self._client.unanswered.pop(self._asked.popitem()[1][0], None)

    async def run(self) -> None:
        """Returns when the thread has ended."""
        while True:
            try:
                with self._stream:
                    await self._follow(self._stream)
                break
            except Lagged:
                await self._outbox.room(MAX_UNSENT_BYTES)
                self._stream = self.thread.events()
                if self.is_subscribed:
                    self._catch_up()
        for request_id in list(self._asked):
            self._resolve(request_id)
        self._about_thread("thread/closed", {})

    async def _follow(self, stream: EventStream) -> None:
        outbox = self._outbox
        async for event in stream:
            if outbox.unsent > MAX_UNSENT_BYTES:
                await outbox.room(MAX_UNSENT_BYTES)
            if self._held is not None:
                await self._held.wait()
            if not self.is_subscribed:
                continue
            try:
                self._take(event.id, event.msg)
            except Exception:  # No other thread, nor this one's next event, should suffer for it.
                logger.exception("%s could not be relayed", event.msg.tag)
                self.warn(f"The event {event.msg.tag} could not be sent; stderr says why.")

    def _catch_up(self) -> None:
        """Events were dropped. Whatever the client may be waiting for is sent after all."""
        self._report_settings(self.thread.settings)
        self.warn("Notifications were dropped, as they were not read. thread/read has the turns.")
        for request_id in self._asked.keys() - {request.id for request in self.thread.requests}:
            self._resolve(request_id)
        for turn in self.thread.turns:
            if turn.status != "in_progress" and turn.id not in self._ended:
                self._return_input(turn.id, returned(turn.undelivered))
                self._end_turn(shown.stored_turn(turn, None, is_running=False))
        if (active := self.thread.active_turn) is not None and active.id != self._turn_id:
            self._start_turn(active.id, active.started_at_ms // 1000)

    # Events

    def _take(self, turn_id: str, msg: events.EventMsg) -> None:
        match msg:
            case events.TextDelta():
                method, more = _DELTAS[type(msg)]
                params = {"threadId": self._id, "turnId": turn_id, "itemId": msg.item_id}
                self._outbox.notify(method, {**params, "delta": msg.delta, **more})
            case events.RawResponseItem(item):
                self._reasoning = item if isinstance(item, items.Reasoning) else None
            case events.ItemStarted():
                self._item("item/started", turn_id, shown.item(msg.item))
            case events.ItemCompleted():
                self._complete(turn_id, msg.item)
            case events.TurnStarted():
                self._start_turn(turn_id, msg.started_at)
            case events.TerminalEvent():
                self._return_input(turn_id, returned(msg.undelivered))
                if turn_id == self._turn_id:
                    self._end_turn(shown.ended_turn(msg, self._last_message))
                else:  # An earlier process's, which was listed as interrupted all along.
                    self._ended.add(turn_id)
            case events.Error() if turn_id == self._turn_id:
                self._about_turn("error", turn_id, {"error": shown.error(msg), "willRetry": False})
            case events.ThreadSettingsApplied(applied):
                self._report_settings(applied)
            case events.Request():
                self._ask(msg)
            case events.RequestAnswered() | events.RequestWithdrawn():
                self._resolve(msg.request_id)
            case events.AgentEvent() if is_reviewer(msg.agent):
                self._take_from_reviewer(turn_id, msg.msg)
            case events.AgentEvent():
                if self._calls.is_about_one(theirs := qualified(msg.agent, msg.msg)):
                    self._take(turn_id, theirs)  # A sub-agent's call is shown if it had to ask.
            case _:
                if (notification := news.notification(turn_id, msg)) is not None:
                    self._about_thread(*notification)
                else:
                    self._calls.take(turn_id, msg)

    def _take_from_reviewer(self, turn_id: str, msg: events.EventMsg) -> None:
        """Its prompt and its commands. Its answer comes with the end of the review."""
        match msg:
            case events.ItemStarted() | events.ItemCompleted():
                if isinstance(msg.item, turns.UserMessageItem | turns.ToolCallItem):
                    self._take(turn_id, msg)
            case events.StreamError() | events.Warning():
                self._take(turn_id, msg)
            case _:
                self._calls.take(turn_id, msg)

    def _complete(self, turn_id: str, item: turns.TurnItem) -> None:
        if isinstance(item, turns.ToolCallItem):
            self._calls.ended(item)
        elif (completed := shown.item(item)) is not None:
            if isinstance(item, turns.ReasoningItem):
                if (whole := self._reasoning) is None or whole.id != item.id:
                    return  # It was cut short.
                completed["content"] = [items.text_of(whole.content)] if whole.content else []
            elif isinstance(item, turns.AgentMessageItem):
                self._last_message = completed
            self._item("item/completed", turn_id, completed)

    def _start_turn(self, turn_id: str, started_at: int | None) -> None:
        self._turn_id = turn_id
        self._ended.discard(turn_id)  # An interrupted turn can be recovered.
        self._report_status()
        self._about_thread("turn/started", {"turn": shown.running_turn(turn_id, started_at)})

    def _return_input(self, turn_id: str, messages: list[Json]) -> None:
        if messages:
            self._about_turn("turn/inputReturned", turn_id, {"messages": messages})

    def _end_turn(self, turn: Json) -> None:
        self._turn_id = self._last_message = None
        self._ended.add(turn["id"])
        self._report_status()
        self._about_thread("turn/completed", {"turn": turn})

    def _report_settings(self, applied: Settings) -> None:
        if applied != self._settings:
            self._settings = applied
            updated = settings.as_updated(applied, self.provider)
            self._about_thread("thread/settings/updated", {"threadSettings": updated})

    def _report_status(self) -> None:
        requests = [request for _, request in self._asked.values()]
        status = shown.status(is_active=self._turn_id is not None, requests=requests)
        if status != self._status:
            self._status = status
            self._about_thread("thread/status/changed", {"status": status})

    # Requests

    def _ask(self, request: events.Request) -> None:
        """An unfinished turn's request is left until `turn/recover` asks it again."""
        turn_id = request.turn_id
        if request.agent != turns.ROOT_PATH:  # It may ask while this thread is idle.
            turn_id = self._turn_id or turn_id
        elif turn_id not in ("", self._turn_id):
            return
        if request.id in self._asked:
            return
        self._calls.take(turn_id, as_shown := qualified(request.agent, request))
        method, params = asking.question(as_shown, _now_ms())
        params |= {"threadId": self._id, "turnId": turn_id or None}
        self._asked[request.id] = self._client.ask(self, request, method, params), request
        self._report_status()

    def _resolve(self, request_id: str) -> None:
        if request_id in self._asked:
            id, request = self._asked.pop(request_id)
            self._client.unanswered.pop(id, None)
            if not isinstance(request, events.DynamicToolCallRequest):
                self._about_thread("serverRequest/resolved", {"requestId": id})
                self._report_status()

    async def answer(self, request: events.Request, response: Message) -> None:
        """An error, or a result that makes no sense, is a no (G5)."""
        item_id = qualified(request.agent, request).call_id
        with suppress(RequestClosed, InternalAgentDied):
            try:
                if response.error is None:
                    answer = asking.answer(request, response.result)
                    if isinstance(answer, Deny | Abort):
                        self._calls.refused(item_id, "declined")
                    await self.thread.answer(request, answer)
                    return
            except (msgspec.ValidationError, InvalidRequest) as error:
                self.warn(f"The answer to request {response.id} is taken as a no: {error}")
            self._calls.refused(item_id, "failed")
            await self.thread.answer(request, Deny("The client failed to answer."))

    # Sending

    def warn(self, message: str) -> None:
        self._about_thread("warning", {"message": message})

    def _item(self, method: str, turn_id: str, item: Json | None) -> None:
        if item is not None:
            self._about_turn(method, turn_id, {"item": item})

    def _about_turn(self, method: str, turn_id: str, params: Json) -> None:
        if method in _TIMES:
            params[_TIMES[method]] = _now_ms()
        self._outbox.notify(method, {"threadId": self._id, "turnId": turn_id, **params})

    def _about_thread(self, method: str, params: Json) -> None:
        self._outbox.notify(method, {"threadId": self._id, **params})
