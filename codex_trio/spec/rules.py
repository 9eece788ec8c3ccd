"""The ids of the rules in docs/semantics.md, and which of them a trace can show."""

from collections.abc import Collection
from functools import cache


def _ids(**groups: Collection[int]) -> frozenset[str]:
    return frozenset(
        f"G{number}" if group == "G" else f"{group}-{number}"
        for group, numbers in groups.items()
        for number in numbers
    )


GUARANTEES = _ids(G=range(1, 14))

#: The rules that the model or the verifier applies.
CHECKED_RULES = _ids(
    G=range(1, 10),
    QUEUE=(1, 2, 3, 4, 5, 6, 8, 9, 12),
    ROUTE=(1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14, 15, 16, 17),
    SETTINGS=(1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12),
    TASK=(1, 2, 3, 5, 6, 7, 8, 9, 12, 13, 14, 15, 17, 18),
    TURN=(*range(1, 14), 15, 16),
    WAIT=(1, 2, 3, 4, 5, 6, 8, 11, 12, 13, 14, 15, 16),
    MAIL=range(1, 14),
    EVENT=(5, 9, 14),
    CLOSE=(1, 2, 4, 5, 6, 7, 8, 9, 10),
    HOOK=(2, 3, 4, 5, 6, 7),
    COMPACT=(1, 2),
    REVIEW=(2, 5, 7, 8),
    AGENT=(4, 5, 6, 7),
    SHELL=(1, 2),
    ROLLBACK=(1, 4, 8),
    SUSPEND=(2, 3, 4, 5, 6, 8, 9),
    RECOVER=(1, 2, 4, 6),
)

#: The rules that only tests can check.
OTHER_RULES = _ids(
    G=range(10, 14),
    QUEUE=(7, 10, 11),
    ROUTE=(10, 18, 19, 20),
    SETTINGS=(8, 13),
    TASK=(4, 10, 11),
    TURN=(14,),
    WAIT=(7, 9, 10, 17, 18),
    MAIL=(14, 15, 16),
    EVENT=(1, 2, 3, 4, 6, 7, 8, 10, 11, 12, 13),
    CLOSE=(3, 11, 13),
    HOOK=(1,),
    TRACE=range(1, 7),
    COMPACT=range(3, 7),
    SHELL=range(3, 10),
    ROLLBACK=(2, 3, 5, 6, 7, 11, 12, 13, 14, 15),
    REVIEW=(1, 3, 4, 6),
    AGENT=(1, 2, 3, 8, 9),
    SUSPEND=(1, 7, 10, 12),
    RECOVER=(3,),
    MISC=range(1, 12),
)

#: The model knows these, but no trace shows a submission before its dispatch, or two owners.
_NEVER_SHOWN = _ids(G=(8,), QUEUE=(4, 12), CLOSE=(9,))

#: What goes unchecked without each kind of entry.
_SHOWN_BY = {
    "model_requested": _ids(G=(2,), SETTINGS=(5, 6), TURN=(4, 5, 13), MAIL=(7, 8, 9, 13)),
    "tool_began": _ids(G=(2, 5, 7), TURN=(11,)),
    "flush_began": _ids(G=(7, 9), TASK=(7,), EVENT=(14,), CLOSE=(4,), SUSPEND=(3,)),
    "hook_called": _ids(HOOK=range(2, 8), CLOSE=(6,)),
    "closed": _ids(CLOSE=(5, 7)),
}


def unchecked_rules(logged: Collection[str], *, slots_known: bool) -> list[str]:
    """The rules that a trace with these kinds of entry shows only in part, or not at all."""
    hidden = [rules for kind, rules in _SHOWN_BY.items() if kind not in logged]
    if not slots_known:
        hidden.append(_ids(G=(4,), QUEUE=(8,)))
    return sorted(OTHER_RULES.union(_NEVER_SHOWN, *hidden), key=in_order)


@cache
def in_order(rule: str) -> tuple[str, int]:
    group = rule.rstrip("0123456789")
    return group, int(rule.removeprefix(group))
