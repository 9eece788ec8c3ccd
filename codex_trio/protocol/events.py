"""Events: what a thread tells its readers."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from attrs import field

from .answers import Permissions
from .data import frozen
from .errors import ErrorInfo, TurnError
from .inputs import Input
from .items import Phase, ResponseItem
from .review import Assessment, ReviewOutput, ReviewTarget
from .settings import ApprovalPolicy, ModeKind, Settings
from .tagged import Json, JsonObject, Tagged, wire_name
from .turns import ROOT_PATH, AbortReason, TurnItem
from .usage import Usage


class EventMsg(Tagged):
    """The base of every event's message."""

    __slots__ = ()


@frozen
class Event:
    """`id` is the id of the turn, or else of the submission, that the message belongs to."""

    id: str
    msg: EventMsg


# The thread


@frozen
class SessionConfigured(EventMsg):
    """The first event of each subscription."""

    session_id: str
    thread_id: str
    model: str
    cwd: str
    approval_policy: ApprovalPolicy


@frozen
class ThreadSettingsApplied(EventMsg):
    """The settings after an update. They apply from the next turn on."""

    thread_settings: Settings


@frozen
class ThreadRolledBack(EventMsg):
    """The last `num_turns` turns were taken back."""

    num_turns: int


@frozen
class ShutdownComplete(EventMsg):
    """The last event of a thread that was shut down or suspended."""


@frozen
class Error(EventMsg):
    """An Op or a turn failed. The thread stays usable."""

    message: str
    codex_error_info: ErrorInfo | None = None


@frozen
class Warning(EventMsg):
    """Something went wrong, and the work goes on."""

    message: str


# The turn


@frozen
class TurnStarted(EventMsg):
    """A turn began, or was recovered."""

    tag = "task_started"
    turn_id: str
    trace_id: str | None = None
    started_at: int | None = None
    model_context_window: int | None = None
    collaboration_mode_kind: ModeKind = "default"


@frozen(kw_only=True)
class TerminalEvent(EventMsg):
    """The one ending of a turn. `undelivered` is accepted input that the model never saw."""

    tag = ""
    turn_id: str
    undelivered: tuple[Input, ...] = ()
    started_at: int | None = None
    completed_at: int | None = None
    duration_ms: int | None = None


@frozen(kw_only=True)
class TurnComplete(TerminalEvent):
    """The turn ran to its end: with an `error`, it failed."""

    tag = "task_complete"
    last_agent_message: str | None = None
    error: TurnError | None = None
    time_to_first_token_ms: int | None = None


@frozen(kw_only=True)
class TurnAborted(TerminalEvent):
    """`stragglers` names code that ignored cancellation and is still running."""

    reason: AbortReason
    stragglers: tuple[str, ...] = ()


EventMsg.variants |= {"turn_started": TurnStarted, "turn_complete": TurnComplete}


@frozen
class StreamError(EventMsg):
    """A model request will be retried. Drop what was streamed for `dropped_item_ids`."""

    message: str
    codex_error_info: ErrorInfo | None = None
    additional_details: str | None = None
    dropped_item_ids: tuple[str, ...] = ()


@frozen
class TokenUsageInfo:
    """What the thread has spent in all, and on its last request."""

    total_token_usage: Usage
    last_token_usage: Usage
    model_context_window: int | None = None


@frozen
class TokenCount(EventMsg):
    """The thread's usage has changed."""

    info: TokenUsageInfo | None = None
    rate_limits: JsonObject | None = None


# Items


@frozen
class ItemStarted(EventMsg):
    """There is a new item to show."""

    thread_id: str
    turn_id: str
    item: TurnItem
    started_at_ms: int


@frozen
class ItemCompleted(EventMsg):
    """An item in its final form. It replaces what was shown for that id."""

    thread_id: str
    turn_id: str
    item: TurnItem
    completed_at_ms: int


@frozen
class RawResponseItem(EventMsg):
    """An item entered history."""

    item: ResponseItem


@frozen
class UserMessage(EventMsg):
    """A user's message entered history, so the model will see it."""

    message: str
    client_id: str | None = None


@frozen
class AgentMessage(EventMsg):
    """A whole message from the model."""

    message: str
    phase: Phase | None = None


@frozen
class TextDelta(EventMsg):
    """More text for an item. A reader that lags gets adjacent ones merged."""

    tag = ""
    thread_id: str
    turn_id: str
    item_id: str
    delta: str


@frozen
class AgentMessageContentDelta(TextDelta):
    """More text of the model's message."""


@frozen
class ReasoningContentDelta(TextDelta):
    """More of the summary of the model's reasoning."""


