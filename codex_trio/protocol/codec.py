"""JSON for every protocol class, under Codex's wire tags."""

import functools
import math
from collections.abc import Callable, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import attrs
import cattrs
import msgspec
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from .drafts import Drafts
from .errors import ErrorCode, ErrorInfo, InvalidRequest
from .items import Part, ToolOutput
from .ops import Op, UnknownOp
from .settings import ApprovalPolicy, Granular, Keep, PolicyName, ThreadSettingsOverrides
from .tagged import Json, Tagged
from .text import valid_unicode

T = TypeVar("T")
_Structure = Callable[[Any, Any], Any]
_MALFORMED = (AttributeError, TypeError, ValueError, RecursionError)


def to_json(value: object) -> bytes:
    """Encode an Op, an event, a record or any part of one, on a single line."""
    return msgspec.json.encode(to_data(value))


def from_json(data: bytes | str, cls: type[T]) -> T:
    """Decode JSON as `cls`, which may be a family such as `Op`. Raises `InvalidRequest`."""
    try:
        decoded = msgspec.json.decode(data)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"not a valid {cls.__name__}: {error}") from None
    return from_data(decoded, cls)


def to_data(value: object) -> Json:
    """Like `to_json`, but stops at dicts, lists and scalars."""
    return _converter.unstructure(value)


def from_data(data: Json, cls: type[T]) -> T:
    try:
        return _converter.structure(data, cls)
    except (cattrs.BaseValidationError, KeyError, *_MALFORMED) as error:
        problems = "; ".join(cattrs.transform_error(error, format_exception=_describe))
        name = getattr(cls, "__name__", cls)  # A union has none.
        raise InvalidRequest(f"not a valid {name}: {problems}") from None


def decoder_for(cls: type[T]) -> Callable[[bytes], T]:
    """`from_json` for many values of one class. It may also raise `msgspec.DecodeError`."""
    return Drafts(from_data).decoder(cls)


def checked_copy(value: T) -> T:
    """A deep copy that is known to survive a store. Raises `InvalidRequest` if none would."""
    return from_data(_checked_data(value), type(value))


def sized_copy(value: T) -> tuple[T, int]:
    """`checked_copy`, and the length of its JSON."""
    data = _checked_data(value)
    return from_data(data, type(value)), len(msgspec.json.encode(data))


def _checked_data(value: object) -> Json:
    try:
        return to_data(value)
    except _MALFORMED as error:
        raise InvalidRequest(f"not a valid {type(value).__name__}: {error}") from None


def _describe(error: BaseException, _: type | None) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def _expect(data: Any, *kinds: type) -> Any:
    if type(data) not in kinds:
        expected = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"expected {expected}, not {type(data).__name__}")
    return data


def _structure_literal(data: Any, literal: Any) -> Any:
    if data not in literal.__args__:
        raise ValueError(f"expected one of {', '.join(literal.__args__)}, not {data!r}")
    return data


