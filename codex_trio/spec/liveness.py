"""What a thread still has to do, without any help from its clients, its model or its tools."""

from .model.duties import insist
from .model.state import ANY, Forbidden, State, forbid


def insist_on_rest(state: State) -> None:
    """Forbid the thread to stay as it is, if it owes anything."""
    insist(state.loop)
    insist(state.life)
    if state.wake:
        raise Forbidden("MAIL-4", "a turn for the trigger mail")
    if state.queue:
        raise Forbidden("QUEUE-2", f"submission {state.queue[0].id!r} to be dispatched")
    if state.phase == "open" and state.disk.failure == "silent":
        forbid(state, "G9", "a Warning about the failed flush")
    turn = state.turn
    if turn is None:
        if state.waiting:
            raise Forbidden("SUSPEND-6", "the suspension to succeed or fail")
        return
    if turn.stop or turn.phase == "ending" or state.waiting:
        raise Forbidden("TASK-12", f"turn {turn.id!r} to end")
    if turn.compacting or turn.requests or any(call.stage == "running" for call in turn.calls):
        return
    if turn.calls and "tool" not in state.waived:
        raise Forbidden("TURN-11", f"call {turn.calls[0].id!r} to go on")
    if turn.kind == "regular" and turn.phase != "streaming" and not turn.calls:
        raise Forbidden("TURN-5", f"turn {turn.id!r} to take a step or end")


def may_be_waiting(state: State, *, backing_off: bool) -> bool:
    """Whether a flush, a service, a tool or a retry could be using up the time that it has."""
    if state.phase != "open" or state.disk.flushing is not None:
        return True
    if state.waiting and state.waiting.kind == "suspend":
        return True
    if state.loop or state.turn is None:
        return any(duty.action.value is ANY for duty in state.loop)
    turn = state.turn
    if turn.stop:
        return bool(turn.calls) or turn.compacting or turn.reviewing or turn.phase == "streaming"
    return backing_off or any(call.verdict is None or call.stage == "ran" for call in turn.calls)
