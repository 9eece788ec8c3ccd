"""A thread's history as `input` items that the service will accept."""

import re

import msgspec
from attrs import frozen

from ...ports import ModelRequest
from ...protocol.codec import to_data
from ...protocol.items import (
    CustomToolCall,
    CustomToolCallOutput,
    FunctionCall,
    FunctionCallOutput,
    InputAudio,
    InputImage,
    InputText,
    Message,
    Reasoning,
    ResponseItem,
)
from ...protocol.tagged import Json
from ..body import as_arguments, call_name

# The service rejects an id of any other form, such as one that another provider made up.
_ID_PREFIXES = {Message: "msg", Reasoning: "rs", FunctionCall: "fc", CustomToolCall: "ctc"}
_ID = re.compile(r"(?=.{,64}\Z)([a-z]+)_[\w-]+", re.ASCII)

_NO_AUDIO = InputText("[audio left out: this API takes none in a message]")


@frozen
class _ItemEncoder:
    """Equal encoders share a thread's cache. An item that cannot be sent encodes as nothing."""

    plain_reasoning: bool
    freeform: bool

    def __call__(self, item: ResponseItem) -> bytes:
        # Nothing is stored on the server, so reasoning is only of use if it carries its content.
        if isinstance(item, Reasoning) and not (
            item.encrypted_content or (self.plain_reasoning and item.content)
        ):
            return b""
        if not self.freeform:
            item = _as_function(item)
        data = to_data(item)
        if isinstance(item, Message):
            data["content"] = list(map(_message_part, data["content"]))
        if "name" in data:
            data["name"] = call_name(data["name"])
        if "id" in data:
            found = _ID.fullmatch(data["id"])
            if not found or found[1] != _ID_PREFIXES[type(item)]:
                del data["id"]
        return msgspec.json.encode(data)


def encode_history(request: ModelRequest, *, plain_reasoning: bool, freeform: bool) -> list[bytes]:
    """The flags say whether the service takes unencrypted reasoning, and custom tool calls."""
    encode = _ItemEncoder(plain_reasoning, freeform)
    encoded = request.encoded.of(request.input, encode).copy()
    for index in _dangling_reasoning(request.input):
        encoded[index] = b""
    if instructions := request.settings.collaboration_mode.settings.developer_instructions:
        encoded.insert(0, encode(Message.of("developer", instructions)))
    return list(filter(None, encoded))


def _as_function(item: ResponseItem) -> ResponseItem:
    """A thread may have begun with a provider that has custom tools."""
    if isinstance(item, CustomToolCall):
        return FunctionCall(item.call_id, item.name, as_arguments(item.input))
    if isinstance(item, CustomToolCallOutput):
        return FunctionCallOutput(item.call_id, item.output)
    return item


def _message_part(part: Json) -> Json:
    if part["type"] == InputAudio.tag:
        return to_data(_NO_AUDIO)
    return {"detail": "auto", **part} if part["type"] == InputImage.tag else part


def _dangling_reasoning(items: tuple[ResponseItem, ...]) -> set[int]:
    """Reasoning that led to nothing, as after an interrupt. The service rejects it."""
    dangling: set[int] = set()
    for index in reversed([index for index, item in enumerate(items) if type(item) is Reasoning]):
        after = index + 1
        if after == len(items) or after in dangling or not _is_from_model(items[after]):
            dangling.add(index)
    return dangling


def _is_from_model(item: ResponseItem) -> bool:
    if isinstance(item, Message):
        return item.role == "assistant"
    return isinstance(item, (Reasoning, FunctionCall, CustomToolCall))
