"""JSON-RPC as Codex frames it: one object a line, with no `jsonrpc` member."""

import codecs
import re
from collections.abc import Container
from typing import Any, TypeAlias

import msgspec
import trio

Json: TypeAlias = dict[str, Any]
RequestId: TypeAlias = int | str

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

MIB = 1024 * 1024
MAX_LINE_BYTES = 64 * MIB
_END_BYTES = 256


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        super().__init__(message)
        self.body: Json = {"code": code, "message": message.encode(errors="replace").decode()}
        if data is not None:
            self.body["data"] = data


class Message(msgspec.Struct):
    """A request, a notification (no `id`), or the answer to a request of ours (no `method`)."""

    id: RequestId | None = None
    method: str | None = None
    params: Any = None
    result: Any = None
    error: Any = None


_decode = msgspec.json.Decoder(Message).decode


class Overlong(bytes):
    """The start of a line that is over the limit."""


def parse(line: bytes) -> Message:
    if isinstance(line, Overlong):
        raise RpcError(INVALID_REQUEST, f"a line is over the limit of {MAX_LINE_BYTES:,} bytes")
    try:
        message = _decode(line.removeprefix(codecs.BOM_UTF8))
    except msgspec.ValidationError as error:
        raise RpcError(INVALID_REQUEST, f"this is no JSON-RPC message: {error}") from None
    except (ValueError, RecursionError) as error:
        raise RpcError(PARSE_ERROR, str(error)) from None
    if message.id is None and message.method is None:
        raise RpcError(INVALID_REQUEST, "a message needs a method or an id")
    return message


def id_answered_by(line: bytes) -> int | None:
    """For a line that cannot be parsed. Only the members at its two ends are surely its own."""
    first, last = line[:_END_BYTES].removeprefix(codecs.BOM_UTF8), line[-_END_BYTES:]
    version, id = rb'(?:"jsonrpc":"2.0",)?', rb'"id":(\d{1,18})'
    begun = rb'\{%b(?:%b,%b)?"(?:result|error)":' % (version, id, version)
    if not (found := re.match(begun, b"".join(first.split()))):
        return None
    if not found[1] and line.count(b"{") == line.count(b"}"):  # Or it ends inside the result.
        found = re.search(rb',%b(?:,"jsonrpc":"2.0")?\}$' % id, b"".join(last.split()))
    return int(found[1]) if found and found[1] else None


class Lines:
    """Splits bytes into lines. One that is too long comes out as `Overlong`, and is not kept."""

    def __init__(self) -> None:
        self._begun: bytearray | None = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        lines: list[bytes] = []
        for number, piece in enumerate(data.split(b"\n")):
            if number:
                if self._begun and not self._begun.isspace():
                    lines.append(bytes(self._begun))
                self._begun = bytearray()
            if self._begun is not None:
                self._begun += piece
                if len(self._begun) > MAX_LINE_BYTES:
                    lines.append(Overlong(self._begun[:_END_BYTES]))
                    self._begun = None
        return lines


class Outbox:
    """Sending never waits, and what is sent in one tick of the loop goes out in one write.

    Whoever could send without end first waits for `room`.
    """

    def __init__(self) -> None:
        self.unwanted: Container[str] = ()
        self.unsent = 0
        self._lines: list[bytes] = []
        self._writer = trio.lowlevel.ParkingLot()
        self._waiting = trio.lowlevel.ParkingLot()

    def send(self, message: Json) -> None:
        line = msgspec.json.encode(message)
        self._lines += (line, b"\n")
        self.unsent += len(line) + 1
        if self._writer:
            self._writer.unpark()

    def notify(self, method: str, params: Json) -> None:
        if method not in self.unwanted:
            self.send({"method": method, "params": params})

    async def room(self, max_unsent: int) -> None:
        while self.unsent > max_unsent:
            await self._waiting.park()

    async def write_to(self, stream: trio.abc.SendStream) -> None:
        """Returns if the client closes its end."""
        while True:
            if not self._lines:
                await self._writer.park()
            data, self._lines = b"".join(self._lines), []
            try:
                await stream.send_all(data)
            except trio.BrokenResourceError:
                return
            self.unsent -= len(data)
            if self._waiting:
                self._waiting.unpark_all()
