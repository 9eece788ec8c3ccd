"""The one approval gate. Only a yes gets a call through (G5)."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, TypeAlias

import trio
from attrs import evolve

from ..ports import PreparedCall, ToolContext
from ..protocol import answers, events, trace
from ..protocol.codec import to_json
from .tracing import TraceLog

Approver: TypeAlias = Callable[
    [events.ApprovalRequest, ToolContext[Any]], Awaitable[answers.Decision | None]
]
_YES = (answers.Approve, answers.ApproveForSession, answers.ApproveWithRule, answers.ApproveMcpTool)


class Declined(Exception):
    """The call may not run. The message is for the model."""


class Gate:
    def __init__(self, log: TraceLog) -> None:
        self._log = log
        self._approved_for_session: set[Hashable] = set()

    async def admit(
        self, prepared: PreparedCall, call: ToolContext[Any], approvers: Sequence[Approver]
    ) -> None:
        """Return if the call may run; else raise `Declined`. The client is asked last."""
        if (request := prepared.approval) is None:
            return
        if call.settings.approval_policy == "never":
            raise Declined("Not run: it needs approval, and this thread never asks for any.")
        actions = {(request.tag, key) for key in prepared.approval_keys or [_action(request)]}
        if actions <= self._approved_for_session:
            return
        for decide in approvers:
            decision = await decide(request, call)
            await trio.lowlevel.checkpoint_if_cancelled()  # A straggler's decision is none (G2).
            if decision is not None:
                self._log(trace.Decided, call.turn_id, call.call_id, _is_yes(decision))
                break
        else:
            decision = await call.ask(request)
            if isinstance(decision, answers.ApproveForSession):
                self._approved_for_session |= actions
        if not _is_yes(decision):
            raise Declined(f"Not run: {_why_not(decision)}".strip())


def _is_yes(decision: answers.Decision) -> bool:
    if isinstance(decision, answers.AmendNetworkPolicy):
        return decision.rule.action == "allow"
    return isinstance(decision, _YES)


def _why_not(decision: answers.Decision) -> str:
    if isinstance(decision, answers.TimedOut):
        return "approval was not given in time."
    return f"approval was denied. {getattr(decision, 'reason', '')}"


def _action(request: events.ApprovalRequest) -> bytes:
    """What would be done, whatever reason is given for it."""
    if isinstance(request, events.ToolApprovalRequest):
        return to_json(request)
    return to_json(evolve(request, reason=None))
