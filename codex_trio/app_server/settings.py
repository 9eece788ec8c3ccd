"""A thread's settings, to and from the protocol's spelling."""

import os
from typing import Any

import msgspec
from attrs import asdict

from .. import Granular, SandboxMode, SandboxPolicy, Settings
from . import params
from .wire import Json

_MODES: dict[str, SandboxMode] = {
    "readOnly": "read-only",
    "workspaceWrite": "workspace-write",
    "dangerFullAccess": "danger-full-access",
    "externalSandbox": "external-sandbox",
}
_TYPES = {mode: name for name, mode in _MODES.items()}


def chosen(given: params.SomeSettings) -> dict[str, Any]:
    """The settings that are given, but for the model, under the library's names."""
    policy, reviewer = given.approval_policy, given.approvals_reviewer
    settings = without_none(
        cwd=given.cwd and os.path.abspath(given.cwd),  # noqa: PTH100
        approval_policy=policy.granular if isinstance(policy, params.GranularPolicy) else policy,
        approvals_reviewer="auto_review" if reviewer == "guardian_subagent" else reviewer,
        personality=given.personality,
    )
    if given.service_tier is not msgspec.UNSET:  # Here, null clears the setting.
        settings["service_tier"] = given.service_tier
    return settings


def changes_in(given: params.SettingsUpdate) -> dict[str, Any]:
    """The fields of a `ThreadSettingsOverrides`."""
    return chosen(given) | without_none(
        model=given.model,
        sandbox_policy=given.sandbox_policy and _sandbox_in(given.sandbox_policy),
        effort=given.effort,
        summary=given.summary,
        collaboration_mode=given.collaboration_mode,
    )


def without_none(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _sandbox_in(given: params.Sandbox) -> SandboxPolicy:
    return SandboxPolicy(
        _MODES[given.type],
        given.writable_roots,
        given.network_access in (True, "enabled"),
        given.exclude_slash_tmp,
        given.exclude_tmpdir_env_var,
    )


def _sandbox_out(policy: SandboxPolicy) -> Json:
    shown: Json = {"type": _TYPES[policy.mode]}
    match policy.mode:
        case "read-only":
            shown["networkAccess"] = policy.network_access
        case "external-sandbox":
            shown["networkAccess"] = "enabled" if policy.network_access else "restricted"
        case "workspace-write":
            shown["writableRoots"] = policy.writable_roots
            shown["networkAccess"] = policy.network_access
            shown["excludeSlashTmp"] = policy.exclude_slash_tmp
            shown["excludeTmpdirEnvVar"] = policy.exclude_tmpdir_env_var
    return shown


def _common(settings: Settings, provider: str) -> Json:
    policy = settings.approval_policy
    return {
        "model": settings.model,
        "modelProvider": provider,
        "serviceTier": settings.service_tier,
        "cwd": settings.cwd,
        "approvalPolicy": {"granular": asdict(policy)} if isinstance(policy, Granular) else policy,
        "approvalsReviewer": settings.approvals_reviewer,
    }


def as_opened(settings: Settings, provider: str) -> Json:
    sandbox = _sandbox_out(settings.sandbox_policy)
    return _common(settings, provider) | {"sandbox": sandbox, "reasoningEffort": settings.effort}


def as_updated(settings: Settings, provider: str) -> Json:
    return _common(settings, provider) | {
        "sandboxPolicy": _sandbox_out(settings.sandbox_policy),
        "effort": settings.effort,
        "summary": settings.summary,
        "collaborationMode": asdict(settings.collaboration_mode),
        "personality": settings.personality,
    }
