"""Errors raised to callers, and the classes of error that events report."""

from typing import TYPE_CHECKING, Literal, TypeAlias

from .data import frozen
from .usage import Usage

if TYPE_CHECKING:
    from .inputs import NotSubmittedReason
    from .turns import Turn

ErrorCode: TypeAlias = Literal[
    "context_window_exceeded",
    "session_budget_exceeded",
    "max_steps_exceeded",
    "invalid_output",
    "usage_limit_exceeded",
    "server_overloaded",
    "cyber_policy",
    "misalignment_policy_violation",
    "internal_server_error",
    "unauthorized",
    "bad_request",
    "sandbox_error",
    "other",
    "http_connection_failed",
    "response_stream_connection_failed",
    "response_stream_disconnected",
    "response_too_many_failed_attempts",
    "thread_rollback_failed",
    "active_turn_not_steerable",
]


@frozen
class ErrorInfo:
    """The class of an error: Codex's `CodexErrorInfo`."""

    code: ErrorCode
    http_status_code: int | None = None
    turn_kind: str | None = None

    @property
    def affects_turn(self) -> bool:
        return self.code not in ("thread_rollback_failed", "active_turn_not_steerable")


@frozen
class TurnError:
    """Why a turn failed."""

    message: str
    codex_error_info: ErrorInfo | None = None


class CodexError(Exception):
    """The base of every error that this library raises."""

    code: ErrorCode = "other"
    http_status_code: int | None = None

    @property
    def info(self) -> ErrorInfo:
        return ErrorInfo(self.code, self.http_status_code)


class InternalAgentDied(CodexError):
    """The thread has ended, so it cannot take or answer the Op."""


class InvalidRequest(CodexError):
    """The request is malformed. Nothing was changed."""

    code = "bad_request"


class LimitExceeded(InvalidRequest):
    """A message, the pending input or the mailbox is past its limit. Nothing was accepted."""


class ConfigError(CodexError):
    """A configuration or rules file cannot be used. It names the file, and the line or key."""


class UnsupportedOperation(CodexError):
    """Nothing in this thread handles the Op."""


class AgentLimitReached(CodexError):
    """A tree has as many sub-agents as `Limits` allows: in all, running, or in depth."""


class ReviewFailed(CodexError):
    """There is nothing to review: no repository, say, or no such branch."""


class RealtimeFailed(CodexError):
    """A realtime conversation could not start, or cannot go on. The thread can."""


class McpUnavailable(CodexError):
    """A `required` MCP server could not be started, so the turn fails."""


class Fatal(CodexError):
    """The runtime itself failed while it handled the Op."""


class HandingOver(CodexError):
    """The thread is on its way to another worker, and takes no new work. Send it there."""


class RollbackFailed(CodexError):
    """Nothing was rolled back."""

    code = "thread_rollback_failed"


class ReentrantCall(CodexError):
    """Code that the thread is waiting for tried to wait for the thread."""


class RequestClosed(CodexError):
    """The request was already answered, or was withdrawn. The answer had no effect."""


class Lagged(CodexError):
    """The reader fell too far behind. Subscribe again, and start from the new snapshot."""


class ThreadBusy(CodexError):
    """`run` found other work in the way. The input was not accepted."""

    def __init__(self, reason: "NotSubmittedReason") -> None:
        super().__init__(f"the thread cannot start a turn now ({reason.tag})")
        self.reason = reason


class InvalidOutput(CodexError):
    """A final message does not fit the type that was asked for."""

    code = "invalid_output"


class TurnNotCompleted(CodexError):
    """The base of the ways in which a turn can give no result."""

    def __init__(self, message: str, turn: "Turn") -> None:
        super().__init__(message)
        self.turn = turn

    @property
    def usage(self) -> Usage:
        return self.turn.usage


class TurnFailed(TurnNotCompleted):
    """The turn ended with an error; `turn.error` has its class."""


class TurnInterrupted(TurnNotCompleted):
    """The turn was stopped; `turn.undelivered` has any input that the model never saw."""


class TurnSuspended(TurnNotCompleted):
    """The turn's worker went away before the turn ended."""


class ToolError(CodexError):
    """Raise this in a tool to fail the call and tell the model why."""


class ModelError(CodexError):
    """A model request failed. With `retry_in`, the turn tries again after that many seconds."""

    def __init__(
        self,
        message: str,
        code: ErrorCode = "other",
        *,
        http_status_code: int | None = None,
        retry_in: float | None = None,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.http_status_code = http_status_code
        self.retry_in = retry_in
        self.usage = usage


class StoreError(CodexError):
    """A store could not do what was asked."""


class ThreadNotFound(StoreError):
    """No stored thread has this id."""

    def __init__(self, thread_id: str) -> None:
        super().__init__(f"there is no thread {thread_id!r} in this store")
        self.thread_id = thread_id


class ThreadExists(StoreError):
    """A new thread was given an id that is taken."""

    def __init__(self, thread_id: str) -> None:
        super().__init__(f"thread {thread_id!r} already exists; resume it or choose another id")
        self.thread_id = thread_id


class ThreadLocked(StoreError):
    """The thread is open elsewhere; `owner` says where."""

    def __init__(self, thread_id: str, owner: str) -> None:
        super().__init__(f"thread {thread_id!r} is open in {owner}; close it there first")
        self.thread_id = thread_id
        self.owner = owner


class RolloutDamaged(StoreError):
    """Stored records cannot be read. They are left as they are."""


class UnsupportedFormat(StoreError):
    """The thread was stored by a newer release."""