def _structure_json(data: Any, _: object = None) -> Json:
    if isinstance(data, dict):
        return {_expect(key, str): _structure_json(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_structure_json(value) for value in data]
    if isinstance(data, float) and not math.isfinite(data):
        raise ValueError(f"JSON has no {data}")
    return _expect(data, str, int, float, bool, NoneType)


def _wire_fields(cls: type) -> dict[str, Any]:
    return {
        field.name: override(omit=True) if name is None else override(rename=name)
        for field in attrs.fields(cls)
        if (name := field.metadata.get("wire", field.name)) != field.name
    }


@functools.cache
def _fields_writer(cls: type) -> Callable[[Any], dict[str, Json]]:
    return make_dict_unstructure_fn(
        cls, _converter, _cattrs_omit_if_default=True, **_wire_fields(cls)
    )


@functools.cache
def _fields_reader(cls: type) -> _Structure:
    # A permission that was asked for and silently ignored would be unsafe.
    strict = cls is ThreadSettingsOverrides
    read: _Structure = make_dict_structure_fn(
        cls, _converter, _cattrs_forbid_extra_keys=strict, **_wire_fields(cls)
    )
    return lambda data, cls: read(_expect(data, dict), cls)


def _unstructure_tagged(value: Tagged) -> Json:
    if type(value) is UnknownOp:
        return {**to_data(value.fields), "type": to_data(value.type)}
    cls: type = type(value)
    fields = _fields_writer(cls)(value)
    if not value.external:
        return {"type": value.tag, **fields}
    return {value.tag: fields} if attrs.fields(cls) else value.tag


def _split_external(data: Any) -> tuple[str, Any]:
    if isinstance(_expect(data, str, dict), str):
        return data, {}
    if len(data) != 1:
        raise ValueError('expected "kind" or {"kind": {...}}, with exactly one key')
    [(tag, fields)] = data.items()
    return tag, fields


def _structure_tagged(data: Any, expected: type[Tagged]) -> Tagged:
    tag, fields = (
        _split_external(data) if expected.external else (_expect(data, dict)["type"], data)
    )
    is_variant = _expect(tag, str) and tag == getattr(expected, "tag", "")
    cls: Any = expected if is_variant else expected.variants.get(tag)
    if cls is None and expected in (Op, UnknownOp):
        return UnknownOp(tag, {key: value for key, value in data.items() if key != "type"})
    if cls is None or not issubclass(cls, expected):
        raise ValueError(f"{tag!r} is not a kind of {expected.__name__}")
    value: Tagged = _fields_reader(cls)(fields, cls)
    return value


def _unstructure_error_info(info: ErrorInfo) -> Json:
    details = _fields_writer(ErrorInfo)(info)
    del details["code"]
    has_details = details or info.code.startswith(("http_", "response_"))
    return {info.code: details} if has_details else info.code


def _structure_error_info(data: Any, _: type) -> ErrorInfo:
    code, details = _split_external(data)
    code = code if code in get_args(ErrorCode) else "other"
    info: ErrorInfo = _fields_reader(ErrorInfo)({**details, "code": code}, ErrorInfo)
    return info


def _structure_output(data: Any, hint: Any) -> ToolOutput | None:
    if isinstance(data, str) or (data is None and hint != ToolOutput):
        return data
    return _converter.structure(data, tuple[Part, ...])


def _structure_policy(data: Any, _: type) -> ApprovalPolicy | None:
    if isinstance(data, dict):
        return _converter.structure(data["granular"], Granular)
    name: PolicyName | None = "on-request" if data == "on-failure" else data
    return name if name is None else _structure_literal(name, PolicyName)


def _tuple_reader(hint: Any) -> _Structure:
    kind = get_args(hint)[0]
    read = _converter.get_structure_hook(kind)
    return lambda data, _: tuple([read(item, kind) for item in _expect(data, list, tuple)])


def _tuple_writer(hint: Any) -> Callable[[Any], Json]:
    write = _converter.get_unstructure_hook(get_args(hint)[0])
    return lambda items: [write(item) for item in items]


def _is_tagged(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, Tagged)


def _is_union_of_scalars(hint: Any) -> bool:
    return isinstance(hint, UnionType) and {*hint.__args__} <= {str, int, Keep, NoneType}


def _is_generic(*origins: object) -> Callable[[Any], bool]:
    return lambda hint: get_origin(hint) in origins


def _make_converter() -> cattrs.Converter:
    """Later registrations win. Unlike cattrs' defaults, these never coerce a wrong type."""
    converter = cattrs.Converter(unstruct_collection_overrides={tuple: list})
    read, write = converter.register_structure_hook_func, converter.register_unstructure_hook_func

    converter.register_structure_hook_factory(attrs.has, _fields_reader)
    converter.register_unstructure_hook_factory(attrs.has, _fields_writer)
    read(_is_tagged, _structure_tagged)
    write(_is_tagged, _unstructure_tagged)
    read(lambda hint: hint is ErrorInfo, _structure_error_info)
    write(lambda hint: hint is ErrorInfo, _unstructure_error_info)

    converter.register_structure_hook_factory(_is_generic(tuple), _tuple_reader)
    converter.register_unstructure_hook_factory(_is_generic(tuple), _tuple_writer)
    read(_is_generic(Literal), _structure_literal)
    read(lambda hint: hint is Any, _structure_json)
    read(lambda hint: hint in (ToolOutput, ToolOutput | None), _structure_output)
    read(lambda hint: hint in (ApprovalPolicy, ApprovalPolicy | None), _structure_policy)
    write(
        lambda hint: hint is Granular, lambda flags: {"granular": _fields_writer(Granular)(flags)}
    )
    read(_is_union_of_scalars, lambda data, hint: _expect(data, *hint.__args__))
    write(_is_generic(Union, UnionType), to_data)
    write(lambda hint: isinstance(hint, type) and issubclass(hint, Mapping), _unstructure_mapping)

    for scalar in (str, int, bool):
        converter.register_structure_hook(scalar, _expect)
    converter.register_structure_hook(float, lambda data, _: float(_expect(data, float, int)))
    converter.register_structure_hook(bytes, lambda data, _: msgspec.convert(data, bytes))
    converter.register_unstructure_hook(bytes, msgspec.to_builtins)
    converter.register_unstructure_hook(str, _unstructure_text)
    return converter


def _unstructure_mapping(mapping: Mapping[Any, Any]) -> Json:
    return {to_data(key): to_data(value) for key, value in mapping.items()}


def _unstructure_text(text: str) -> str:
    if type(text) is not str:
        if not isinstance(text, str):
            raise TypeError(f"expected str, not {type(text).__name__}")
        text = str.__str__(text)  # The plain value of an enum member, say.
    return valid_unicode(text)


_converter = _make_converter()
