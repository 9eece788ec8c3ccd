"""`load_config`: from Codex's files to the options of a thread."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from attrs import field, frozen

from ..engine.options import Limits, ThreadOptions
from ..ports import Extension
from ..protocol.errors import ConfigError
from ..protocol.settings import ReasoningSummary
from ..services.guardian import INSTRUCTIONS, Guardian
from ..services.hooks import CommandHooks
from ..services.mcp import Mcp
from ..services.review import GitReviewer
from ..tools import RuleFiles, coding_tools
from ..tools.user_shell import LoginShell
from .briefing import Briefing
from .context import context_of
from .files import read_text
from .hooks import hooks_of
from .layers import Sources, Stack
from .mcp_servers import mcp_servers_of
from .permissions import (
    approval_policy_of,
    approvals_reviewer_of,
    environment_of,
    sandbox_of,
    tools_switched_off,
)
from .prompts import CODING_INSTRUCTIONS
from .provider import model_of, provider_of
from .realtime import realtime_of
from .reloading import Reloader
from .requirements import requirements_of
from .table import Name, Positive, Table, dotted
from .unsupported import refuse_unsafe


@frozen(kw_only=True)
class Config:
    """`open_thread(**config.options)` is a coding agent.

    `files` were read, lowest layer first. `ignored` are the dotted keys that have no effect here.
    `warnings` are for the user: they say what a project was not allowed to set.
    """

    options: ThreadOptions = field(repr=False)
    codex_home: Path
    model_provider: str
    files: tuple[Path, ...]
    ignored: tuple[str, ...]
    warnings: tuple[str, ...]


def load_config(
    *,
    cwd: str | os.PathLike[str] | None = None,
    profile: str | None = None,
    overrides: Sequence[str] = (),
    codex_home: str | os.PathLike[str] | None = None,
    system: str | os.PathLike[str] = Path("/etc/codex"),
) -> Config:
    """Read a Codex user's configuration. This blocks on the disk, and writes nothing.

    Each of `overrides` is `key=value`. `codex_home` is by default `$CODEX_HOME`, or `~/.codex`.
    Raises `ConfigError` for a mistake, and for a restriction that codex-trio could not honour.
    """
    if isinstance(overrides, str):
        raise TypeError('overrides is a list, such as ["model=gpt-5.5"]')
    home = _folder(codex_home or os.environ.get("CODEX_HOME") or "~/.codex")
    sources = Sources(_folder(cwd or "."), profile, tuple(overrides), home, _folder(system))
    if not os.path.isdir(sources.cwd):  # noqa: PTH112
        raise ConfigError(f"the working folder {sources.cwd} is not a folder")

    reading = _Reading(sources)
    rules = RuleFiles(reading.rule_folders, amend=home / "rules/default.rules")
    rules.load()
    tools = coding_tools(
        environment=reading.environment,
        rules=rules,
        allow_login_shell=reading.allow_login_shell,
        codex_home=home,
    )
    if reading.has_agents:
        from ..tools import agent_tools

        tools += agent_tools()
    hooks = CommandHooks(reading.hooks)
    mcp = Mcp(reading.mcp_servers)
    read_again = partial(_read_again, sources, rules, hooks, mcp)
    briefing = Briefing(reading.context)
    reloader = Reloader(briefing, read_again, mcp.prewarm)
    options = reading.options | ThreadOptions(
        tools=[tool for tool in tools if tool.spec.name not in reading.tools_off],
        shell=LoginShell(environment=reading.environment),
        extensions=[briefing],
        services=[reloader, hooks, mcp, reading.realtime],
    )
    return Config(
        options=options,
        codex_home=home,
        model_provider=reading.provider,
        files=tuple(reading.stack.files),
        ignored=reading.ignored,
        warnings=tuple(reading.stack.warnings),
    )


def _read_again(
    sources: Sources, rules: RuleFiles, hooks: CommandHooks, mcp: Mcp
) -> list[Extension]:
    reading = _Reading(sources)
    before, rules.folders = rules.folders, reading.rule_folders  # Trust may have changed.
    try:
        rules.load()
    except ConfigError:
        rules.folders = before
        raise
    hooks.hooks = tuple(reading.hooks)
    mcp.servers = reading.mcp_servers
    return reading.context


def _folder(path: str | os.PathLike[str]) -> Path:
    try:
        return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111
    except FileNotFoundError:
        raise ConfigError("the working folder has been deleted") from None


class _Reading:
    """What the files say at one moment, all of it checked."""

    def __init__(self, sources: Sources) -> None:
        self.stack = stack = Stack(sources)
        required = requirements_of(stack)
        keys = Table.of(*stack.layers, *required.pinned)
        keys.accept("profile", "profiles", "projects", "project_root_markers")
        trust = stack.projects.trust_of(sources.cwd)
        sandbox = sandbox_of(keys, trust, required)
        self.options = _tuning(keys) | ThreadOptions(
            model=(model := model_of(keys)),
            instructions=_instructions(keys, stack),
            cwd=str(sources.cwd),
            sandbox=sandbox,
            approval_policy=approval_policy_of(keys, trust, required),
            approvals_reviewer=approvals_reviewer_of(keys, required),
            requirements=required,
            reviewer=GitReviewer(keys.get("review_model", Name), unreadable=[sources.home]),
        )
        if policy := required.guardian_policy:
            added = (
                f"Also deny whatever this policy of the user's organisation rules out:\n{policy}"
            )
            self.options["guardian"] = Guardian(instructions=f"{INSTRUCTIONS}\n\n{added}")
        self.has_agents: bool = keys.table("features").get("multi_agent", bool, False)
        self.context = context_of(keys, sources, stack.projects)
        self.provider = provider_of(keys)
        self.environment = environment_of(keys)
        self.allow_login_shell: bool = keys.get("allow_login_shell", bool, True)
        self.tools_off = tools_switched_off(keys)
        self.rule_folders = [folder / "rules" for folder in stack.folders]
        self.realtime = realtime_of(keys, model)
        self.hooks = hooks_of(keys, stack, sources)
        self.mcp_servers = mcp_servers_of(keys, stack)
        refuse_unsafe(keys, sandbox)
        self.ignored = tuple(sorted(map(dotted, keys.unread())))


def _tuning(keys: Table) -> ThreadOptions:
    """Only what is set, so that a thread's own defaults stand."""
    tier = keys.get("service_tier", Name)
    options: dict[str, Any] = {
        "effort": keys.get("model_reasoning_effort", Name),
        "summary": keys.get("model_reasoning_summary", ReasoningSummary),
        "service_tier": "priority" if tier == "fast" else tier,
        "context_window": keys.get("model_context_window", Positive),
        "auto_compact_tokens": keys.get("model_auto_compact_token_limit", Positive),
        "limits": _limits(keys),
        "interrupt_marker": keys.table("agents").get("interrupt_message", bool),
    }
    return cast(ThreadOptions, {key: value for key, value in options.items() if value is not None})


def _limits(keys: Table) -> Limits | None:
    agents = keys.table("agents")
    running = agents.get("max_concurrent_threads_per_session", Positive)
    limits = {
        "tool_output_tokens": keys.get("tool_output_token_limit", Positive),
        "agents": agents.get("max_threads", Positive, running and max(running, Limits().agents)),
        "running_agents": running,
        "agent_depth": agents.get("max_depth", Positive),
    }
    chosen = {name: value for name, value in limits.items() if value is not None}
    return Limits(**chosen) if chosen else None


def _instructions(keys: Table, stack: Stack) -> str:
    key = "model_instructions_file"
    inline: str = keys.get("instructions", str, "")
    if (name := keys.get(key, Name)) is None:
        return inline.strip() or CODING_INSTRUCTIONS
    path = keys.place(key, name)
    try:
        text = (read_text(path, keys.origin(key).project) or "").strip()
    except ConfigError as error:
        raise keys.error(key, str(error)) from None
    if not text:
        raise keys.error(key, f"{path} is missing or empty")
    stack.files.append(path)
    return text
