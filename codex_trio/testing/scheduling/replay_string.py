"""A schedule and a JSON payload as one shell word: ``r1.``, then base64url of deflated JSON."""

import base64
import json
import re
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from .errors import ReplayStringError
from .schedule import Choice, Departure, Point, Switch

_VERSION = "1"
_SHAPE = re.compile(r"r([0-9]{1,6})\.(.*)", re.DOTALL)
_MAX_LENGTH = 100_000  # Linux takes 128 KiB in one argument.
_MAX_JSON_BYTES = 4_000_000


class Recording(NamedTuple):
    schedule: tuple[Departure, ...]
    payload: Any


def encode_replay(schedule: Iterable[Departure], payload: object = None) -> str:
    """Raises `ReplayStringError` rather than make a string that is too long to decode."""
    rows = [[*item.point, item.value] if isinstance(item, Choice) else item for item in schedule]
    data = json.dumps([rows, payload], separators=(",", ":")).encode()
    _check_size(len(data), _MAX_JSON_BYTES, "bytes when unpacked")
    text = f"r{_VERSION}.{base64.urlsafe_b64encode(zlib.compress(data, 9)).decode().rstrip('=')}"
    _check_size(len(text), _MAX_LENGTH, "characters")
    return text


def decode_replay(text: str) -> Recording:
    """Raises `ReplayStringError` for anything that `encode_replay` could not have made."""
    _check_size(len(text), _MAX_LENGTH, "characters")
    shape = _SHAPE.fullmatch(text.strip())
    if not shape:
        raise ReplayStringError(f"not a replay string: it should start with 'r{_VERSION}.'")
    version, body = shape.groups()
    if version != _VERSION:
        raise ReplayStringError(
            f"the replay string is of version {version}, and only version {_VERSION} can be read"
        )
    match _unpack(body):
        case [list(rows), payload]:
            return Recording(tuple(map(_departure, rows)), payload)
    raise ReplayStringError("the replay string holds no schedule")


def _unpack(body: str) -> object:
    inflater = zlib.decompressobj()
    try:
        packed = base64.b64decode(body + "=" * (-len(body) % 4), altchars="-_", validate=True)
        data = inflater.decompress(packed, _MAX_JSON_BYTES + 1)
        if inflater.eof and not inflater.unused_data:
            return json.loads(data)
    except (ValueError, zlib.error, RecursionError) as error:
        raise ReplayStringError(f"the replay string is damaged: {error}") from None
    _check_size(len(data), _MAX_JSON_BYTES, "bytes when unpacked")
    raise ReplayStringError("the replay string is damaged: it is cut short, or has extra text")


def _departure(row: object) -> Departure:
    match row:
        case [str(task), int(steps), str() | None as to] if steps >= 0:
            return Switch(task, steps, to)
        case [str(task), str(label), int(earlier), int(value)] if earlier >= 0 and value > 0:
            return Choice(Point(task, label, earlier), value)
    raise ReplayStringError(f"the replay string holds an invalid departure: {row!r:.80}")


def _check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ReplayStringError(f"a replay string can have at most {limit:,} {unit}")
