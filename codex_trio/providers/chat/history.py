"""A thread's history as `messages` that the service will accept.

One message can stand for several items, so the thread's cache holds a fragment of JSON for each
item, and a request only joins them.
"""

from collections.abc import Iterable, Iterator
from itertools import takewhile

import msgspec
from attrs import frozen
from msgspec.json import encode

from ...ports import ModelRequest
from ...protocol.codec import to_data
from ...protocol.items import (
    Call,
    CallOutput,
    FunctionCall,
    InputAudio,
    InputImage,
    Message,
    Part,
    Reasoning,
    ResponseItem,
    text_of,
)
from ...protocol.tagged import Json
from ..body import as_arguments, call_name, present
from .reply import reasoning_field

_NO_AUDIO = "[audio left out]"
_IMAGES_FOLLOW = "[The call's images are in a later message.]"
_PARAGRAPH = rb"\n\n"

_read_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def encode_history(request: ModelRequest, *, is_openai: bool) -> list[bytes]:
    """Many chat templates take one system message, and only in the first place."""
    opening = list(takewhile(_instructs, request.input))
    mode = request.settings.collaboration_mode.settings
    texts = [request.instructions, mode.developer_instructions]
    texts += [item.text for item in opening if isinstance(item, Message)]
    system = "\n\n".join(filter(None, texts))
    fragments = request.encoded.of(request.input, _ItemEncoder(is_openai))
    rest = zip(request.input[len(opening) :], fragments[len(opening) :], strict=True)
    first = [encode({"role": "system", "content": to_data(system)})] if system else []
    return [*first, *filter(None, _messages(rest))]


def _instructs(item: ResponseItem) -> bool:
    return isinstance(item, Message) and item.role in ("system", "developer")


@frozen
class _ItemEncoder:
    """Equal encoders share a thread's cache. An item that cannot be sent encodes as nothing."""

    is_openai: bool

    def __call__(self, item: ResponseItem) -> bytes:
        if isinstance(item, Call):
            function = {"name": call_name(item.name), "arguments": _arguments(item)}
            return encode({"id": item.call_id, "type": "function", "function": function})
        if isinstance(item, CallOutput):
            return _output(item)
        if isinstance(item, Reasoning):
            is_wanted = not self.is_openai and reasoning_field(item)
            return _unquoted(text_of(item.content or ())) if is_wanted else b""
        assert isinstance(item, Message)
        if item.role == "assistant":
            return _unquoted(item.text)
        role = item.role if self.is_openai and not _images(item.content) else "user"
        return encode({"role": role, "content": _content(item.content)})


def _messages(entries: Iterable[tuple[ResponseItem, bytes]]) -> Iterator[bytes]:
    """What the model said in a step is one message, and nothing may part it from its outputs."""
    step: list[tuple[ResponseItem, bytes]] = []
    held_back: list[bytes] = []
    unanswered = 0
    for item, fragment in entries:
        is_output = isinstance(item, CallOutput)
        if not is_output and (type(item) is not Message or item.role == "assistant"):
            step.append((item, fragment))
            unanswered += isinstance(item, Call)
            continue
        if is_output:
            unanswered -= 1
            fragment, _, images = fragment.partition(b"\n")
            held_back.append(images)
        elif unanswered:
            held_back.append(fragment)
            continue
        if step:
            yield _assistant(step)
            step.clear()
        yield fragment
        if held_back and not unanswered:
            yield from held_back
            held_back.clear()
    yield _assistant(step)


def _assistant(step: list[tuple[ResponseItem, bytes]]) -> bytes:
    """Reasoning that led to nothing, as after an interrupt, makes no message."""
    texts, calls, thoughts, field = [], [], [], ""
    for item, fragment in step:
        if not fragment:
            continue
        if type(item) is Message:
            texts.append(fragment)
        elif type(item) is Reasoning:
            thoughts.append(fragment)
            field = reasoning_field(item)
        else:
            calls.append(fragment)
    if not (texts or calls):
        return b""
    content = b'"%b"' % _PARAGRAPH.join(texts) if texts else b"null"
    more = b',"%b":"%b"' % (field.encode(), _PARAGRAPH.join(thoughts)) if thoughts else b""
    if calls:
        more += b',"tool_calls":[%b]' % b",".join(calls)
    return b'{"role":"assistant","content":%b%b}' % (content, more)


def _arguments(call: Call) -> str:
    """Servers parse past arguments, and would refuse for ever a history with broken ones."""
    if isinstance(call, FunctionCall):
        try:
            _read_object(call.arguments)
        except (ValueError, RecursionError):
            pass
        else:
            return call.arguments
    return as_arguments(call.arguments)


def _output(item: CallOutput) -> bytes:
    """A tool's message holds only text. Its images go in a user's message, on a second line."""
    parts = () if isinstance(item.output, str) else item.output
    text = item.output if isinstance(item.output, str) else _text(parts)
    second_line = b""
    if images := _images(parts):
        text = f"{text}\n{_IMAGES_FOLLOW}".lstrip()
        label = {"type": "text", "text": f"[The images of call {item.call_id}]"}
        second_line = b"\n" + encode({"role": "user", "content": [label, *map(_part, images)]})
    return encode({"role": "tool", "tool_call_id": item.call_id, "content": text}) + second_line


def _content(parts: tuple[Part, ...]) -> Json:
    """A plain string where that will do, since some servers take nothing else."""
    return list(map(_part, parts)) if _images(parts) else _text(parts)


def _part(part: Part) -> Json:
    if isinstance(part, InputImage):
        return {"type": "image_url", "image_url": present(url=part.image_url, detail=part.detail)}
    return {"type": "text", "text": _text((part,))}


def _images(parts: tuple[Part, ...]) -> list[Part]:
    return [part for part in parts if isinstance(part, InputImage)]


def _text(parts: tuple[Part, ...]) -> str:
    texts = (_NO_AUDIO if isinstance(part, InputAudio) else text_of((part,)) for part in parts)
    return "\n".join(filter(None, texts))


def _unquoted(text: str) -> bytes:
    """The inside of a JSON string, which can be joined to another."""
    return encode(text)[1:-1]
