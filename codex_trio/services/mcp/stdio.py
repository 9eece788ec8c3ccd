"""The SDK's transport, over a process that a reaper holds: one JSON-RPC message on each line."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TypeAlias

import anyio
import mcp_types as types
import trio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage

from .faults import MAX_MESSAGE_BYTES, MAX_UNSENT, TOO_LARGE, ServerLost
from .process import ServerProcess

Streams: TypeAlias = tuple[
    MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]
]

#: An exit and the end of the output are each given this long to follow the other.
_LINGER = 0.2

# A reply that cannot be parsed still has its id at one end or the other.
_END_BYTES = 256
_VERSION = rb'"jsonrpc"\s*:\s*"2\.0"'
_ID = rb'"id"\s*:\s*"?(\d{1,18})"?'
_ID_FIRST = re.compile(rb"[^{]*\{\s*(?:%b\s*,\s*)?%b\s*[,}]" % (_VERSION, _ID))
_ID_LAST = re.compile(rb"%b\s*(?:,\s*%b\s*)?\}\s*$" % (_ID, _VERSION))


@asynccontextmanager
async def stdio_transport(process: ServerProcess) -> AsyncIterator[Streams]:
    """Raises `ServerLost` out of the block when the server exits, or stops talking."""
    deliver, received = anyio.create_memory_object_stream[SessionMessage | Exception]()
    # With a buffer, a server that has stopped reading cannot hold up an interrupt.
    send, unsent = anyio.create_memory_object_stream[SessionMessage](MAX_UNSENT)

    async def read() -> None:
        lines = _Lines()
        with suppress(anyio.BrokenResourceError):  # The session has closed.
            async for data in process.stdout:
                for message in lines.messages_in(data):
                    await deliver.send(SessionMessage(message))
                if send.statistics().tasks_waiting_send > MAX_UNSENT:
                    raise ServerLost("it sends requests, and does not read the answers")
            await trio.sleep(_LINGER)
            raise ServerLost("it closed its output")

    async def write() -> None:
        try:
            async for each in unsent:
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                await process.stdin.send_all(line.encode() + b"\n")
        except trio.BrokenResourceError:
            await trio.sleep(_LINGER)
            raise ServerLost("it closed its input") from None

    async def watch() -> None:
        await process.tree.wait()  # A child may keep the pipes open.
        await trio.sleep(_LINGER / 2)
        raise ServerLost(f"it exited with code {process.tree.exit_code}")

    with deliver, received, send, unsent:
        async with trio.open_nursery() as nursery:
            for task in (read, write, watch):
                nursery.start_soon(task)
            yield received, send
            nursery.cancel_scope.cancel()


class _Lines:
    """Passes over noise, and turns a reply that is malformed or too long into an error."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._is_cut = False

    def messages_in(self, data: bytes | bytearray) -> list[types.JSONRPCMessage]:
        *whole, rest = data.split(b"\n")
        messages = [self._end(piece) for piece in whole if self._line or b"{" in piece]
        self._line += rest
        if len(self._line) > MAX_MESSAGE_BYTES:
            del self._line[_END_BYTES:-_END_BYTES]
            self._is_cut = True
            messages.append(_failure(self._line[:_END_BYTES], b"", TOO_LARGE))  # It may never end.
        return [message for message in messages if message is not None]

    def _end(self, piece: bytes | bytearray) -> types.JSONRPCMessage | None:
        line, was_cut = self._line + piece, self._is_cut
        self._line, self._is_cut = bytearray(), False
        problem = TOO_LARGE
        if not was_cut and len(line) <= MAX_MESSAGE_BYTES:
            text = line.decode(errors="replace").removeprefix("\ufeff")
            with suppress(ValueError):
                return types.jsonrpc_message_adapter.validate_json(text, by_name=False)
            problem = "the reply is not valid JSON-RPC"
        return _failure(line[:_END_BYTES], line[-_END_BYTES:], problem)


def _failure(
    head: bytes | bytearray, tail: bytes | bytearray, problem: str
) -> types.JSONRPCError | None:
    """The error for the request that a line answers. A log in JSON answers none."""
    ends = head + tail
    is_reply = (b'"jsonrpc"' in ends or b'"result"' in head) and b'"method"' not in head
    if is_reply and (found := _ID_FIRST.match(head) or _ID_LAST.search(tail)):
        error = types.ErrorData(code=types.PARSE_ERROR, message=problem)
        return types.JSONRPCError(jsonrpc="2.0", id=int(found[1]), error=error)
    return None
