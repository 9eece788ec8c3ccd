"""The body of a request."""

import hashlib
from collections.abc import Mapping
from weakref import WeakKeyDictionary

import msgspec
from attrs import field, frozen

from ...ports import ModelRequest, ToolSpec
from ...protocol.codec import to_data
from ...protocol.errors import InvalidRequest
from ...protocol.tagged import Json, JsonObject
from ..strict import is_strict

_MAX_CACHE_KEY_LENGTH = 64


@frozen(kw_only=True, eq=False)
class BodyWriter:
    """A field whose value is `None` is left out, so that the service's default applies."""

    temperature: float | None
    top_p: float | None
    max_output_tokens: int | None
    tool_choice: str | JsonObject | None
    parallel_tool_calls: bool | None
    verbosity: str | None
    extra_body: JsonObject
    _tools: WeakKeyDictionary[ToolSpec, msgspec.Raw] = field(init=False, factory=WeakKeyDictionary)

    def __attrs_post_init__(self) -> None:
        if taken := sorted(self.extra_body.keys() & {"input", "stream", "tools"}):
            raise InvalidRequest(f"extra_body cannot set {taken[0]!r}, which the thread supplies")
        try:
            msgspec.json.encode(_merged({}, self.extra_body))
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"extra_body must be JSON: {error}") from None

    def write(self, request: ModelRequest, history: list[bytes], *, freeform: bool) -> bytes:
        fields = _merged(self._fields(request, freeform), self.extra_body)
        return msgspec.json.encode({**fields, "input": [msgspec.Raw(b",".join(history))]})

    def _fields(self, request: ModelRequest, freeform: bool) -> JsonObject:
        settings = request.settings
        summary = None if settings.summary == "none" else settings.summary
        fields = {
            "model": settings.model,
            "instructions": to_data(request.instructions) or None,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": _cache_key(request.thread_id),
            "reasoning": _present(effort=settings.effort, summary=summary),
            "text": _present(verbosity=self.verbosity, format=_format(request.output_schema)),
            "service_tier": settings.service_tier,
            "client_metadata": dict(request.client_metadata or {}) or None,
            "temperature": self.temperature,
            "top_p": self.top_p,
            "max_output_tokens": self.max_output_tokens,
        }
        if request.tools:
            fields["tools"] = [self._tool(spec, freeform) for spec in request.tools]
            fields["tool_choice"] = self.tool_choice
            fields["parallel_tool_calls"] = self.parallel_tool_calls
        return fields

    def _tool(self, spec: ToolSpec, freeform: bool) -> msgspec.Raw:
        if (encoded := self._tools.get(spec)) is None:
            tool = {"name": spec.name, "description": spec.description, **_form(spec, freeform)}
            encoded = self._tools[spec] = msgspec.Raw(msgspec.json.encode(to_data(tool)))
        return encoded


def _form(spec: ToolSpec, freeform: bool) -> JsonObject:
    if freeform and spec.grammar is not None:
        grammar = {"type": "grammar", "syntax": "lark", "definition": spec.grammar}
        return {"type": "custom", "format": grammar}
    # If it were strict, the service would make every parameter required.
    return {"type": "function", "parameters": spec.parameters, "strict": False}


def _present(**fields: Json) -> JsonObject | None:
    return {name: value for name, value in fields.items() if value is not None} or None


def _merged(fields: JsonObject, extra: JsonObject) -> JsonObject:
    merged = dict(fields)
    for name, value in extra.items():
        ours = merged.get(name)
        both_objects = isinstance(ours, Mapping) and isinstance(value, Mapping)
        merged[name] = {**merged[name], **value} if both_objects else value
    return _present(**merged) or {}


def _format(schema: JsonObject | None) -> JsonObject | None:
    if schema is None:
        return None
    schema = to_data(schema)
    return {"type": "json_schema", "name": "output", "schema": schema, "strict": is_strict(schema)}


def _cache_key(thread_id: str) -> str:
    if len(thread_id) <= _MAX_CACHE_KEY_LENGTH:
        return thread_id
    return hashlib.sha256(thread_id.encode()).hexdigest()
