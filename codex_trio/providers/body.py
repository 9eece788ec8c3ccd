"""What the bodies of requests have in common. A field whose value is `None` is left out."""

import hashlib
import re
from collections.abc import Callable, Mapping
from weakref import WeakKeyDictionary

import msgspec

from ..ports import ToolSpec
from ..protocol.codec import to_data
from ..protocol.errors import InvalidRequest
from ..protocol.tagged import Json, JsonObject
from .strict import is_strict

_MAX_CACHE_KEY_LENGTH = 64
_MAX_NAME_LENGTH = 64


class BodyWriter:
    """`history_field` is the name that the API has for the thread's history."""

    def __init__(self, history_field: str, extra_body: JsonObject) -> None:
        if taken := sorted(extra_body.keys() & {history_field, "stream", "tools"}):
            raise InvalidRequest(f"extra_body cannot set {taken[0]!r}, which the thread supplies")
        try:
            msgspec.json.encode(_merged({}, extra_body))
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"extra_body must be JSON: {error}") from None
        self._history_field = history_field
        self._extra_body = dict(extra_body)
        self._tools: WeakKeyDictionary[ToolSpec, msgspec.Raw] = WeakKeyDictionary()

    def write(self, fields: JsonObject, history: list[bytes]) -> bytes:
        joined = [msgspec.Raw(b",".join(history))]
        fields = _merged(fields, self._extra_body)
        return msgspec.json.encode({**fields, "stream": True, self._history_field: joined})

    def tool(self, spec: ToolSpec, describe: Callable[[ToolSpec], JsonObject]) -> msgspec.Raw:
        """Each tool is encoded once."""
        if (encoded := self._tools.get(spec)) is None:
            encoded = self._tools[spec] = msgspec.Raw(msgspec.json.encode(to_data(describe(spec))))
        return encoded


def present(**fields: Json) -> JsonObject | None:
    return {name: value for name, value in fields.items() if value is not None} or None


def named_schema(schema: JsonObject) -> JsonObject:
    schema = to_data(schema)
    return {"name": "output", "schema": schema, "strict": is_strict(schema)}


def cache_key(thread_id: str) -> str:
    if len(thread_id) <= _MAX_CACHE_KEY_LENGTH:
        return thread_id
    return hashlib.sha256(thread_id.encode()).hexdigest()


def call_name(name: str) -> str:
    """A model can make up a name, such as `tools.run`, that would get its history refused."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:_MAX_NAME_LENGTH])


def as_arguments(free_text: str) -> str:
    """The input of a tool with a grammar, as that tool takes it when it is called as a function."""
    return msgspec.json.encode({"input": free_text}).decode()


def _merged(fields: JsonObject, extra: JsonObject) -> JsonObject:
    merged = dict(fields)
    for name, value in extra.items():
        ours = merged.get(name)
        both_objects = isinstance(ours, Mapping) and isinstance(value, Mapping)
        merged[name] = {**merged[name], **value} if both_objects else value
    return present(**merged) or {}
