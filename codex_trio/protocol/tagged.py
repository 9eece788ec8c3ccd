"""Families of classes that are told apart by a tag on the wire."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, TypeAlias

Json: TypeAlias = Any
JsonObject: TypeAlias = Mapping[str, Json]

#: Field metadata for a value that never leaves the process.
LOCAL = {"wire": None}


def wire_name(name: str) -> dict[str, str]:
    """Field metadata for a field that Codex spells differently."""
    return {"wire": name}


class Tagged:
    """A direct subclass is a family; its attrs subclasses are the variants.

    A variant's tag is its name in snake case unless it sets `tag`. The tag is written as a `type`
    key or, in an `external` family, as `"tag"` or `{"tag": {...}}`.
    """

    __slots__ = ()

    tag: ClassVar[str]
    external: ClassVar[bool] = False
    variants: ClassVar[dict[str, type[Any]]]

    def __init_subclass__(cls) -> None:
        if Tagged in cls.__bases__:
            cls.variants = {}

    @classmethod
    def __attrs_init_subclass__(cls) -> None:
        if "tag" not in vars(cls):
            cls.tag = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
        if cls.tag:  # An empty tag marks a base class that only shares fields.
            cls.variants.setdefault(cls.tag, cls)
