"""The life cycle of a thread: opening, stopping its turn, and teardown."""

from .duties import first_owed, fulfil, hook_duty, insist, reply_duty
from .state import (
    ANY,
    DIED,
    Action,
    Disk,
    Duty,
    Forbidden,
    Left,
    Move,
    Op,
    State,
    Stored,
    Turn,
    forbid,
)

_STAGES = (
    *("prewarm", "realtime", "turn", "terminals"),
    *("mcp_prewarm", "mcp", "guardian", "session_end"),
)


def open_thread(state: State, action: Action) -> Move:
    """Opening starts no turn, whatever is waiting (RECOVER-6)."""
    if state.phase != "closed":
        raise Forbidden("G8", "one owner at a time")
    saved = state.disk.versions[0] if action.value else Stored()
    life = hook_duty(state, "HOOK-2", "on_thread_start")
    if action.value:
        life += hook_duty(state, "HOOK-2", "on_thread_resume")
    life += (Duty("EVENT-9", Action("configured", "", ANY)),)
    return State(
        "open",
        life=life,
        left=saved.left,
        mailbox=saved.mailbox,
        receipts=saved.receipts,
        approved=state.approved,
        stragglers=state.stragglers,
        bygone=state.stragglers,
        disk=Disk((saved,)),
        waived=state.waived,
    ), ("RECOVER-6",) if action.value else ()


def configured(state: State, action: Action) -> Move:
    return fulfil(state._replace(model=action.value), action)


def stop(state: State, reason: str, op: Op | None) -> State:
    """Cancel the turn. `op` is handled further once the slot is empty."""
    turn = state.turn
    assert turn
    if turn.stop is None and turn.phase != "ending":
        turn = turn._replace(stop=reason, ending="unsaved")
    return state._replace(turn=turn, waiting=op or state.waiting)


def close(state: State, action: Action) -> Move:
    if state.phase != "open":
        raise Forbidden("CLOSE-5", "one teardown")
    if action.value == "handles" and (state.queue or state.waiting or first_owed(state.loop)):
        raise Forbidden("CLOSE-9", "buffered submissions to be handled before teardown")
    return tear_down(state, None), ("CLOSE-5",)


def tear_down(state: State, shutdown: Op | None) -> State:
    if state.waiting and state.stranded:  # The retry of a suspension goes on.
        return _close_queue(state)
    if state.waiting and not state.turn:  # A suspension that has no turn to take now.
        state = state._replace(queue=(state.waiting, *state.queue))
    state = _close_queue(state)
    return stop(state, "interrupted", shutdown) if state.turn else last_duties(state, shutdown)


def _close_queue(state: State) -> State:
    """Nothing is dispatched or scheduled from here on, and no caller is left waiting (G4)."""
    failures = tuple(duty for op in state.queue for duty in reply_duty(op, "QUEUE-8", DIED))
    return state._replace(phase="closing", queue=(), wake=False, loop=state.loop + failures)


def drain(state: State, action: Action) -> Move:
    return state._replace(draining=action.value, wake=state.wake and not action.value), ()


def stage_began(state: State, action: Action) -> Move:
    """Services stop in the order of their stages, and the turn at its own place among them."""
    if state.phase == "open" and not _is_taken(state):
        raise Forbidden("CLOSE-1", "services to stop only in teardown")
    if action.value not in _STAGES[state.stage :]:
        raise Forbidden("CLOSE-1", f"one of the stages {', '.join(_STAGES[state.stage :])}")
    stage, turn = _STAGES.index(action.value), state.turn
    if turn and turn.stop != "suspended":
        if stage >= _STAGES.index("turn") or turn.stopped:
            raise Forbidden("CLOSE-1", "the turn to stop after realtime, and before the rest")
        turn = turn._replace(stop=None)
    return state._replace(stage=stage, turn=turn), ("CLOSE-1",)


def stage_ended(state: State, action: Action) -> Move:
    return stop(state, "interrupted", None) if state.turn else state, ()


