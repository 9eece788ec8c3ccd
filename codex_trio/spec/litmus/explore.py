"""Every order in which the model can run a litmus test."""

from collections.abc import Iterator
from typing import NamedTuple

from ...protocol.errors import LimitExceeded
from ...protocol.tagged import Json
from ..model import step
from ..model.state import Action, Call, State
from ..moves import TOOLS, allowed, thread_moves
from ..observe import abstract_op
from .format import VERSION, Litmus, Step
from .outcome import Outcome, Summary

MAX_STATES = 300_000

_ENDS = {"fail": "failed", "cut": "retrying"}


class _Run(NamedTuple):
    state: State
    places: tuple[int, ...]  # How far the set-up and each client have got.
    summary: Summary = Summary()
    requests: int = 0
    words: int = 0  # How much of the current response has been sent.
    first_request: str = "none"


def allowed_outcomes(test: Litmus) -> list[Outcome]:
    """Sorted, and each just once. Raises `LimitExceeded` if the race is too large."""
    programs = (test.setup, *test.clients.values())
    # Hooks and flushes that succeed change no outcome.
    state, _ = step(State(waived=frozenset({"hook", "flush"})), Action("open", "", False))
    todo = [_Run(state, (0,) * len(programs))]
    seen, ends = set(todo), set()
    while todo:
        run = todo.pop()
        successors = [*_own_moves(test, run), *_client_moves(programs, run)]
        if not successors:
            ends.add(run.summary)
        todo += (new := set(successors) - seen)
        seen |= new
        if len(seen) > MAX_STATES:
            raise LimitExceeded(f"{test.name!r} has over {MAX_STATES:,} states; use fewer steps")
    outcomes = {repr(outcome): outcome for outcome in map(Summary.outcome, ends)}
    return [outcomes[key] for key in sorted(outcomes)]


def export(test: Litmus) -> dict[str, Json]:
    """The test and its allowed outcomes as JSON data, for a test suite in another language."""
    return {
        "version": VERSION,
        "name": test.name,
        "about": test.about,
        "ops": sorted(test.ops),
        "setup": list(map(str, test.setup)),
        "clients": {name: list(map(str, program)) for name, program in test.clients.items()},
        "script": list(map(list, test.script)),
        "allowed": allowed_outcomes(test),
    }


def _take(run: _Run, *actions: Action) -> Iterator[_Run]:
    for action, (state, _) in allowed(step, run.state, actions):
        after = run._replace(state=state, summary=run.summary.after(action))
        if action.kind == "model_requested":
            after = after._replace(requests=run.requests + 1, words=0)
        elif action.kind in ("said", "called"):
            after = after._replace(words=run.words + 1)
        elif action.kind == "asked" and run.first_request == "none":
            after = after._replace(first_request=action.value.id)
        yield after


def _own_moves(test: Litmus, run: _Run) -> Iterator[_Run]:
    turn = run.state.turn
    yield from _take(run, *thread_moves(run.state, f"mail{len(run.summary.turns)}"))
    if turn is None or turn.phase != "streaming":
        return
    word = (*test.response(run.requests - 1), "end")[run.words]
    if word in TOOLS:
        yield from _take(run, Action("called", turn.id, Call(f"{run.requests}.{run.words}", word)))
    elif word in ("say", "comment"):
        yield from _take(run, Action("said", turn.id, word == "say"))
    elif word != "stall":
        yield from _take(run, Action("model_ended", turn.id, _ENDS.get(word, "completed")))
    if run.words and test.response(run.requests - 1)[run.words - 1] == "comment":
        yield from _take(run, Action("model_ended", turn.id, "cut_short"))


def _client_moves(programs: tuple[tuple[Step, ...], ...], run: _Run) -> Iterator[_Run]:
    in_setup = run.places[0] < len(programs[0])
    for index in [0] if in_setup else range(1, len(programs)):
        place = run.places[index]
        if place < len(programs[index]):
            places = (*run.places[:index], place + 1, *run.places[index + 1 :])
            yield from _perform(run._replace(places=places), programs[index][place], index, place)


def _perform(run: _Run, todo: Step, client: int, place: int) -> Iterator[_Run]:
    state, turns = run.state, run.summary.turns
    first_turn = turns[0].id if turns else state.turn.id if state.turn else "none"
    op = todo.op(first_turn, run.first_request)
    if todo.verb == "wait":
        yield from [run] if _holds(todo.argument, state) else []
    elif todo.verb == "reopen":
        yield from _take(run, Action("open", "", True))
    elif state.phase != "open":
        yield run  # The caller gets InternalAgentDied.
    elif op is None:
        yield from _take(run, Action("close", "", "handles"))
    else:
        id = first_turn if todo.verb == "recover" else f"{client}:{place}"
        yield from _take(run, Action("dispatch", id, abstract_op(op, id, todo.verb != "shutdown")))


def _holds(condition: str, state: State) -> bool:
    turn = state.turn
    if turn is None:
        return condition == "idle" or (condition == "closed" and state.phase == "closed")
    return {
        "sampling": turn.phase == "streaming",
        "request": bool(turn.requests),
        "tool": any(call.stage == "running" for call in turn.calls),
    }.get(condition, False)
