"""Decoding many values of one type, in a single pass over the JSON of each.

msgspec tells a family's variants apart only if they are its own structs. So each class gets a
*draft*, a struct with the same fields, which msgspec checks and fills, and which is then turned
into the class. A field that the wire spells otherwise than Python does is left to `from_data`.
"""

import functools
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs
import msgspec

from .errors import ErrorInfo
from .ops import UnknownOp
from .tagged import Json, JsonObject, Tagged

_NEED_NO_DRAFT = (str, int, bool, NoneType, Ellipsis, Json, JsonObject)
_HAVE_OWN_SPELLING = (ErrorInfo, UnknownOp)


class Drafts:
    def __init__(self, from_data: Callable[[Json, Any], Any]) -> None:
        self._from_data = from_data
        self._struct = functools.cache(self._make_struct)

    def decoder(self, hint: Any) -> Callable[[bytes], Any]:
        names: dict[str, Any] = {}
        draft, built = self._plan(hint, "decode(value)", names)
        return _function(built, names | {"decode": msgspec.json.Decoder(draft).decode})

    def _plan(self, hint: Any, source: str, names: dict[str, Any]) -> tuple[Any, str]:
        """The type for msgspec to decode, and an expression that makes a `hint` of `source`."""
        if (draft := self._draft(hint)) is None:
            names[name := f"read_{len(names)}"] = lambda data: self._from_data(data, hint)
            return Json, f"{name}({source})"
        if draft == hint:
            return draft, source
        return draft, f"build_each({source})" if get_origin(hint) else f"{source}._build()"

    def _draft(self, hint: Any) -> Any:
        """`hint` with a draft for each of its classes, or `None` if one cannot have any."""
        origin = get_origin(hint)
        if origin is Literal or hint in _NEED_NO_DRAFT:
            return hint
        if origin in (tuple, Union, UnionType):
            parts = get_args(hint)
        elif origin is None and Tagged in hint.__bases__:
            parts = tuple(hint.variants.values())
        else:
            return self._struct(hint) if _is_spelled_plainly(hint) else None
        if None in (drafts := tuple(map(self._draft, parts))):
            return None
        container: Any = tuple if origin is tuple else Union
        return container[drafts]

    def _make_struct(self, cls: Any) -> Any:
        fields: list[Any] = []
        arguments, names = [], {"cls": cls}
        for field in attrs.fields(cls):
            source = f"value.{field.name}"
            draft, built = self._plan(field.type, source, names)
            if field.default is attrs.NOTHING:
                fields.append((field.name, draft))
            else:
                # Given `NOTHING`, the class calls the factory itself.
                default = attrs.NOTHING if hasattr(field.default, "factory") else field.default
                fields.append((field.name, draft, default))
                if built != source:
                    names[name := f"default_{field.name}"] = default
                    built = f"{name} if {source} is {name} else {built}"
            arguments.append(built)
        methods = {"_build": _function(f"cls({', '.join(arguments)})", names)}
        tag = getattr(cls, "tag", None)
        return msgspec.defstruct(cls.__name__, fields, tag=tag, namespace=methods)


def _is_spelled_plainly(cls: Any) -> bool:
    if not attrs.has(cls) or cls in _HAVE_OWN_SPELLING:
        return False
    if issubclass(cls, Tagged) and (cls.external or not cls.tag):
        return False
    # One that holds a value of its own family would need its draft to make its draft.
    return not any(f.metadata or f.kw_only or f.type in cls.__mro__ for f in attrs.fields(cls))


def _function(expression: str, names: dict[str, Any]) -> Callable[[Any], Any]:
    """Generated from field names alone, as attrs generates `__init__`. No data gets into it."""
    scope = {"build_each": _build_each, **names}
    function: Callable[[Any], Any] = eval(f"lambda value: {expression}", scope)
    return function


def _build_each(value: Any) -> Any:
    """Build the drafts that a tuple or a union holds."""
    if type(value) is tuple:
        return tuple([_build_each(item) for item in value])
    return value._build() if hasattr(value, "_build") else value