@frozen
class ReasoningRawContentDelta(TextDelta):
    """More of the model's reasoning itself."""


@frozen
class ToolProgress(EventMsg):
    """A running call reported its progress."""

    call_id: str
    turn_id: str
    message: str


# Requests


@frozen(kw_only=True)
class Request(EventMsg):
    """A question for the client: see `Thread.answer`. The thread fills in these fields.

    `agent` is the path of the thread that asks, which may be a sub-agent.
    """

    tag = ""
    id: str = field(default="", metadata=wire_name("approval_id"))
    call_id: str = ""
    turn_id: str = ""
    agent: str = ROOT_PATH


@frozen
class ToolApprovalRequest(Request):
    """May this tool run with these arguments? Answer with a `Decision`."""

    tool: str
    arguments: Json


@frozen
class ExecApprovalRequest(Request):
    """May this command run? Answer with a `Decision`."""

    command: tuple[str, ...]
    cwd: str
    reason: str | None = None
    proposed_execpolicy_amendment: tuple[str, ...] | None = None
    #: Whether a yes would run it in the sandbox.
    sandboxed: bool = False


@frozen
class ApplyPatchApprovalRequest(Request):
    """May this patch be applied? Answer with a `Decision`."""

    changes: Mapping[str, JsonObject]
    reason: str | None = None
    grant_root: str | None = None


ApprovalRequest: TypeAlias = ToolApprovalRequest | ExecApprovalRequest | ApplyPatchApprovalRequest


@frozen
class Option:
    """One answer that the user can choose."""

    label: str
    description: str = ""


@frozen
class Question:
    """A multiple-choice question for the user."""

    id: str
    question: str
    header: str = ""
    options: tuple[Option, ...] = ()


@frozen
class RequestUserInput(Request):
    """The model has questions. Answer with `UserAnswers`."""

    questions: tuple[Question, ...]


@frozen
class RequestPermissions(Request):
    """The model asks for a wider sandbox. Answer with a `PermissionGrant`."""

    permissions: Permissions
    reason: str | None = None
    cwd: str | None = None


@frozen
class DynamicToolCallRequest(Request):
    """The client is to run this call. Answer with a `DynamicToolResult`."""

    tool: str
    arguments: Json
    namespace: str | None = None
    call_id: str = field(default="", kw_only=True, metadata=wire_name("callId"))
    turn_id: str = field(default="", kw_only=True, metadata=wire_name("turnId"))


@frozen
class ElicitationRequest(Request):
    """An MCP server has a question. Answer with `Elicited`."""

    server_name: str
    request_id: str | int = field(metadata=wire_name("id"))
    request: JsonObject


@frozen
class RequestAnswered(EventMsg):
    """The request is closed. `by` is whoever the answer named."""

    request_id: str
    turn_id: str
    by: str | None = None


@frozen
class RequestWithdrawn(EventMsg):
    """The request died unanswered, with its call or its turn."""

    request_id: str
    turn_id: str


@frozen
class DynamicToolCallResponse(EventMsg):
    """How a call that the client ran has ended."""

    call_id: str
    turn_id: str
    content_items: tuple[JsonObject, ...]
    success: bool
    error: str | None = None


# Commands


@frozen
class ExecCommandBegin(EventMsg):
    """A command is starting. One `ExecCommandEnd` follows."""

    call_id: str
    turn_id: str
    command: tuple[str, ...]
    cwd: str
    source: Literal["agent", "user_shell"]


@frozen
class ExecCommandOutputDelta(EventMsg):
    """More of a command's output. A chunk can end inside a character."""

    call_id: str
    stream: Literal["stdout", "stderr"]
    chunk: bytes


@frozen
class TerminalInteraction(EventMsg):
    """The model typed into the background terminal that `call_id` started."""

    call_id: str
    process_id: str
    stdin: str


ExecEnding: TypeAlias = Literal["exited", "stopped", "timed_out", "not_started", "lost"]


@frozen
class ExecCommandEnd(EventMsg):
    """The command's whole tree is gone. `exit_code` is -1 if it did not exit by itself."""

    call_id: str
    turn_id: str
    command: tuple[str, ...]
    cwd: str
    source: Literal["agent", "user_shell"]
    aggregated_output: str
    exit_code: int
    duration: float
    status: Literal["completed", "failed", "declined"]
    ending: ExecEnding = "exited"
    #: Its session ID, if it had become a background terminal.
    process_id: str | None = None


# Patches, plans and images


@frozen
class PatchApplyBegin(EventMsg):
    """`auto_approved` is false if the patch needed a yes, given now or for the session."""

    call_id: str
    turn_id: str
    auto_approved: bool
    changes: Mapping[str, JsonObject]


