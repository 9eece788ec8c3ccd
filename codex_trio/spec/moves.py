"""Actions to try in a state. These are only proposals: `step` decides which are allowed.

In an exploration there are four tools: "plain", "gated", "parallel", and "hang", which runs until
it is cancelled.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from .model.state import ANY, OK, Action, Call, Ending, Forbidden, Move, Request, State, Turn
from .model.thread import is_unsaved

Step: TypeAlias = Callable[[State, Action], Move]

TOOLS = ("plain", "gated", "parallel", "hang")
_FOR_ANY = {"reply": OK, "configured": "first", "started": False}


def allowed(step: Step, state: State, actions: Iterable[Action]) -> Iterator[tuple[Action, Move]]:
    for action in actions:
        try:
            yield action, step(state, action)
        except Forbidden:
            continue


def thread_moves(state: State, new_turn_id: str) -> Iterator[Action]:
    """What the thread might do on its own, and the ends of the tools that it runs."""
    for duties in (state.loop, state.life):
        for duty in duties:
            if not duty.optional:
                yield _concrete(state, duty.action)
                break
    if state.queue:
        yield Action("dispatch", state.queue[0].id, state.queue[0])
    if state.wake:
        yield Action("schedule", new_turn_id)
    if state.waiting and state.waiting.kind == "suspend":
        yield from (Action("release"), Action("hand_over"))
    if state.turn and state.turn.phase != "opening":
        yield from _turn_moves(state, state.turn)
    for turn_id, call_id in state.stragglers:
        yield Action("tool_ended", turn_id, call_id)


def _concrete(state: State, action: Action) -> Action:
    if action.kind == "complaint":
        return Action("warning", action.id)
    if action.kind == "closed":
        return Action("closed", "", not is_unsaved(state))
    return action._replace(value=_FOR_ANY.get(action.kind)) if action.value is ANY else action


def _turn_moves(state: State, turn: Turn) -> Iterator[Action]:
    if turn.stop or turn.phase == "ending":
        reason = turn.stop or ("failed" if turn.failed else "completed")
        yield Action("ended", turn.id, Ending(reason, turn.pending, bool(state.stragglers)))
    if turn.phase == "ending":
        return
    if turn.report:
        yield Action("hook", turn.id, "on_turn_error")
        yield Action("error", turn.id)
    if turn.phase != "streaming":
        if turn.reviewing:
            yield Action("review_exited", turn.id)
        yield Action("finish", turn.id)
        if turn.kind == "regular" or (turn.kind == "compact" and turn.more == "must"):
            yield Action("model_requested", turn.id, turn.models[0])
        if inputs := turn.pending + state.mailbox:
            yield Action("delivered", turn.id, inputs[0])
    elif turn.stop:
        yield Action("model_ended", turn.id, "cancelled")
    for call in turn.calls:
        yield from _call_moves(turn, call)


def _call_moves(turn: Turn, call: Call) -> Iterator[Action]:
    gated = call.tool == "gated"
    asking = any(request.call_id == call.id for request in turn.requests)
    if call.stage == "waiting":
        yield Action("tool_began", turn.id, (call.id, gated, call.tool == "parallel"))
        if gated and call.verdict is None and not asking:
            yield Action("asked", turn.id, Request(call.id, call.id, ("approval", call.id)))
        if call.verdict == "no":
            yield Action("call_closed", turn.id, (call.id, "declined"))
    elif call.stage == "running":
        if call.tool != "hang" or turn.stop:
            yield Action("tool_ended", turn.id, call.id)
    elif call.tool != "hang":
        yield Action("call_closed", turn.id, (call.id, "completed"))
    if turn.stop and asking:
        yield Action("withdrawn", turn.id, call.id)
    if turn.stop and turn.stop != "suspended" and call.stage != "running":
        yield Action("call_closed", turn.id, (call.id, "aborted"))
