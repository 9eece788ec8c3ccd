"""Reading stored records, with the same errors in every store."""

import functools
from collections.abc import Callable, Iterable

import msgspec

from ..protocol.codec import decoder_for, from_data
from ..protocol.errors import InvalidRequest, RolloutDamaged, UnsupportedFormat
from ..protocol.records import FORMAT_VERSION, Record, ThreadCreated
from ..protocol.tagged import Json

NOT_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)


@functools.cache
def _record_decoder() -> Callable[[bytes], Record]:
    """Built on first use: a host that resumes nothing never needs it."""
    return decoder_for(Record)


class Summary(msgspec.Struct):
    """What a listing needs of a first record."""

    created_at_ms: int = 0
    metadata: dict[str, Json] = {}


def decode_rollout(numbered: Iterable[tuple[int, bytes]], source: str, unit: str) -> list[Record]:
    """An error names the place as `<source>, <unit> <number>`."""
    records: list[Record] = []
    decode = _record_decoder()
    for number, encoded in numbered:
        try:
            if records:
                records.append(decode(encoded))
            else:
                records.append(_header(msgspec.json.decode(encoded), source))
        except (*NOT_JSON, InvalidRequest) as error:
            raise RolloutDamaged(f"{source}, {unit} {number}: {error}") from None
    return records


def summarize(header: bytes) -> Summary:
    """Never fails: a damaged thread must be listed, or nobody could find it to delete it."""
    try:
        return msgspec.json.decode(header, type=Summary)
    except NOT_JSON:
        return Summary()


def _header(data: Json, source: str) -> ThreadCreated:
    match data:
        case {"format": int(version)} if version > FORMAT_VERSION:
            raise UnsupportedFormat(
                f"{source} has format {version}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade codex-trio"
            )
    return from_data(data, ThreadCreated)
