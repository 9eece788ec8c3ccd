"""An administrator's limits on the settings."""

from collections.abc import Mapping
from typing import Any, Literal

from attrs import NOTHING, evolve, fields, frozen

from ..protocol.errors import InvalidRequest
from ..protocol.settings import ApprovalPolicy, ApprovalsReviewer, Granular, SandboxMode, Settings
from .layers import Stack
from .table import Layer, Table

#: The permission profiles that Codex has built in.
PROFILE_MODES: Mapping[str, SandboxMode] = {
    ":read-only": "read-only",
    ":workspace": "workspace-write",
    ":danger-full-access": "danger-full-access",
}

#: Who can answer approvals, under each of Codex's names.
REVIEWERS: Mapping[str, ApprovalsReviewer] = {
    "user": "user",
    "auto_review": "auto_review",
    "guardian_subagent": "auto_review",
}

#: These limit only what codex-trio does not have. Any other unknown requirement stops it.
_MOOT = (
    "allow_appshots",
    "allow_browser_and_computer_use",
    "allow_remote_control",
    "allowed_web_search_modes",
    "apps",
    "browser_use",
    "check_for_update_on_startup",
    "computer_use",
    "feedback",
    "in_app_browser",
    "marketplaces",
    "plugins",
    "windows",
)


@frozen
class Limit:
    field: str
    allowed: tuple[object, ...]
    source: str


@frozen
class Requirements:
    """A thread's `requirements=`. `pinned` are keys that go over every layer."""

    limits: tuple[Limit, ...]
    pinned: tuple[Layer, ...]
    guardian_policy: str

    def __call__(self, settings: Settings) -> None:
        for field, value in (
            ("approval_policy", settings.approval_policy),
            ("approvals_reviewer", settings.approvals_reviewer),
            ("sandbox_mode", settings.sandbox_policy.mode),
        ):
            if problem := self.objection(field, value):
                raise InvalidRequest(f"{field}: {problem}")

    def objection(self, field: str, value: object) -> str | None:
        for limit in self.limits:
            if limit.field == field and value not in limit.allowed:
                allowed = ", ".join(map(repr, limit.allowed)) or "nothing that codex-trio has"
                return f"{value!r} is not allowed; {limit.source} allows {allowed}"
        return None

    def allowed(self, field: str) -> list[Any]:
        listed = [value for limit in self.limits for value in limit.allowed if limit.field == field]
        return [value for value in listed if not self.objection(field, value)]


def requirements_of(stack: Stack) -> Requirements:
    keys = Table.of(*stack.required)
    limits = []

    def limit(field: str, key: str, allowed: list[Any], table: Table = keys) -> None:
        if key in table.data:
            limits.append(Limit(field, tuple(allowed), table.origin(key).source))

    key = "allowed_approval_policies"
    entries = [evolve(keys.origin(key), data={key: value}) for value in keys.get(key, list, [])]
    limit("approval_policy", key, [approval_policy_at(Table.of(own), key) for own in entries])
    key = "allowed_approvals_reviewers"
    limit("approvals_reviewer", key, [REVIEWERS.get(n, n) for n in keys.get(key, list[str], [])])
    key = "allowed_sandbox_modes"
    limit("sandbox_mode", key, keys.get(key, list[SandboxMode], []))
    key = "allowed_permission_profiles"
    profiles = keys.values(key, bool)
    limit("sandbox_mode", key, [mode for name, mode in PROFILE_MODES.items() if profiles.get(name)])

    # What the older managed_config.toml sets is also required.
    managed = Table.of(*stack.managed)
    key = "approval_policy"
    limit(key, key, [approval_policy_at(managed, key)], managed)
    key = "sandbox_mode"
    limit(key, key, list(dict.fromkeys(["read-only", managed.get(key, SandboxMode)])), managed)

    pinned: dict[str, Any] = {
        "features": keys.values("feature_requirements", bool) | keys.values("features", bool)
    }
    if keys.get("allow_login_shell", bool) is False:
        pinned["allow_login_shell"] = False
    policy = keys.get("guardian_policy_config", str, "").strip()
    keys.accept("allow_managed_hooks_only", "hooks")  # `hooks_of` reads these.
    keys.accept("mcp_servers")  # `mcp_servers_of` reads this.
    keys.accept(*_MOOT)
    for name, *_ in keys.unread():
        raise keys.unsafe(name, "this requirement", "ask your administrator")
    return Requirements(
        tuple(limits), tuple(evolve(own, data=pinned) for own in stack.required), policy
    )


def approval_policy_at(keys: Table, key: str) -> ApprovalPolicy | None:
    if not isinstance(keys.data.get(key), dict):
        name = keys.get(key, Literal["untrusted", "on-request", "on-failure", "never"])
        policy: ApprovalPolicy | None = "on-request" if name == "on-failure" else name
        return policy
    outer = keys.table(key)
    table = outer.table("granular")
    flags = {flag.name: table.get(flag.name, bool, flag.default) for flag in fields(Granular)}
    outer.refuse_unread()
    for name, value in flags.items():
        if value is NOTHING:
            raise keys.error(key, f"granular.{name} is missing")
    return Granular(**flags)
