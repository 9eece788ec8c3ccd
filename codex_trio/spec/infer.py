"""Filling in what a trace does not show: from a set of possible states to the next such set."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from .model import step
from .model.state import DIED, Action, Forbidden, Move, State
from .model.store import survivors

_OUTCOMES = ("completed", "continued", "retrying", "failed", "cut_short", "cancelled")
_CAUSES = (Action("release"), Action("close", "", "host"))
_HINTED = frozenset({"hook", "ended", "shutdown_complete"})


def explain(state: State, action: Action, scheduled: str | None = None) -> Move:
    """Take an action, after the fewest unseen steps of the thread that make it possible.

    `scheduled` is the id of the turn that the mail scheduler starts, if it is about to.
    """
    if state.wake and scheduled:
        closes_old_turn = state.left and not state.left.ended
        if closes_old_turn or _is_for_new_turn(action, scheduled):
            with suppress(Forbidden):
                state, rules = step(state, Action("schedule", scheduled))
                state, more = explain(state, action)
                return state, rules + more
    try:
        return _after_finish(state, action) if action.kind in _HINTED else step(state, action)
    except Forbidden:
        if _may_be_teardown(action):
            for cause in _CAUSES:
                with suppress(Forbidden):
                    return _after_teardown(state, cause, action)
        raise


def _is_for_new_turn(action: Action, turn_id: str) -> bool:
    return action.kind == "dispatch" or action.id == turn_id


def _after_finish(state: State, action: Action) -> Move:
    turn, op = state.turn, state.waiting
    if action.kind == "shutdown_complete" or action.value == "on_thread_stop":
        unseen = Action("hand_over") if op and op.kind == "suspend" else None
    elif turn is None or turn.phase == "ending" or turn.id != action.id:
        unseen = None
    else:
        completes = action.kind == "ended" and action.value.reason in ("completed", "failed")
        unseen = Action("finish", turn.id) if completes or action.value == "on_turn_stop" else None
    if unseen is None:
        return step(state, action)
    state, rules = step(state, unseen)
    state, more = step(state, action)
    return state, rules + more


def with_release(states: Sequence[State]) -> list[State]:
    """A suspension that fails does not say whether it had taken its turn."""
    released = []
    for state in states:
        with suppress(Forbidden):
            released.append(step(state, Action("release"))[0])
    return [*released, *states]


def _may_be_teardown(action: Action) -> bool:
    match action:
        case ("withdrawn" | "closed" | "stage_began" | "shutdown_complete", _, _):
            return True
        case ("call_closed", _, (_, "aborted")) | ("ended", _, ("interrupted", *_)):
            return True
    return action.value in ("cancelled", "on_thread_stop", DIED)


def _after_teardown(state: State, cause: Action, action: Action) -> Move:
    state, rules = step(state, cause)
    if cause.kind == "release" and action.value == DIED:
        state = step(state, Action("close", "", "host"))[0]
    turn, disk = state.turn, state.disk
    if turn and turn.stop and not turn.calls and not disk.dirty:
        # Teardown began earlier than it shows, so the latest flush may have been the turn's last.
        saved = disk.flushing in (None, 0) or disk.failure == "reported"
        state = state._replace(turn=turn._replace(ending="saved" if saved else "flushing"))
    elif turn and disk.failure == "reported":
        state = state._replace(turn=turn._replace(ending="saved"))
    state, more = _after_finish(state, action)
    return state, rules + more


def advance(
    states: Sequence[State], readings: Sequence[Action], scheduled: str | None
) -> tuple[list[State], tuple[str, ...]]:
    """Every state that some reading of an entry leads to. Earlier ones are the more likely."""
    moves: list[Move] = []
    refusals: list[Forbidden] = []
    for state in states:
        for action in readings:
            try:
                moves.append(explain(state, action, scheduled))
            except Forbidden as refusal:
                refusals.append(refusal)
    if not moves:
        raise refusals[0]
    return distinct(state for state, _ in moves), moves[0][1]


class Unseen(NamedTuple):
    """The actions that a runtime takes without a trace entry, beyond those of `explain`."""

    model: bool
    finish: bool
    lost_mail: bool

    def of(self, state: State) -> Iterator[Action]:
        turn = state.turn
        if turn and self.model:
            if turn.phase == "streaming":
                yield from (Action("model_ended", turn.id, outcome) for outcome in _OUTCOMES)
            else:
                yield Action("model_requested", turn.id, turn.models[0])
        if turn and self.finish and not turn.stop:
            yield Action("finish", turn.id)
        if self.lost_mail and state.mailbox and (turn.stop if turn else state.life):
            yield Action("forget_mail", "", 1)


def with_unseen(states: Sequence[State], actions: Unseen) -> list[State]:
    """These states, and all that unlogged actions lead to."""
    found = dict.fromkeys(states)
    todo = list(states)
    for state in todo:
        for action in actions.of(state):
            with suppress(Forbidden):
                if (after := step(state, action)[0]) not in found:
                    found[after] = None
                    todo.append(after)
    return todo


def after_crash(states: Sequence[State]) -> list[State]:
    return distinct(
        step(state, Action("die", "", version))[0]
        for state in states
        for version in reversed(survivors(state))
    )


def distinct(states: Iterable[State]) -> list[State]:
    found = list(states)
    return found if len(found) == 1 else list(dict.fromkeys(found))
