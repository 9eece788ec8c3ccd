"""Tool arguments that fit a JSON Schema, with a taste for edge cases."""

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
_FORMATS = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T12:00:00Z",
    "time": "12:00:00",
    "uuid": "00000000-0000-4000-8000-000000000001",
}
_MAX_DEPTH = 4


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
        if depth > 2 * _MAX_DEPTH or not isinstance(schema, Mapping):
            return None
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            return self.value(self._root.get("$defs", {}).get(name, {}), depth + 1)
        if "const" in schema or "enum" in schema:
            return self._pick(schema.get("enum") or [schema["const"]])
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return self.value(self._pick(choices), depth + 1)
        kind = schema.get("type", "string")
        kind = self._pick(kind) if isinstance(kind, list) else kind
        extras = [0, 1, 2] if depth < _MAX_DEPTH else [0]
        if kind == "object":
            return {
                name: self.value(field, depth + 1)
                for name, field in schema.get("properties", {}).items()
                if name in schema.get("required", ()) or self._pick(extras)
            }
        if kind == "array":
            length = schema.get("minItems", 0) + self._pick(extras)
            items = schema.get("prefixItems") or [schema.get("items", {})] * length
            return [self.value(item, depth + 1) for item in items[: schema.get("maxItems")]]
        return _within(schema, _FORMATS.get(schema.get("format", "")) or self._pick(_SCALARS[kind]))


def _within(schema: JsonObject, value: Json) -> Json:
    if isinstance(value, str):
        return value.ljust(schema.get("minLength", 0), "a")[: schema.get("maxLength")]
    if type(value) in (int, float):
        lowest = schema.get("minimum", schema.get("exclusiveMinimum", value - 1) + 1)
        highest = schema.get("maximum", schema.get("exclusiveMaximum", max(value, lowest) + 1) - 1)
        return min(max(value, lowest), highest)
    return value
