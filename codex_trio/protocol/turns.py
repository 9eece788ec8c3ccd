"""Turns as a client sees them."""

from typing import Generic, Literal, TypeAlias, TypeVar

from .data import frozen
from .errors import TurnError
from .inputs import Content, Input, Mail, UserInput
from .items import Phase, ToolOutput
from .review import ReviewOutput, ReviewRequest
from .tagged import Tagged
from .usage import NO_USAGE, Usage

T_co = TypeVar("T_co", covariant=True)

ROOT_PATH = "/root"

TurnKind: TypeAlias = Literal["regular", "review", "compact", "user_shell"]
TurnStatus: TypeAlias = Literal["in_progress", "completed", "failed", "interrupted"]
AbortReason: TypeAlias = Literal["interrupted", "replaced", "review_ended", "budget_limited"]
MemoryMode: TypeAlias = Literal["enabled", "disabled"]
EndReason: TypeAlias = Literal["shutdown", "closed", "suspended", "claim_lost", "crashed"]
CallStatus: TypeAlias = Literal["in_progress", "completed", "failed", "declined", "aborted"]


class TurnItem(Tagged):
    """Something to show for a turn. History holds what the model sees; these are for people."""

    __slots__ = ()
    id: str


@frozen
class UserMessageItem(TurnItem):
    """A prompt or a steer that has entered history."""

    tag = "UserMessage"
    id: str
    content: tuple[Content, ...]
    client_id: str | None = None

    @property
    def text(self) -> str:
        return UserInput(self.content).text


@frozen
class MailItem(TurnItem):
    """Mail that the turn has read."""

    tag = "Mail"
    id: str
    mail: Mail


@frozen
class AgentMessageItem(TurnItem):
    """A `partial` message was cut short. It is kept for display and never sent to the model."""

    tag = "AgentMessage"
    id: str
    text: str
    phase: Phase | None = None
    partial: bool = False


@frozen
class ReasoningItem(TurnItem):
    """A summary of the model's reasoning."""

    tag = "Reasoning"
    id: str
    summary: str


@frozen
class ToolCallItem(TurnItem):
    """Its `id` is the call id."""

    tag = "ToolCall"
    id: str
    tool: str
    arguments: str
    status: CallStatus = "in_progress"
    output: ToolOutput | None = None


@frozen
class CompactionItem(TurnItem):
    """History was replaced by a summary here."""

    tag = "ContextCompaction"
    id: str


@frozen
class EnteredReviewItem(TurnItem):
    """The start of a review."""

    tag = "EnteredReviewMode"
    id: str
    request: ReviewRequest


@frozen
class ExitedReviewItem(TurnItem):
    """A review that was stopped, or failed, has no `output`."""

    tag = "ExitedReviewMode"
    id: str
    output: ReviewOutput | None = None


@frozen
class Turn:
    """A turn at one moment.

    `pending` is accepted input that the model has yet to see. Whatever is still there when the
    turn ends becomes `undelivered`, and may be sent again.
    """

    id: str
    kind: TurnKind = "regular"
    status: TurnStatus = "in_progress"
    items: tuple[TurnItem, ...] = ()
    usage: Usage = NO_USAGE
    last_agent_message: str | None = None
    error: TurnError | None = None
    pending: tuple[Input, ...] = ()
    undelivered: tuple[Input, ...] = ()
    parent_turn_id: str | None = None
    root_turn_id: str | None = None
    started_at_ms: int = 0
    completed_at_ms: int | None = None


@frozen
class TurnResult(Generic[T_co]):
    """A completed turn. `output` is `text` parsed as the type that was asked for.

    `saved` is false while the store is failing, since the turn may not have reached it.
    """

    turn_id: str
    text: str
    output: T_co
    usage: Usage
    saved: bool


@frozen
class AgentStatus:
    """Codex's summary of the events so far. To ask whether a turn is running, use `active_turn`."""

    state: Literal["pending_init", "running", "interrupted", "completed", "errored", "shutdown"]
    message: str | None = None


@frozen
class AgentInfo:
    """An agent of a tree. Its `path` is its parent's, and then its own name: `/root/scout`."""

    path: str
    thread_id: str
    status: AgentStatus


class SuspendOutcome(Tagged):
    """What `Thread.suspend` gives."""

    __slots__ = ()


@frozen
class Suspended(SuspendOutcome):
    """The thread has ended here. Whoever resumes it can recover the turn."""

    turn_id: str


@frozen
class NotActive(SuspendOutcome):
    """No turn is running."""


@frozen
class UnsupportedTask(SuspendOutcome):
    """The turn is not a regular one, so no other worker could go on with it."""


@frozen
class HasLiveDescendants(SuspendOutcome):
    """Sub-agents of this thread are loaded."""


@frozen
class ThreadEnd:
    """Why a thread ended, and how many of its records never reached the store."""

    reason: EndReason
    unsaved: int = 0
