"""What a host can choose for a thread."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict

from attrs import field, fields_dict, frozen

from ..ports import Extension, Model, Service, Tool, ToolSpec, UserShell
from ..protocol.codec import checked_copy
from ..protocol.errors import InvalidRequest
from ..protocol.settings import (
    NO_OVERRIDES,
    ApprovalPolicy,
    CollaborationMode,
    ReasoningSummary,
    SandboxMode,
    SandboxPolicy,
    Settings,
    ThreadSettingsOverrides,
)
from ..protocol.trace import TraceEntry

MIB = 1024 * 1024


@frozen(kw_only=True)
class Limits:
    """A thread's deadlines, in seconds, and the bounds on its memory."""

    grace_period: float = 2
    hook_deadline: float = 10
    flush_deadline: float = 10
    service_deadline: float = 30
    queued_ops: int = 512
    message_bytes: int = 32 * MIB
    waiting_inputs: int = 1000
    waiting_bytes: int = 64 * MIB
    unsaved_bytes: int = 128 * MIB
    reader_lag_bytes: int = 32 * MIB
    tool_output_tokens: int = 12_000
    model_retries: int = 100
    output_retries: int = 2


class SettingsOptions(TypedDict, total=False):
    """Options that are stored with the thread, and that `update_settings` can change."""

    instructions: str
    cwd: str | os.PathLike[str]
    sandbox: SandboxMode | SandboxPolicy
    approval_policy: ApprovalPolicy
    effort: str | None
    summary: ReasoningSummary
    service_tier: str | None
    personality: str
    collaboration_mode: CollaborationMode
    max_steps: int
    token_budget: int | None
    context_window: int
    auto_compact_tokens: int | None


class ThreadOptions(SettingsOptions, total=False):
    model: Model
    tools: Sequence[Tool]
    extensions: Sequence[Extension]
    services: Sequence[Service]
    context: object
    shell: UserShell
    requirements: Callable[[Settings], None]
    limits: Limits
    interrupt_marker: bool
    trace: Callable[[TraceEntry], object] | None


@frozen(kw_only=True)
class Equipment:
    """The options that are code rather than data, and so are never stored."""

    model: Model
    tools: Sequence[Tool] = field(default=(), converter=tuple)
    extensions: Sequence[Extension] = field(default=(), converter=tuple)
    services: Sequence[Service] = field(default=(), converter=tuple)
    context: object = None
    shell: UserShell
    requirements: Callable[[Settings], None] = lambda settings: None
    limits: Limits = Limits()
    interrupt_marker: bool = True
    trace: Callable[[TraceEntry], object] | None = None

    @classmethod
    def of(cls, options: ThreadOptions) -> Self:
        if not hasattr(options.get("model"), "respond"):
            raise TypeError('a thread needs a model object, such as model=Responses("gpt-5.5")')
        chosen: dict[str, Any] = {k: v for k, v in options.items() if k in fields_dict(cls)}
        tools = chosen["tools"] = tuple(chosen.get("tools", ()))
        for kind in ("services", "extensions"):
            needed = [part for tool in tools for part in getattr(_spec_of(tool), kind)]
            chosen[kind] = {id(part): part for part in (*needed, *chosen.get(kind, ()))}.values()
        return cls(**chosen)

    def tools_by_name(self) -> dict[str, Tool]:
        by_name: dict[str, Tool] = {}
        for tool in (*self.tools, *(tool for service in self.services for tool in service.tools)):
            if by_name.setdefault(_spec_of(tool).name, tool) is not tool:
                raise InvalidRequest(f"two tools are named {tool.spec.name!r}")
        return by_name


def _spec_of(tool: Tool) -> ToolSpec:
    if not hasattr(tool, "spec"):
        raise TypeError(f"{tool!r} is not a tool; decorate a function with @tool")
    return tool.spec


def settings_patch(options: SettingsOptions, model: str | None) -> ThreadSettingsOverrides:
    """The settings among `options`, as a patch."""
    if unknown := options.keys() - ThreadOptions.__optional_keys__:
        raise TypeError(f"unknown option {min(unknown)!r}")
    patch: dict[str, Any] = {
        name: value for name, value in options.items() if name in SettingsOptions.__optional_keys__
    }
    if not patch and model is None:
        return NO_OVERRIDES
    if patch.get("cwd") is not None:
        patch["cwd"] = str(Path(patch["cwd"]).expanduser().absolute())
    sandbox = patch.pop("sandbox", None)
    patch["sandbox_policy"] = SandboxPolicy(sandbox) if isinstance(sandbox, str) else sandbox  # type: ignore[arg-type]
    return checked_copy(ThreadSettingsOverrides(model=model, **patch))
