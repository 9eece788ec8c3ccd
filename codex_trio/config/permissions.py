"""What the keys let the model do."""

from typing import Literal

from ..policy import EnvironmentPolicy
from ..protocol.errors import ConfigError
from ..protocol.settings import ApprovalPolicy, ApprovalsReviewer, SandboxMode, SandboxPolicy
from .projects import Trust
from .requirements import PROFILE_MODES, REVIEWERS, Requirements, approval_policy_at
from .table import Name, Table

#: A feature that is switched off takes these tools away.
_FEATURE_TOOLS = {
    "shell_tool": ("exec_command", "write_stdin"),
    "request_permissions_tool": ("request_permissions",),
    "view_image": ("view_image",),
}


def approval_policy_of(keys: Table, trust: Trust | None, required: Requirements) -> ApprovalPolicy:
    if (chosen := approval_policy_at(keys, "approval_policy")) is not None:
        if problem := required.objection("approval_policy", chosen):
            raise keys.error("approval_policy", problem)
        return chosen
    default: ApprovalPolicy = "untrusted" if trust == "untrusted" else "on-request"
    if (problem := required.objection("approval_policy", default)) is None:
        return default
    allowed: list[ApprovalPolicy] = required.allowed("approval_policy")
    if not allowed:
        raise ConfigError(f"approval_policy: {problem}")
    # Where the default is ruled out, the one that asks most.
    return min(allowed, key=lambda policy: (policy != "untrusted", policy == "never"))


def approvals_reviewer_of(keys: Table, required: Requirements) -> ApprovalsReviewer:
    key = "approvals_reviewer"
    if name := keys.get(key, Literal["user", "auto_review", "guardian_subagent"]):
        if problem := required.objection(key, REVIEWERS[name]):
            raise keys.error(key, problem)
        return REVIEWERS[name]
    for reviewer in REVIEWERS.values():
        if not required.objection(key, reviewer):
            return reviewer
    raise ConfigError(f"{key}: {required.objection(key, 'user')}")


def sandbox_of(keys: Table, trust: Trust | None, required: Requirements) -> SandboxPolicy:
    key, mode = _chosen_mode(keys)
    if mode is None:
        may_write = trust is not None and not required.objection("sandbox_mode", "workspace-write")
        mode = "workspace-write" if may_write else "read-only"
        if problem := required.objection("sandbox_mode", mode):
            raise ConfigError(f"sandbox_mode: the default {problem}")
    elif problem := required.objection("sandbox_mode", mode):
        raise keys.error(key, problem)

    table = keys.table("sandbox_workspace_write")
    roots = table.get("writable_roots", list[Name], [])
    writing = SandboxPolicy(
        "workspace-write",
        tuple(str(table.place("writable_roots", root)) for root in roots),
        network_access=table.get("network_access", bool, False),
        exclude_slash_tmp=table.get("exclude_slash_tmp", bool, False),
        exclude_tmpdir_env_var=table.get("exclude_tmpdir_env_var", bool, False),
    )
    table.refuse_unread()
    return writing if mode == "workspace-write" else SandboxPolicy(mode)


def _chosen_mode(keys: Table) -> tuple[str, SandboxMode | None]:
    """Two keys can choose it. The higher layer wins, and within a layer the stricter mode."""
    modes: dict[str, SandboxMode] = {}
    fix = f"set default_permissions to one of {', '.join(PROFILE_MODES)}"
    if (profile := keys.get("default_permissions", Name)) in PROFILE_MODES:
        modes["default_permissions"] = PROFILE_MODES[profile]
    elif profile is not None:
        raise keys.unsafe("default_permissions", "named permission profiles", fix)
    elif keys.data.get("permissions"):
        raise keys.unsafe("permissions", "permission profiles, deny lists or network rules", fix)
    kind = Literal["read-only", "workspace-write", "danger-full-access"]
    if mode := keys.get("sandbox_mode", kind):
        modes["sandbox_mode"] = mode

    def rank(key: str) -> tuple[int, int]:
        return keys.layers.index(keys.origin(key)), -list(PROFILE_MODES.values()).index(modes[key])

    key = max(modes, key=rank, default="sandbox_mode")
    return key, modes.get(key)


def environment_of(keys: Table) -> EnvironmentPolicy:
    table = keys.table("shell_environment_policy")
    filters = table.values("filters", Literal["include", "exclude"])

    def patterns(key: str, action: str) -> tuple[str, ...]:
        return (*table.get(key, list[str], []), *(p for p in filters if filters[p] == action))

    variables = table.values("set", str)
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value:
            raise table.table("set").error(name, "cannot be an environment variable")
    policy = EnvironmentPolicy(
        inherit=table.get("inherit", Literal["all", "core", "none"], "core"),
        exclude=patterns("exclude", "exclude"),
        set=variables,
        include_only=patterns("include_only", "include"),
        ignore_default_excludes=table.get("ignore_default_excludes", bool, False),
    )
    table.accept("experimental_use_profile")
    table.refuse_unread()
    return policy


def tools_switched_off(keys: Table) -> set[str]:
    features = keys.table("features")
    off = [tools for name, tools in _FEATURE_TOOLS.items() if not features.get(name, bool, True)]
    if not keys.table("tools").get("view_image", bool, True):
        off.append(("view_image",))
    return {name for tools in off for name in tools}
