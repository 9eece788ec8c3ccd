"""An exhaustive search of the model, which checks the guarantees and looks for deadlock."""

from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

from attrs import frozen

from . import model
from .guarantees import Broken, Watcher
from .model.duties import describe
from .model.state import Action, Call, Input, Op, Patch, State
from .model.store import survivors
from .moves import Step, allowed, thread_moves


class Bound(NamedTuple):
    """The most that one run may hold. Every run within it is visited, in every order.

    The first Op starts a turn. A fault is a failed or late flush, a failed model request, a
    straggler, a cancelled host or a crash.
    """

    ops: int = 2
    calls: int = 1
    faults: int = 1


@frozen
class SearchResult:
    """How much a search visited, and how often it applied each rule."""

    states: int
    transitions: int
    rules: dict[str, int]


class Counterexample(AssertionError):
    """A shortest run of the model that breaks `guarantee`, or that ends in "deadlock"."""

    def __init__(self, guarantee: str, actions: list[Action]) -> None:
        super().__init__(f"{guarantee} after:\n" + "\n".join(map(describe, actions)))
        self.guarantee = guarantee
        self.actions = actions


class _Node(NamedTuple):
    state: State
    watcher: Watcher
    used: Bound


def search(bound: Bound, step: Step = model.step) -> SearchResult:
    """Raises `Counterexample`. Pass another `step` to try a change to the rules."""
    states, count = {State()}, 0
    rules: Counter[str] = Counter()
    for _, _, after, used in transitions(bound, step):
        states.add(after)
        rules.update(used)
        count += 1
    return SearchResult(len(states), count, dict(sorted(rules.items())))


def transitions(
    bound: Bound, step: Step = model.step
) -> Iterator[tuple[State, Action, State, tuple[str, ...]]]:
    start = _Node(State(), Watcher(), Bound(0, 0, 0))
    came_from: dict[_Node, tuple[_Node, Action] | None] = {start: None}
    todo = deque([start])
    while todo:
        node = todo.popleft()
        state, watcher, _ = node
        at_rest, last = True, []
        try:
            for actions, used, is_own in _choices(node, bound):
                for action, (after, rules) in allowed(step, state, actions):
                    at_rest, last = at_rest and not is_own, [action]
                    successor = _Node(after, watcher.after(action), used)
                    yield state, action, after, rules
                    if came_from.setdefault(successor, link := (node, action)) is link:
                        todo.append(successor)
            if at_rest:
                last = []
                watcher.check_rest(state)
        except Broken as broken:
            while earlier := came_from[node]:
                node, action = earlier
                last.insert(0, action)
            raise Counterexample(str(broken), last) from None


def _choices(node: _Node, bound: Bound) -> Iterator[tuple[Iterator[Action], Bound, bool]]:
    """Actions, what will have been used after one, and whether they come with no prompting."""
    state, _, used = node
    yield thread_moves(state, f"mail{used.ops}"), used, True
    yield _world_moves(state), used, True
    if state.turn and state.turn.phase == "streaming" and used.calls < bound.calls:
        calls = (Call(f"call{used.calls}", tool) for tool in ("plain", "gated"))
        actions = (Action("called", state.turn.id, call) for call in calls)
        yield actions, used._replace(calls=used.calls + 1), False
    if used.ops < bound.ops:
        yield _client_moves(state, f"op{used.ops}"), used._replace(ops=used.ops + 1), False
        if state.phase == "closed":
            yield iter([Action("open", "", used.ops > 0)]), used, False
    if used.faults < bound.faults and used.ops and state.phase in ("open", "closing"):
        yield _faults(state), used._replace(faults=used.faults + 1), False


def _world_moves(state: State) -> Iterator[Action]:
    turn, disk = state.turn, state.disk
    if turn and turn.phase == "streaming":
        yield Action("model_ended", turn.id, "completed")
        if state.mailbox and not turn.final:  # Only then does a final message matter.
            yield Action("said", turn.id, True)
    if disk.flushing is not None:
        yield Action("flush_ended", "", True)
    elif disk.failure == "silent":
        yield Action("warning")
    elif disk.failure and state.phase == "closing" and not turn and not disk.given_up:
        yield Action("error")
    elif disk.dirty or (turn and _is_blocked_on_flush(state)):
        yield Action("flush_began")


def _is_blocked_on_flush(state: State) -> bool:
    turn = state.turn
    assert turn
    ends = turn.stop or turn.phase == "ending" or state.waiting or state.life
    return bool(ends and turn.ending == "unsaved") or any(c.start == "unsaved" for c in turn.calls)


def _client_moves(state: State, id: str) -> Iterator[Action]:
    if state.phase != "open":
        return
    message = Input("user", id)
    ops = [Op("start_or_steer", id, input=message)]
    if id != "op0":
        ops += [
            Op("start_if_idle", id, input=message),
            Op("steer", id, input=message, target="op0"),
            Op("interrupt", id),
            Op("interrupt", id, target="op0"),
            Op("mail", id, False, Input("mail", id)),
            Op("mail", id, False, Input("trigger_mail", id)),
            Op("settings", id, patch=Patch(model="second")),
            Op("approval", id, key=("approval", "call0"), decision="yes"),
            Op("approval", id, key=("approval", "call0"), decision="no"),
            Op("approval", id, key=("approval", "call0"), decision="abort"),
            Op("shutdown", id, False),
            Op("recover", "op0"),
            *(Op(kind, id) for kind in ("suspend", "rollback", "compact", "review", "user_shell")),
        ]
        yield Action("close", "", "handles")
        if state.waiting:  # Anything else that waits in the queue acts as if it were sent later.
            yield Action("submit", id, Op("interrupt", id))
    yield from (Action("dispatch", op.id, op) for op in ops)


def _faults(state: State) -> Iterator[Action]:
    turn = state.turn
    yield Action("close", "", "host")
    if not any(duty.action.kind == "delivered" for duty in state.life):  # A drain is one step.
        yield from (Action("die", "", version) for version in survivors(state))
    if state.disk.flushing is not None:
        yield Action("flush_ended", "", False)
        yield Action("warning")
    if turn and turn.phase == "streaming":
        yield Action("model_ended", turn.id, "failed")
        yield Action("model_ended", turn.id, "retrying")
    if turn and turn.stop and turn.stop != "suspended":
        for call in turn.calls:
            if call.stage == "running":
                yield Action("call_closed", turn.id, (call.id, "aborted"))
