"""Between Python types and a model's JSON: the schema that asks for a value, and its parser."""

import functools
from collections.abc import Hashable
from pathlib import PurePath
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from .nesting import MAX_DEPTH, check_depth
from .tagged import Json, JsonObject

T = TypeVar("T")

_DEFS = "#/$defs/"


class Shape(Generic[T]):
    """How a model writes a `T`. Raises `TypeError` for a type that JSON cannot describe.

    Providers want an object at the root of `schema`, so any other `T` travels as `{"value": ...}`.
    """

    def __init__(self, annotation: type[T]) -> None:
        hint: Any = annotation
        if not isinstance(hint, Hashable):
            raise TypeError(f"expected a type, not {hint!r}")
        self._compiled = _compile(hint)
        self.schema: JsonObject = msgspec.json.decode(self._compiled.schema)

    def parse(self, text: str) -> T:
        """Raises `ValueError`, whose message tells the model what to correct."""
        try:
            if text.count("[") + text.count("{") > MAX_DEPTH:
                check_depth(msgspec.json.decode(text))
            parsed = self._compiled.decoder.decode(text)
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise ValueError(f"Expected one JSON object and nothing else: {error}") from None
        value: T = parsed.value if self._compiled.wrapped else parsed
        return value


def dump(value: object) -> str:
    """The JSON of a value of any type that has a `Shape`. Raises `TypeError` for others."""
    return msgspec.json.encode(value, enc_hook=_encode_custom).decode()


class _Compiled(NamedTuple):
    schema: bytes
    decoder: msgspec.json.Decoder[Any]
    wrapped: bool


@functools.lru_cache(maxsize=256, typed=True)
def _compile(hint: Any) -> _Compiled:
    schema = _schema(hint)
    wrapped = schema.get("type") != "object"
    if wrapped:
        hint = msgspec.defstruct("Output", [("value", hint)], forbid_unknown_fields=True)
        schema = _schema(hint)
    decoder = msgspec.json.Decoder(hint, dec_hook=_decode_custom)
    return _Compiled(msgspec.json.encode(schema), decoder, wrapped)


def _schema(hint: Any) -> dict[str, Json]:
    custom = _CustomSchemas()
    schema = msgspec.json.schema(hint, schema_hook=custom.describe)
    definitions = schema.pop("$defs", {}) | custom.definitions
    if reference := schema.pop("$ref", None):
        name = reference.removeprefix(_DEFS)
        schema = definitions[name] | schema
        is_recursive = dump(reference) in dump(definitions)
        if not is_recursive:
            del definitions[name]
    return schema | {"$defs": definitions} if definitions else schema


class _CustomSchemas:
    """Describes the types that msgspec does not know, and collects what they refer to."""

    def __init__(self) -> None:
        self.definitions: dict[str, Json] = {}
        self._numbers: dict[type, int] = {}

    def describe(self, cls: Any) -> dict[str, Json]:
        if _is_pydantic(cls):
            return self._describe_model(cls)
        if _is_path(cls):
            return {"type": "string"}
        raise TypeError(f"{cls!r} has no JSON form")

    def _describe_model(self, cls: Any) -> dict[str, Json]:
        # Each model names its own definitions, so two models may use one name for different things.
        suffix = f".{self._numbers.setdefault(cls, len(self._numbers) + 1)}"
        schema: dict[str, Json] = cls.model_json_schema(ref_template=_DEFS + "{model}" + suffix)
        for name, definition in schema.pop("$defs", {}).items():
            self.definitions[name + suffix] = definition
        return schema


def _is_pydantic(cls: type) -> bool:
    return hasattr(cls, "model_validate_json")


def _is_path(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, PurePath)


def _decode_custom(cls: Any, data: Json) -> object:
    if _is_path(cls):
        return cls(msgspec.convert(data, str))
    try:
        # From JSON, since a strict model would refuse the plain form of a date or a tuple.
        return cls.model_validate_json(dump(data))
    except ValueError as error:
        raise ValueError(_pydantic_problems(error)) from None


def _pydantic_problems(error: Any) -> str:
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors()
    )


def _encode_custom(value: Any) -> Json:
    if _is_pydantic(type(value)):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"{type(value)!r} has no JSON form")
