"""The life cycle of the turn in the slot."""

from collections.abc import Hashable

from .duties import fulfil, hook_duty, insist, reply_duty
from .state import (
    ANY,
    Action,
    Disk,
    Duty,
    Ending,
    Forbidden,
    Input,
    Left,
    Move,
    State,
    Turn,
    forbid,
    has_trigger_mail,
    should_wake,
)
from .store import hand_back, record, stored_after
from .thread import last_duties

_ANSWERS_AFTER_A_TURN = {"interrupt": ("true",), "approval": ("true",), "suspend": ("not_active",)}

# A turn starts


def begin(
    state: State,
    id: str,
    kind: str = "regular",
    input: Input | None = None,
    schema: Hashable = None,
) -> State:
    state = close_unfinished(state)
    life = state.life + hook_duty(state, "HOOK-3", "on_turn_start", id)
    life += (Duty("TURN-1", Action("started", id, ANY)),)
    prompt = input is not None and input.kind == "user"
    turn = Turn(id, kind, (state.model,), schema, (input,) if input else (), "opening", prompt)
    state = record(state._replace(left=Left(*turn[:4])))  # It is recorded ahead of its input.
    return state._replace(turn=turn, life=life, left=None)


def close_unfinished(state: State) -> State:
    """A turn that a crash or a suspension left open ends, with no hooks, before other work (G1)."""
    left = state.left
    if left is None or left.ended:
        return state
    ending = ANY if "G3" in state.waived else Ending("interrupted", _reportable(left.pending))
    duty = Duty("G1", Action("ended", left.id, ending), "G1" in state.waived)
    receipts, left = hand_back(state.receipts, left.pending), left._replace(pending=(), ended=True)
    return record(state._replace(life=(*state.life, duty), left=left, receipts=receipts))


def schedule(state: State, action: Action) -> Move:
    if not state.wake:
        raise Forbidden("MAIL-3", "the scheduler to start a turn only for trigger mail")
    insist(state.life)
    return begin(state._replace(wake=False, life=()), action.id), ("MAIL-3", "MAIL-4", "MAIL-10")


def started(state: State, action: Action) -> Move:
    if state.loop and state.loop[0].action == ("applied", action.id, None):
        insist(state.loop)
    if state.phase == "closing" and not state.turn:
        raise Forbidden("CLOSE-1", "no turn to start during teardown")
    state, rules = fulfil(state, action)
    turn, rules = state.turn, (*rules, "TASK-1", "TASK-5")
    assert turn
    plan = action.value if state.plan is None and not turn.recovered else state.plan
    ending = turn.ending if state.waiting and not turn.stop else "unsaved"
    if not turn.prompt:
        turn = turn._replace(phase="between", due=bool(state.mailbox), ending=ending)
        enter = (Duty("REVIEW-5", Action("review_entered", turn.id)),)
        life = state.life + enter if turn.kind == "review" else state.life
        return state._replace(turn=turn, plan=plan, life=life), rules
    # Codex leaves waiting mail for a second step, which may never come.
    mail, mailbox = ((), state.mailbox) if "G3" in state.waived else (state.mailbox, ())
    life = deliveries(turn.id, turn.pending[:1] + mail)
    turn = turn._replace(phase="prompted", pending=turn.pending[1:], ending=ending)
    state = state._replace(turn=turn, plan=plan, life=life, mailbox=mailbox)
    return record(state), (*rules, "TURN-10", "MAIL-12") if mail else (*rules, "TURN-10")


def deliveries(turn_id: str, inputs: tuple[Input, ...]) -> tuple[Duty, ...]:
    duties = []
    for input in inputs:
        duties.append(Duty("TURN-3", Action("delivered", turn_id, input)))
        if input.kind == "user":
            duties.append(Duty("TURN-2", Action("echoed", turn_id, input.client_id)))
    return tuple(duties)


# A turn ends


def working(state: State, action: Action) -> Turn:
    """The turn that an action belongs to, which must have started and not be ending."""
    turn = state.turn
    if turn is None or turn.id != action.id or turn.phase == "ending":
        raise Forbidden("TASK-12", f"no more work for turn {action.id!r}, which is not running")
    if state.life:
        insist(state.life)
    if state.loop and state.loop[0].action.kind == "answered":
        insist(state.loop[:1])  # An answer is announced before it has any effect.
    return turn


def finish(state: State, action: Action) -> Move:
    """The last look at waiting input, and closing the turn to steers, as one step (G3)."""
    turn = working(state, action)
    if turn.stop:
        raise Forbidden("TASK-3", f"turn {turn.id!r} to be aborted")
    insist_on_quiet(turn)
    if turn.reviewing:
        raise Forbidden("REVIEW-7", "ExitedReviewMode first")
    rules: tuple[str, ...] = ("TURN-5",)
    if turn.kind == "regular" and turn.phase != "halted" and not (turn.failed and turn.blocked):
        if turn.pending:
            raise Forbidden("TURN-6", f"another step, for {turn.pending[0].text!r}")
        if turn.phase == "drained":
            forbid(state, "G3", "a step for the input that was just delivered")
        if turn.more == "must" or turn.phase == "prompted":
            raise Forbidden("TURN-5", "another step")
        if state.mailbox and not turn.final and not turn.failed and turn.phase != "drained":
            raise Forbidden("MAIL-7", "another step, for the mail")
        rules += ("TURN-6", "TURN-7", "MAIL-8") if state.mailbox else ("TURN-6", "TURN-7")
    life = hook_duty(state, "HOOK-3", "on_turn_stop", turn.id)
    return state._replace(turn=turn._replace(phase="ending", ending="unsaved"), life=life), rules


