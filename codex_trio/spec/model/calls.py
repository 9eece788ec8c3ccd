"""Tool calls, the gate in front of them, and the requests that they wait on."""

from .duties import fulfil, reply_duty
from .life import working
from .state import ANY, Action, Call, Duty, Forbidden, Move, Op, Request, State, Turn, forbid
from .steps import active, is_for_crashed_turn, streaming, without_straggler
from .thread import stop


def called(state: State, action: Action) -> Move:
    """A call arrives from the model, or a recovered turn takes one up again (G7)."""
    turn = (
        working(state, action) if state.turn and state.turn.recovered else streaming(state, action)
    )
    call = action.value
    if turn.recovered and ("past" in state.waived or state.approved.get(call.id)):
        call = call._replace(verdict="yes")
        if isinstance(alike := state.approved.get(call.id), tuple):
            state = state._replace(trusted=state.trusted.put(alike, True))
    turn = active(turn)._replace(calls=(*turn.calls, call), more="must")
    return state._replace(turn=turn), ("MAIL-9",) if state.mailbox else ()


def asked(state: State, action: Action) -> Move:
    turn, request = working(state, action), action.value
    call = _find(turn, request.call_id)
    if call is None or call.stage == "ran":
        forbid(state, "G5", "a request to belong to an unfinished call")
    if any(request.key == other.key or request.id == other.id for other in turn.requests):
        forbid(state, "G5", "one open request under each id")
    return state._replace(turn=turn._replace(requests=(*turn.requests, request))), (
        "WAIT-1",
        "WAIT-13",
    )


def answer(state: State, op: Op) -> Move:
    turn = state.turn
    request = next((r for r in turn.requests if r.key == op.key), None) if turn else None
    if op.kind == "elicitation" and request is None:  # It may be for one outside any turn.
        return state._replace(loop=reply_duty(op, "WAIT-8", ANY)), ("WAIT-8",)
    if op.target is not None and (request is None or request.id != op.target):
        return state._replace(loop=reply_duty(op, "G5", ("false",))), ("WAIT-3", "WAIT-4")
    if turn and op.decision == "abort":
        op = op._replace(target=request and request.id)
        return stop(state, "interrupted", op), ("WAIT-6", "WAIT-12")
    if turn is None or request is None:
        return state._replace(loop=reply_duty(op, "WAIT-4", ("false",))), ("WAIT-4",)

    trusted, call = state.trusted, _find(turn, request.call_id)
    if call and call.stage == "waiting" and op.kind == "approval":
        decided = call._replace(verdict="no" if op.decision == "no" else "yes", start="unsaved")
        turn = _with(turn, call, decided)
    if call and op.decision != "no":
        alike = (call.tool, None if request.whole_tool else call.arguments)
        trusted = trusted.put(alike, True) if op.decision == "always" else trusted
        state = state._replace(approved=state.approved.put(call.id, op.decision == "yes" or alike))
    announce = Duty("G5", Action("answered", turn.id, request.id), "G5" in state.waived)
    loop = (announce, *reply_duty(op, "WAIT-2", ("true",)))
    state = state._replace(turn=_without(turn, request), trusted=trusted, loop=loop)
    return state, ("WAIT-2", "WAIT-3", "WAIT-11" if op.kind == "approval" else "WAIT-5")


def answered(state: State, action: Action) -> Move:
    """The request that an `abort` names may be announced as answered, or as withdrawn."""
    turn, op = state.turn, state.waiting
    if turn and op and op.decision == "abort":
        for request in turn.requests:
            if request.id == action.value == op.target:
                if call := _find(turn, request.call_id):
                    turn = _with(turn, call, call._replace(verdict="withdrawn"))
                return state._replace(turn=_without(turn, request)), ("WAIT-6",)
    return fulfil(state, action)


def decided(state: State, action: Action) -> Move:
    """A guardian answers in the client's place, for one call."""
    turn, (id, is_yes) = working(state, action), action.value
    call = _find(turn, id)
    if call is None or call.stage != "waiting" or _refused(turn, call):
        raise Forbidden("G5", "a decision only on a call that waits for one")
    call_after = call._replace(verdict="yes" if is_yes else "no", start="unsaved")
    return state._replace(turn=_with(turn, call, call_after)), ("G5",)


