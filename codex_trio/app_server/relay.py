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
    Lagged,
    RequestClosed,
    Thread,
    answers,
    events,
    items,
    turns,
)
from ..protocol.errors import ErrorInfo, TurnError
from . import asking, settings, shown
from .calls import Calls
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
        self._id = thread.id
        self._client = client
        self._outbox = client.outbox
        self._stream = thread.events()
        self._calls = Calls(self._about_turn)
        self._held: trio.Event | None = None
        # What the client has been told:
        self._turn_id: str | None = None
        self._last_turn_id = next((turn.id for turn in self._stream.snapshot.turns[-1:]), None)
        self._status: Json = {"type": "idle"}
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

    async def run(self) -> None:
        """Returns when the thread has ended."""
        while True:
            try:
                with self._stream:
                    await self._follow(self._stream)
                break
            except Lagged:
                await self._outbox.room(MAX_UNSENT_BYTES)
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
            try:
                self._take(event.id, event.msg)
            except Exception:  # No other thread, nor this one's next event, should suffer for it.
                logger.exception("%s could not be relayed", event.msg.tag)
                self.warn(f"The event {event.msg.tag} could not be sent; stderr says why.")

    def _catch_up(self) -> None:
        """Events were dropped. Whatever the client may be waiting for is sent after all."""
        self._stream = self.thread.events()
        self.warn("Notifications were dropped, as they were not read. thread/read has the turns.")
        for request_id in self._asked.keys() - {request.id for request in self.thread.requests}:
            self._resolve(request_id)
        active, ids = self.thread.active_turn, [turn.id for turn in self.thread.turns]
        first = ids.index(self._last_turn_id) if self._last_turn_id in ids else 0
        for turn in self.thread.turns[first:]:
            if active is not None and turn.id == active.id:
                if turn.id != self._turn_id:
                    self._start_turn(turn.id, turn.started_at_ms // 1000)
            elif turn.id == self._turn_id or turn.id != self._last_turn_id:
                self._return_input(turn.id, returned(turn.undelivered))
                self._end_turn(shown.stored_turn(turn, is_running=False))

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
                if turn_id == self._turn_id:  # Else it is an earlier process's, already listed.
                    self._end_turn(shown.ended_turn(msg, self._last_message))
            case events.TokenCount(info) if info is not None:
                usage = {
                    "total": shown.usage(info.total_token_usage),
                    "last": shown.usage(info.last_token_usage),
                    "modelContextWindow": info.model_context_window,
                }
                self._about_turn("thread/tokenUsage/updated", turn_id, {"tokenUsage": usage})
            case events.Request():
                self._ask(turn_id, msg)
            case events.RequestAnswered() | events.RequestWithdrawn():
                self._resolve(msg.request_id)
            case events.AgentEvent() if msg.agent.endswith("/:review"):
                self._take_from_reviewer(turn_id, msg.msg)
            case events.AgentEvent() if self._calls.is_about_one(msg.msg):
                self._take(turn_id, msg.msg)  # A sub-agent's call is shown if it had to ask.
            case _:
                self._take_news(turn_id, msg)

    def _take_news(self, turn_id: str, msg: events.EventMsg) -> None:
        match msg:
            case events.Error() if turn_id == self._turn_id:
                self._about_turn("error", turn_id, {"error": shown.error(msg), "willRetry": False})
            case events.Error(message) | events.Warning(message):
                self.warn(message)
            case events.StreamError(message, info, details):
                # Codex gives every retry this class, whatever its cause.
                status = info.http_status_code if info else None
                cut = ErrorInfo("response_stream_disconnected", status)
                error = shown.error(TurnError(message, cut), details)
                self._about_turn("error", turn_id, {"error": error, "willRetry": True})
            case events.GuardianWarning(message):
                self._about_thread("guardianWarning", {"message": message})
            case events.GuardianAssessment(status="denied" | "timed_out"):
                message = f"The guardian did not approve an action. {msg.rationale or ''}"
                self._about_thread("guardianWarning", {"message": message.strip()})
            case events.ThreadSettingsApplied(applied):
                updated = settings.as_updated(applied, self.provider)
                self._about_thread("thread/settings/updated", {"threadSettings": updated})
            case events.TurnDiff(diff):
                self._about_turn("turn/diff/updated", turn_id, {"diff": diff})
            case events.PlanUpdate(plan, explanation):
                steps = [{"step": step.step, "status": shown.camel(step.status)} for step in plan]
                params = {"plan": steps, "explanation": explanation}
                self._about_turn("turn/plan/updated", turn_id, params)
            case _:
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
                completed["summary"] = [items.text_of((part,)) for part in whole.summary]
                completed["content"] = [items.text_of((part,)) for part in whole.content or ()]
            elif isinstance(item, turns.AgentMessageItem):
                self._last_message = completed
            self._item("item/completed", turn_id, completed)

    def _start_turn(self, turn_id: str, started_at: int | None) -> None:
        self._turn_id = self._last_turn_id = turn_id
        self._report_status()
        self._about_thread("turn/started", {"turn": shown.running_turn(turn_id, started_at)})

    def _return_input(self, turn_id: str, messages: list[Json]) -> None:
        if messages:
            self._about_turn("turn/inputReturned", turn_id, {"messages": messages})

    def _end_turn(self, turn: Json) -> None:
        self._turn_id, self._last_turn_id, self._last_message = None, turn["id"], None
        self._report_status()
        self._about_thread("turn/completed", {"turn": turn})

    def _report_status(self) -> None:
        requests = [request for _, request in self._asked.values()]
        status = shown.status(is_active=self._turn_id is not None, requests=requests)
        if status != self._status:
            self._status = status
            self._about_thread("thread/status/changed", {"status": status})

    # Requests

    def _ask(self, turn_id: str, request: events.Request) -> None:
        """An unfinished turn's request is left until `turn/recover` asks it again."""
        if request.id in self._asked or turn_id not in ("", self._turn_id):
            return
        turn_id = turn_id or request.turn_id  # A sub-agent may ask while this thread is idle.
        self._calls.take(turn_id, request)
        method, params = asking.question(request, _now_ms())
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
        answer: answers.Answer = Deny("The client failed to answer.")
        try:
            if response.error is None:
                answer = asking.answer(request, response.result)
        except msgspec.ValidationError as error:
            self.warn(f"The answer to request {response.id} is taken as a no: {error}")
        if isinstance(answer, Deny | Abort):
            self._calls.refused(request.call_id)
        with suppress(RequestClosed, InternalAgentDied):
            await self.thread.answer(request, answer)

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
