"""A thread's settings, and the patches that change them."""

import enum
from pathlib import PurePath
from typing import Literal, TypeAlias

from attrs import evolve, field, fields

from .data import frozen
from .errors import InvalidRequest
from .tagged import wire_name

PolicyName: TypeAlias = Literal["untrusted", "on-request", "never"]
ApprovalsReviewer: TypeAlias = Literal["user", "auto_review"]
SandboxMode: TypeAlias = Literal[
    "read-only", "workspace-write", "danger-full-access", "external-sandbox"
]
ModeKind: TypeAlias = Literal["default", "plan"]
ReasoningSummary: TypeAlias = Literal["auto", "concise", "detailed", "none"]


class Keep(enum.Enum):
    """Leaves a setting as it is, where `None` would clear it."""

    KEEP = enum.auto()


DEFAULT_MAX_STEPS = 1000
DEFAULT_CONTEXT_WINDOW = 272_000


@frozen(kw_only=True)
class Granular:
    """Like `on-request`, but a kind of prompt whose flag is false is refused without asking."""

    sandbox_approval: bool
    rules: bool
    mcp_elicitations: bool
    skill_approval: bool = False
    request_permissions: bool = False


ApprovalPolicy: TypeAlias = PolicyName | Granular


@frozen
class SandboxPolicy:
    """A sandbox mode, with what widens or narrows it."""

    mode: SandboxMode = field(metadata=wire_name("type"))
    writable_roots: tuple[str, ...] = ()
    network_access: bool = False
    exclude_slash_tmp: bool = False
    exclude_tmpdir_env_var: bool = False


@frozen
class ModeSettings:
    """The model, the effort and the added instructions of a collaboration mode."""

    model: str
    reasoning_effort: str | None = None
    developer_instructions: str | None = None


@frozen
class CollaborationMode:
    """The default mode, or Plan mode, in which the coding tools write nothing."""

    mode: ModeKind
    settings: ModeSettings


@frozen(kw_only=True)
class ThreadSettingsOverrides:
    """A patch. Fields left at their defaults change nothing."""

    cwd: str | None = None
    approval_policy: ApprovalPolicy | None = None
    approvals_reviewer: ApprovalsReviewer | None = None
    sandbox_policy: SandboxPolicy | None = None
    model: str | None = None
    effort: str | Keep | None = Keep.KEEP
    summary: ReasoningSummary | None = None
    service_tier: str | Keep | None = Keep.KEEP
    collaboration_mode: CollaborationMode | None = None
    personality: str | None = None
    instructions: str | None = None
    max_steps: int | None = None
    token_budget: int | Keep | None = Keep.KEEP
    context_window: int | None = None
    auto_compact_tokens: int | Keep | None = Keep.KEEP


NO_OVERRIDES = ThreadSettingsOverrides()


@frozen(kw_only=True)
class Settings:
    """Everything in effect. A turn keeps the settings that it started with."""

    cwd: str
    approval_policy: ApprovalPolicy
    sandbox_policy: SandboxPolicy
    collaboration_mode: CollaborationMode
    approvals_reviewer: ApprovalsReviewer = "user"
    summary: ReasoningSummary | None = field(default=None, metadata=wire_name("reasoning_summary"))
    service_tier: str | None = None
    personality: str | None = None
    instructions: str = ""
    max_steps: int = DEFAULT_MAX_STEPS
    token_budget: int | None = None
    context_window: int = DEFAULT_CONTEXT_WINDOW
    auto_compact_tokens: int | None = None

    @property
    def model(self) -> str:
        return self.collaboration_mode.settings.model

    @property
    def effort(self) -> str | None:
        return self.collaboration_mode.settings.reasoning_effort

    @property
    def compaction_threshold(self) -> int:
        """A context of this many tokens is compacted before the next step."""
        return min(self.auto_compact_tokens or self.context_window, self.context_window * 9 // 10)

    def patched(self, patch: ThreadSettingsOverrides) -> "Settings":
        """These settings with the whole patch applied, or `InvalidRequest`."""
        if patch is NO_OVERRIDES:
            return self
        changes = {
            name: value
            for name in (attribute.name for attribute in fields(Settings))
            if (value := getattr(patch, name)) not in (None, Keep.KEEP)
        }
        if patch.service_tier is None:
            changes["service_tier"] = "default"
        for name in ("token_budget", "auto_compact_tokens"):
            if getattr(patch, name) is None:
                changes[name] = None
        if patch.collaboration_mode is None:
            changes["collaboration_mode"] = self._patched_mode(patch)
        settings = evolve(self, **changes)
        if not settings.model.strip():
            raise InvalidRequest("model must not be blank")
        for name in ("max_steps", "context_window", "auto_compact_tokens"):
            if (number := getattr(settings, name)) is not None and number < 1:
                raise InvalidRequest(f"{name} must be at least 1")
        if (settings.token_budget or 0) < 0:
            raise InvalidRequest("token_budget must not be negative")
        for path in (settings.cwd, *settings.sandbox_policy.writable_roots):
            if not PurePath(path).is_absolute():
                raise InvalidRequest(f"cwd and writable roots must be absolute paths, not {path!r}")
        return settings

    def _patched_mode(self, patch: ThreadSettingsOverrides) -> CollaborationMode:
        settings = evolve(
            self.collaboration_mode.settings,
            model=self.model if patch.model is None else patch.model,
            reasoning_effort=self.effort if patch.effort is Keep.KEEP else patch.effort,
        )
        return evolve(self.collaboration_mode, settings=settings)
