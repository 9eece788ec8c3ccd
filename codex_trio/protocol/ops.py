"""Ops: what a client asks of a thread."""

from collections.abc import Callable
from typing import Literal

from attrs import field

from .answers import Decision, DynamicToolResult, ElicitationAction, PermissionGrant, UserAnswers
from .data import frozen
from .inputs import Mail, StartOrSteer, TraceCarrier, TurnInputMode, TurnInputRequest
from .review import Assessment, ReviewRequest
from .settings import NO_OVERRIDES, ThreadSettingsOverrides
from .tagged import LOCAL, JsonObject, Tagged
from .turns import MemoryMode


class Op(Tagged):
    """Pure data. An Op's `tag` is its kind string."""

    __slots__ = ()


@frozen
class UnknownOp(Op):
    """An Op from a newer protocol. A thread ignores it."""

    tag = ""
    type: str
    fields: JsonObject


@frozen
class TurnInput(Op):
    """Start or steer a turn, as `mode` allows."""

    request: TurnInputRequest
    mode: TurnInputMode = StartOrSteer()


@frozen
class Interrupt(Op):
    """Stop the running or unfinished turn; with `expected_turn_id`, only if it is that one."""

    expected_turn_id: str | None = None


@frozen
class Shutdown(Op):
    """Interrupt any turn, and end the thread."""


@frozen
class ThreadSettings(Op):
    """Change the settings of later turns."""

    thread_settings: ThreadSettingsOverrides


@frozen
class InterAgentCommunication(Op):
    """Put mail in the thread's mailbox."""

    communication: Mail


@frozen(kw_only=True)
class AnswerOp(Op):
    """An answer. With `expected_request_id` it does nothing unless that request is open."""

    tag = ""
    by: str | None = None
    expected_request_id: str | None = None


@frozen
class ExecApproval(AnswerOp):
    """Answers `ExecApprovalRequest` or `ToolApprovalRequest`."""

    id: str
    decision: Decision
    turn_id: str | None = None


@frozen
class PatchApproval(AnswerOp):
    """Answers `ApplyPatchApprovalRequest`."""

    id: str
    decision: Decision


@frozen
class UserInputAnswer(AnswerOp):
    """`id` is the turn's id."""

    id: str
    response: UserAnswers


@frozen
class RequestPermissionsResponse(AnswerOp):
    """Answers `RequestPermissions`."""

    id: str
    response: PermissionGrant


@frozen
class DynamicToolResponse(AnswerOp):
    """Answers `DynamicToolCallRequest`."""

    id: str
    response: DynamicToolResult


@frozen
class ResolveElicitation(AnswerOp):
    """Answers `ElicitationRequest`."""

    server_name: str
    request_id: str | int
    decision: ElicitationAction
    content: JsonObject | None = None
    meta: JsonObject | None = None


@frozen
class RecoverTurn(Op):
    """`turn_id` becomes the submission's id (RECOVER-1)."""

    turn_id: str = ""
    thread_settings: ThreadSettingsOverrides = NO_OVERRIDES
    only_if_unfinished: bool = False


@frozen
class SuspendTurnAndShutdown(Op):
    """Stop the turn without ending it, and release the thread to another worker."""


@frozen
class Compact(Op):
    """Replace history with a summary, in a turn that replaces any running one."""


@frozen
class ThreadRollback(Op):
    """Take back the last `num_turns` turns."""

    num_turns: int


@frozen
class SetThreadMemoryMode(Op):
    """Store a flag for the host, which reads it as `Thread.memory_mode`."""

    mode: MemoryMode


@frozen
class Review(Op):
    """Start a review, in place of any running turn."""

    review_request: ReviewRequest


@frozen
class ApproveGuardianDeniedAction(Op):
    """Overrule the guardian's denial, for one try of that action."""

    event: Assessment


@frozen
class RunUserShellCommand(Op):
    """Run a user's own command, with no sandbox and no approval."""

    command: str


@frozen
class CleanBackgroundTerminals(Op):
    """Stop every background terminal."""


@frozen
class RefreshMcpServers(Op):
    """Reconnect to each MCP server."""


@frozen
class ReloadUserConfig(Op):
    """Read the rules, hooks, MCP servers, AGENTS.md and skills again."""


@frozen
class RealtimeConversationStart(Op):
    """Start a conversation, in place of any other."""

    output_modality: Literal["text", "audio"]
    model: str | None = None
    voice: str | None = None
    prompt: str | None = None
    realtime_session_id: str | None = None


@frozen
class AudioFrame:
    """`data` is PCM16 in base64."""

    data: str
    sample_rate: int
    num_channels: int
    samples_per_channel: int | None = None
    item_id: str | None = None


@frozen
class RealtimeConversationAudio(Op):
    """Send a piece of the user's speech."""

    frame: AudioFrame


@frozen
class RealtimeConversationText(Op):
    """Add a message to the conversation, and ask for no reply."""

    text: str
    role: Literal["user", "developer", "assistant"] = "user"


@frozen
class RealtimeConversationSpeech(Op):
    """Give the voice model something to tell the user."""

    text: str


@frozen
class RealtimeConversationClose(Op):
    """End the conversation. A running turn goes on."""


@frozen
class RealtimeConversationListVoices(Op):
    """Ask for a `RealtimeConversationListVoicesResponse`."""


REALTIME_OPS = (
    RealtimeConversationStart,
    RealtimeConversationAudio,
    RealtimeConversationText,
    RealtimeConversationSpeech,
    RealtimeConversationClose,
    RealtimeConversationListVoices,
)


@frozen
class TurnLocals:
    """What a turn takes from its caller that no store can hold."""

    context: object = None
    check_output: Callable[[str], object] | None = None


@frozen
class Submission:
    """An Op in a thread's queue. `reply` is called once, with a result or an exception."""

    id: str
    op: Op
    trace: TraceCarrier | None = None
    parent_turn_id: str | None = None
    root_turn_id: str | None = None
    reply: Callable[[object], None] | None = field(
        default=None, eq=False, repr=False, metadata=LOCAL
    )
    locals: TurnLocals = field(default=TurnLocals(), eq=False, repr=False, metadata=LOCAL)