def insist_on_quiet(turn: Turn) -> None:
    if turn.phase == "streaming":
        raise Forbidden("TURN-5", "the model's response to end first")
    if turn.calls:
        raise Forbidden("TURN-11", f"an output for call {turn.calls[0].id!r} first")
    if turn.report:
        raise Forbidden("TURN-13", "on_turn_error and then Error, for the failed request")


def ended(state: State, action: Action) -> Move:
    """The terminal event. The slot empties with it (G1)."""
    turn = state.turn
    if turn is None:
        return fulfil(state, action)
    if turn.id != action.id:
        state, rules = fulfil(state, action)
        _insist_on_flush(state, turn)
        return state, rules
    insist(state.life)
    rules = _check_ending(state, turn, action.value)
    _insist_on_flush(state, turn)

    saved, disk = stored_after(state, turn), state.disk
    if disk.failure:
        disk = disk._replace(versions=(*disk.versions, saved))
    else:
        disk = Disk((saved,), None if disk.flushing is None else 0)
    stragglers = state.stragglers
    if turn.phase == "streaming":
        stragglers += ((turn.id, None),)
    wake = state.phase == "open" and turn.stop != "replaced" and should_wake(state)
    if turn.stop:
        life = hook_duty(state, "HOOK-4", "on_turn_abort", turn.id)
    else:
        life = () if has_trigger_mail(state) else hook_duty(state, "HOOK-5", "on_thread_idle")
    state = state._replace(
        turn=None,
        life=life,
        wake=wake,
        left=saved.left,
        receipts=saved.receipts,
        stragglers=stragglers,
        disk=disk,
    )
    if state.mailbox and turn.stop:
        rules += ("MAIL-11",) if "G3" in state.waived else ("MAIL-11", "MAIL-12")
    return (_vacated(state) if state.waiting or state.phase == "closing" else state), rules


def _check_ending(state: State, turn: Turn, ending: Ending) -> tuple[str, ...]:
    if turn.stop == "suspended":
        raise Forbidden("SUSPEND-5", "no terminal event for a suspended turn")
    if turn.stop:
        if ending.reason != turn.stop:
            raise Forbidden("TASK-13", f"TurnAborted({turn.stop})")
        if turn.reviewing:
            raise Forbidden("REVIEW-8", "ExitedReviewMode first")
        if turn.requests:
            forbid(state, "G5", f"request {turn.requests[0].id!r} to be withdrawn first")
        if turn.calls:
            forbid(state, "G6", f"an output for call {turn.calls[0].id!r} first")
        known = {id for id, _ in {*state.stragglers} - {*state.bygone}}
        busy = turn.phase == "streaming" or turn.id in known
        if busy and not ending.stragglers:
            forbid(state, "G2", "the model request and every tool to be over, or named stragglers")
    elif turn.phase != "ending":
        raise Forbidden("TASK-3", f"turn {turn.id!r} to go on, since nothing stopped it")
    elif ending.reason not in ("completed", "failed"):
        raise Forbidden("TASK-12", "TurnComplete, since the turn finished first")
    elif turn.failed is not None and turn.failed != (ending.reason == "failed"):
        raise Forbidden("EVENT-5", f"TurnComplete with {'an' if turn.failed else 'no'} error")
    if not (hands_back := ending.undelivered == _reportable(turn.pending)):
        forbid(state, "G3", f"undelivered to be {[input.text for input in turn.pending]}")
    if turn.stop:
        rules = ("TASK-8", "TASK-12", "TASK-13", "HOOK-6", "G1", "G2", "G3", "G9")
        return (*rules, "TURN-9") if hands_back else rules
    return ("TASK-6", "TASK-12", "TASK-15", "ROUTE-13", "EVENT-5", "G1", "G3", "G9")


def _insist_on_flush(state: State, turn: Turn) -> None:
    if turn.ending != "saved" and "flush" not in state.waived:
        forbid(state, "G9", "the terminal record to be flushed first, or a Warning")


def _reportable(inputs: tuple[Input, ...]) -> tuple[Input, ...]:
    """Bare items are left out: extensions add to them unseen."""
    return inputs and tuple(input for input in inputs if input.kind != "item")


def _vacated(state: State) -> State:
    """Go on with whatever waited for the slot."""
    op, state = state.waiting, state._replace(waiting=None)
    if op is None or op.kind == "shutdown":
        return last_duties(state, op)
    if op.kind == "suspend" and state.wake:  # SUSPEND-9: its successor is suspended instead.
        return state._replace(waiting=op)
    answer = _ANSWERS_AFTER_A_TURN.get(op.kind, ANY)
    state = state._replace(loop=state.loop + reply_duty(op, "TASK-2", answer))
    if state.phase == "closing":
        return last_duties(state, None)
    if op.kind in ("compact", "review"):
        return begin(state._replace(wake=False), op.id, op.kind)
    if op.kind == "start_or_steer":
        return begin(state._replace(wake=False), op.id, "regular", op.input, op.schema)
    return state
