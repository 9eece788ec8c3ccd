"""`attrs.frozen`, at half the cost in import time.

attrs compiles `__eq__`, `__hash__` and `__repr__` anew for each class, and the protocol has
hundreds of classes. These behave the same, and need no compiling.
"""

from functools import partial
from operator import attrgetter
from reprlib import recursive_repr
from typing import TYPE_CHECKING, Any

import attrs

__all__ = ["frozen"]


@recursive_repr()
def _repr(value: Any) -> str:
    names = (field.name for field in attrs.fields(type(value)) if field.repr)
    return f"{type(value).__name__}({', '.join(f'{n}={getattr(value, n)!r}' for n in names)})"


def _frozen(cls: Any = None, /, *, kw_only: bool = False) -> Any:
    if cls is None:
        return partial(_frozen, kw_only=kw_only)
    cls = attrs.frozen(cls, kw_only=kw_only, eq=False, repr=False)
    key = attrgetter("__class__", *(field.name for field in attrs.fields(cls) if field.eq))

    def equals(value: object, other: object) -> Any:
        return key(value) == key(other) if type(value) is type(other) else NotImplemented

    cls.__eq__, cls.__hash__, cls.__repr__ = equals, lambda value: hash(key(value)), _repr
    return cls


if TYPE_CHECKING:
    from attrs import frozen
else:
    frozen = _frozen
