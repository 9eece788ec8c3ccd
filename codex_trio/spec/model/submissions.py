"""The queue, and what each Op does at the moment when the loop takes it up."""

from collections.abc import Callable, Mapping

from .calls import answer
from .duties import fulfil, insist, reply_duty, try_fulfil
from .life import begin, close_unfinished
from .state import (
    ANY,
    DIED,
    INVALID,
    OK,
    Action,
    Duty,
    Forbidden,
    Move,
    Op,
    Reply,
    Saving,
    State,
    Turn,
    forbid,
    has_trigger_mail,
    should_wake,
)
from .store import record
from .thread import fail_suspension, stop, tear_down


def submit(state: State, action: Action) -> Move:
    if state.phase != "open":
        raise Forbidden("QUEUE-4", "InternalAgentDied from a closed queue")
    return state._replace(queue=(*state.queue, action.value)), ()


def dispatch(state: State, action: Action) -> Move:
    """With an empty queue, the Op is submitted and taken up at once."""
    op, turn = action.value, state.turn
    if state.phase != "open":
        raise Forbidden("CLOSE-10", "no dispatch once teardown has begun")
    if state.queue and state.queue[0] != op:
        raise Forbidden("QUEUE-12", f"submission {state.queue[0].id!r} first")
    if state.waiting:
        raise Forbidden("QUEUE-2", f"submission {state.waiting.id!r} to be handled to its end")
    if state.wake:
        raise Forbidden("MAIL-4", "a turn for the trigger mail first")
    if state.loop:
        insist(state.loop)
    if turn is None:
        insist(state.life)
    elif turn.phase == "ending":
        forbid(state, "G1", f"dispatch to wait until turn {turn.id!r} has ended")
    if state.queue or state.loop:
        state = state._replace(queue=state.queue[1:], loop=())
    if state.stranded and op.kind not in ("suspend", "shutdown", "unknown"):
        return _refuse(state, op, "SUSPEND-6", ("HandingOver",))
    if op.refusal:
        return _refuse(state, op, "QUEUE-9", op.refusal)
    state, rules = _OPS[op.kind](state, op)
    return state, ("QUEUE-2", "QUEUE-3", *rules) if turn else ("QUEUE-2", *rules)


def reply(state: State, action: Action) -> Move:
    if move := try_fulfil(state, action):
        return move
    op = state.waiting
    if action.value == DIED and state.phase != "open":  # Teardown may cut any handler short.
        loop = tuple(duty for duty in state.loop if duty.action.id != action.id)
        waiting = op._replace(slot=False) if op and op.id == action.id else op
        return state._replace(loop=loop, waiting=waiting), ("QUEUE-8", "G4")
    if op and op.id == action.id:
        if op.kind == "suspend" and action.value in (("Fatal",), ("has_live_descendants",)):
            return fail_suspension(state)
        raise Forbidden("TASK-2", "the turn to end before the reply")
    return fulfil(state, action)


def _refuse(state: State, op: Op, rule: str, why: Reply) -> Move:
    """Nothing changes (ROUTE-6). With no slot for the reply, a Warning or an Error says why."""
    complaint = (Duty(rule, Action("complaint", op.id), op.slot is not False),)
    return state._replace(loop=complaint + reply_duty(op, rule, why)), (rule, "ROUTE-6")


def _apply(state: State, op: Op) -> State:
    if op.patch is None:
        return state
    return state._replace(
        model=op.patch.model or state.model,
        plan=state.plan if op.patch.plan is None else op.patch.plan,
        loop=(
            Duty(
                "SETTINGS-2" if op.kind == "settings" else "SETTINGS-12", Action("applied", op.id)
            ),
        ),
    )


# Input


def _route(state: State, op: Op) -> Move:
    receipt = op.client_id is not None and state.receipts.get(op.client_id)
    if receipt:
        content, first_answer = receipt
        if content != op.content:
            return _refuse(state, op, "G3", INVALID)
        return state._replace(loop=reply_duty(op, "G3", first_answer)), ("G3",)
    return _start_if_idle(state, op) if op.kind == "start_if_idle" else _steer(state, op)


