"""What a hook's exit code and output mean."""

from typing import Any, Literal

import msgspec
from attrs import frozen
from msgspec import Struct

from ...protocol.text import truncate
from .hook import CONTEXT_TOKENS, GUARDING_EVENTS, INFORMING_EVENTS, Hook
from .process import Exit, NoAnswer

_NO_REASON = "The hook gave no reason."
_BLOCKING_CODE = 2
#: From here up, a shell reports a program that could not be run, or that a signal killed.
_FIRST_SHELL_CODE = 126
_BLOCKABLE_EVENTS = (*GUARDING_EVENTS, "Stop", "SubagentStop")
_PLAIN_CONTEXT_EVENTS = ("SessionStart", "SubagentStart", "UserPromptSubmit")


@frozen(kw_only=True)
class Verdict:
    """`block` is the reason for a veto, `stop` one to go no further, and `error` a failure."""

    block: str = ""
    stop: str = ""
    allows: bool = False
    context: str = ""
    notice: str = ""
    error: str = ""


class _Permission(Struct, rename="camel"):
    behavior: Literal["allow", "deny"]
    message: str | None = None
    updated_input: Any = None
    updated_permissions: Any = None
    interrupt: bool | None = None


class _Specific(Struct, rename="camel"):
    additional_context: str | None = None
    permission_decision: Literal["allow", "deny", "ask"] | None = None
    permission_decision_reason: str | None = None
    decision: _Permission | None = None
    updated_input: Any = None
    updated_output: Any = msgspec.field(default=None, name="updatedMCPToolOutput")


class _Answer(Struct, rename="camel"):
    goes_on: bool | None = msgspec.field(default=None, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: Literal["approve", "block"] | None = None
    reason: str | None = None
    hook_specific_output: _Specific | None = None
    permission_decision: Any = None

    def __post_init__(self) -> None:
        if self.permission_decision is not None:  # To ignore it could be to ignore a veto.
            raise ValueError("permissionDecision belongs inside hookSpecificOutput")


def without_an_answer(hook: Hook, problem: str) -> Verdict:
    """A guard that could not decide lets nothing through."""
    error = _failed(hook, problem)
    return Verdict(error=error, block=error if hook.guards else "")


def verdict_of(hook: Hook, exit: Exit) -> Verdict:
    """Raises `NoAnswer`."""
    complaint = _short(exit.stderr.text())
    if exit.code == _BLOCKING_CODE and hook.event in _BLOCKABLE_EVENTS:
        return _as_far_as_it_can(hook, block=complaint or _NO_REASON)
    if exit.code:
        problem = f"exited with code {exit.code}: {complaint}".removesuffix(": ")
        if exit.code >= _FIRST_SHELL_CODE:
            raise NoAnswer(problem)
        return Verdict(error=_failed(hook, problem))
    if not (printed := exit.printed).startswith("{"):
        return _as_far_as_it_can(
            hook, context=printed if hook.event in _PLAIN_CONTEXT_EVENTS else ""
        )
    try:
        answer = msgspec.json.decode(printed, type=_Answer)
    except (ValueError, RecursionError) as error:
        raise NoAnswer(f"printed an answer that cannot be read: {error}") from None
    specific = answer.hook_specific_output or _Specific()
    stop = (_short(answer.stop_reason) or _NO_REASON) if answer.goes_on is False else ""
    return _as_far_as_it_can(
        hook,
        block=_veto(answer, specific),
        stop=stop,
        allows=specific.decision is not None and specific.decision.behavior == "allow",
        context=(specific.additional_context or "").strip(),
        notice=_short(answer.system_message),
    )


def _veto(answer: _Answer, specific: _Specific) -> str:
    """What a hook allows only on a condition that cannot be met here counts as a veto."""
    permission = specific.decision or _Permission("allow")
    if permission.behavior == "deny" or permission.interrupt:
        return _short(permission.message) or _NO_REASON
    if specific.permission_decision in ("deny", "ask"):
        return _short(specific.permission_decision_reason) or _NO_REASON
    if answer.decision == "block":
        return _short(answer.reason) or _NO_REASON
    changes = (
        specific.updated_input,
        specific.updated_output,
        permission.updated_input,
        permission.updated_permissions,
    )
    if any(change is not None for change in changes):
        return "The hook asked to change the call, which hooks cannot do here."
    return ""


def _as_far_as_it_can(
    hook: Hook,
    *,
    block: str = "",
    stop: str = "",
    allows: bool = False,
    context: str = "",
    notice: str = "",
) -> Verdict:
    """Leave out whatever is not in this hook's power."""
    context = truncate(context, hook.context_tokens) if hook.event in INFORMING_EVENTS else ""
    if not hook.is_awaited:
        return Verdict(context=context, notice=notice)
    block = block if hook.event in _BLOCKABLE_EVENTS else ""
    if hook.guards:
        block, stop = block or stop, ""
    return Verdict(block=block, stop=stop, allows=allows, context=context, notice=notice)


def _failed(hook: Hook, problem: str) -> str:
    return f"A {hook.event} hook{f' of {hook.source}' if hook.source else ''} {problem}"


def _short(text: str | None) -> str:
    return truncate((text or "").strip(), CONTEXT_TOKENS)
