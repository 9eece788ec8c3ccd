"""The state diagram in docs/semantics.md. Print it with `python -m codex_trio.spec.diagram`."""

from collections import defaultdict
from itertools import groupby

from .model.state import Action, State
from .search import Bound, transitions

_STAGES = ("Closed", "Idle", "Opening", "Running", "Stopping", "Ending", "Teardown")


def stage(state: State) -> str:
    turn = state.turn
    if turn is None:
        return {"closed": "Closed", "open": "Idle"}.get(state.phase, "Teardown")
    if turn.stop:
        return "Stopping"
    return {"opening": "Opening", "ending": "Ending"}.get(turn.phase, "Running")


def _label(action: Action) -> str:
    if action.kind == "dispatch":
        op = action.value
        return {"approval": "abort", "mail": "trigger mail"}.get(op.kind) or str(op.kind)
    return f"ended {action.value.reason}" if action.kind == "ended" else action.kind


def state_diagram() -> str:
    """Plain text, with an arrow for each way in which a search saw the stage change."""
    labels = defaultdict(set)
    for before, action, after, _ in transitions(Bound(ops=2, calls=0, faults=0)):
        if (arrow := (stage(before), stage(after)))[0] != arrow[1]:
            labels[arrow].add(_label(action))
    arrows = sorted(labels, key=lambda arrow: [_STAGES.index(name) for name in arrow])
    lines = []
    for start, group in groupby(arrows, key=lambda arrow: arrow[0]):
        for index, (_, end) in enumerate(group):
            causes = ", ".join(sorted(labels[start, end]))
            lines.append(f"{'' if index else start:8} --> {end:8}  {causes}\n")
    return "".join(lines)


if __name__ == "__main__":
    print(state_diagram(), end="")
