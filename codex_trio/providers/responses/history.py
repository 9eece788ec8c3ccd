"""A thread's history as `input` items that the service will accept."""

import re

import msgspec
from attrs import frozen

from ...ports import ModelRequest
from ...protocol.codec import to_data
from ...protocol.items import (
    CustomToolCall,
    FunctionCall,
    InputAudio,
    InputImage,
    InputText,
    Message,
    Part,
    Reasoning,
    ResponseItem,
)
from ...protocol.tagged import Json

# The service rejects an id of any other form, such as one that another provider made up.
_ID_PREFIXES = {Message: "msg", Reasoning: "rs", FunctionCall: "fc", CustomToolCall: "ctc"}
_ID = re.compile(r"(?=.{,64}\Z)([a-z]+)_[\w-]+", re.ASCII)

_NO_AUDIO = InputText("[audio left out: this API takes none in a message]")


@frozen
class _ItemEncoder:
    """Equal encoders share a thread's cache. An item that cannot be sent encodes as nothing."""

    plain_reasoning: bool

    def __call__(self, item: ResponseItem) -> bytes:
        # Nothing is stored on the server, so reasoning is only of use if it carries its content.
        if isinstance(item, Reasoning) and not (
            item.encrypted_content or (self.plain_reasoning and item.content)
        ):
            return b""
        data = to_data(item)
        if isinstance(item, Message):
            data["content"] = [_message_part(part) for part in item.content]
        found = _ID.fullmatch(data.get("id", ""))
        if not found or found[1] != _ID_PREFIXES[type(item)]:
            data.pop("id", None)
        return msgspec.json.encode(data)


def encode_history(request: ModelRequest, *, plain_reasoning: bool) -> list[bytes]:
    """`plain_reasoning` says whether the service takes reasoning that is not encrypted."""
    encode = _ItemEncoder(plain_reasoning)
    encoded = request.encoded.of(request.input, encode).copy()
    for index in _dangling_reasoning(request.input):
        encoded[index] = b""
    if instructions := request.settings.collaboration_mode.settings.developer_instructions:
        encoded.insert(0, encode(Message.of("developer", instructions)))
    return list(filter(None, encoded))


def _message_part(part: Part) -> Json:
    data = to_data(_NO_AUDIO if isinstance(part, InputAudio) else part)
    return {"detail": "auto", **data} if isinstance(part, InputImage) else data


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
