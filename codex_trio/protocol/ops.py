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
    request: TurnInputRequest
    mode: TurnInputMode = StartOrSteer()


@frozen
class Interrupt(Op):
    """Stop the running or unfinished turn; with `expected_turn_id`, only if it is that one."""

    expected_turn_id: str | None = None


@frozen
class Shutdown(Op):
    pass


@frozen
class ThreadSettings(Op):
    thread_settings: ThreadSettingsOverrides


@frozen
class InterAgentCommunication(Op):
    communication: Mail


@frozen(kw_only=True)
class AnswerOp(Op):
    """An answer. With `expected_request_id` it does nothing unless that request is open."""

    tag = ""
    by: str | None = None
    expected_request_id: str | None = None


@frozen
class ExecApproval(AnswerOp):
    id: str
    decision: Decision
    turn_id: str | None = None


@frozen
class PatchApproval(AnswerOp):
    id: str
    decision: Decision


@frozen
class UserInputAnswer(AnswerOp):
    """`id` is the turn's id."""

    id: str
    response: UserAnswers


@frozen
class RequestPermissionsResponse(AnswerOp):
    id: str
    response: PermissionGrant


@frozen
class DynamicToolResponse(AnswerOp):
    id: str
    response: DynamicToolResult


@frozen
class ResolveElicitation(AnswerOp):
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
    pass


@frozen
class Compact(Op):
    pass


@frozen
class ThreadRollback(Op):
    num_turns: int


@frozen
class SetThreadMemoryMode(Op):
    mode: MemoryMode


@frozen
class Review(Op):
    review_request: ReviewRequest


@frozen
class ApproveGuardianDeniedAction(Op):
    event: Assessment


@frozen
class RunUserShellCommand(Op):
    command: str


@frozen
class CleanBackgroundTerminals(Op):
    pass


@frozen
class RefreshMcpServers(Op):
    pass


@frozen
class ReloadUserConfig(Op):
    pass


@frozen
class RealtimeConversationStart(Op):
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
    frame: AudioFrame


@frozen
class RealtimeConversationText(Op):
    text: str
    role: Literal["user", "developer", "assistant"] = "user"


@frozen
class RealtimeConversationSpeech(Op):
    text: str


@frozen
class RealtimeConversationClose(Op):
    pass


@frozen
class RealtimeConversationListVoices(Op):
    pass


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
