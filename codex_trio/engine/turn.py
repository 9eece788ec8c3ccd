"""A turn's pen: each thing that happens in it becomes a record, and then events."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import trio

from ..ports import DeltaKind, Errand, System
from ..protocol import events, records
from ..protocol.errors import ModelError, TurnError
from ..protocol.inputs import ItemInput
from ..protocol.items import Message, ToolOutput
from ..protocol.ops import TurnLocals
from ..protocol.review import ReviewOutput
from ..protocol.text import valid_unicode
from ..protocol.turns import (
    AbortReason,
    AgentMessageItem,
    CallStatus,
    EnteredReviewItem,
    ExitedReviewItem,
    ReasoningItem,
    TurnItem,
    UserMessageItem,
)
from ..protocol.usage import Usage
from ..rollout import OpenTurn
from .bus import Bus
from .journal import Journal

NOT_RUN = "Not run: the turn ended first."
OUTCOME_UNKNOWN = (
    "Outcome unknown: the turn was cut short while this call ran. It may have taken effect, "
    "in whole or in part."
)

_DELTAS = {
    "text": events.AgentMessageContentDelta,
    "reasoning_summary": events.ReasoningContentDelta,
    "reasoning": events.ReasoningRawContentDelta,
}


class ActiveTurn:
    """Once the turn has concluded, whatever its stragglers still write is dropped (G2)."""

    def __init__(self, opened: OpenTurn, journal: Journal, bus: Bus, system: System) -> None:
        self.id = opened.id
        self.opened = opened
        self.thread = journal.state
        self.settings = opened.settings
        self.locals = TurnLocals()
        self.command = ""
        self.errand: Errand | None = None
        self.review_output: ReviewOutput | None = None
        self.aborted_by: str | None = None
        self.client_metadata: Mapping[str, str] | None = None
        self.error: TurnError | None = None
        self.input_arrived = trio.lowlevel.ParkingLot()
        self.is_released = False
        self.is_stopping = False
        self.working: list[str] = []
        self._thread_id = journal.state.created.thread_id
        self._journal = journal
        self._bus = bus
        self._system = system
        self._streaming: dict[str, list[str] | None] = {}  # Only a message's text is kept.
        self._begun: str | None = None
        self._first_token_ms: int | None = None

    @property
    def is_open(self) -> bool:
        return self.thread.open_turn is self.opened and not self.is_released

    @property
    def partial_text(self) -> dict[str, str]:
        return {id: "".join(parts) for id, parts in self._streaming.items() if parts}

    @contextmanager
    def busy_with(self, name: str) -> Iterator[None]:
        """Names the code inside, in case it ignores cancellation."""
        self.working.append(name)
        try:
            yield
        finally:
            self.working.remove(name)

    def emit(self, msg: events.EventMsg) -> None:
        if self.is_open:
            if (
                isinstance(msg, events.Error)
                and (info := msg.codex_error_info)
                and info.affects_turn
            ):
                self.error = TurnError(msg.message, info)  # EVENT-5
            self._bus.emit(self.id, msg)

    def record(self, record: records.Record) -> None:
        """Append `record`, and announce what it added to history and to the turn."""
        if not self.is_open:
            return
        history, items = self.thread.context.items, self.opened.items
        known_history, known_items = len(history), len(items)
        self._journal.append(record)
        for raw in history[known_history:]:
            self.emit(events.RawResponseItem(raw))
        for item in items[known_items:]:
            self._announce(item)

    def _announce(self, item: TurnItem) -> None:
        if self._streaming.pop(item.id, False) is False and item.id != self._begun:
            self._started(item)
        if item.id in self.opened.calls:
            return  # It completes when it has its output.
        self._completed(item)
        if isinstance(item, UserMessageItem):
            self.emit(events.UserMessage(item.text, item.client_id))
        elif isinstance(item, AgentMessageItem) and not item.partial:
            self.emit(events.AgentMessage(item.text, item.phase))
        elif isinstance(item, EnteredReviewItem):
            self.emit(events.EnteredReviewMode(item.request.target, item.request.user_facing_hint))
        elif isinstance(item, ExitedReviewItem):
            self.emit(events.ExitedReviewMode(item.output))

    def begin_item(self, item: TurnItem) -> None:
        """Announce an item ahead of its record."""
        self._begun = item.id
        self._started(item)

    def _started(self, item: TurnItem) -> None:
        self.emit(events.ItemStarted(self._thread_id, self.id, item, self._system.now_ms()))

    def _completed(self, item: TurnItem) -> None:
        self.emit(events.ItemCompleted(self._thread_id, self.id, item, self._system.now_ms()))

    def deliver(self) -> None:
        """Move pending input, and then mail, into history. Not in mid-step, as recovery may be."""
        inputs, mails = len(self.opened.pending), len(self.thread.mailbox)
        if (inputs or mails) and self.opened.kind == "regular" and not self.opened.calls:
            self.record(records.InputDelivered(inputs, mails))

    def deliver_items(self) -> None:
        """A turn with no steps records what was injected, and hands a user's input back (G3)."""
        pending = (accepted.input for accepted in self.opened.pending)
        if items := sum(1 for _ in takewhile(lambda given: isinstance(given, ItemInput), pending)):
            self.record(records.InputDelivered(items))

    def note(self, message: Message) -> None:
        self.record(records.ItemRecorded(message))

    # The model's response

    def begin_step(self) -> None:
        if self.opened.last_agent_message is not None:  # Only the last step's counts (TURN-5).
            self.record(records.StepEnded())

    def stream(self, item_id: str, text: str, kind: DeltaKind) -> None:
        if item_id not in self._streaming:
            self._first_token_ms = self._first_token_ms or self._system.now_ms()
            self._streaming[item_id] = [] if kind == "text" else None
            self._started((AgentMessageItem if kind == "text" else ReasoningItem)(item_id, ""))
        if (parts := self._streaming[item_id]) is not None:
            parts.append(text)
        self.emit(_DELTAS[kind](self._thread_id, self.id, item_id, text))

    def streaming_id(self, *, of_message: bool) -> str | None:
        streaming = self._streaming.items()
        return next((id for id, parts in streaming if (parts is not None) == of_message), None)

    def report_retry(self, error: ModelError, number: int) -> None:
        dropped = tuple(self._streaming)
        self._streaming.clear()
        message = f"Retrying the model request (retry {number})"
        self.emit(events.StreamError(message, error.info, str(error), dropped))

    def report_usage(self, usage: Usage | None) -> None:
        if usage is not None:
            info = events.TokenUsageInfo(self.thread.usage, usage, self.settings.context_window)
            self.emit(events.TokenCount(info))

    def keep_partial_items(self) -> None:
        for item_id, parts in list(self._streaming.items()):
            if parts is None:
                self._completed(ReasoningItem(item_id, ""))
            else:
                self.record(records.PartialTextKept(item_id, valid_unicode("".join(parts))))
        self._streaming.clear()

    # Tool calls

    def finish_call(self, call_id: str, status: CallStatus, output: ToolOutput) -> None:
        if self.is_open:
            self.record(records.CallFinished(call_id, status, output))
            self._journal.flush_soon()
            self._completed(self.opened.items[self.opened.calls[call_id].position])

    def give_up_call(self, call_id: str) -> None:
        started = self.opened.calls[call_id].started
        self.finish_call(call_id, "aborted", OUTCOME_UNKNOWN if started else NOT_RUN)

    def end_step(self) -> None:
        """Give each call an output, and put the outputs in history (G6)."""
        for call_id, entry in self.opened.calls.items():
            if entry.output is None:
                self.give_up_call(call_id)
        if self.opened.calls:
            self.record(records.StepEnded())

    # The end

    def conclude(self, aborted: AbortReason | None, marker: Message | None) -> events.TerminalEvent:
        """Write the turn's last records. Returns the event to send once they are flushed."""
        self.keep_partial_items()
        self.end_step()
        if self.opened.kind == "review" and len(self.opened.items) == 1:  # Entered, not exited.
            self.record(records.ReviewExited(None if aborted else self.review_output))
        if marker is not None:
            self.note(marker)
        now = self._system.now_ms()
        self.record(records.TurnEnded(now, aborted, self.error, self.aborted_by))

        ended, began = self.thread.ended_turns[-1], self.opened.started_at_ms
        common: dict[str, Any] = {
            "turn_id": self.id,
            "undelivered": ended.undelivered,
            "started_at": began // 1000,
            "completed_at": now // 1000,
            "duration_ms": now - began,
        }
        if aborted:
            return events.TurnAborted(**common, reason=aborted, stragglers=tuple(self.working))
        return events.TurnComplete(
            **common,
            last_agent_message=ended.last_agent_message,
            error=self.error,
            time_to_first_token_ms=self._first_token_ms and self._first_token_ms - began,
        )
