"""The `Realtime` service, and its six Ops."""

import os
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import trio

from ...ports import RunningService, Stage, ThreadContext
from ...protocol import events, ops
from ...protocol.errors import InvalidRequest, RealtimeFailed
from ...protocol.remote import chosen_headers, chosen_url
from . import messages
from .conversation import Conversation

if TYPE_CHECKING:
    from .link import Link

DEFAULT_MODEL = "gpt-realtime-1.5"
DEFAULT_VOICE = "marin"
VOICES = ("alloy", "ash", "ballad", "coral", "echo", "sage", "shimmer", "verse", "marin", "cedar")
#: Codex's clients expect these too. They belong to a protocol that is not public.
_V1_VOICES = ("juniper", "maple", "spruce", "ember", "vale", "breeze", "arbor", "sol", "cove")

_NEEDS_EXTRA = (
    "realtime needs websockets: pip install 'codex-trio[realtime]', "
    "or in a clone pip install '.[realtime]'"
)


class Realtime:
    """Conversations over OpenAI's Realtime protocol, one at a time in each thread.

    Args:
        model: With `voice` and `instructions`, the default for a start that names none.
        base_url: By default `OPENAI_BASE_URL`, and otherwise OpenAI's.
        api_key: By default `OPENAI_API_KEY`. With `""`, no key is sent.
        timeout: Seconds to connect, and to send one message.
    """

    ops = ops.REALTIME_OPS
    tools = ()
    stage = Stage.REALTIME

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        *,
        voice: str = DEFAULT_VOICE,
        instructions: str = messages.INSTRUCTIONS,
        base_url: str | None = None,
        api_key: str | None = None,
        extra_headers: Mapping[str, str] | None = None,
        timeout: float = 10,
    ) -> None:
        if not timeout > 0:
            raise InvalidRequest("timeout must be positive")
        self.model = model
        self.voice = voice
        self.instructions = instructions
        self._base_url = chosen_url(base_url, os.environ)
        self._headers = chosen_headers(api_key, extra_headers or {}, os.environ)
        self._timeout = timeout

    async def serve(
        self, thread: ThreadContext, *, task_status: trio.TaskStatus[RunningService]
    ) -> None:
        async with trio.open_nursery() as nursery:
            running = _Running(self, thread, nursery)
            thread.watch(running.observe)
            task_status.started(running)
            try:
                await trio.sleep_forever()
            finally:
                running.close()

    def link(self, model: str, session_id: str) -> "Link":
        """This blocks on the disk."""
        try:
            from .link import Link
        except ImportError:
            raise RealtimeFailed(_NEEDS_EXTRA) from None
        headers = {"x-session-id": session_id, **self._headers}
        return Link(self._base_url, model, headers, timeout=self._timeout)


class _Running:
    """Only a conversation's own tasks touch its socket, so nothing here waits for one."""

    def __init__(self, options: Realtime, thread: ThreadContext, nursery: trio.Nursery) -> None:
        self._options = options
        self._thread = thread
        self._nursery = nursery
        self._latest: Conversation | None = None

    @property
    def _live(self) -> Conversation | None:
        return None if self._latest is None or self._latest.is_over else self._latest

    @property
    def _conversation(self) -> Conversation:
        if (live := self._live) is None:
            raise InvalidRequest("no realtime conversation is running; start one first")
        return live

    async def handle(self, submission: ops.Submission) -> None:
        match op := submission.op:
            case ops.RealtimeConversationAudio(frame):
                conversation = self._conversation
                if samples := messages.samples_of(frame):
                    conversation.add_audio(samples)
            case ops.RealtimeConversationText(text, role):
                self._conversation.outbox.add(messages.said_by(role, text))
                self._conversation.handoffs.note(role, text)
            case ops.RealtimeConversationSpeech(text):
                outbox = self._conversation.outbox
                if text.strip():
                    outbox.add(messages.from_the_agent(text))
                    outbox.ask_for_response()
            case ops.RealtimeConversationStart():
                await self._start(submission.id, op)
            case ops.RealtimeConversationClose() if self._live:
                self.close(submission.id)
            case ops.RealtimeConversationClose():
                self._thread.emit(events.RealtimeConversationClosed("requested"), submission.id)
            case ops.RealtimeConversationListVoices():
                voices = {"v1": list(_V1_VOICES), "v2": list(VOICES)}
                defaults = {"defaultV1": "cove", "defaultV2": DEFAULT_VOICE}
                answer = events.RealtimeConversationListVoicesResponse({**voices, **defaults})
                self._thread.emit(answer, submission.id)

    async def _start(self, id: str, op: ops.RealtimeConversationStart) -> None:
        """A start that is refused leaves the running conversation alone."""
        options, session_id = self._options, op.realtime_session_id or self._thread.id
        if (voice := op.voice or options.voice) not in VOICES:
            raise RealtimeFailed(f"the voice {voice!r} is not one of {', '.join(VOICES)}")
        link = await self._thread.run_blocking(
            partial(options.link, op.model or options.model, session_id)
        )
        conversation = Conversation(self._thread, id, session_id, link)
        instructions = options.instructions if op.prompt is None else op.prompt
        conversation.outbox.add(messages.session_update(instructions, op.output_modality, voice))
        self.close()
        self._latest = conversation
        self._nursery.start_soon(conversation.run, name="realtime conversation")

    def observe(self, event: events.Event) -> None:
        if live := self._live:
            live.observe(event)

    def close(self, id: str = "") -> None:
        if live := self._live:
            live.end("requested", id)
