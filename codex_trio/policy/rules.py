"""Prefix rules, and which commands they match."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from attrs import frozen

from .scripts import SHELLS, WRAPPERS, Argv, Script, program_name

RuleDecision: TypeAlias = Literal["allow", "prompt", "forbidden"]

#: With nothing but options after them, these can run or remove anything.
_BROAD_PROGRAMS = re.compile(
    r"python[\d.]*|pypy\d*|node(js)?|deno|bun|perl|ruby|php|lua|osascript|pwsh|fish|eval|source"
    r"|git|rm|find|npx|uvx?|npm|pnpm|yarn"
)


@frozen
class Rule:
    #: For each leading word of a command, what that word may be.
    pattern: tuple[tuple[str, ...], ...]
    decision: RuleDecision = "allow"
    justification: str | None = None

    @classmethod
    def allowing(cls, prefix: Sequence[str]) -> "Rule":
        return cls(tuple((word,) for word in prefix))

    def matches(self, argv: Sequence[str]) -> bool:
        return len(argv) >= len(self.pattern) and all(
            word in choices for word, choices in zip(argv, self.pattern, strict=False)
        )

    def explain(self) -> str:
        prefix = " ".join("|".join(map(shlex.quote, choices)) for choices in self.pattern)
        verb = "forbids" if self.decision == "forbidden" else "asks before"
        because = f": {self.justification.rstrip('.')}" if self.justification else ""
        return f"A rule {verb} `{prefix}`{because}."


def is_allowed(rules: Iterable[Rule], argv: Argv) -> bool:
    return any(rule.decision == "allow" and rule.matches(argv) for rule in rules)


def strictest_restriction(rules: Iterable[Rule], script: Script) -> Rule | None:
    """Unlike an allow rule, a restriction matches anywhere in a script, and `/bin/rm` as `rm`."""
    commands = {*script.found, *((program_name(argv), *argv[1:]) for argv in script.found)}
    matching = (
        rule for rule in rules if rule.decision != "allow" and any(map(rule.matches, commands))
    )
    return max(matching, key=lambda rule: rule.decision == "forbidden", default=None)


def proposed_prefix(commands: Sequence[Argv], suggested: Argv) -> Argv | None:
    """The model's suggestion if it covers all `commands`, else the first. Never a broad one."""
    if not commands:
        return None
    covers_all = suggested and all(argv[: len(suggested)] == suggested for argv in commands)
    choices = [suggested, commands[0]] if covers_all else [commands[0]]
    return next((prefix for prefix in choices if not _is_broad(prefix)), None)


def _is_broad(prefix: Argv) -> bool:
    name = program_name(prefix)
    if name in WRAPPERS:
        return True
    is_open_ended = all(word[:1] == "-" or word in ("run", "exec") for word in prefix[1:])
    return is_open_ended and (name in SHELLS or bool(_BROAD_PROGRAMS.fullmatch(name)))
