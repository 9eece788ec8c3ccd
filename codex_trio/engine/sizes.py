"""Rough sizes in bytes, for the limits on what may pile up."""

from typing import Any

from ..protocol import events, records
from ..protocol.codec import to_json
from ..protocol.errors import LimitExceeded
from ..protocol.inputs import Input
from ..rollout import Backlog
from .options import Limits

OVERHEAD = 256


def size_of(value: records.Record | events.EventMsg) -> int:
    """Counts what a queue alone keeps alive, or input, which can be refused.

    Other content is shared with the thread's history.
    """
    match value:
        case events.TextDelta():
            return OVERHEAD + len(value.delta)
        case events.ExecCommandOutputDelta():
            return OVERHEAD + len(value.chunk)
        case events.ExecCommandEnd():
            return OVERHEAD + len(value.aggregated_output)
        case events.TurnDiff():
            return OVERHEAD + len(value.unified_diff)
        case events.PatchApplyBegin():  # Its end shares the changes.
            texts = (text for change in value.changes.values() for text in change.values())
            return OVERHEAD + sum(len(text) for text in texts if isinstance(text, str))
        case (
            events.RealtimeConversationRealtime() | events.HookCompleted() | events.McpToolCallEnd()
        ):
            return OVERHEAD + len(to_json(value))
        case events.AgentEvent():
            return size_of(value.msg)
        case events.ToolProgress() | events.Warning():
            return OVERHEAD + len(value.message)
        case records.InputAccepted() | records.MailReceived():
            return OVERHEAD + len(to_json(value.input))
        case records.SettingsChanged():
            return OVERHEAD + len(value.settings.instructions)
    return OVERHEAD


def check_room(what: str, waiting: Backlog[Any], new: Input, limits: Limits) -> None:
    """Raise `LimitExceeded` unless `new` fits beside what is waiting."""
    if (
        len(waiting) >= limits.waiting_inputs
        or waiting.size + len(to_json(new)) > limits.waiting_bytes
    ):
        raise LimitExceeded(
            f"{what} is full ({limits.waiting_inputs:,} messages or {limits.waiting_bytes:,} "
            "bytes); send this again once the model has caught up"
        )
