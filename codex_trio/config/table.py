"""Layers of keys, merged. A key remembers where it was set, and whether anything has read it."""

import difflib
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, get_args, get_origin

import msgspec
from attrs import evolve, field, frozen

from ..protocol.errors import ConfigError

KeyPath: TypeAlias = tuple[str, ...]

#: The `source` of a layer that is no file.
OVERRIDE = "override"

Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Positive = Annotated[int, msgspec.Meta(ge=1, le=2**53)]
#: Neither blank nor with a NUL, which no path, argument or variable can hold.
Name = Annotated[str, msgspec.Meta(pattern=r"^(?=\s*\S)[^\x00]*$")]


@frozen
class Layer:
    """`source` names it in errors, and its relative paths start at `folder`."""

    source: str
    folder: Path
    data: dict[str, Any]
    project: Path | None = None

    def has(self, path: KeyPath) -> bool:
        value: Any = self.data
        for name in path:
            if not (isinstance(value, dict) and name in value):
                return False
            value = value[name]
        return True


@frozen
class Table:
    layers: Sequence[Layer]
    data: dict[str, Any]
    path: KeyPath = ()
    _read: set[KeyPath] = field(factory=set)
    _entered: set[KeyPath] = field(factory=set)

    @classmethod
    def of(cls, *layers: Layer) -> "Table":
        """Lowest first. Tables merge, and any other value replaces."""
        data: dict[str, Any] = {}
        for layer in layers:
            try:
                data = _merged(data, layer.data)
            except RecursionError:
                raise ConfigError(f"{layer.source}: is nested too deeply") from None
        return cls(layers, data)

    def get(self, key: str, kind: Any, default: Any = None) -> Any:
        """The value of `key`, which must fit the type `kind`."""
        if key not in self.data:
            return default
        self.accept(key)
        try:
            return msgspec.convert(self.data[key], kind)
        except msgspec.ValidationError as error:
            problem = re.sub(r"`str` matching regex .*", "text that is not blank", str(error))
            if get_origin(kind) is Literal:
                problem = f"{self.data[key]!r} is not one of {', '.join(get_args(kind))}"
            raise self.error(key, problem) from None

    def table(self, key: str) -> "Table":
        if not isinstance(data := self.data.get(key, {}), dict):
            raise self.error(key, "must be a table")
        self._entered.add((*self.path, key))
        return evolve(self, data=data, path=(*self.path, key))

    def values(self, key: str, kind: Any) -> dict[str, Any]:
        """A table whose keys the user names."""
        table = self.table(key)
        return {name: table.get(name, kind) for name in table.data}

    def place(self, key: str, text: str) -> Path:
        """The absolute path that `text` means as a value of `key`."""
        return self.origin(key).folder / os.path.expanduser(text)  # noqa: PTH111

    def accept(self, *keys: str) -> None:
        """Count `keys` as implemented, with all that is under them."""
        self._read.update((*self.path, key) for key in keys)

    def unread(self) -> Iterator[KeyPath]:
        """The keys that nothing has asked for; of a table that is wholly so, only its own."""
        for key in self.data:
            if (path := (*self.path, key)) in self._read:
                continue
            if path in self._entered:
                yield from self.table(key).unread()
            else:
                yield path

    def origin(self, key: str) -> Layer:
        """The layer that set `key`, or else the last that had a say in this table."""
        path = (*self.path, key) if key in self.data else self.path
        return next(layer for layer in reversed(self.layers) if layer.has(path))

    def error(self, key: str, problem: str) -> ConfigError:
        return ConfigError(f"{self.origin(key).source}: {dotted((*self.path, key))}: {problem}")

    def unsafe(self, key: str, what: str, fix: str = "remove it") -> ConfigError:
        problem = f"codex-trio does not implement {what}, and would be less safe than this asks"
        return self.error(key, f"{problem}; {fix}")

    def refuse_unread(self) -> None:
        """For a table in which any key may be a restriction."""
        for path in self.unread():
            raise self.unsafe(path[len(self.path)], "this key", "correct or remove it")

    def refuse_misspelled(self, *names: str, likeness: float = 0.85) -> None:
        """Refuse an unread key that was likely meant to be one of `names`."""
        for path in self.unread():
            key = path[len(self.path)]
            for meant in difflib.get_close_matches(key, names, n=1, cutoff=likeness):
                raise self.error(key, f"is not a key; did you mean {meant}?")


def dotted(path: KeyPath) -> str:
    return ".".join(name if re.fullmatch(r"[\w-]+", name) else json.dumps(name) for name in path)


def _merged(low: Any, high: Any) -> Any:
    if not (isinstance(low, dict) and isinstance(high, dict)):
        return high
    return low | {key: _merged(low.get(key), value) for key, value in high.items()}
