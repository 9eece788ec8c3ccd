"""What a host can choose for a thread."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict

from attrs import asdict, field, fields_dict

from ..ports import Extension, Model, Reviewer, Service, Tool, ToolSpec, UserShell
from ..protocol.codec import checked_copy
from ..protocol.data import frozen
from ..protocol.errors import InvalidRequest
from ..protocol.settings import (
    NO_OVERRIDES,
    ApprovalPolicy,
    ApprovalsReviewer,
    CollaborationMode,
    ReasoningSummary,
    SandboxMode,
    SandboxPolicy,
    Settings,
    ThreadSettingsOverrides,
)
from ..protocol.trace import TraceEntry
from .toolset import Toolset

MIB = 1024 * 1024


@frozen(kw_only=True)
class Limits:
    """A thread's deadlines, in seconds, and its bounds. Those on sub-agents hold for its tree."""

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
    agents: int = 32
    running_agents: int = 6
    agent_depth: int = 1

    def __attrs_post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not (isinstance(value, int | float) and value >= 0):
                raise InvalidRequest(f"{name} takes a number, 0 or more, not {value!r}")


class SettingsOptions(TypedDict, total=False):
    """Options that are stored with the thread, and that `update_settings` can change."""

    instructions: str
    cwd: str | os.PathLike[str]
    sandbox: SandboxMode | SandboxPolicy
    approval_policy: ApprovalPolicy
    approvals_reviewer: ApprovalsReviewer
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
    """The keywords of `open_thread`, and of whatever else starts or resumes a thread."""

    model: Model
    tools: Sequence[Tool]
    extensions: Sequence[Extension]
    services: Sequence[Service]
    context: object
    shell: UserShell
    reviewer: Reviewer
    guardian: Service
    realtime: Service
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
    reviewer: Reviewer
    requirements: Callable[[Settings], None] = lambda settings: None
    limits: Limits = Limits()
    interrupt_marker: bool = True
    trace: Callable[[TraceEntry], object] | None = None

    @classmethod
    def of(cls, options: ThreadOptions) -> Self:
        if isinstance(model := options.get("model"), type) or not hasattr(model, "respond"):
            raise TypeError('a thread needs a model object, such as model=Responses("gpt-5.5")')
        if (trace := options.get("trace")) is not None and not callable(trace):
            raise TypeError("trace takes a function, such as codex_trio.testing.TraceWriter(file)")
        if "limits" in options and not isinstance(options["limits"], Limits):
            raise TypeError("limits takes a Limits, such as Limits(grace_period=5)")
        chosen: dict[str, Any] = {k: v for k, v in options.items() if k in fields_dict(cls)}
        tools = chosen["tools"] = _listed(chosen, "tools")
        specs = list(map(_spec_of, tools))
        services = chosen["services"] = _once_each(
            *(service for spec in specs for service in spec.services),
            *_listed(chosen, "services"),
            options["realtime"],
            options["guardian"],  # Last, so that any other extension decides first.
        )
        chosen["extensions"] = _once_each(
            *(extension for spec in specs for extension in spec.extensions),
            *_listed(chosen, "extensions"),
            *(service for service in services if Extension in type(service).__mro__),
        )
        return cls(**chosen)

    def toolset(self, *, only_confined: bool = False) -> Toolset:
        offered = (tool for service in self.services for tool in service.tools)
        return Toolset((*self.tools, *offered), only_confined=only_confined)


def _listed(options: dict[str, Any], name: str) -> tuple[Any, ...]:
    if not isinstance(given := options.get(name, ()), Iterable):
        raise TypeError(f"{name} takes a list, even of one")
    for part in (parts := tuple(given)):
        if isinstance(part, type):
            raise TypeError(f"{name} takes objects, not classes: write {part.__name__}()")
    return parts


def _once_each(*parts: Any) -> tuple[Any, ...]:
    return tuple({id(part): part for part in parts}.values())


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
