"""A thread's requests as requests to the client, and the client's results as answers."""

import json
from typing import Any, Literal

import msgspec

from .. import Abort, Approve, ApproveForSession, Deny, answers, events
from .calls import command_line
from .params import Params
from .wire import Json

_DECISIONS: dict[str, answers.Decision] = {
    "accept": Approve(),
    "acceptForSession": ApproveForSession(),
    "decline": Deny(),
    "cancel": Abort(),
}


def question(request: events.Request, now_ms: int) -> tuple[str, Json]:
    """The method, and its params but for the ids of the thread and the turn."""
    about = {"itemId": request.call_id, "startedAtMs": now_ms}
    match request:
        case events.ExecApprovalRequest(argv, cwd, reason, prefix):
            rule = [{"acceptWithExecpolicyAmendment": {"execpolicy_amendment": prefix}}]
            choices = ["accept", "acceptForSession", *(rule if prefix else ()), "decline", "cancel"]
            return "item/commandExecution/requestApproval", {
                **about,
                **command_line(argv, cwd),
                "kind": "command",
                "reason": reason,
                "proposedExecpolicyAmendment": prefix,
                "availableDecisions": choices,
            }
        case events.ApplyPatchApprovalRequest(_, reason, root):
            return "item/fileChange/requestApproval", {**about, "reason": reason, "grantRoot": root}
        case events.RequestUserInput(questions):
            shown = [msgspec.to_builtins(one) | {"isOther": True} for one in questions]
            params = {"itemId": request.call_id, "questions": shown, "isBlocking": True}
            return "item/tool/requestUserInput", params
        case events.RequestPermissions(wanted, reason, cwd):
            permissions = {"network": wanted.network, "fileSystem": wanted.file_system}
            params = {**about, "permissions": permissions, "reason": reason, "cwd": cwd}
            return "item/permissions/requestApproval", params
        case events.DynamicToolCallRequest(tool, arguments, namespace):
            params = {"tool": tool, "namespace": namespace, "arguments": arguments}
            return "item/tool/call", {"callId": request.call_id, **params}
        case events.ElicitationRequest(server, _, asked):
            params = {_ELICITED.get(name, name): value for name, value in asked.items()}
            return "mcpServer/elicitation/request", params | {"serverName": server}
        case events.ToolApprovalRequest(tool, arguments):
            # The protocol has no request for just any tool. A form with no fields is a yes or no.
            return "mcpServer/elicitation/request", {
                "serverName": "codex-trio",
                "mode": "form",
                "message": f"Allow {tool} with {json.dumps(arguments)}?",
                "requestedSchema": {"type": "object", "properties": {}},
            }
    raise ValueError(f"the protocol cannot ask {request.tag}")


_ELICITED = {"requested_schema": "requestedSchema", "elicitation_id": "elicitationId"}


class _Prefix(msgspec.Struct):
    execpolicy_amendment: tuple[str, ...]


class _WithRule(Params):
    accept_with_execpolicy_amendment: _Prefix


class _Decided(Params):
    decision: Literal["accept", "acceptForSession", "decline", "cancel"] | _WithRule


class _Network(Params):
    enabled: bool | None = None


class _Files(Params):
    read: tuple[str, ...] | None = None
    write: tuple[str, ...] | None = None


class _Permissions(Params):
    network: _Network | None = None
    file_system: _Files | None = None


class _Granted(Params):
    permissions: _Permissions
    scope: Literal["turn", "session"] = "turn"
    strict_auto_review: bool | None = None


class _Called(Params):
    content_items: tuple[Json, ...]
    success: bool


class _Elicited(Params):
    action: answers.ElicitationAction
    content: Json | None = None
    meta: Json | None = msgspec.field(default=None, name="_meta")


def answer(request: events.Request, result: Any) -> answers.Answer:
    """Raises `msgspec.ValidationError` if `result` does not answer such a request."""
    match request:
        case events.RequestUserInput():
            return msgspec.convert(result, answers.UserAnswers)
        case events.RequestPermissions():
            return _grant(msgspec.convert(result, _Granted))
        case events.DynamicToolCallRequest():
            called = msgspec.convert(result, _Called)
            return answers.DynamicToolResult(called.content_items, called.success)
        case events.ElicitationRequest():
            elicited = msgspec.convert(result, _Elicited)
            return answers.Elicited(elicited.action, elicited.content, elicited.meta)
        case events.ToolApprovalRequest():
            return Approve() if msgspec.convert(result, _Elicited).action == "accept" else Deny()
    if isinstance(decision := msgspec.convert(result, _Decided).decision, str):
        return _DECISIONS[decision]
    return answers.ApproveWithRule(decision.accept_with_execpolicy_amendment.execpolicy_amendment)


def _grant(granted: _Granted) -> answers.PermissionGrant:
    network = granted.permissions.network or _Network()
    files = granted.permissions.file_system or _Files()
    permissions = answers.Permissions(
        answers.NetworkPermissions(bool(network.enabled)),
        answers.FilePermissions(files.read or (), files.write or ()),
    )
    return answers.PermissionGrant(permissions, granted.scope, bool(granted.strict_auto_review))
