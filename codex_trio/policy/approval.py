"""What runs, what asks first, and what is refused. docs/permissions.md has this as a table."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Literal

from attrs import evolve, frozen

from ..protocol.settings import Granular, Settings
from .access import Access
from .rules import Rule, is_allowed, proposed_prefix, strictest_restriction
from .scripts import Script


@frozen
class Verdict:
    """`reason` is for the user who is asked, or for the model that is refused."""

    action: Literal["run", "ask", "refuse"]
    reason: str | None = None
    #: For a command: whether it runs in the sandbox.
    sandboxed: bool = False
    #: For a command: an allow rule with this prefix would spare the question.
    prefix: tuple[str, ...] | None = None


def is_planning(settings: Settings) -> bool:
    return settings.collaboration_mode.mode == "plan"


def judge_patch(settings: Settings, access: Access, paths: Iterable[PurePath]) -> Verdict:
    """`paths` are all that the patch would make, change or remove, with their links resolved."""
    if is_planning(settings):
        return Verdict("refuse", "Plan mode changes no files.")
    outside = [path for path in paths if not access.can_write(path)]
    if hidden := [path for path in outside if not access.can_read(path)]:
        return Verdict("refuse", f"{str(hidden[0])!r} is hidden from the agent.")
    if outside:
        more = f" and {len(outside) - 1} more are" if outside[1:] else " is"
        return _ask(settings, f"{str(outside[0])!r}{more} outside what the agent may write.")
    return Verdict("ask" if settings.approval_policy == "untrusted" else "run")


def judge_command(
    settings: Settings,
    access: Access,
    script: Script,
    rules: Sequence[Rule],
    *,
    escalate: bool = False,
    sandbox_problem: str | None = None,
    suggested_prefix: Sequence[str] = (),
) -> Verdict:
    """`escalate` is the model's wish to leave the sandbox; `sandbox_problem`, why there is none."""
    rule = strictest_restriction(rules, script)
    if rule and rule.decision == "forbidden":
        return Verdict("refuse", rule.explain())
    boundary = _judge_boundary(settings, access, escalate, sandbox_problem)
    if rule:
        content = _ask(settings, rule.explain(), for_rule=True)
    else:
        content = _judge_content(settings, script, rules, suggested_prefix)
    for verdict in (boundary, content):
        if verdict.action == "refuse":
            return verdict
    if boundary.action == "run":
        return evolve(content, sandboxed=boundary.sandboxed)
    return evolve(boundary, reason=" ".join(filter(None, [boundary.reason, content.reason])))


def input_needs_approval(settings: Settings, now: Access, terminal: Access) -> bool:
    """Typing into a terminal is as good as running a command with that terminal's access."""
    return settings.approval_policy == "untrusted" or not now.covers(terminal)


def _judge_boundary(
    settings: Settings, access: Access, escalate: bool, sandbox_problem: str | None
) -> Verdict:
    """Where the command runs. Rules have no say in this."""
    if not access.confined:
        return Verdict("run")
    if not (escalate or sandbox_problem):
        if not access.loose_links:
            return Verdict("run", sandboxed=True)
        link = str(access.loose_links[0])
        reason = f"The sandbox cannot keep it from replacing the symbolic link {link!r}."
        return evolve(_ask(settings, reason), sandboxed=True)
    reason = "It would run outside the sandbox."
    if sandbox_problem:
        reason = f"It would run with no sandbox, since {sandbox_problem}."
    if access.sealed:
        return Verdict("refuse", f"{reason} This thread has unreadable paths, so nothing may.")
    if escalate and is_planning(settings):
        return Verdict("refuse", f"{reason} Plan mode does not allow that.")
    if escalate and settings.approval_policy == "untrusted":
        return Verdict("refuse", f"{reason} This thread does not allow that.")
    return _ask(settings, reason)


def _judge_content(
    settings: Settings, script: Script, rules: Sequence[Rule], suggested_prefix: Sequence[str]
) -> Verdict:
    uncovered = [argv for argv in script.plain if not is_allowed(rules, argv)]
    if script.plain and not uncovered:
        return Verdict("run")
    if script.danger:
        verdict = _ask(settings, script.danger)
    elif settings.approval_policy == "untrusted":
        verdict = Verdict("ask")
    else:
        return Verdict("run")
    return evolve(verdict, prefix=proposed_prefix(uncovered, tuple(suggested_prefix)))


def _ask(settings: Settings, reason: str, *, for_rule: bool = False) -> Verdict:
    policy = settings.approval_policy
    if isinstance(policy, Granular):
        may_ask = policy.rules if for_rule else policy.sandbox_approval
    else:
        may_ask = policy != "never"
    if may_ask:
        return Verdict("ask", reason)
    return Verdict("refuse", f"{reason} That needs approval, which this thread does not ask for.")