def last_duties(state: State, op: Op | None) -> State:
    idle = ("hook", "", "on_thread_idle")
    life = tuple(
        duty._replace(optional=True) if duty.action == idle else duty for duty in state.life
    )
    life += hook_duty(state, "CLOSE-6", "on_thread_stop")
    if op:
        life += (Duty("CLOSE-2", Action("shutdown_complete", op.id)),)
        suspended = op.kind == "suspend" and state.left
        life += reply_duty(op, "SUSPEND-4", ("suspended", suspended.id)) if suspended else ()
    life += (Duty("CLOSE-7", Action("closed", "", ANY), "closed" in state.waived),)
    return state._replace(life=life, waiting=None)


def release(state: State, action: Action) -> Move:
    """A suspension has had its first flush, and takes the turn."""
    turn, op = state.turn, state.waiting
    if not (turn and op and op.kind == "suspend") or turn.stop or turn.phase == "ending":
        raise Forbidden("SUSPEND-9", "a running turn to suspend")
    if turn.ending != "saved" and "flush" not in state.waived:
        raise Forbidden("SUSPEND-3", "a flush before the turn is cancelled")
    return stop(state, "suspended", op), ("SUSPEND-3",)


def hand_over(state: State, action: Action) -> Move:
    """The suspension succeeds. Its turn is left as it is, with no terminal event."""
    turn, op = state.turn, state.waiting
    if op is None or not _is_taken(state):
        raise Forbidden("SUSPEND-4", "the turn to be cancelled first")
    if turn:
        insist(state.life)
        if _still_running(turn):
            forbid(state, "G2", "the model request and every tool to be over first")
        if turn.requests:
            forbid(state, "G5", f"request {turn.requests[0].id!r} to be withdrawn first")
        state = state._replace(turn=None, left=Left(*turn[:5]))
    return last_duties(_close_queue(state), op), ("SUSPEND-4", "SUSPEND-5")


def fail_suspension(state: State) -> Move:
    """Before it has taken the turn, that changes nothing. Afterwards no new work is taken."""
    state, turn = state._replace(waiting=None), state.turn
    if not _is_taken(state):
        return state, ("SUSPEND-2", "SUSPEND-3")
    if turn:
        stragglers = state.stragglers + _still_running(turn)
        state = state._replace(turn=None, left=Left(*turn[:5]), stragglers=stragglers)
    state = state._replace(stranded=True)
    return (state if state.phase == "open" else last_duties(state, None)), ("SUSPEND-6",)


def _is_taken(state: State) -> bool:
    return state.turn.stop == "suspended" if state.turn else state.stranded


def _still_running(turn: Turn) -> tuple[tuple[str, str | None], ...]:
    tools = tuple((turn.id, call.id) for call in turn.calls if call.stage == "running")
    return (*tools, (turn.id, None)) if turn.phase == "streaming" else tools


def shutdown_complete(state: State, action: Action) -> Move:
    if state.turn and state.phase == "closing":
        raise Forbidden("CLOSE-8", f"turn {state.turn.id!r} to be aborted first")
    state, rules = fulfil(state, action)
    if is_unsaved(state) and not state.disk.given_up:
        raise Forbidden("CLOSE-4", "a last flush, or an Error if it fails")
    return state._replace(phase="done"), rules


def closed(state: State, action: Action) -> Move:
    state, rules = fulfil(state, action)
    insist(state.loop)
    if action.value and is_unsaved(state):
        forbid(state, "G9", "a last flush, or a count of what is unsaved")
    disk = Disk(state.disk.versions[-1:] if action.value else state.disk.versions)
    return State(
        approved=state.approved, stragglers=state.stragglers, disk=disk, waived=state.waived
    ), rules


def is_unsaved(state: State) -> bool:
    disk = state.disk
    busy = disk.flushing is not None and len(disk.versions) > 1
    return "flush" not in state.waived and (disk.dirty or busy)
