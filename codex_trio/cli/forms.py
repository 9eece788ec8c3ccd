"""The form of an MCP server, as one question for each field."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from attrs import frozen

from .display.page import Row
from .questions import Question

#: What leaves a field out. The chat sends no empty line.
_SKIP = "-"
_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


@frozen
class Field:
    """The answer to `question` is the value, in a tuple that is empty if it is left out."""

    name: str
    rows: list[Row]
    question: Question[tuple[Any, ...]]


def fields_of(schema: object) -> Iterator[Field]:
    """A server wrote `schema`, so it may hold anything."""
    form = _table(schema)
    required = _list(form.get("required"))
    for name, about in _table(form.get("properties")).items():
        yield _field(name, _table(about), is_required=name in required)


def _field(name: str, about: Mapping[str, Any], *, is_required: bool) -> Field:
    label = ": ".join(
        str(text) for text in (about.get("title") or name, about.get("description")) if text
    )
    is_list = about.get("type") == "array"
    options = _options(_table(about.get("items")) if is_list else about)
    rows = [Row(label, "yellow")]
    rows += [Row(str(title), margin=f"{key:>3}  ") for key, (_, title) in options.items()]
    wanted, parse = _reader(about, options)
    skipped = (about["default"],) if about.get("default") is not None else ()
    may_skip = bool(skipped) or not is_required

    def read(line: str) -> tuple[Any, ...] | None:
        if may_skip and line in ("", _SKIP):
            return skipped
        try:
            return (parse(line),) if line else None
        except (ValueError, KeyError):
            return None

    instead = f"use {json.dumps(skipped[0], ensure_ascii=False)}" if skipped else "leave it out"
    return Field(
        name, rows, Question(f"Type {wanted}.", {_SKIP: instead} if may_skip else {}, read)
    )


def _reader(
    about: Mapping[str, Any], options: Mapping[str, tuple[Any, Any]]
) -> tuple[str, Callable[[str], Any]]:
    """What to type, and a parser that raises `ValueError` or `KeyError`."""

    def pick(word: str) -> Any:
        return options[word.strip()][0] if options else word.strip()

    match about.get("type"):
        case "array":
            what = "their numbers" if options else "the values"
            return f"{what}, with commas between", lambda line: [*map(pick, line.split(","))]
        case _ if options:
            return "its number", pick
        case "boolean":
            return "y or n", lambda line: _YES_OR_NO[line.lower()]
        case "integer" | "number" as kind:
            return _number(about, int if kind == "integer" else float)
    return "your answer", str


def _number(
    about: Mapping[str, Any], kind: Callable[[str], float]
) -> tuple[str, Callable[[str], float]]:
    bounds = {
        key: about[key] for key in ("minimum", "maximum") if isinstance(about.get(key), int | float)
    }

    def parse(line: str) -> float:
        value = kind(line)
        is_within = bounds.get("minimum", value) <= value <= bounds.get("maximum", value)
        if not (is_within and abs(value) < math.inf):
            raise ValueError(line)
        return value

    limits = "".join(f", {key} {value}" for key, value in bounds.items())
    return f"a {'whole ' if kind is int else ''}number{limits}", parse


def _options(about: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """For each number, a value and its title."""
    titled = map(_table, _list(about.get("oneOf") or about.get("anyOf")))
    pairs = [
        (each["const"], each.get("title", each["const"])) for each in titled if "const" in each
    ]
    pairs += [(value, value) for value in _list(about.get("enum"))]
    return {str(number): pair for number, pair in enumerate(pairs, 1)}


def _table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []
