"""From the protocol's data to the model's actions, which keep only what the rules look at."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import msgspec

from ..protocol import answers, events, inputs, ops, trace, turns
from ..protocol.errors import InvalidRequest
from ..protocol.items import Message
from ..protocol.settings import (
    NO_OVERRIDES,
    CollaborationMode,
    ModeSettings,
    SandboxPolicy,
    Settings,
    ThreadSettingsOverrides,
)
from ..protocol.tagged import Json
from .model.state import (
    OK,
    Action,
    Call,
    Ending,
    Forbidden,
    Input,
    Left,
    Op,
    Patch,
    Reply,
    Request,
    Stored,
)

_SOME_SETTINGS = Settings(
    cwd="/",
    approval_policy="never",
    sandbox_policy=SandboxPolicy("read-only"),
    collaboration_mode=CollaborationMode("default", ModeSettings("any")),
)
_PLAIN_OPS: Mapping[type, str] = {
    ops.Shutdown: "shutdown",
    ops.SuspendTurnAndShutdown: "suspend",
    ops.Compact: "compact",
    ops.Review: "review",
    ops.RunUserShellCommand: "user_shell",
    ops.UnknownOp: "unknown",
}
_DECISIONS: Mapping[type, Any] = {
    answers.Approve: "yes",
    answers.ApproveWithRule: "yes",
    answers.ApproveMcpTool: "always",
    answers.ApproveForSession: "always",
    answers.Abort: "abort",
}


def observe(entry: trace.TraceEntry) -> Action | None:
    """The action that an entry shows, if any."""
    return _ENTRIES[type(entry)](entry)


def abstract_op(op: ops.Op, id: str, slot: bool | None = True) -> Op:
    match op:
        case ops.TurnInput(request, mode):
            input = request.input
            return Op(
                mode.tag,
                id,
                slot,
                input=None if _is_empty(input) else abstract_input(input),
                client_id=getattr(input, "client_id", None),
                content=getattr(input, "content", None),
                target=getattr(mode, "expected_turn_id", None),
                schema=_canonical(request.start.final_output_json_schema),
                patch=_patch(request.thread_settings),
            )
        case ops.Interrupt(expected):
            return Op("interrupt", id, slot, target=expected)
        case ops.InterAgentCommunication(mail):
            return Op("mail", id, slot, abstract_input(mail))
        case ops.ThreadSettings(overrides):
            return Op("settings", id, slot, patch=_patch(overrides) or Patch())
        case ops.AnswerOp():
            return _answer(op, Op("answer", id, slot, target=op.expected_request_id))
        case ops.RecoverTurn(thread_settings=overrides):
            target = "unfinished" if op.only_if_unfinished else None
            return Op("recover", id, slot, target=target, patch=_patch(overrides))
        case ops.ThreadRollback(num_turns):
            return Op("rollback", id, slot, content=max(num_turns, 0))
    return Op(_PLAIN_OPS.get(type(op), "other"), id, slot)


def abstract_input(input: inputs.Input) -> Input:
    match input:
        case inputs.UserInput():
            return Input("user", input.text, input.client_id)
        case inputs.Mail():
            return Input("trigger_mail" if input.trigger_turn else "mail", input.content)
    return Input("item", getattr(getattr(input, "item", None), "text", ""))


def abstract_found(found: trace.Found) -> Stored:
    mailbox = tuple(map(abstract_input, found.mailbox))
    if (turn := found.last_turn) is None:
        return Stored(None, mailbox)
    pending = tuple(
        abstract_input(input)
        for input in turn.pending
        if isinstance(input, inputs.UserInput) and not input.is_empty
    )
    schema = _canonical(turn.output_schema)
    return Stored(Left(turn.id, turn.kind, (turn.model,), schema, pending, turn.ended), mailbox)


def _is_empty(input: inputs.Input) -> bool:
    return isinstance(input, inputs.UserInput) and input.is_empty


def _patch(overrides: ThreadSettingsOverrides) -> Patch | None:
    if overrides is NO_OVERRIDES or overrides == NO_OVERRIDES:
        return None
    try:
        _SOME_SETTINGS.patched(overrides)
    except InvalidRequest:
        return Patch(valid=False)
    if mode := overrides.collaboration_mode:
        return Patch(model=mode.settings.model, plan=mode.mode == "plan")
    return Patch(model=overrides.model)


def _answer(op: ops.AnswerOp, answer: Op) -> Op:
    """WAIT-5 and WAIT-11: each kind of answer has its own table of waiters, and its own key."""
    if isinstance(op, ops.ExecApproval | ops.PatchApproval):
        rule = getattr(op.decision, "rule", None)
        allowed = rule is not None and rule.action == "allow"
        decision: Any = "yes" if allowed else _DECISIONS.get(type(op.decision), "no")
        return answer._replace(kind="approval", key=("approval", op.id), decision=decision)
    if isinstance(op, ops.ResolveElicitation):
        return answer._replace(kind="elicitation", key=(op.tag, op.server_name, op.request_id))
    return answer._replace(key=(op.tag, getattr(op, "id", None)))


def _asked(_: str, request: events.Request) -> Action | None:
    id = request.id or request.call_id
    key: Hashable
    match request:
        case events.ElicitationRequest(turn_id=""):
            return None  # It has no turn, and goes straight to the MCP runtime (WAIT-8).
        case events.ElicitationRequest():
            key = (ops.ResolveElicitation.tag, request.server_name, request.request_id)
        case events.RequestUserInput():
            key = (ops.UserInputAnswer.tag, request.turn_id)
        case events.RequestPermissions():
            key = (ops.RequestPermissionsResponse.tag, request.call_id)
        case events.DynamicToolCallRequest():
            key = (ops.DynamicToolResponse.tag, request.call_id)
        case _:
            key = ("approval", id)
    whole_tool = type(request) is not events.ToolApprovalRequest
    return Action("asked", request.turn_id, Request(id, request.call_id, key, whole_tool))


def _request_closed(kind: str, _: str, msg: events.RequestWithdrawn) -> Action | None:
    return Action(kind, msg.turn_id, msg.request_id) if msg.turn_id else None


def _canonical(data: Json) -> bytes | None:
    return None if data is None else msgspec.json.encode(data, order="sorted")


def _reply(entry: trace.Replied) -> Reply:
    result = entry.result
    if entry.error:
        return (entry.error,)
    if isinstance(result, bool):
        return ("true",) if result else ("false",)
    if not isinstance(result, dict) or "type" not in result:
        return OK
    if "turn_id" in result:
        return (str(result["type"]), str(result["turn_id"]))
    reason = result.get("reason", result["type"])
    if isinstance(reason, dict) and len(reason) == 1:
        [(tag, fields)] = reason.items()
        if isinstance(fields, dict):
            details = [fields[key] for key in ("expected", "actual", "turn_kind") if key in fields]
            return (tag, *map(str, details))
    return (str(reason),)


def _item_started(_: str, msg: events.ItemStarted) -> Action:
    item = msg.item
    if isinstance(item, turns.CompactionItem):
        return Action("compaction", msg.turn_id, True)
    if not isinstance(item, turns.ToolCallItem):
        return Action("shown", msg.turn_id)
    try:
        arguments: Hashable = _canonical(msgspec.json.decode(item.arguments))
    except (ValueError, RecursionError):
        arguments = item.arguments
    return Action("called", msg.turn_id, Call(item.id, item.tool, arguments))


def _item_completed(_: str, msg: events.ItemCompleted) -> Action:
    item = msg.item
    if isinstance(item, turns.ToolCallItem):
        return Action("call_closed", msg.turn_id, (item.id, item.status))
    if isinstance(item, turns.UserMessageItem):
        return Action("delivered", msg.turn_id, Input("user", item.text, item.client_id))
    if isinstance(item, turns.MailItem):
        return Action("delivered", msg.turn_id, abstract_input(item.mail))
    if isinstance(item, turns.AgentMessageItem) and not item.partial:
        return Action("said", msg.turn_id, item.phase != "commentary" and bool(item.text.strip()))
    return Action("shown", msg.turn_id)


def _raw_item(id: str, msg: events.RawResponseItem) -> Action:
    item = msg.item
    if type(item) is Message and item.role != "assistant":
        return Action("noted", id, item.text)
    return Action("loose", id)


def _ended(id: str, msg: events.TurnComplete | events.TurnAborted) -> Action:
    if id != msg.turn_id:
        raise Forbidden("TASK-13", "a terminal event to carry its turn's id")
    undelivered = tuple(
        abstract_input(input)
        for input in msg.undelivered
        if not isinstance(input, inputs.ItemInput) and not _is_empty(input)
    )
    if isinstance(msg, events.TurnAborted):
        return Action("ended", id, Ending(msg.reason, undelivered, bool(msg.stragglers)))
    return Action("ended", id, Ending("failed" if msg.error else "completed", undelivered))


def _of_turn(_: str, msg: Any) -> Action:
    return Action("shown", msg.turn_id)


def _emitted(entry: trace.Emitted) -> Action | None:
    event = entry.event
    convert = _EVENTS.get(type(event.msg))
    return convert(event.id, event.msg) if convert else Action("shown")


#: A "loose" event has no turn id of its own. Its envelope's id may or may not be a turn's.
_EVENTS: Mapping[type, Callable[[str, Any], Action | None]] = {
    events.SessionConfigured: lambda _, msg: Action("configured", "", msg.model),
    events.ThreadSettingsApplied: lambda id, _: Action("applied", id),
    events.ThreadRolledBack: lambda id, _: Action("rolled_back", id),
    events.ShutdownComplete: lambda id, _: Action("shutdown_complete", id),
    events.Error: lambda id, _: Action("error", id),
    events.Warning: lambda id, _: Action("warning", id),
    events.TurnStarted: lambda id, msg: Action(
        "started", id, msg.collaboration_mode_kind == "plan"
    ),
    events.TurnComplete: _ended,
    events.TurnAborted: _ended,
    events.ItemStarted: _item_started,
    events.ItemCompleted: _item_completed,
    events.ContextCompacted: lambda id, _: Action("compaction", id, False),
    events.RawResponseItem: _raw_item,
    events.UserMessage: lambda id, msg: Action("echoed", id, msg.client_id),
    events.RequestAnswered: partial(_request_closed, "answered"),
    events.RequestWithdrawn: partial(_request_closed, "withdrawn"),
    events.EnteredReviewMode: lambda id, _: Action("review_entered", id),
    events.ExitedReviewMode: lambda id, _: Action("review_exited", id),
    **dict.fromkeys(events.Request.__subclasses__(), _asked),
    **dict.fromkeys([*events.TextDelta.__subclasses__(), events.ToolProgress], _of_turn),
    **dict.fromkeys(
        [events.AgentMessage, events.TokenCount, events.StreamError],
        lambda id, _: Action("loose", id),
    ),
}

_ENTRIES: Mapping[type, Callable[[Any], Action | None]] = {
    trace.Emitted: _emitted,
    trace.Opened: lambda entry: Action("open", "", entry.resumed),
    trace.Dispatched: lambda entry: Action(
        "dispatch",
        entry.submission.id,
        abstract_op(entry.submission.op, entry.submission.id, entry.submission.reply is not None),
    ),
    trace.Replied: lambda entry: Action("reply", entry.id, _reply(entry)),
    trace.ModelRequested: lambda entry: Action("model_requested", entry.turn_id, entry.model),
    trace.ModelEnded: lambda entry: Action("model_ended", entry.turn_id, entry.outcome),
    trace.ToolBegan: lambda entry: Action(
        "tool_began", entry.turn_id, (entry.call_id, entry.gated, entry.parallel)
    ),
    trace.Decided: lambda entry: Action("decided", entry.turn_id, (entry.call_id, entry.approved)),
    trace.ToolEnded: lambda entry: Action("tool_ended", entry.turn_id, entry.call_id),
    trace.FlushBegan: lambda _: Action("flush_began"),
    trace.FlushEnded: lambda entry: Action("flush_ended", "", entry.ok),
    trace.HookCalled: lambda entry: Action("hook", entry.turn_id or "", entry.hook),
    trace.Draining: lambda entry: Action("drain", "", entry.on),
    trace.StageBegan: lambda entry: Action("stage_began", "", entry.stage),
    trace.StageEnded: lambda entry: Action("stage_ended", "", entry.stage),
    trace.ClaimLost: lambda _: Action("die"),
    trace.Closed: lambda entry: Action("closed", "", not entry.end.unsaved),
}
