"""The shape that every provider demands of history."""

from collections.abc import Iterable

from ..protocol.errors import InvalidRequest
from ..protocol.items import Call, CallOutput, ResponseItem


def check_well_formed(history: Iterable[ResponseItem]) -> None:
    """Raise `InvalidRequest` unless each call is followed by exactly one output."""
    unanswered: dict[str, Call] = {}
    for item in history:
        if isinstance(item, Call):
            if item.call_id in unanswered:
                break
            unanswered[item.call_id] = item
        elif isinstance(item, CallOutput):
            call = unanswered.pop(item.call_id, None)
            if call is None or type(call.answered("")) is not type(item):
                raise InvalidRequest(f"history has an output for {item.call_id!r} without its call")
    for call_id in unanswered:
        raise InvalidRequest(f"history has a call {call_id!r} without its output")
