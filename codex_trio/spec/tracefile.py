"""Traces as JSON Lines: a header, then one entry on each line. See docs/traces.md."""

import codecs
import itertools
from collections.abc import Collection, Iterator
from importlib import resources
from typing import BinaryIO

import msgspec
from attrs import frozen

from ..protocol.codec import from_data, to_json
from ..protocol.errors import InvalidRequest
from ..protocol.events import EventMsg
from ..protocol.items import ResponseItem
from ..protocol.tagged import Json, JsonObject
from ..protocol.trace import TraceEntry
from ..protocol.turns import TurnItem
from .errors import BadFile, Violation
from .verifier import ALL_ENTRIES, RuleSet, Verifier, check_logged

FORMAT = "codex-trio-trace"
VERSION = 1
MAX_LINE_BYTES = 64 * 1024 * 1024


@frozen
class TraceHeader:
    """The kinds of entry that are logged, and the Ops that the runtime supports, if it says."""

    logged: tuple[str, ...]
    ops: tuple[str, ...] | None = None


class TraceWriter:
    """A `trace=` callback that writes to a binary file, which the caller opens and closes."""

    def __init__(self, file: BinaryIO, *, ops: Collection[str] | None = None) -> None:
        self._file = file
        header = {"format": FORMAT, "version": VERSION, "logged": sorted(ALL_ENTRIES)}
        file.write(to_json(header if ops is None else header | {"ops": sorted(ops)}) + b"\n")

    def __call__(self, entry: TraceEntry) -> None:
        self._file.write(to_json(entry) + b"\n")


def read_trace(file: BinaryIO) -> tuple[TraceHeader, Iterator[tuple[int, TraceEntry]]]:
    """The header, and each entry with its line number. Either may raise `BadFile`."""
    lines = _objects(file)
    number, data = next(lines, (1, None))
    if data is None:
        raise BadFile(number, "the trace is empty")
    header = _header(number, data)
    return header, _entries(lines, header)


def verify_trace(file: BinaryIO, rules: RuleSet = "strict") -> dict[str, Json]:
    """The verdict on a trace, as JSON data. Raises `BadFile` if it is not a trace."""
    header, entries = read_trace(file)
    verifier = Verifier(rules, logged=header.logged, ops=header.ops, slots_known=False)
    count, problem = 0, None
    try:
        for number, entry in entries:
            count += 1
            verifier.feed(entry, number)
        if not count:
            raise BadFile(1, "the trace has a header and no entries")
        verifier.finish()
    except Violation as violation:
        problem = {
            "line": violation.number,
            "rule": violation.rule,
            "expected": violation.expected,
            "found": violation.found,
        }
    return {
        "ok": problem is None,
        "rules": rules,
        "entries": count,
        "violation": problem,
        "exercised": verifier.exercised,
        "unchecked": verifier.unchecked,
    }


def trace_schema() -> JsonObject:
    """The JSON Schema that each line of a trace fits."""
    text = (resources.files(__package__) / "trace.schema.json").read_bytes()
    return msgspec.json.decode(text, type=dict[str, Json])


def _objects(file: BinaryIO) -> Iterator[tuple[int, JsonObject]]:
    for number in itertools.count(1):
        line = file.readline(MAX_LINE_BYTES + 1)
        if not line:
            return
        if len(line) > MAX_LINE_BYTES:
            raise BadFile(number, f"it is longer than {MAX_LINE_BYTES} bytes")
        if number == 1:
            line = line.removeprefix(codecs.BOM_UTF8)
        if line.strip():
            try:
                yield number, msgspec.json.decode(line, type=dict[str, Json])
            except (ValueError, RecursionError) as error:
                raise BadFile(number, f"it is not a JSON object ({error})") from None


def _header(number: int, data: JsonObject) -> TraceHeader:
    if data.get("format") != FORMAT:
        raise BadFile(number, f'expected a header with "format": "{FORMAT}"')
    version = data.get("version")
    if type(version) is not int or version != VERSION:
        raise BadFile(number, f"this release reads version {VERSION}, not {version!r}")
    try:
        header = from_data(data, TraceHeader)
        check_logged(header.logged)
    except (InvalidRequest, ValueError) as error:
        raise BadFile(number, str(error)) from None
    return header


def _entries(
    lines: Iterator[tuple[int, JsonObject]], header: TraceHeader
) -> Iterator[tuple[int, TraceEntry]]:
    for number, data in lines:
        if _is_unknown_event(data):
            continue
        try:
            entry = from_data(data, TraceEntry)
        except InvalidRequest as error:
            raise BadFile(number, str(error)) from None
        if entry.tag not in header.logged:
            raise BadFile(number, f"the header does not list {entry.tag!r} as logged")
        yield number, entry


def _is_unknown_event(data: JsonObject) -> bool:
    match data:
        case {"event": {"msg": {"type": "item_started" | "item_completed", "item": item}}}:
            return _is_unknown(item, TurnItem.variants)
        case {"event": {"msg": {"type": "raw_response_item", "item": item}}}:
            return _is_unknown(item, ResponseItem.variants)
        case {"event": {"msg": msg}}:
            return _is_unknown(msg, EventMsg.variants)
    return False


def _is_unknown(data: Json, tags: Collection[str]) -> bool:
    return isinstance(data, dict) and isinstance(tag := data.get("type"), str) and tag not in tags
