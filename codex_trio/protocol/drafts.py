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
from msgspec.structs import astuple

from .errors import ErrorInfo
from .ops import UnknownOp
from .tagged import Json, JsonObject, Tagged

_Finish = Callable[[Any], Any]

_NEED_NO_DRAFT = (str, int, bool, NoneType, Ellipsis, Json, JsonObject)
_HAVE_OWN_SPELLING = (ErrorInfo, UnknownOp)


class Drafts:
    def __init__(self, from_data: Callable[[Json, Any], Any]) -> None:
        self._from_data = from_data
        self._struct = functools.cache(self._make_struct)

    def decoder(self, hint: Any) -> Callable[[bytes], Any]:
        draft, finish = self._plan(hint)
        decode = msgspec.json.Decoder(draft).decode
        return lambda data: finish(decode(data))

    def _plan(self, hint: Any) -> tuple[Any, _Finish]:
        """The type for msgspec to decode, and what makes a `hint` of the result."""
        if (draft := self._draft(hint)) is None:
            return Json, lambda data: self._from_data(data, hint)
        return draft, _finish if get_origin(hint) else lambda value: value._build()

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
        unfinished = []
        for position, field in enumerate(attrs.fields(cls)):
            draft, finish = self._plan(field.type)
            # Given `NOTHING`, the class calls the factory itself.
            default = attrs.NOTHING if hasattr(field.default, "factory") else field.default
            is_required = field.default is attrs.NOTHING
            fields.append((field.name, draft) if is_required else (field.name, draft, default))
            if draft != field.type:
                unfinished.append((position, default, finish))
        tag, methods = getattr(cls, "tag", None), {"_build": _builder(cls, unfinished)}
        return msgspec.defstruct(cls.__name__, fields, tag=tag, namespace=methods)


def _is_spelled_plainly(cls: Any) -> bool:
    if not attrs.has(cls) or cls in _HAVE_OWN_SPELLING:
        return False
    if issubclass(cls, Tagged) and (cls.external or not cls.tag):
        return False
    # One that holds a value of its own family would need its draft to make its draft.
    return not any(f.metadata or f.kw_only or f.type in cls.__mro__ for f in attrs.fields(cls))


def _builder(cls: Any, unfinished: list[tuple[int, object, _Finish]]) -> _Finish:
    """`unfinished` has the position, default and finisher of each field that needs one."""

    def build(draft: msgspec.Struct) -> Any:
        arguments = [*astuple(draft)]
        for position, default, finish in unfinished:
            if arguments[position] is not default:
                arguments[position] = finish(arguments[position])
        return cls(*arguments)

    return build if unfinished else lambda draft: cls(*astuple(draft))


def _finish(value: Any) -> Any:
    """Build the drafts that a tuple or a union holds."""
    if type(value) is tuple:
        return tuple([_finish(item) for item in value])
    return value._build() if hasattr(value, "_build") else value
