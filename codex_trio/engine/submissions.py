"""The submission channel, and the replies that travel back."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import trio
from attrs import evolve

from ..ports import System
from ..protocol import trace
from ..protocol.codec import sized_copy, to_data
from ..protocol.errors import InternalAgentDied, InvalidRequest, LimitExceeded
from ..protocol.ops import Op, RecoverTurn, Submission, TurnInput
from .options import Limits
from .tracing import TraceLog, current_carrier

Sender = trio.MemorySendChannel[Submission]


class SubmissionQueue:
    """Stays open while the host has a sender. The thread's own sender does not count."""

    def __init__(self, system: System, limits: Limits, log: TraceLog) -> None:
        self._system = system
        self._limits = limits
        self._log = log
        self.own_sender, self._receiver = trio.open_memory_channel[Submission](limits.queued_ops)
        self._host_senders: dict[Sender, None] = {}
        self._unanswered: Submission | None = None
        self.is_open = True
        self.on_handle_closed: Callable[[], None] = lambda: None

    def open_sender(self) -> Sender:
        if not self.is_open:
            return self.own_sender
        sender = self.own_sender.clone()
        self._host_senders[sender] = None
        return sender

    def close_sender(self, sender: Sender) -> None:
        sender.close()
        self._host_senders.pop(sender, None)
        self.on_handle_closed()
        if not self._host_senders:
            self.close()

    def close(self) -> None:
        """Take nothing more. What is already queued is still dispatched (CLOSE-9)."""
        self.is_open = False
        for sender in (*self._host_senders, self.own_sender):
            sender.close()

    def abandon(self) -> None:
        """Close, and fail whatever is queued (CLOSE-10)."""
        self.close()
        with suppress(trio.EndOfChannel):
            while True:
                self._fill(self._receiver.receive_nowait(), _ended())

    def wrap(self, op: Op, *, reply: "Reply | None" = None, **envelope: Any) -> Submission:
        """Holds a checked copy, so that nothing that its sender does later reaches the thread."""
        if not isinstance(op, Op):
            raise InvalidRequest(f"expected an Op, not {op!r}")
        id = op.turn_id if isinstance(op, RecoverTurn) else None
        submission, size = sized_copy(Submission(id or self._system.new_id(), op, **envelope))
        op = submission.op
        if size > self._limits.message_bytes:
            raise LimitExceeded(f"an Op may be at most {self._limits.message_bytes:,} bytes")
        in_request = op.request.trace if isinstance(op, TurnInput) else None
        carrier = submission.trace or in_request or current_carrier()
        return evolve(submission, trace=carrier, reply=reply) if carrier or reply else submission

    async def send(self, sender: Sender, submission: Submission) -> None:
        try:
            await sender.send(submission)
        except trio.ClosedResourceError:
            raise _ended() from None

    async def perform(self, op: Op, **envelope: Any) -> object:
        """For the engine's own Ops, which do not depend on any handle."""
        await self.send(self.own_sender, self.wrap(op, reply=(reply := Reply()), **envelope))
        return await reply.wait()

    async def receive(self) -> Submission | None:
        """The next submission, or `None` once the queue is closed and empty."""
        with suppress(trio.EndOfChannel):
            self._unanswered = await self._receiver.receive()
        return self._unanswered

    def reply(self, value: object) -> None:
        """Answer the submission that was received last, unless it has its answer."""
        submission, self._unanswered = self._unanswered, None
        if submission is not None:
            self._fill(submission, value)

    def _fill(self, submission: Submission, value: object) -> None:
        if submission.reply is not None:
            self._log(_replied, submission.id, value)
            submission.reply(value)

    @property
    def depth(self) -> int:
        return self._receiver.statistics().current_buffer_used

    @property
    def open_handles(self) -> int:
        return len(self._host_senders) if self.is_open else 0


class Reply:
    """A reply slot. Filling one that nobody waits on is harmless (QUEUE-7)."""

    def __init__(self) -> None:
        self._filled = trio.Event()
        self._value: object = None

    def __call__(self, value: object) -> None:
        self._value = value
        self._filled.set()

    async def wait(self) -> object:
        await self._filled.wait()
        if isinstance(self._value, Exception):
            raise self._value
        return self._value


def _ended() -> InternalAgentDied:
    return InternalAgentDied("the thread has ended")


def _replied(thread_id: str, submission_id: str, value: object) -> trace.Replied:
    if isinstance(value, Exception):
        return trace.Replied(thread_id, submission_id, error=type(value).__name__)
    return trace.Replied(thread_id, submission_id, to_data(value))
