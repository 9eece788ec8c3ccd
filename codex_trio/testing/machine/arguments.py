"""Tool arguments that fit a JSON Schema, with a taste for edge cases."""

import math
from collections.abc import Mapping
from random import Random

from ...protocol.tagged import Json, JsonObject

_SCALARS: dict[str, list[Json]] = {
    "string": ["a", "b", "", "42", "é\n"],
    "integer": [1, 2, 0, -1, 500, 2**31],
    "number": [1.0, 0.5, 0, -1.5, 1e9],
    "boolean": [False, True],
    "null": [None],
}
_FORMATS: dict[str, list[Json]] = {
    "date": ["2030-01-31", "2000-02-29"],
    "date-time": ["2030-01-31T12:00:00Z", "2000-02-29T23:59:59-08:00"],
    "decimal": ["1", "0.10", "0", "-1.5"],
    "duration": ["PT1S", "PT0S", "P400D"],
    "email": ["a@example.com"],
    "time": ["12:00:00Z"],
    "uri": ["https://example.com/"],
    "uuid": ["00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"],
}
#: From here on values are as small as they can be, so that a recursive schema ends.
_DEEP = 6


def arguments_for(schema: JsonObject, variant: int) -> Json:
    """The same `variant` always gives the same arguments, and 0 the simplest."""
    return _Generator(schema, Random(variant) if variant else None).value(schema, 0)


class _Generator:
    def __init__(self, root: JsonObject, random: Random | None) -> None:
        self._root = root
        self._random = random

    def _pick(self, options: list[Json]) -> Json:
        return self._random.choice(options) if self._random else options[0]

    def value(self, schema: JsonObject, depth: int) -> Json:
        if depth > 3 * _DEEP or not isinstance(schema, Mapping):
            return None
        if "const" in schema:
            return schema["const"]
        if listed := schema.get("enum") or schema.get("examples"):
            return self._pick(listed)
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            return self.value(self._root.get("$defs", {}).get(name, {}), depth + 1)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            if depth >= _DEEP and {"type": "null"} in choices:
                return None
            return self.value(self._pick(choices), depth + 1)
        kind = schema.get("type", "string")
        kind = self._pick(kind) if isinstance(kind, list) else kind
        extras = [0, 1, 2] if depth < _DEEP else [0]
        if kind == "object":
            return self._object(schema, depth + 1, extras)
        if kind == "array":
            length = schema.get("minItems", 0) + self._pick(extras)
            items = schema.get("prefixItems") or [schema.get("items", {})] * length
            return [self.value(item, depth + 1) for item in items[: schema.get("maxItems")]]
        if kind == "string":
            value = self._pick(_FORMATS.get(schema.get("format", ""), _SCALARS[kind]))
            return value.ljust(schema.get("minLength", 0), "a")[: schema.get("maxLength")]
        value = self._pick(_SCALARS[kind])
        return _number(schema, value, kind) if kind in ("integer", "number") else value

    def _object(self, schema: JsonObject, depth: int, extras: list[Json]) -> JsonObject:
        fields = {
            name: field
            for name, field in schema.get("properties", {}).items()
            if name in schema.get("required", ()) or self._pick(extras)
        }
        if isinstance(others := schema.get("additionalProperties"), Mapping):
            size = schema.get("minProperties", 0) + self._pick(extras)
            fields |= {str(key): others for key in range(size)[: schema.get("maxProperties")]}
        return {name: self.value(field, depth) for name, field in fields.items()}


def _number(schema: JsonObject, value: float, kind: str) -> float:
    """The nearest to `value` that the schema allows."""
    unit = schema.get("multipleOf", 1 if kind == "integer" else 2**-10)
    units = round(value / unit)
    if "minimum" in schema:
        units = max(units, math.ceil(schema["minimum"] / unit))
    if "exclusiveMinimum" in schema:
        units = max(units, math.floor(schema["exclusiveMinimum"] / unit) + 1)
    if "maximum" in schema:
        units = min(units, math.floor(schema["maximum"] / unit))
    if "exclusiveMaximum" in schema:
        units = min(units, math.ceil(schema["exclusiveMaximum"] / unit) - 1)
    nearest: float = units * unit
    return nearest
