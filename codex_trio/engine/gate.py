"""The one approval gate. Only a yes gets a call through (G5)."""

from collections.abc import Hashable
from typing import Any

from attrs import evolve

from ..ports import PreparedCall, ToolContext
from ..protocol import answers, events
from ..protocol.codec import to_json


class Declined(Exception):
    """The call may not run. The message is for the model."""


class Gate:
    def __init__(self) -> None:
        self._approved_for_session: set[Hashable] = set()

    async def admit(self, prepared: PreparedCall, call: ToolContext[Any]) -> None:
        """Return if the call may run; else raise `Declined`."""
        if (request := prepared.approval) is None:
            return
        if call.settings.approval_policy == "never":
            raise Declined("Not run: it needs approval, and this thread never asks for any.")
        actions = {(request.tag, key) for key in prepared.approval_keys or [_action(request)]}
        if actions <= self._approved_for_session:
            return
        match await call.ask(request):
            case answers.Approve() | answers.ApproveWithRule() | answers.ApproveMcpTool():
                pass
            case answers.AmendNetworkPolicy(answers.NetworkRule(action="allow")):
                pass
            case answers.ApproveForSession():
                self._approved_for_session |= actions
            case answers.Deny(reason) if reason:
                raise Declined(f"Not run: approval was denied. {reason}")
            case answers.TimedOut():
                raise Declined("Not run: approval was not given in time.")
            case _:
                raise Declined("Not run: approval was denied.")


def _action(request: events.ApprovalRequest) -> bytes:
    """What would be done, whatever reason is given for it."""
    if isinstance(request, events.ToolApprovalRequest):
        return to_json(request)
    return to_json(evolve(request, reason=None))
