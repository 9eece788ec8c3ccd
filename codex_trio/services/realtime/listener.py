"""The service's messages, turned into the payloads of events."""

from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec
import trio
from msgspec import Struct

from ...protocol.errors import LimitExceeded, RealtimeFailed
from ...protocol.tagged import Json
from . import messages
from .handoff import Handoffs
from .outbox import Outbox

_BUSY = "conversation_already_has_active_response"


class _Head(Struct, gc=False):
    type: str


class _Detail(Struct):
    """A session, a response, its status, an error or an item."""

    id: str | None = None
    type: str | None = None
    status: str | None = None
    instructions: str | None = None
    message: str | None = None
    code: str | int | None = None
    event_id: str | None = None
    name: str | None = None
    call_id: str | None = None
    arguments: str | None = None
    status_details: "_Detail | None" = None
    reason: str | None = None
    error: "_Detail | None" = None


class _Message(Struct, gc=False):
    delta: str | None = None
    text: str = ""
    transcript: str = ""
    item_id: str | None = None
    item: dict[str, Any] = {}
    session: _Detail | None = None
    response: _Detail | None = None
    error: _Detail | None = None


_decode_head = msgspec.json.Decoder(_Head).decode
_decode = msgspec.json.Decoder(_Message).decode

Report: TypeAlias = Callable[[str, Json], None]


class Listener:
    """`report` takes the name of a payload, and its content."""

    def __init__(
        self, report: Report, outbox: Outbox, handoffs: Handoffs, quote: Callable[[str], str]
    ) -> None:
        self._report = report
        self._outbox = outbox
        self._handoffs = handoffs
        self._quote = quote
        self._is_configured = False
        self._playing: str | None = None
        self._playing_since = 0.0
        self._samples = 0
        self._handlers: dict[str, Callable[[_Message], None]] = {
            "session.updated": self._configured,
            "response.output_audio.delta": self._audio,
            "response.audio.delta": self._audio,
            "input_audio_buffer.speech_started": self._speech_started,
            "conversation.item.input_audio_transcription.delta": self._hearing,
            "conversation.item.input_audio_transcription.completed": self._heard,
            "conversation.item.input_audio_transcription.failed": self._not_heard,
            "response.output_text.delta": self._saying,
            "response.output_audio_transcript.delta": self._saying,
            "response.output_text.done": self._said,
            "response.output_audio_transcript.done": self._said,
            "response.created": self._response_began,
            "response.done": self._response_ended,
            "conversation.item.added": self._item_added,
            "conversation.item.created": self._item_added,
            "conversation.item.done": self._item_done,
            "error": self._error,
        }

    def take(self, data: bytes) -> None:
        """Raises `RealtimeFailed`, with what the service did. Unknown messages are skipped."""
        try:
            if handle := self._handlers.get(_decode_head(data).type):
                handle(_decode(data))
        except (ValueError, RecursionError) as error:
            raise RealtimeFailed(f"sent a message that cannot be read: {error}") from None
        except LimitExceeded as error:
            raise RealtimeFailed(f"is not keeping up: {error}") from None

    def _configured(self, message: _Message) -> None:
        self._is_configured = True
        session = message.session or _Detail()
        payload = {"realtime_session_id": session.id, "instructions": session.instructions}
        self._report("SessionUpdated", payload)

    def _audio(self, message: _Message) -> None:
        data = message.delta or ""
        samples = (len(data) * 3 // 4 - data[-2:].count("=")) // 2
        if message.item_id != self._playing:
            self._playing, self._samples = message.item_id, 0
            self._playing_since = trio.current_time()
        self._samples += samples
        frame = {
            "data": data,
            "sample_rate": messages.SAMPLE_RATE,
            "num_channels": 1,
            "samples_per_channel": samples,
            "item_id": message.item_id,
        }
        self._report("AudioOut", frame)

    def _speech_started(self, message: _Message) -> None:
        """Audio arrives faster than it plays, and the model should keep only what was heard."""
        played = trio.current_time() - self._playing_since
        if self._playing is not None and played < self._samples / messages.SAMPLE_RATE:
            self._outbox.add(messages.truncation(self._playing, int(played * 1000)))
        self._playing = None
        self._report("InputAudioSpeechStarted", {"item_id": message.item_id})

    def _hearing(self, message: _Message) -> None:
        self._report("InputTranscriptDelta", {"delta": message.delta or ""})

    def _heard(self, message: _Message) -> None:
        self._handoffs.note("user", message.transcript)
        self._report("InputTranscriptDone", {"text": message.transcript})

    def _not_heard(self, message: _Message) -> None:
        self._report_error("the user's speech was not transcribed", message.error)

    def _saying(self, message: _Message) -> None:
        self._report("OutputTranscriptDelta", {"delta": message.delta or ""})

    def _said(self, message: _Message) -> None:
        self._handoffs.note("assistant", text := message.text or message.transcript)
        self._report("OutputTranscriptDone", {"text": text})

    def _response_began(self, message: _Message) -> None:
        self._outbox.response_began()
        self._report("ResponseCreated", {"response_id": (message.response or _Detail()).id})

    def _response_ended(self, message: _Message) -> None:
        """A response that fails, as for want of quota, says so only here."""
        self._outbox.response_ended()
        response = message.response or _Detail()
        if response.status in ("failed", "incomplete"):
            details = response.status_details or _Detail()
            self._report_error("the response did not complete", details.error or details)
        name = "ResponseCancelled" if response.status == "cancelled" else "ResponseDone"
        self._report(name, {"response_id": response.id})

    def _report_error(self, problem: str, error: _Detail | None) -> None:
        cause = error and (error.message or error.code or error.reason)
        self._report("Error", self._quote(f"{problem}: {cause or 'no reason'}"))

    def _item_added(self, message: _Message) -> None:
        self._report("ConversationItemAdded", message.item)

    def _item_done(self, message: _Message) -> None:
        item = msgspec.convert(message.item, _Detail)
        # Half a call, which the user talked over, must not start any work.
        is_call = item.type == "function_call" and item.status != "incomplete"
        if is_call and item.call_id and item.name == messages.STAY_SILENT:
            self._outbox.add(messages.call_output(item.call_id, ""))
            self._report("NoopRequested", {"call_id": item.call_id, "item_id": item.id})
        elif (
            is_call
            and item.call_id
            and item.name == messages.HAND_OFF
            and (asked := self._handoffs.request(item.call_id, item.arguments or ""))
        ):
            ids = {"handoff_id": item.call_id, "item_id": item.id}
            self._report("HandoffRequested", {**ids, **asked})
        else:
            self._report("ConversationItemDone", {"item_id": item.id})

    def _error(self, message: _Message) -> None:
        """The service goes on after most errors, and closes the socket after the rest."""
        error = message.error or _Detail()
        if not self._is_configured:
            raise RealtimeFailed(f"refused the session: {error.message}")
        if error.code == _BUSY:  # The user spoke just as we asked.
            self._outbox.ask_for_response()
            return
        if error.event_id == messages.RESPONSE_REQUEST:
            self._outbox.response_ended()
        self._report("Error", self._quote(error.message or "no reason"))
