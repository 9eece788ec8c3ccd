"""What waits to be sent, in order. Adding to it never waits."""

from collections import deque

import trio

from ...protocol.errors import LimitExceeded
from . import messages

MAX_MESSAGE_BYTES = 2**20
MAX_WAITING_MESSAGES = 256
MAX_WAITING_FRAMES = 256
#: For audio, and as much again for the rest.
MAX_WAITING_BYTES = 8 * 2**20

#: Frames that come in a burst are joined, up to this size and for this long. Live ones never wait.
_JOINED_BYTES = 2**16
_JOINING_SECONDS = 0.002


class _Share:
    """How much of one kind is waiting."""

    def __init__(self, max_count: int) -> None:
        self._max_count = max_count
        self.count = self.size = 0

    def admits(self, data: bytes) -> bool:
        if len(data) > MAX_MESSAGE_BYTES:
            raise LimitExceeded(f"a realtime message may be at most {MAX_MESSAGE_BYTES:,} bytes")
        return self.count < self._max_count and self.size + len(data) <= MAX_WAITING_BYTES


class Outbox:
    def __init__(self) -> None:
        self._waiting: deque[tuple[_Share, bytes]] = deque()
        self._audio = _Share(MAX_WAITING_FRAMES)
        self._others = _Share(MAX_WAITING_MESSAGES)
        self._sender = trio.lowlevel.ParkingLot()
        self._joins_until = 0.0
        self._is_closed = False
        self._is_responding = False
        self._wants_response = False

    def add_audio(self, samples: bytes) -> bool:
        """False if the frame is dropped (MISC-11)."""
        if is_admitted := self._audio.admits(samples):
            self._append(self._audio, samples)
        return is_admitted

    def add(self, message: bytes) -> None:
        if not self._others.admits(message):
            raise LimitExceeded("too many realtime messages are waiting for the connection")
        self._append(self._others, message)

    def ask_for_response(self) -> None:
        """The service has one response at a time, so a request may wait for the last to end."""
        self._wants_response = True
        self._sender.unpark()

    def response_began(self) -> None:
        self._is_responding = True

    def response_ended(self) -> None:
        self._is_responding = False
        self._sender.unpark()

    def close(self) -> None:
        """What is waiting is still handed out."""
        self._is_closed = True
        self._sender.unpark()

    async def take(self) -> bytes | None:
        """The next message, or `None` once it is closed and empty."""
        while not (self._others.count == 0 and self._is_response_due()):
            if self._waiting:
                is_audio = self._waiting[0][0] is self._audio
                return await self._pop_audio() if is_audio else self._pop()
            if self._is_closed:
                return None
            await self._sender.park()
        self._wants_response, self._is_responding = False, True
        return messages.response_request()

    def _is_response_due(self) -> bool:
        return self._wants_response and not self._is_responding

    def _append(self, share: _Share, data: bytes) -> None:
        share.count += 1
        share.size += len(data)
        self._waiting.append((share, data))
        self._sender.unpark()

    def _pop(self) -> bytes:
        share, data = self._waiting.popleft()
        share.count -= 1
        share.size -= len(data)
        return data

    async def _pop_audio(self) -> bytes:
        """Frames that have piled up go as one, so that a slow connection catches up."""
        if self._audio.size < _JOINED_BYTES and trio.current_time() < self._joins_until:
            await trio.sleep_until(self._joins_until)
        self._joins_until = trio.current_time() + _JOINING_SECONDS
        samples = bytearray(self._pop())
        while self._waiting and self._waiting[0][0] is self._audio and len(samples) < _JOINED_BYTES:
            samples += self._pop()
        return messages.audio(bytes(samples))
