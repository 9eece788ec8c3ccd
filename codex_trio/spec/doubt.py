"""Refusals that the model cannot foresee, such as a limit's.

An Op is first taken as the model would take it. If the next entry is such a refusal, the dispatch
is taken again, as one that changed nothing.
"""

from contextlib import suppress

from ..protocol import inputs, ops
from .infer import advance, distinct
from .model.state import ANY, INVALID, Action, Forbidden, Op, State

_OPTIONAL_OPS = ("recover", "suspend", "compact", "review", "user_shell", "rollback", "other")
_STRAY = ("shown", "noted", "tool_ended", "model_ended")
_STARTS = ("start_or_steer", "start_if_idle", "recover")


class Doubt:
    """One dispatch, the states from before it, and the actions that have come `since`."""

    __slots__ = ("_before", "_is_screened", "_op", "_source", "since")

    def __init__(self, before: list[State], op: Op, source: ops.Op, is_screened: bool) -> None:
        self._is_screened = is_screened
        self._before = before
        self._op = op
        self._source = source
        self.since: list[Action] = []

    def outlasts(self, action: Action) -> bool:
        """Whether a refusal may still come after this action."""
        if action.kind == "error":
            return action.id == self._op.id and self._op.slot is True
        if self._op.kind == "rollback" and action.kind in _STRAY:  # It waits for the store.
            return True
        return action.kind in ("flush_began", "flush_ended", "drain") or action[:2] == (
            "warning",
            "",
        )

    def settle(
        self, states: list[State], action: Action, *, ops_known: bool, has_past: bool
    ) -> list[State] | None:
        """The states after `action`, if it is such a refusal."""
        op = self._op
        if action.id != op.id:
            return None
        if action.kind == "reply":
            if not self._explains_reply(states, action, ops_known, has_past):
                return None
        elif not self._explains_complaint(action) or all(map(_owes_complaint, states)):
            return None
        refused = op._replace(refusal=action.value if action.kind == "reply" else ANY)
        after = self._before
        for replayed in (Action("dispatch", op.id, refused), *self.since, action):
            after, _ = advance(after, (replayed,), None)
        if foreseen := [state for state in states if _owes_complaint(state)]:
            with suppress(Forbidden):
                after = distinct(advance(foreseen, (action,), None)[0] + after)
        return after

    def _explains_complaint(self, action: Action) -> bool:
        op = self._op
        if op.slot or action.kind not in ("error", "warning"):
            return False
        can_fail = op.input is not None or op.kind in _STARTS or op.kind in _OPTIONAL_OPS
        return self._may_be_in_plan_mode() or (can_fail and action.kind == "error")

    def _explains_reply(
        self, states: list[State], action: Action, ops_known: bool, has_past: bool
    ) -> bool:
        match action.value:
            case ("LimitExceeded" | "StoreError",):
                return isinstance(self._source, ops.TurnInput | ops.InterAgentCommunication)
            case ("AgentLimitReached",):
                return self._op.kind in (*_STARTS, "mail")
            case ("HandingOver",):
                starts_work = self._op.kind in (*_STARTS, "compact", "review", "user_shell")
                return starts_work and self._before[0].draining
            case ("ReviewFailed",):
                return self._op.kind == "review"
            case ("RollbackFailed",):
                return self._op.kind == "rollback"
            case ("plan_mode",):
                return self._may_be_in_plan_mode()
            case ("UnsupportedOperation",):
                return not ops_known and self._op.kind in _OPTIONAL_OPS
        if has_past and self._op.client_id is not None:  # It may repeat one from before the trace.
            with suppress(Forbidden):
                advance(states, (action,), None)
                return False
            return action.value == INVALID or action.value[0] in ("started", "steered")
        return action.value == INVALID and (self._is_screened or _may_be_invalid(self._source))

    def _may_be_in_plan_mode(self) -> bool:
        op = self._op
        automatic = op.input is None or op.input.kind != "user"
        return op.kind == "start_if_idle" and automatic and self._before[0].plan is None


def _owes_complaint(state: State) -> bool:
    return any(duty.action.kind == "complaint" for duty in state.loop)


def _may_be_invalid(op: ops.Op) -> bool:
    """Whether it holds something that the model does not look into, such as a file's name."""
    if not isinstance(op, ops.TurnInput):
        return False
    input = op.request.input
    if not isinstance(input, inputs.UserInput):
        return True
    is_text = all(isinstance(part, inputs.Text) for part in input.content)
    return not is_text or op.request.start.final_output_json_schema is not None
