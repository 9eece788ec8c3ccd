"""The chunks of a chat completion, turned into deltas, items and a completion.

Chunks are the only copy of the answer, so one that cannot be read fails the attempt.
"""

import uuid
from typing import Any

import msgspec
from attrs import Factory, define
from msgspec import Struct

from ...ports import Completion, ModelOutput
from ...protocol import items
from ...protocol.usage import Usage
from ..failures import (
    Failure,
    check_item_count,
    cut_short,
    ended_early,
    incomplete,
    service_failure,
    unreadable,
)
from ..sse import MAX_EVENT_BYTES
from ..usage import ChatUsage

#: OpenAI sends no reasoning here. Other servers have two names for it, and want it back by theirs.
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_AT_A_LIMIT = {
    "length": "max_output_tokens",
    "model_length": "max_output_tokens",
    "content_filter": "content_filter",
}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallPiece(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Block(Struct, gc=False):
    """A piece of `content`, where that is a list: text, or reasoning in blocks of its own."""

    text: str | None = None
    refusal: str | None = None
    thinking: "str | list[_Block] | None" = None
    summary: "list[_Block] | None" = None


class _Delta(Struct, gc=False):
    content: str | list[_Block] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_CallPiece] | None = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(Struct, gc=False):
    object: str | None = None
    choices: list[_Choice] | None = None
    usage: ChatUsage | None = None
    error: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk, strict=False).decode


def reasoning_field(item: items.Reasoning) -> str:
    """The field that `item` came in, which its id records. Empty if it came from elsewhere."""
    field = (item.id or "").partition("-")[0]
    return field if field in _REASONING_FIELDS else ""


@define
class _Draft:
    id: str
    pieces: list[str] = Factory(list)
    name: str = ""

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class ChunkReader:
    def __init__(self, output: ModelOutput) -> None:
        self._output = output
        self._thought: _Draft | None = None
        self._message = _Draft(f"chat-{uuid.uuid4().hex}")
        self._calls: list[_Draft] = []
        self._call_at: dict[int | None, _Draft] = {}
        self._call_bytes = 0
        self._finish_reason: str | None = None
        self._usage: Usage | None = None

    def read(self, data: bytearray) -> Completion | None:
        if data.startswith(b"[DONE]"):
            return self.end()
        try:
            chunk = _decode_chunk(data)
        except (ValueError, RecursionError) as error:
            if data.isspace():
                return None
            raise unreadable(str(error)) from None
        if chunk.error or chunk.object == "error":
            raise service_failure(bytes(data))
        if chunk.usage is not None:
            self._usage = chunk.usage.converted()
        for choice in chunk.choices or ():
            if not choice.index:  # There are others only if `extra_body` asks for them.
                if choice.delta is not None:
                    self._take(choice.delta)
                self._finish_reason = choice.finish_reason or self._finish_reason
        return None

    def end(self) -> Completion:
        """Only a finish reason shows that the answer is whole: a proxy adds `[DONE]` regardless."""
        try:
            self._check_complete()
        except Failure as failure:
            failure.usage = self._usage  # The tokens are spent all the same.
            raise
        self._finish_thought()
        if message := self._message.text:
            self._output.item(items.Message.of("assistant", message, id=self._message.id))
        for call in self._calls:
            self._output.item(items.FunctionCall(call.id, call.name, call.text.strip() or "{}"))
        return Completion(self._usage)

    def _check_complete(self) -> None:
        reason = self._finish_reason
        if reason is None or reason in _BROKEN_OFF:
            raise ended_early(reason or "")
        if reason in _AT_A_LIMIT:
            raise incomplete(_AT_A_LIMIT[reason])
        if not all(call.name for call in self._calls):
            raise cut_short("sent a tool call without a name")

    def _take(self, delta: _Delta) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            self._think(thought, "reasoning_content" if delta.reasoning_content else "reasoning")
        if isinstance(content := delta.content or delta.refusal, str):
            self._say(content)
        else:
            for block in content or ():
                self._think(_thought_in(block), "content")
                self._say(block.text or block.refusal)
        for piece in delta.tool_calls or ():
            self._finish_thought()
            self._add_to_call(piece)

    def _think(self, thought: str, field: str) -> None:
        if thought:
            if self._thought is None:
                self._thought = _Draft(f"{field}-{uuid.uuid4().hex}")
            self._thought.pieces.append(thought)
            self._output.delta(self._thought.id, thought, "reasoning")

    def _say(self, text: str | None) -> None:
        if text:
            self._finish_thought()
            self._message.pieces.append(text)
            self._output.delta(self._message.id, text)

    def _finish_thought(self) -> None:
        if (thought := self._thought) is not None:
            self._thought = None
            self._output.item(items.Reasoning((), thought.id, (items.ReasoningText(thought.text),)))

    def _add_to_call(self, piece: _CallPiece) -> None:
        function = piece.function or _Function()
        id, name, arguments = piece.id or "", function.name or "", function.arguments or ""
        if not isinstance(arguments, str):
            arguments = msgspec.json.encode(arguments).decode()
        self._call_bytes += len(id) + len(name) + len(arguments) + 1
        if self._call_bytes > MAX_EVENT_BYTES:
            raise Failure(f"sent more than {MAX_EVENT_BYTES // 2**20} MiB of tool calls")

        call = self._call_at.get(piece.index)
        if call is None or (name and _is_another(call, id, arguments)):
            call = self._call_at[piece.index] = _Draft(id)
            self._calls.append(call)
            check_item_count(len(self._calls))
        call.id = call.id or id
        if name != call.name:
            call.name += name
        call.pieces.append(arguments)


def _thought_in(block: _Block) -> str:
    inner = block.thinking or block.summary or ""
    return inner if isinstance(inner, str) else "".join(part.text or "" for part in inner)


def _is_another(call: _Draft, id: str, arguments: str) -> bool:
    """Some servers give all calls one index, and some repeat the id and name in each piece."""
    if id:
        return call.id not in ("", id)
    if not arguments.startswith("{"):
        return False
    try:
        msgspec.json.decode(call.text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True  # Its arguments are whole, so these cannot be more of them.
