"""Checking a trace against the model, one entry at a time."""

from collections import Counter
from collections.abc import Collection
from typing import Literal, TypeAlias

from ..protocol.inputs import UserInput
from ..protocol.trace import Opened, TraceEntry
from .errors import Place, Violation
from .follower import Follower, Terms
from .infer import Unseen
from .model.state import Action, Forbidden
from .model.tree import Agent, Tree, step_tree
from .observe import abstract_input, observe
from .rules import GUARANTEES, in_order, unchecked_rules

RuleSet: TypeAlias = Literal["strict", "codex"]

ALL_ENTRIES = frozenset(TraceEntry.variants)
_REQUIRED = ("dispatched", "replied", "emitted")
#: A kind of entry that says too little without another.
_NEEDS = {
    "model_requested": "model_ended",
    "model_ended": "model_requested",
    "tool_began": "tool_ended",
    "tool_ended": "tool_began",
    "flush_began": "flush_ended",
    "flush_ended": "flush_began",
    "stage_began": "stage_ended",
    "stage_ended": "stage_began",
    "hook_called": "opened",
    "closed": "opened",
}
_WAIVERS = {"hook_called": "hook", "flush_began": "flush", "tool_began": "tool", "closed": "closed"}


def check_logged(logged: Collection[str]) -> None:
    """Raise `ValueError` unless a trace with these kinds of entry can be verified."""
    for kind in _REQUIRED:
        if kind not in logged:
            raise ValueError(f"a trace must log {kind!r}")
    for kind in sorted(logged):
        if kind not in ALL_ENTRIES:
            raise ValueError(f"{kind!r} is not a kind of entry")
        if _NEEDS.get(kind, kind) not in logged:
            raise ValueError(f"a trace that logs {kind!r} must log {_NEEDS[kind]!r} too")


class Verifier:
    """Raises `Violation` at the first entry that the rules do not allow. `feed` can be a `trace=`.

    `logged` names the kinds of entry that the runtime reports; the rest is inferred. `ops` names
    the Ops that it supports; without that, it may refuse any of the optional ones. `slots_known`
    says that a submission with no `reply` has no slot, which is not so for one read from JSON.
    """

    def __init__(
        self,
        rules: RuleSet = "strict",
        *,
        logged: Collection[str] = ALL_ENTRIES,
        ops: Collection[str] | None = None,
        slots_known: bool = True,
    ) -> None:
        if rules not in ("strict", "codex"):
            raise ValueError(f"rules must be 'strict' or 'codex', not {rules!r}")
        if logged is not ALL_ENTRIES:
            check_logged(logged)
        weak = rules == "codex"
        unseen = Unseen(
            model="model_requested" not in logged,
            finish=weak or "hook_called" not in logged,
            lost_mail=weak,
        )
        waived = frozenset(name for kind, name in _WAIVERS.items() if kind not in logged)
        self._terms = Terms(
            waived=waived | GUARANTEES if weak else waived,
            unseen=unseen if any(unseen) else None,
            slots_known=slots_known,
            opens_logged="opened" in logged,
            ops=ops,
        )
        self._logged = logged
        self._threads: dict[str, Follower] = {}
        self._used: Counter[tuple[str, ...]] = Counter()
        self._tree: Tree = ()
        self._number = 0

    def feed(self, entry: TraceEntry, number: int | None = None) -> None:
        """`number` is what a violation will call this entry. It defaults to a count."""
        self._number = number = number or self._number + 1
        follower = self._threads.get(entry.thread_id)
        if follower is None:
            follower = self._threads[entry.thread_id] = Follower(self._terms, self._used)
        try:
            if (action := observe(entry)) is not None:
                follower.feed((number, entry), entry, action)
                self._follow_tree(entry, action, follower)
        except Forbidden as forbidden:
            raise Violation((number, entry), forbidden) from None

    def _follow_tree(self, entry: TraceEntry, action: Action, follower: Follower) -> None:
        if isinstance(entry, Opened) and entry.parent_id is not None:
            action = Action("join", "", Agent(entry.thread_id, entry.parent_id, entry.max_running))
        elif not self._tree:
            return
        self._tree, rules = step_tree(
            self._tree, entry.thread_id, action, is_regular=follower.is_in_regular_turn
        )
        self._used[rules] += 1

    def crashed(self, thread_id: str) -> None:
        """Say that a thread's worker died, so that it owes nothing. Reopening it says so too."""
        if follower := self._threads.get(thread_id):
            follower.crash()
            self._tree = step_tree(self._tree, thread_id, Action("die"))[0]

    def check_quiet(self, *, timers: bool = True) -> None:
        """No task can run: raise if a thread still owes something.

        With `timers`, a sleep or a deadline may be pending, so a thread is let off while a hook,
        a flush, a retry, a grace period or a service could be what it waits for.
        """
        for follower in self._threads.values():
            follower.check_rest((self._number, None), timers=timers)

    def check_saved(self, thread_id: str, input: UserInput) -> None:
        """A caller was told that `input` is `saved`: raise if a crash could still lose it (G9)."""
        wanted = abstract_input(input)
        for state in self._threads[thread_id].states:
            holds = [bool(v.left and wanted in v.left.pending) for v in state.disk.versions]
            if holds[0] or not any(holds) or "flush" in state.waived:
                return
        raise Violation((self._number, None), Forbidden("G9", f"a flush of {input.text!r}"))

    def finish(self) -> None:
        """The trace is over: raise if a turn is still running, or anything else is owed."""
        place: Place = (self._number, None)
        if not self._threads:
            raise Violation(place, Forbidden("EVENT-9", "at least one entry"))
        for follower in self._threads.values():
            follower.check_rest(place, timers=False, final=True)

    @property
    def exercised(self) -> dict[str, int]:
        """How often each rule has been relied on."""
        counts: Counter[str] = Counter()
        for rules, count in self._used.items():
            counts.update(dict.fromkeys(rules, count))
        return {
            rule: counts[rule]
            for rule in sorted(counts, key=in_order)
            if rule not in self._terms.waived
        }

    @property
    def unchecked(self) -> list[str]:
        """The rules that this trace cannot show."""
        rules = unchecked_rules(self._logged, slots_known=self._terms.slots_known)
        return [rule for rule in rules if rule not in self._terms.waived]
