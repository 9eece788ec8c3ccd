"""The events of a response, turned into deltas, items and a completion.

Servers differ in what they leave out or set to null, so nearly every field is optional.
"""

from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from ...ports import Completion, DeltaKind, ModelOutput
from ...protocol import items
from ..failures import (
    Failure,
    check_item_count,
    cut_short,
    ended_early,
    incomplete,
    service_failure,
    unreadable,
)
from ..usage import ResponseUsage

T = TypeVar("T")


class _Event(Struct, gc=False):
    type: str = ""
    item_id: str | None = None
    delta: str | None = None
    summary_index: int | None = None
    item: Raw = Raw()
    response: Raw = Raw()
    error: Any = None


class _ItemHead(Struct):
    """What every kind of item has, including those that are unknown here."""

    type: str = ""
    id: str | None = None
    call_id: str | None = None
    status: str | None = None


class _Part(Struct):
    text: str | None = None
    refusal: str | None = None


class _Item(_ItemHead):
    content: list[_Part] | None = None
    phase: str | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: str | dict[str, Any] | None = None
    input: str | None = None


class _IncompleteDetails(Struct):
    reason: str | None = None


class _Response(Struct):
    status: str | None = None
    output: list[Raw] | None = None
    usage: ResponseUsage | None = None
    error: Any = None
    incomplete_details: _IncompleteDetails | None = None
    end_turn: bool | None = None


_decode_event = msgspec.json.Decoder(_Event).decode

_DELTA_KINDS: dict[str, DeltaKind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "reasoning_summary",
    "response.reasoning_text.delta": "reasoning",
}
_KNOWN_ITEMS = ("message", "reasoning", "function_call", "custom_tool_call")
_PHASES: dict[str | None, items.Phase] = {
    "commentary": "commentary",
    "final_answer": "final_answer",
}


class ReplyReader:
    def __init__(self, output: ModelOutput) -> None:
        self._output = output
        self._begun: list[_ItemHead] = []
        self._finished: list[_ItemHead] = []
        self._skipped_an_event = False

    def read(self, data: bytearray) -> Completion | None:
        try:
            event = _decode_event(data)
        except (ValueError, RecursionError):
            self._skipped_an_event = True
            return None
        if kind := _DELTA_KINDS.get(event.type):
            if event.delta:
                self._output.delta(event.item_id or self._current_id(), event.delta, kind)
            return None
        match event.type:
            case "response.output_item.added" if event.item:
                self._begun.append(_decode(event.item, _ItemHead))
                check_item_count(len(self._begun))
            case "response.reasoning_summary_part.added" if event.summary_index:
                self._output.delta(event.item_id or self._current_id(), "\n\n", "reasoning_summary")
            case "response.output_item.done":
                self._finish_item(event.item)
            case "response.completed" | "response.incomplete" | "response.failed":
                return self._end(event.type.removeprefix("response."), event.response)
            case "error" | "" if event.type or event.error:
                raise service_failure(bytes(data))
        return None

    def end(self) -> Completion:
        raise ended_early()

    def _current_id(self) -> str:
        return (self._begun[-1].id if self._begun else None) or ""

    def _finish_item(self, raw: Raw) -> None:
        head = _decode(raw, _ItemHead)
        self._finished.append(head)
        check_item_count(len(self._finished))
        # Half a tool call must not run, and half a message is not an answer.
        if head.type in _KNOWN_ITEMS and head.status != "incomplete":
            self._output.item(_convert_item(_decode(raw, _Item)))

    def _end(self, ending: str, raw: Raw) -> Completion:
        response = _decode(raw, _Response)
        usage = None if response.usage is None else response.usage.converted()
        try:
            self._check_complete(ending, response)
        except Failure as failure:
            failure.usage = usage  # The tokens are spent all the same.
            raise
        return Completion(usage, end_turn=response.end_turn is not False)

    def _check_complete(self, ending: str, response: _Response) -> None:
        if "failed" in (ending, response.status):
            raise service_failure(msgspec.json.encode(response.error or {"message": "no reason"}))
        if "incomplete" not in (ending, response.status):
            self._recover_items(response.output or [])
        if "incomplete" in (ending, response.status, *(item.status for item in self._finished)):
            raise incomplete((response.incomplete_details or _IncompleteDetails()).reason)

    def _recover_items(self, output: list[Raw]) -> None:
        """Take any item whose own event was missing or unreadable from the final list."""
        seen = {item.call_id or item.id for item in self._finished}
        for raw in output if len(output) > len(self._finished) else ():
            head = _decode(raw, _ItemHead)
            if (head.call_id or head.id) not in seen:
                self._finish_item(raw)
        if self._skipped_an_event and len(self._begun) > len(self._finished):
            raise unreadable()


def _decode(raw: Raw, cls: type[T]) -> T:
    try:
        return msgspec.json.decode(raw, type=cls, strict=False)
    except (ValueError, RecursionError) as error:
        raise unreadable(str(error)) from None


def _convert_item(item: _Item) -> items.ResponseItem:
    content = _texts(item.content)
    if item.type == "message":
        parts = tuple(map(items.OutputText, content))
        return items.Message("assistant", parts, item.id, _PHASES.get(item.phase))
    if item.type == "reasoning":
        summary = tuple(map(items.SummaryText, _texts(item.summary)))
        thoughts = tuple(map(items.ReasoningText, content)) or None
        return items.Reasoning(summary, item.id, thoughts, item.encrypted_content or None)
    call_id = item.call_id or item.id
    if not call_id or not item.name:
        raise cut_short("sent a tool call without a name or an id")
    if item.type == "custom_tool_call":
        return items.CustomToolCall(call_id, item.name, item.input or "", item.id)
    arguments = item.arguments or {}
    if not isinstance(arguments, str):
        arguments = msgspec.json.encode(arguments).decode()
    return items.FunctionCall(call_id, item.name, arguments, item.id, item.namespace)


def _texts(parts: list[_Part] | None) -> list[str]:
    return [text for part in parts or () if (text := part.refusal or part.text) is not None]
