"""The exhaustive search, and proof that each of its checks can fail."""

from pathlib import Path

import pytest

from codex_trio.spec import Bound, Counterexample, search
from codex_trio.spec.model import step
from codex_trio.spec.model.state import Action, Forbidden
from codex_trio.spec.rules import CHECKED_RULES

SEMANTICS = (Path(__file__).parents[2] / "docs/semantics.md").read_text(encoding="utf-8")


def test_the_model_keeps_the_guarantees_and_never_deadlocks():
    result = search(Bound(ops=2, calls=1, faults=1))
    assert f"{result.states:,} states and {result.transitions:,} transitions" in SEMANTICS
    assert {"G1", "G2", "G3", "G5", "G7", "G9", "SUSPEND-5", "RECOVER-1"} <= set(result.rules)
    assert set(result.rules) <= CHECKED_RULES


def changing(kind, change):
    """A `step` whose result is changed after each action of one kind."""

    def broken(state, action):
        after, rules = step(state, action)
        return (change(state, after) if action.kind == kind else after), rules

    return broken


def in_turn(**changes):
    return lambda _, after: after._replace(turn=after.turn and after.turn._replace(**changes))


def in_calls(**changes):
    def change(before, after):
        calls = tuple(call._replace(**changes) for call in after.turn.calls)
        return in_turn(calls=calls)(before, after)

    return change


def never(kind):
    def broken(state, action):
        if action.kind == kind:
            raise Forbidden("", "")
        return step(state, action)

    return broken


def waiving(rule):
    return lambda state, action: step(state._replace(waived=frozenset({rule})), action)


def keeps_old_input(before, after):
    return in_turn(pending=before.turn.pending)(before, after) if before.turn else after


def keeps_the_turn(before, after):
    return after._replace(turn=before.turn, life=())


def wakes_in_teardown(_, after):
    return after._replace(wake=True, life=()) if after.phase == "closing" else after


def loses_flushed_input(state, action):
    if action.kind != "flush_ended" or not action.value:
        return step(state, action)
    after, rules = step(state, action)
    return after._replace(disk=after.disk._replace(versions=state.disk.versions)), rules


BROKEN = {
    "a second ending": ("G1", changing("ended", keeps_the_turn)),
    "an abort with the model still streaming": ("G2", waiving("G2")),
    "a dropped steer": ("G3", changing("dispatch", keeps_old_input)),
    "input delivered twice": ("G3", changing("started", keeps_old_input)),
    "a forgotten reply": ("G4", changing("dispatch", lambda _, after: after._replace(loop=()))),
    "a call that approves itself": ("G5", changing("called", in_calls(verdict="yes"))),
    "a request that is never withdrawn": ("G5", waiving("G5")),
    "a tool ahead of its flush": ("G7", waiving("G7")),
    "an ending ahead of its flush": ("G9", waiving("G9")),
    "a flush that saves nothing": ("G9", loses_flushed_input),
    "a turn in teardown": ("CLOSE-1", changing("ended", wakes_in_teardown)),
    "stranded mail": ("MAIL-4", changing("ended", lambda _, after: after._replace(wake=False))),
    "a flush that never ends": ("deadlock", never("flush_ended")),
    "a teardown that never ends": ("deadlock", never("closed")),
}


@pytest.mark.parametrize(("guarantee", "broken"), BROKEN.values(), ids=BROKEN)
def test_the_search_finds_a_broken_rule(guarantee, broken):
    with pytest.raises(Counterexample) as caught:
        search(Bound(ops=2, calls=1, faults=int(broken is loses_flushed_input)), broken)
    assert caught.value.guarantee == guarantee
    assert caught.value.actions[0] == Action("open", "", False)