@frozen
class PatchApplyEnd(EventMsg):
    """The patch was written, or failed and was undone."""

    call_id: str
    turn_id: str
    stdout: str
    stderr: str
    success: bool
    changes: Mapping[str, JsonObject]
    status: Literal["completed", "failed", "declined"]


@frozen
class TurnDiff(EventMsg):
    """What the turn's patches have changed so far. It replaces the turn's earlier ones."""

    unified_diff: str


@frozen
class PlanStep:
    """One step of a plan."""

    step: str
    status: Literal["pending", "in_progress", "completed"]


@frozen
class PlanUpdate(EventMsg):
    """The model's whole plan, in place of its earlier one."""

    plan: tuple[PlanStep, ...]
    explanation: str | None = None


@frozen
class ViewImageToolCall(EventMsg):
    """The model was shown the image at `path`."""

    call_id: str
    path: str


# Command hooks

HookStatus: TypeAlias = Literal["running", "completed", "failed", "blocked", "stopped"]


@frozen
class HookEntry:
    """Something that a command hook said."""

    kind: Literal["warning", "stop", "feedback", "context", "error"]
    text: str


@frozen(kw_only=True)
class HookRun:
    """One run of a command hook. Its times are in seconds since the Unix epoch."""

    id: str
    event_name: str
    execution_mode: Literal["sync", "async"]
    source_path: str
    status: HookStatus
    started_at: int
    status_message: str | None = None
    completed_at: int | None = None
    duration_ms: int | None = None
    entries: tuple[HookEntry, ...] = ()


@frozen
class HookStarted(EventMsg):
    """A command hook began to run."""

    run: HookRun
    turn_id: str | None = None


@frozen
class HookCompleted(EventMsg):
    """A command hook has ended; `run.status` says how."""

    run: HookRun
    turn_id: str | None = None


# MCP


@frozen
class McpInvocation:
    """`tool` is the server's own name for it."""

    server: str
    tool: str
    arguments: JsonObject


@frozen
class McpToolCallBegin(EventMsg):
    """A call to an MCP server is starting."""

    call_id: str
    turn_id: str
    invocation: McpInvocation


@frozen
class McpToolCallEnd(EventMsg):
    """`result` is `{"Ok": the server's result}`, which may have `isError`, or `{"Err": why}`."""

    call_id: str
    turn_id: str
    invocation: McpInvocation
    duration: float
    result: JsonObject


@frozen
class McpStatus:
    """Where a server stands, and why if it failed."""

    state: Literal["starting", "ready", "failed", "cancelled"]
    error: str | None = None


@frozen
class McpStartupUpdate(EventMsg):
    """Also sent when a server that was ready is lost, and when it is started again."""

    server: str
    status: McpStatus


@frozen
class McpFailure:
    """A server that did not start, and why."""

    server: str
    error: str


@frozen
class McpStartupComplete(EventMsg):
    """No server is starting any more."""

    ready: tuple[str, ...]
    failed: tuple[McpFailure, ...]
    cancelled: tuple[str, ...]


# Compaction, review, guardian and realtime


@frozen
class ContextCompacted(EventMsg):
    """History was replaced by a summary."""


@frozen
class AgentEvent(EventMsg):
    """An event of a thread below this one. `id` is the id that it had there."""

    agent: str
    thread_id: str
    id: str
    msg: EventMsg


@frozen
class EnteredReviewMode(EventMsg):
    """A review began."""

    target: ReviewTarget
    user_facing_hint: str | None = None


@frozen
class ExitedReviewMode(EventMsg):
    """A review has ended. One that was stopped, or failed, has no output."""

    review_output: ReviewOutput | None = None


@frozen
class GuardianAssessment(EventMsg, Assessment):
    """The guardian took up an action, or has judged it."""


@frozen
class GuardianWarning(EventMsg):
    """The guardian has denied so much that the turn is interrupted."""

    message: str


@frozen
class RealtimeConversationStarted(EventMsg):
    """The conversation's socket is open."""

    realtime_session_id: str | None = None
    version: str = "v2"


@frozen
class RealtimeConversationRealtime(EventMsg):
    """The realtime service sent something. The one key of `payload` says what."""

    payload: JsonObject


@frozen
class RealtimeConversationClosed(EventMsg):
    """The last event of a conversation."""

    reason: Literal["requested", "transport_closed", "error"] | None = None


@frozen
class RealtimeConversationListVoicesResponse(EventMsg):
    """The answer to `RealtimeConversationListVoices`."""

    voices: JsonObject
