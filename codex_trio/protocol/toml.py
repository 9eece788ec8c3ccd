"""Reading TOML within bounds. `tomllib` has none: a dotted key costs the square of its length."""

import re
import tomllib
from typing import Any

from .nesting import MAX_DEPTH, TOO_DEEP, check_depth

_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_PART}\.){{{MAX_DEPTH}}}", re.MULTILINE)


def read_toml(text: str) -> dict[str, Any]:
    """Raises `ValueError`. Whatever this returns can be merged, and shown in a message."""
    if found := _LONG_KEY.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise ValueError(f"{TOO_DEEP} (at line {line})")
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    check_depth(table)
    _check_integers(table, "")
    return table


def _check_integers(value: object, key: str) -> None:
    match value:
        case dict():
            for name, inner in value.items():
                _check_integers(inner, name)
        case list():
            for inner in value:
                _check_integers(inner, key)
        case int() if not -(2**63) <= value < 2**63:
            raise ValueError(f"{key!r:.100} has an integer of more than 64 bits")
