"""Which JSON Schemas OpenAI can enforce.

It rejects a strict request whose schema is outside its subset, while a request that is not strict
only loses the enforcement. So whatever is in doubt counts as outside.
"""

import re
from collections.abc import Iterator, Mapping

import msgspec

from ..protocol.tagged import Json, JsonObject

_KEYWORDS = frozenset(
    {"type", "enum", "const", "anyOf", "$ref", "$defs", "title", "description"}
    | {"properties", "required", "additionalProperties", "items", "minItems", "maxItems"}
    | {"pattern", "format", "multipleOf"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_TOP_LEVEL_REFERENCE = re.compile(r"#(/\$defs/[^/]+)?")
_LOOKAROUND_OR_BACKREFERENCE = re.compile(r"\(\?(<?[=!]|P=)|\\[1-9k]")
_NOT_IN_LITERALS = re.compile(r'["\\\x00-\x1f]')
_MAX_DEPTH = 10
_MAX_PROPERTIES = 5000
_MAX_ENUM_VALUES = 1000
_MAX_CHARACTERS = 120_000
_LONG_ENUM = 250
_MAX_LONG_ENUM_CHARACTERS = 15_000


def is_strict(schema: JsonObject) -> bool:
    try:
        return _fits_the_subset(schema)
    except (TypeError, AttributeError, RecursionError):  # No schema: the service will say why.
        return False


def _fits_the_subset(schema: JsonObject) -> bool:
    nodes = list(_walk(schema, 0))
    return (
        schema.get("type") == "object"
        and "anyOf" not in schema
        and all(depth <= _MAX_DEPTH and _is_supported(node) for node, depth in nodes)
        and sum(len(node.get("properties", ())) for node, _ in nodes) <= _MAX_PROPERTIES
        and sum(len(node.get("enum", ())) for node, _ in nodes) <= _MAX_ENUM_VALUES
        and len(msgspec.json.encode(schema)) <= _MAX_CHARACTERS
    )


def _walk(node: Json, depth: int) -> Iterator[tuple[Json, int]]:
    yield node, depth
    if not isinstance(node, Mapping):
        return
    for child in (*node.get("anyOf", ()), *node.get("$defs", {}).values()):
        yield from _walk(child, depth)
    for child in node.get("properties", {}).values():
        yield from _walk(child, depth + 1)
    if "items" in node:
        yield from _walk(node["items"], depth + 1)


def _is_supported(node: Json) -> bool:
    if not isinstance(node, Mapping) or not _KEYWORDS.issuperset(node):
        return False
    if "$ref" in node:
        return len(node) == 1 and bool(_TOP_LEVEL_REFERENCE.fullmatch(node["$ref"]))
    if "format" in node and node["format"] not in _FORMATS:
        return False
    if _LOOKAROUND_OR_BACKREFERENCE.search(node.get("pattern", "")):
        return False
    enum = node.get("enum", ())
    literals = (*enum, node.get("const"), *node.get("properties", ()))
    if any(isinstance(text, str) and _NOT_IN_LITERALS.search(text) for text in literals):
        return False
    if len(enum) > _LONG_ENUM and sum(len(str(v)) for v in enum) > _MAX_LONG_ENUM_CHARACTERS:
        return False
    kinds = node.get("type", ())  # One name, or a list of them.
    if "object" in kinds:
        return (
            node.get("additionalProperties") is False
            and "properties" in node
            and set(node.get("required", ())) == set(node["properties"])
        )
    return "items" in node if "array" in kinds else bool(kinds) or "anyOf" in node
