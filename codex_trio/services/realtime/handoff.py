"""From the conversation to a turn, and from the turn back."""

from collections import deque
from html import escape

import msgspec
import trio
from attrs import frozen

from ...ports import ThreadContext
from ...protocol import events, inputs
from ...protocol.errors import CodexError, LimitExceeded
from ...protocol.ops import TurnInput
from ...protocol.tagged import JsonObject
from ...protocol.text import truncate
from . import messages
from .outbox import Outbox

MAX_WAITING = 256
MAX_TRANSCRIPT_ENTRIES = 32
#: For each message of the turn, and each entry of the transcript.
MAX_TOKENS = 1000


class _Arguments(msgspec.Struct):
    prompt: str


@frozen
class _Request:
    call_id: str
    text: str


class Handoffs:
    """Requests and the thread's events share one queue.

    So a turn's events are looked at only once its id is known, however soon they come.
    """

    def __init__(self, thread: ThreadContext, outbox: Outbox) -> None:
        self._thread = thread
        self._outbox = outbox
        self._put, self._queue = trio.open_memory_channel[_Request | events.Event](MAX_WAITING)
        self._transcript: deque[tuple[str, str]] = deque(maxlen=MAX_TRANSCRIPT_ENTRIES)
        #: The call that each turn will answer.
        self._calls: dict[str, str] = {}

    def note(self, role: str, text: str) -> None:
        """Something was said. The next request takes it along."""
        if text.strip():
            self._transcript.append((role, truncate(text, MAX_TOKENS)))

    def request(self, call_id: str, arguments: str) -> JsonObject | None:
        """What was asked for, or `None` if the model has been told that its call is wrong."""
        try:
            prompt = msgspec.json.decode(arguments, type=_Arguments).prompt.strip()
        except (ValueError, RecursionError):
            prompt = ""
        if not prompt:
            self._answer(call_id, "Nothing was started: the call needs a prompt.")
            return None
        said = list(self._transcript)
        self._transcript.clear()
        self._enqueue(_Request(call_id, _delegation(prompt, said)))
        transcript = [{"role": role, "text": text} for role, text in said]
        return {"input_transcript": prompt, "active_transcript": transcript}

    def observe(self, event: events.Event) -> None:
        if isinstance(event.msg, events.AgentMessage | events.TerminalEvent):
            self._enqueue(event)

    def _enqueue(self, entry: _Request | events.Event) -> None:
        try:
            self._put.send_nowait(entry)
        except trio.WouldBlock:
            raise LimitExceeded("too many hand-offs and messages are waiting") from None

    async def run(self) -> None:
        """Raises `LimitExceeded` if the outbox is full."""
        async for entry in self._queue:
            if isinstance(entry, _Request):
                await self._submit(entry)
            elif isinstance(entry.msg, events.TerminalEvent) and entry.id in self._calls:
                self._answer(self._calls.pop(entry.id), _ending(entry.msg))
            elif isinstance(entry.msg, events.AgentMessage) and entry.id in self._calls:
                self._outbox.add(messages.from_the_agent(truncate(entry.msg.message, MAX_TOKENS)))

    async def _submit(self, request: _Request) -> None:
        given = inputs.UserInput((inputs.Text(request.text),))
        try:
            routed = await self._thread.perform(TurnInput(inputs.TurnInputRequest(given)))
        except CodexError as error:
            self._answer(request.call_id, f"The agent refused this: {error}")
            return
        match routed:
            case inputs.NotSubmitted(reason):
                self._answer(request.call_id, f"The agent cannot take this now ({reason.tag}).")
            case inputs.Steered(turn_id) if turn_id in self._calls:
                self._answer(request.call_id, "This was added to the agent's current task.")
            case inputs.Started(turn_id) | inputs.Steered(turn_id):
                self._calls[turn_id] = request.call_id

    def _answer(self, call_id: str, output: str) -> None:
        self._outbox.add(messages.call_output(call_id, truncate(output, MAX_TOKENS)))
        self._outbox.ask_for_response()


def _delegation(prompt: str, said: list[tuple[str, str]]) -> str:
    lines = [f"<input>{escape(prompt, quote=False)}</input>"]
    if said:
        transcript = "\n".join(f"{role}: {' '.join(text.split())}" for role, text in said)
        lines.append(f"<transcript_delta>{escape(transcript, quote=False)}</transcript_delta>")
    return "\n".join(["<realtime_delegation>", *lines, "</realtime_delegation>"])


def _ending(end: events.TerminalEvent) -> str:
    unseen = " It never saw the latest request." if end.undelivered else ""
    if not isinstance(end, events.TurnComplete):
        return f"The agent was stopped before it finished.{unseen}"
    if end.error is not None:
        return f"The agent failed: {end.error.message}{unseen}"
    return "The agent has finished. Its result is in the [BACKEND] messages."
