"""Which Op answers which request, and what the asker then receives."""

from collections.abc import Hashable

from attrs import evolve

from ..protocol import events, ops
from ..protocol.answers import (
    Answer,
    Decision,
    Deny,
    DynamicToolResult,
    Elicited,
    FilePermissions,
    NetworkPermissions,
    PermissionGrant,
    Permissions,
    UserAnswers,
)
from ..protocol.errors import InvalidRequest


def key_of(message: events.Request | ops.AnswerOp) -> Hashable:
    """Equal for a request and its answer (WAIT-2, WAIT-5, WAIT-11)."""
    match message:
        case events.RequestUserInput():
            return "question", message.turn_id
        case ops.UserInputAnswer():
            return "question", message.id
        case events.ElicitationRequest() | ops.ResolveElicitation():
            return "elicitation", message.server_name, message.request_id
        case events.RequestPermissions():
            return "permissions", message.call_id
        case ops.RequestPermissionsResponse():
            return "permissions", message.id
        case events.DynamicToolCallRequest():
            return "dynamic tool", message.call_id
        case ops.DynamicToolResponse():
            return "dynamic tool", message.id
        case events.Request() | ops.ExecApproval() | ops.PatchApproval():
            return "approval", message.id
    raise InvalidRequest(f"{message.tag} answers no request")


def op_for(request: events.Request, answer: Answer) -> ops.AnswerOp:
    """The Op that gives `answer` to `request`. `Deny` declines a request of any kind."""
    match request, answer:
        case events.ToolApprovalRequest() | events.ExecApprovalRequest(), Decision() as decision:
            return ops.ExecApproval(request.id, decision, request.turn_id)
        case events.ApplyPatchApprovalRequest(), Decision() as decision:
            return ops.PatchApproval(request.id, decision)
        case events.RequestUserInput(), UserAnswers() as answers:
            return ops.UserInputAnswer(request.turn_id, answers)
        case events.RequestPermissions(), PermissionGrant() as grant:
            return ops.RequestPermissionsResponse(request.call_id, grant)
        case events.DynamicToolCallRequest(), DynamicToolResult() as result:
            return ops.DynamicToolResponse(request.call_id, result)
        case events.ElicitationRequest(server, request_id), Elicited(action, content, meta):
            return ops.ResolveElicitation(server, request_id, action, content, meta)
        case _, Deny(reason):
            return op_for(request, _refusal(request, reason))
    raise InvalidRequest(f"{answer!r} is not an answer to {type(request).__name__}")


def _refusal(request: events.Request, reason: str) -> Answer:
    match request:
        case events.RequestUserInput():
            return UserAnswers()
        case events.RequestPermissions():
            return PermissionGrant()
        case events.DynamicToolCallRequest():
            return DynamicToolResult(({"type": "inputText", "text": reason},), success=False)
        case events.ElicitationRequest():
            return Elicited("decline")
    raise InvalidRequest(f"no Op answers {type(request).__name__}")


def answer_type(request: events.Request) -> type[Answer]:
    return Decision if isinstance(request, events.ApprovalRequest) else type(_refusal(request, ""))


def answer_in(op: ops.AnswerOp, request: events.Request) -> Answer:
    match op, request:
        case ops.ExecApproval(_, decision) | ops.PatchApproval(_, decision), _:
            return decision
        case ops.UserInputAnswer(_, answers), _:
            return answers
        case ops.DynamicToolResponse(_, result), _:
            return result
        case ops.RequestPermissionsResponse(_, grant), events.RequestPermissions(asked):
            return _cut_down(grant, asked)
        case ops.ResolveElicitation() as resolved, _:
            return Elicited(resolved.decision, normalised(resolved).content, resolved.meta)
    raise InvalidRequest(f"{op.tag} does not answer {request.tag}")


def normalised(op: ops.ResolveElicitation) -> ops.ResolveElicitation:
    """An acceptance always has content, and nothing else has any (WAIT-9, WAIT-10)."""
    return evolve(op, content=(op.content or {}) if op.decision == "accept" else None)


def _cut_down(grant: PermissionGrant, asked: Permissions) -> PermissionGrant:
    """No more than was asked for (WAIT-17)."""
    if grant.scope == "session" and grant.strict_auto_review:
        return PermissionGrant()
    given = grant.permissions
    permissions = Permissions(
        NetworkPermissions(given.network.enabled and asked.network.enabled),
        FilePermissions(
            tuple(path for path in given.file_system.read if path in asked.file_system.read),
            tuple(path for path in given.file_system.write if path in asked.file_system.write),
        ),
    )
    return PermissionGrant(permissions, grant.scope, grant.strict_auto_review)
