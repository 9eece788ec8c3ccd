"""What a client can answer to a request."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from attrs import Factory, field

from .data import frozen
from .tagged import JsonObject, Tagged, wire_name


class Decision(Tagged):
    """The answer to an approval request: Codex's `ReviewDecision`."""

    __slots__ = ()
    external = True


@frozen
class Approve(Decision):
    """Run this call, once."""

    tag = "approved"


@frozen
class ApproveForSession(Decision):
    """Approve this call, and each identical one until the thread closes."""

    tag = "approved_for_session"


@frozen
class ApproveWithRule(Decision):
    """Approve this command, and store a rule that allows its prefix."""

    tag = "approved_execpolicy_amendment"
    prefix: tuple[str, ...] = field(metadata=wire_name("proposed_execpolicy_amendment"))


@frozen
class ApproveMcpTool(Decision):
    """Codex's lasting yes to an MCP tool. Here it stores nothing, and counts as `Approve`."""

    tag = "approved_mcp_policy_amendment"


@frozen
class NetworkRule:
    """Whether commands may reach `host`."""

    host: str
    action: Literal["allow", "deny"]


@frozen
class AmendNetworkPolicy(Decision):
    """Codex's lasting answer about a host. Here it stores nothing."""

    tag = "network_policy_amendment"
    rule: NetworkRule = field(metadata=wire_name("network_policy_amendment"))


@frozen
class Deny(Decision):
    """Do not run the call. The model is told `reason`, and the turn goes on."""

    tag = "denied"
    reason: str = field(default="", metadata=wire_name("rejection"))


@frozen
class TimedOut(Decision):
    """Do not run the call: nobody decided in time. The turn goes on."""


@frozen
class Abort(Decision):
    """Do not run the call, and interrupt the turn."""


@frozen
class QuestionAnswer:
    """What the user chose or wrote for one question."""

    answers: tuple[str, ...]


@frozen
class UserAnswers:
    """The answers to `RequestUserInput`, by question id."""

    answers: Mapping[str, QuestionAnswer] = Factory(dict)


@frozen
class NetworkPermissions:
    """Whether commands may use the network."""

    enabled: bool = False


@frozen
class FilePermissions:
    """Paths that commands may read, and paths that they may write."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()


@frozen
class Permissions:
    """Access beyond the sandbox."""

    network: NetworkPermissions = NetworkPermissions()
    file_system: FilePermissions = FilePermissions()


@frozen
class PermissionGrant:
    """The answer to `RequestPermissions`. The default grants nothing."""

    permissions: Permissions = Permissions()
    scope: Literal["turn", "session"] = "turn"
    strict_auto_review: bool = False


@frozen
class DynamicToolResult:
    """The answer to `DynamicToolCallRequest`."""

    content_items: tuple[JsonObject, ...] = field(metadata=wire_name("contentItems"))
    success: bool


ElicitationAction: TypeAlias = Literal["accept", "decline", "cancel"]


@frozen
class Elicited:
    """The answer to `ElicitationRequest`."""

    action: ElicitationAction
    content: JsonObject | None = None
    meta: JsonObject | None = None


Answer: TypeAlias = Decision | UserAnswers | PermissionGrant | DynamicToolResult | Elicited
