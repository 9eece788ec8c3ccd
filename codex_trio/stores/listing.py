"""Filters and pages, which mean the same in every store."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from attrs import frozen

from ..ports.store import ThreadInfo, ThreadPage
from ..protocol.codec import from_data, to_data
from ..protocol.errors import InvalidRequest
from ..protocol.tagged import Json, JsonObject

MAX_LIMIT = 1000


class Position(NamedTuple):
    """A thread's place in a listing, which descends. `written` grows with each write."""

    written: int
    thread_id: str


_TOP = Position(2**63 - 1, "")


@frozen
class Query:
    labels: frozenset[str]
    below: Position
    limit: int

    @classmethod
    def parse(cls, metadata: JsonObject | None, cursor: str | None, limit: int) -> Self:
        if type(limit) is not int or not 1 <= limit <= MAX_LIMIT:
            raise InvalidRequest(f"limit must be from 1 to {MAX_LIMIT}, not {limit!r}")
        try:
            labels = labels_of({} if metadata is None else metadata)
        except (InvalidRequest, AttributeError, TypeError, RecursionError):
            raise InvalidRequest(f"metadata must be a JSON object, not {metadata!r:.200}") from None
        return cls(labels, _TOP if cursor is None else _parse_cursor(cursor), limit)

    def matches(self, metadata: JsonObject) -> bool:
        return not self.labels or self.labels <= labels_of(metadata)

    def in_order(self, positions: Iterable[Position]) -> list[Position]:
        return sorted((position for position in positions if position < self.below), reverse=True)

    def page(self, matches: Iterable[tuple[Position, ThreadInfo]]) -> ThreadPage:
        """The first of `matches`, which descend from `below`. Takes at most `limit + 1`."""
        found = list(itertools.islice(matches, self.limit + 1))
        threads = tuple(info for _, info in found[: self.limit])
        if len(found) <= self.limit:
            return ThreadPage(threads, None)
        last, _ = found[self.limit - 1]
        return ThreadPage(threads, f"{last.written}:{last.thread_id}")


def labels_of(metadata: JsonObject) -> frozenset[str]:
    """A short label for each entry. Entries that are equal as JSON have the same one."""
    entries = from_data(to_data(metadata), dict[str, Json]).items()
    texts = (json.dumps(_without_whole_floats(list(entry)), sort_keys=True) for entry in entries)
    return frozenset(hashlib.blake2b(text.encode(), digest_size=16).hexdigest() for text in texts)


def _without_whole_floats(value: Json) -> Json:
    match value:
        case dict():
            return {key: _without_whole_floats(item) for key, item in value.items()}
        case list():
            return [_without_whole_floats(item) for item in value]
        case float() if value.is_integer():
            return int(value)
    return value


def _parse_cursor(cursor: str) -> Position:
    if isinstance(cursor, str) and (parts := re.fullmatch(r"(-?[0-9]{1,19}):([!-~]+)", cursor)):
        position = Position(int(parts[1]), parts[2])
        if abs(position.written) < _TOP.written:
            return position
    raise InvalidRequest(f"{cursor!r:.200} is not a cursor: pass the one from the previous page")