def withdrawn(state: State, action: Action) -> Move:
    if is_for_crashed_turn(state, action):
        return state, ()
    turn = working(state, action)
    request = next((request for request in turn.requests if request.id == action.value), None)
    if request is None and turn.recovered:  # The last worker asked it.
        return state, ()
    if request is None:
        raise Forbidden("WAIT-3", "only an open request to be withdrawn")
    call = _find(turn, request.call_id)
    # A running tool may give up on its own question. A call at the gate may not.
    if call and call.stage == "waiting" and "tool" not in state.waived:
        if not turn.stop and turn.phase != "halted":
            raise Forbidden("WAIT-16", f"request {request.id!r} to wait for its answer")
        turn = _with(turn, call, call._replace(verdict="withdrawn"))
    return state._replace(turn=_without(turn, request)), ("G5", "WAIT-14", "WAIT-15")


def tool_began(state: State, action: Action) -> Move:
    turn, (id, gated, parallel) = working(state, action), action.value
    call = _find(turn, id)
    if call is None or call.stage != "waiting":
        raise Forbidden("TURN-11", "each call that the model made to run at most once")
    if _refused(turn, call) or (gated and call.verdict != "yes" and not _trusted(state, call)):
        raise Forbidden("WAIT-6" if "G5" in state.waived else "G5", f"a yes before {id!r} runs")
    if call.start != "saved" and "flush" not in state.waived:
        forbid(state, "G7", f"the start of call {id!r} to be flushed before it runs")
    for other in turn.calls:
        if other.stage == "running" and not (parallel and other.parallel):
            raise Forbidden("TURN-11", f"call {other.id!r} to end first")
    turn = _with(turn, call, call._replace(stage="running", parallel=parallel))
    return state._replace(turn=turn), ("TURN-11", "G7", "G5") if gated else ("TURN-11", "G7")


def tool_ended(state: State, action: Action) -> Move:
    if (action.id, action.value) in state.stragglers:
        return without_straggler(state, (action.id, action.value))
    turn = working(state, action)
    call = _find(turn, action.value)
    if call is None or call.stage != "running":
        raise Forbidden("TURN-11", "only a running tool to end")
    return state._replace(turn=_with(turn, call, call._replace(stage="ran"))), ()


def call_closed(state: State, action: Action) -> Move:
    """A call gets its one output (G6). It may fail or be declined without having run."""
    if is_for_crashed_turn(state, action):
        return state, ()
    turn, (id, status) = working(state, action), action.value
    call, stragglers = _find(turn, id), state.stragglers
    is_over = turn.stop or turn.phase == "halted"
    if call is None and turn.recovered and is_over and status == "aborted":
        return state._replace(turn=active(turn)), ("G6",)  # It had yet to take the call up.
    if call is None:
        raise Forbidden("TURN-11", "one output for each call")
    outcome_unknown = turn.recovered and not turn.stop  # G7
    if status == "aborted" and not (is_over or outcome_unknown):
        raise Forbidden("TASK-3", f"call {id!r} to go on, since nothing stopped the turn")
    if call.stage == "running":
        if status != "aborted":
            raise Forbidden("TURN-11", f"the tool of call {id!r} to end first")
        stragglers += ((turn.id, id),)
    if status == "declined" and call.verdict == "withdrawn":
        raise Forbidden("WAIT-15", "an interrupt never to look like a denial")
    may_have_run = call.stage == "ran" or ("tool" in state.waived and not _refused(turn, call))
    if status == "completed" and not may_have_run:
        raise Forbidden("TURN-11", f"call {id!r} to run before it completes")
    if any(request.call_id == id for request in turn.requests):
        forbid(state, "G5", f"the request of call {id!r} to be answered or withdrawn first")
    turn = turn._replace(calls=tuple(other for other in turn.calls if other is not call))
    if status == "aborted" and not outcome_unknown:
        turn = turn._replace(stopped=True)
    elif status == "failed" and call.stage == "waiting":
        turn = turn._replace(blocked=True)
    rules = ("G6", "TURN-12") if status == "aborted" else ("G6",)
    return state._replace(turn=turn, stragglers=stragglers), rules


def _refused(turn: Turn, call: Call) -> bool:
    asking = any(request.call_id == call.id for request in turn.requests)
    return asking or call.verdict in ("no", "withdrawn")


def _trusted(state: State, call: Call) -> bool:
    return any(state.trusted.get((call.tool, arguments)) for arguments in (call.arguments, None))


def _find(turn: Turn, id: str) -> Call | None:
    for call in turn.calls:
        if call.id == id:
            return call
    return None


def _with(turn: Turn, old: Call, new: Call) -> Turn:
    return turn._replace(calls=tuple([new if call is old else call for call in turn.calls]))


def _without(turn: Turn, request: Request) -> Turn:
    return turn._replace(requests=tuple(other for other in turn.requests if other is not request))
