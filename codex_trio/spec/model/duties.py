"""Duties: actions that must come, in order."""

from .state import ANY, Action, Duty, Forbidden, Input, Move, Op, Reply, State

#: The rule that an action breaks if it is not owed.
_UNOWED = {
    "reply": "QUEUE-5",
    "applied": "SETTINGS-9",
    "rolled_back": "ROLLBACK-1",
    "configured": "EVENT-9",
    "hook": "HOOK-3",
    "started": "TASK-1",
    "delivered": "TURN-3",
    "echoed": "TURN-2",
    "answered": "WAIT-4",
    "review_entered": "REVIEW-5",
    "ended": "TASK-12",
    "shutdown_complete": "CLOSE-2",
    "closed": "CLOSE-7",
}
_WORDS = {
    "applied": "ThreadSettingsApplied",
    "rolled_back": "ThreadRolledBack",
    "configured": "SessionConfigured",
    "started": "TurnStarted",
    "delivered": "the delivery of",
    "echoed": "UserMessage",
    "answered": "RequestAnswered",
    "review_entered": "EnteredReviewMode",
    "ended": "the terminal event",
    "complaint": "a Warning or an Error",
    "shutdown_complete": "ShutdownComplete",
}


def hook_duty(state: State, rule: str, name: str, turn_id: str = "") -> tuple[Duty, ...]:
    return () if "hook" in state.waived else (Duty(rule, Action("hook", turn_id, name)),)


def reply_duty(op: Op, rule: str, reply: Reply | object) -> tuple[Duty, ...]:
    if op.slot is False:
        return ()
    return (Duty(rule, Action("reply", op.id, reply), op.slot is None),)


def first_owed(duties: tuple[Duty, ...]) -> Duty | None:
    for duty in duties:
        if not duty.optional:
            return duty
    return None


def insist(duties: tuple[Duty, ...]) -> None:
    """Forbid whatever wants to go ahead of these duties."""
    if duty := first_owed(duties):
        raise Forbidden(duty.rule, describe(duty.action))


def try_fulfil(state: State, action: Action) -> Move | None:
    if state.loop and (done := _strike(state.loop, action)):
        return state._replace(loop=done[0]), done[1]
    if state.life and (done := _strike(state.life, action)):
        return state._replace(life=done[0]), done[1]
    return None


def fulfil(state: State, action: Action) -> Move:
    if move := try_fulfil(state, action):
        return move
    for duties in (state.loop, state.life):
        if any(duty.action.kind == action.kind for duty in duties):
            insist(tuple(duty._replace(optional=False) for duty in duties if _rival(duty, action)))
    raise Forbidden(_UNOWED[action.kind], f"something other than {describe(action)}")


def _rival(duty: Duty, action: Action) -> bool:
    return not duty.optional or duty.action.kind == action.kind


def _strike(
    duties: tuple[Duty, ...], action: Action
) -> tuple[tuple[Duty, ...], tuple[str, ...]] | None:
    for index, (rule, owed, optional) in enumerate(duties):
        if owed == action or (owed.value is ANY and owed[:2] == action[:2]):
            return duties[index + 1 :], (rule,)
        if not optional:
            break
    return None


def describe(action: Action) -> str:
    kind, id, value = action
    if kind == "reply" and value is not ANY:
        value = " ".join(value)
    elif isinstance(value, Op | Input):
        value = value.kind if isinstance(value, Op) else value.text
    kind = _WORDS.get(kind, kind)
    words = kind if value in (None, ANY) else f"{kind} {value!r}"
    return f"{words} for {id!r}" if id else words