def _steer(state: State, op: Op) -> Move:
    """The checks, in the order of ROUTE-12."""
    turn = state.turn
    if op.input and op.input.kind != "user":
        return _refuse(state, op, "ROUTE-12", INVALID)
    if op.patch and not op.patch.valid:
        return _refuse(state, op, "SETTINGS-4", INVALID)
    if turn is None or turn.phase == "ending":
        if op.kind == "steer":
            return _refuse(state, op, "ROUTE-4", ("no_active_turn",))
        if turn:  # Only without G1: the new turn follows the one that is ending.
            state = _apply(state, op)
            loop = state.loop + reply_duty(op, "ROUTE-2", ("started", op.id))
            return state._replace(loop=loop, waiting=op._replace(slot=False)), ("TURN-8",)
        return _start(state, op, "ROUTE-3" if op.input else "ROUTE-16")
    if op.target not in (None, turn.id):
        return _refuse(state, op, "ROUTE-4", ("expected_turn_mismatch", op.target or "", turn.id))
    if turn.kind in ("review", "compact"):
        return _refuse(state, op, "ROUTE-5", ("active_turn_not_steerable", turn.kind))
    if op.input is None:
        return _refuse(state, op, "ROUTE-12", ("empty_input",))
    if op.schema not in (None, turn.schema):
        return _refuse(state, op, "ROUTE-15", ("active_turn_output_schema_mismatch",))
    turn = turn._replace(pending=(*turn.pending, op.input), due=_is_due(turn))
    return _accept(_apply(state, op), op, ("steered", turn.id), turn), ("ROUTE-3", "ROUTE-17")


def _start_if_idle(state: State, op: Op) -> Move:
    """The checks, in the order of ROUTE-7 and ROUTE-14. Recovery shares them (RECOVER-2)."""
    automatic = op.kind != "recover" and not (op.input and op.input.kind == "user")
    if has_trigger_mail(state):
        state = state._replace(wake=state.turn is None and should_wake(state))
        return _refuse(state, op, "ROUTE-7", ("pending_trigger_turn",))
    if automatic and state.plan:
        return _refuse(state, op, "ROUTE-8", ("plan_mode",))
    if state.turn:
        return _refuse(state, op, "ROUTE-7", ("not_idle",))
    if op.patch and not op.patch.valid:
        return _refuse(state, op, "ROUTE-9", INVALID)
    if automatic and op.patch and op.patch.plan:
        return _refuse(state, op, "ROUTE-14", ("plan_mode",))
    return _recover(state, op) if op.kind == "recover" else _start(state, op, "ROUTE-7")


def _start(state: State, op: Op, rule: str) -> Move:
    state = begin(_apply(state, op), op.id, "regular", op.input, op.schema)
    return _accept(state, op, ("started", op.id), state.turn), (rule, "ROUTE-1", "SETTINGS-5")


def _accept(state: State, op: Op, answer: Reply, turn: Turn | None) -> State:
    receipts = state.receipts
    if op.client_id is not None:
        receipts = receipts.put(op.client_id, (op.content, answer))
    loop = state.loop + reply_duty(op, "ROUTE-2", answer)
    return record(state._replace(turn=turn, receipts=receipts, loop=loop))


def _is_due(turn: Turn) -> bool:
    """Input that comes between two steps may just miss the drain. Any other must not."""
    return turn.due or turn.phase == "streaming" or bool(turn.calls)


def _mail(state: State, op: Op) -> Move:
    assert op.input
    turn = state.turn and state.turn._replace(due=_is_due(state.turn))
    loop = reply_duty(op, "MAIL-1", OK)
    state = record(state._replace(mailbox=(*state.mailbox, op.input), turn=turn, loop=loop))
    if turn is None and op.input.kind == "trigger_mail" and should_wake(state):
        return begin(state, op.id), ("MAIL-1", "MAIL-3", "MAIL-5")
    return state, ("MAIL-1", "MAIL-6")


# Control


def _settings(state: State, op: Op) -> Move:
    if op.patch and not op.patch.valid:
        return _refuse(state, op, "SETTINGS-3", INVALID)
    state = _apply(state, op)
    return state._replace(loop=state.loop + reply_duty(op, "SETTINGS-1", OK)), ("SETTINGS-10",)


