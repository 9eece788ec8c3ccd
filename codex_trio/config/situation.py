"""Telling the model where it works and what it may do.

These act as a turn starts, so a running turn keeps the text that fits its own settings.
"""

import shutil
from collections.abc import Iterator
from datetime import datetime
from functools import partial

from attrs import evolve

from ..policy import is_planning
from ..ports import Extension, ThreadContext
from ..protocol.items import Message
from ..protocol.settings import Granular, SandboxPolicy, Settings
from . import prompts
from .preamble import as_line, wrapped

_SANDBOXED = ("read-only", "workspace-write")


class PermissionsContext(Extension):
    """Tells the model the sandbox, the approval policy, how to escalate, and of Plan mode."""

    async def on_turn_start(self, thread: ThreadContext, turn_id: str) -> None:
        settings = thread.turn_settings
        if is_planning(settings):  # The tools then write nothing, whatever the mode.
            settings = evolve(settings, sandbox_policy=_without_writes(settings.sandbox_policy))
        texts = [wrapped("permissions instructions", *_sandbox(settings), *_approvals(settings))]
        if is_planning(settings):
            texts.append(wrapped("collaboration_mode", prompts.PLAN_MODE))
        thread.set_preamble("PermissionsContext", Message.of("developer", "\n\n".join(texts)))


class EnvironmentContext(Extension):
    """Tells the model the working folder, the shell and the date."""

    _shell: str | None = None

    async def on_turn_start(self, thread: ThreadContext, turn_id: str) -> None:
        if self._shell is None:  # That of `exec_command`, whatever the user's own is.
            has_bash = await thread.run_blocking(partial(shutil.which, "bash"))
            self._shell = "bash" if has_bash else "sh"
        now = datetime.now().astimezone()
        facts = {
            "cwd": thread.turn_settings.cwd,
            "shell": self._shell,
            "current_date": now.date(),
            "timezone": now.tzname(),
        }
        lines = (f"  <{tag}>{as_line(value)}</{tag}>" for tag, value in facts.items())
        text = wrapped("environment_context", *lines)
        thread.set_preamble("EnvironmentContext", Message.of("user", text))


def _without_writes(policy: SandboxPolicy) -> SandboxPolicy:
    has_network = policy.network_access or policy.mode not in _SANDBOXED
    return SandboxPolicy("read-only", network_access=has_network)


def _sandbox(settings: Settings) -> Iterator[str]:
    policy = settings.sandbox_policy
    yield f"The sandbox mode is `{policy.mode}`."
    match policy.mode:
        case "danger-full-access":
            yield "Commands have all of the user's access to files and the network. Take care."
            return
        case "external-sandbox":
            yield "The host isolates this machine, and commands have no other sandbox."
        case "read-only":
            yield "Commands can read files, other than credentials, and cannot change any."
        case "workspace-write":
            roots = [settings.cwd, *policy.writable_roots]
            roots += [] if policy.exclude_slash_tmp else ["/tmp"]
            roots += [] if policy.exclude_tmpdir_env_var else ["$TMPDIR"]
            yield "Commands can read files, other than credentials. They can write only under:"
            yield from (f"- {as_line(root)}" for root in roots)
            yield "Even there, `.git`, `.agents` and `.codex` are read-only."
    yield f"Network access is {'on' if policy.network_access else 'off'}."


def _approvals(settings: Settings) -> Iterator[str]:
    policy = settings.approval_policy
    yield f"The approval policy is `{'granular' if isinstance(policy, Granular) else policy}`."
    match policy:
        case "never":
            yield "Nobody is asked: whatever would need approval is refused."
        case "untrusted":
            yield "The user is asked before each patch, and each command that no rule allows."
        case Granular():
            yield "Some kinds of request go to the user, and the others are refused."
    asks = policy.sandbox_approval if isinstance(policy, Granular) else policy == "on-request"
    if settings.sandbox_policy.mode in _SANDBOXED:
        yield prompts.ESCALATION if asks and not is_planning(settings) else prompts.NO_ESCALATION
