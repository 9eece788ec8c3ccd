"""Turns as a client sees them."""

from .protocol.turns import *

__all__ = [
    "ROOT_PATH",
    "AbortReason",
    "AgentInfo",
    "AgentMessageItem",
    "AgentStatus",
    "CallStatus",
    "CompactionItem",
    "EndReason",
    "EnteredReviewItem",
    "ExitedReviewItem",
    "HasLiveDescendants",
    "MailItem",
    "MemoryMode",
    "NotActive",
    "ReasoningItem",
    "SuspendOutcome",
    "Suspended",
    "ThreadEnd",
    "ToolCallItem",
    "Turn",
    "TurnItem",
    "TurnKind",
    "TurnResult",
    "TurnStatus",
    "UnsupportedTask",
    "UserMessageItem",
]
