"""What a run came to, without the ids and the timing that do not matter."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from ...protocol.trace import TraceEntry
from ..model.state import DIED, OK, Action, Op, Reply
from ..observe import observe

#: For example, {"replies": ["steer b: steered turn 1"], "turns": ["completed; saw a, b"]}.
Outcome: TypeAlias = dict[str, list[str]]

#: The rules do not say what these Ops reply.
_UNSPECIFIED = ("compact", "review", "rollback")


class _Turn(NamedTuple):
    id: str
    status: str = "unfinished"
    saw: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()
    undelivered: tuple[str, ...] = ()
    model: str = ""


class Summary(NamedTuple):
    """A fold over actions, whether the model took them or a trace shows them."""

    first_model: str = ""
    in_hand: str = ""
    replies: frozenset[tuple[str, Reply, int]] = frozenset()
    turns: tuple[_Turn, ...] = ()
    tools: frozenset[tuple[str, str]] = frozenset()
    closed: bool = False

    def after(self, action: Action) -> "Summary":
        kind, id, value = action
        match kind:
            case "configured":
                return self._replace(first_model=self.first_model or value, closed=False)
            case "dispatch":
                return self._replace(in_hand=_words(value))
            case "reply" if value not in (OK, DIED) and self.in_hand not in _UNSPECIFIED:
                repeats = sum(reply[:2] == (self.in_hand, value) for reply in self.replies)
                return self._replace(replies=self.replies | {(self.in_hand, value, repeats)})
            case "started" if all(turn.id != id for turn in self.turns):
                return self._replace(turns=(*self.turns, _Turn(id)))
            case "called":
                return self._replace(tools=self.tools | {(value.id, value.tool)})
            case "closed":
                return self._replace(closed=True)
            case "delivered" | "model_requested" | "call_closed" | "ended":
                turns = (self._add(turn, action) if turn.id == id else turn for turn in self.turns)
                return self._replace(turns=tuple(turns))
        return self

    def _add(self, turn: _Turn, action: Action) -> _Turn:
        kind, _, value = action
        if kind == "delivered":
            return turn._replace(saw=(*turn.saw, value.text))
        if kind == "model_requested":
            return turn._replace(model="" if value == self.first_model else value)
        if kind == "call_closed":
            call = f"{dict(self.tools)[value[0]]} {value[1]}"
            return turn._replace(calls=tuple(sorted((*turn.calls, call))))
        undelivered = tuple(input.text for input in value.undelivered)
        return turn._replace(status=value.reason, undelivered=undelivered)

    def outcome(self) -> Outcome:
        names = {turn.id: f"turn {number}" for number, turn in enumerate(self.turns, 1)}
        replies = [
            f"{op}: {' '.join(names.get(word, word) for word in reply)}"
            for op, reply, _ in self.replies
        ]
        return {
            "replies": sorted(replies),
            "turns": [_sentence(turn) for turn in self.turns],
            "thread": ["closed" if self.closed else "open"],
        }


def outcome_of(entries: Iterable[TraceEntry]) -> Outcome:
    """The outcome of one thread's real run. End the trace when nothing more can happen."""
    summary = Summary()
    for entry in entries:
        if action := observe(entry):
            summary = summary.after(action)
    return summary.outcome()


def _words(op: Op) -> str:
    if op.kind == "approval":
        return {"no": "deny", "abort": "abort"}.get(op.decision, "approve")
    if op.input:
        return f"{op.kind} {op.input.text}"
    if op.kind == "interrupt" and op.target:
        return "interrupt first"
    return "automatic" if op.kind == "start_if_idle" else op.kind


def _sentence(turn: _Turn) -> str:
    parts = {
        "saw": turn.saw,
        "calls": turn.calls,
        "handed back": turn.undelivered,
        "model": (turn.model,) if turn.model else (),
    }
    details = [f"{label} {', '.join(items)}" for label, items in parts.items() if items]
    return "; ".join([turn.status, *details])
