"""Filters and pages, which mean the same in every store."""

import bisect
import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, Self

from attrs import frozen

from ..ports.store import ThreadInfo, ThreadPage
from ..protocol.codec import from_data, to_data
from ..protocol.errors import InvalidRequest
from ..protocol.tagged import Json, JsonObject

MAX_LIMIT = 1000

_as_text = json.JSONEncoder(sort_keys=True).encode


class Position(NamedTuple):
    """A thread's place in a listing, which descends. `written` grows with each write."""

    written: int
    thread_id: str


_TOP = Position(2**63 - 1, "")


@frozen
class Query:
    #: For each key of the metadata that is wanted, its entry as text.
    entries: Mapping[str, str]
    below: Position
    limit: int

    @classmethod
    def parse(cls, metadata: JsonObject | None, cursor: str | None, limit: int) -> Self:
        if type(limit) is not int or not 1 <= limit <= MAX_LIMIT:
            raise InvalidRequest(f"limit must be from 1 to {MAX_LIMIT}, not {limit!r}")
        try:
            entries = _entries_of({} if metadata is None else metadata)
        except (InvalidRequest, AttributeError, TypeError, RecursionError):
            raise InvalidRequest(f"metadata must be a JSON object, not {metadata!r:.200}") from None
        return cls(entries, _TOP if cursor is None else _parse_cursor(cursor), limit)

    @property
    def labels(self) -> frozenset[str]:
        return frozenset(map(_label, self.entries.values()))

    def matches(self, metadata: JsonObject) -> bool:
        return all(
            key in metadata and _entry(key, to_data(metadata[key])) == entry
            for key, entry in self.entries.items()
        )

    def page(self, matches: Iterable[tuple[Position, ThreadInfo]]) -> ThreadPage:
        """The first of `matches`, which descend from `below`. Takes at most `limit + 1`."""
        found = list(itertools.islice(matches, self.limit + 1))
        threads = tuple(info for _, info in found[: self.limit])
        if len(found) <= self.limit:
            return ThreadPage(threads, None)
        last, _ = found[self.limit - 1]
        return ThreadPage(threads, f"{last.written}:{last.thread_id}")


class Order:
    """The order of a store that has no index, and so must look at every thread to find it.

    A write only moves a thread to the top, so the look that the first page took serves the later
    ones too. `position_of` gives `None` for a thread that has gone. Any OS thread may use this.
    """

    def __init__(
        self,
        positions: Callable[[], Iterable[Position]],
        position_of: Callable[[str], Position | None],
    ) -> None:
        self._positions = positions
        self._position_of = position_of
        self._rising: list[Position] = []

    def below(self, top: Position) -> Iterator[Position]:
        rising = self._rising
        end = bisect.bisect_left(rising, top)
        is_fresh = rising[end : end + 1] != [top]  # A first page, or a cursor from another look.
        if is_fresh:
            rising = self._rising = sorted(self._positions())
            end = bisect.bisect_left(rising, top)
        for index in reversed(range(end)):
            position = rising[index]
            if is_fresh or (self._position_of(position.thread_id) or top) < top:
                yield position


def labels_of(metadata: JsonObject) -> frozenset[str]:
    """A short label for each entry. Entries that are equal as JSON have the same one."""
    return frozenset(map(_label, _entries_of(metadata).values()))


def _entries_of(metadata: JsonObject) -> dict[str, str]:
    checked = from_data(to_data(metadata), dict[str, Json])
    return {key: _entry(key, value) for key, value in checked.items()}


def _entry(key: str, value: Json) -> str:
    return _as_text([key, _without_whole_floats(value)])


def _label(entry: str) -> str:
    return hashlib.blake2b(entry.encode(), digest_size=16).hexdigest()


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