def _interrupt(state: State, op: Op) -> Move:
    turn = state.turn
    if turn and turn.phase != "ending" and op.target in (None, turn.id):
        return stop(state, "interrupted", op), ("TASK-3",)
    left = state.left
    if left and not left.ended and op.target in (None, left.id) and "G1" not in state.waived:
        state = close_unfinished(state._replace(loop=reply_duty(op, "G1", ("true",))))
        return state._replace(wake=should_wake(state)), ("G1",)
    rule = "TASK-18" if turn else "TASK-14"
    return state._replace(loop=reply_duty(op, rule, ("false",))), (rule,)


def _shutdown(state: State, op: Op) -> Move:
    if op.slot is not False:
        state = state._replace(loop=(Duty("CLOSE-2", Action("reply", op.id, ANY), True),))
    return tear_down(state, op), ("CLOSE-8", "CLOSE-10") if state.turn else ("CLOSE-10",)


def _other(state: State, op: Op) -> Move:
    """An Op that leaves the slot alone: a service's, or an unknown one (QUEUE-6)."""
    loop = reply_duty(op, "QUEUE-5", ANY)
    return state._replace(loop=loop), ("QUEUE-6",) if op.kind == "unknown" else ()


def _replace_task(state: State, op: Op) -> Move:
    rule = "COMPACT-1" if op.kind == "compact" else "REVIEW-2"
    if state.turn:
        return stop(state, "replaced", op), (rule, "TASK-1")
    return begin(state._replace(loop=reply_duty(op, rule, ANY)), op.id, op.kind), (rule,)


def _user_shell(state: State, op: Op) -> Move:
    state = state._replace(loop=reply_duty(op, "SHELL-1", ANY))
    return (state, ("SHELL-2",)) if state.turn else (begin(state, op.id, op.kind), ("SHELL-1",))


def _rollback(state: State, op: Op) -> Move:
    if state.turn or op.content == 0:
        loop = (Duty("ROLLBACK-1", Action("complaint", op.id)), *reply_duty(op, "ROLLBACK-1", ANY))
        return state._replace(loop=loop), ("ROLLBACK-8",)
    loop = (Duty("ROLLBACK-4", Action("rolled_back", op.id)), *reply_duty(op, "ROLLBACK-4", ANY))
    state = record(close_unfinished(state)._replace(left=None, loop=loop))
    return state._replace(wake=should_wake(state)), ("ROLLBACK-1",)


def _suspend(state: State, op: Op) -> Move:
    """The turn goes on until the first flush is over: see `thread.release`."""
    turn = state.turn
    if state.stranded:
        return state._replace(waiting=op), ("SUSPEND-6",)
    if turn is None or turn.kind != "regular":
        why = ("unsupported_task",) if turn else ("not_active",)
        return state._replace(loop=reply_duty(op, "SUSPEND-8", why)), ("SUSPEND-2", "SUSPEND-8")
    disk = state.disk
    saving: Saving = "unsaved" if disk.dirty else "saved" if disk.flushing is None else "flushing"
    return state._replace(waiting=op, turn=turn._replace(ending=saving)), ()


def _recover(state: State, op: Op) -> Move:
    """The turn keeps its id, its pending input, its settings and its schema (G7)."""
    left = state.left
    if left is None or left[:2] != (op.id, "regular") or (left.ended and op.target):
        if "G7" not in state.waived:
            return _refuse(state, op, "G7", INVALID)
        return _start(state, op, "RECOVER-1")
    begun = begin(_apply(state, op)._replace(left=None), op.id, "regular", None, left.schema)
    assert begun.turn
    own = () if op.patch and op.patch.model else left.models
    models = tuple(dict.fromkeys((*own, begun.model)))
    turn = begun.turn._replace(models=models, pending=left.pending, recovered=True)
    state = _accept(begun._replace(disk=state.disk), op, ("started", op.id), turn)
    return state, ("RECOVER-1", "RECOVER-2", "RECOVER-4", "G7")


_OPS: Mapping[str, Callable[[State, Op], Move]] = {
    "start_or_steer": _route,
    "start_if_idle": _route,
    "steer": _route,
    "mail": _mail,
    "settings": _settings,
    "interrupt": _interrupt,
    "approval": answer,
    "elicitation": answer,
    "answer": answer,
    "shutdown": _shutdown,
    "compact": _replace_task,
    "review": _replace_task,
    "user_shell": _user_shell,
    "rollback": _rollback,
    "suspend": _suspend,
    "recover": _start_if_idle,
    "other": _other,
    "unknown": _other,
}
