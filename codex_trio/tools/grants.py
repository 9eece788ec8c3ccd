"""What the user has granted through `request_permissions`. It lasts while the thread is loaded."""

from typing import Any

import trio
from attrs import frozen

from ..ports import RunningService, Stage, ThreadContext, ToolContext
from ..protocol.answers import PermissionGrant, Permissions
from ..protocol.errors import InvalidRequest, UnsupportedOperation
from ..protocol.ops import Submission


class Granted:
    """One thread's grants."""

    def __init__(self) -> None:
        self._for_session: list[Permissions] = []
        self._for_turn: dict[str, list[Permissions]] = {}

    def add(self, grant: PermissionGrant, turn_id: str) -> None:
        if grant.scope == "session":
            self._for_session.append(grant.permissions)
        else:
            self._for_turn = {turn_id: [*self._for_turn.get(turn_id, ()), grant.permissions]}

    def during(self, turn_id: str) -> list[Permissions]:
        return [*self._for_session, *self._for_turn.get(turn_id, ())]

    async def handle(self, submission: Submission) -> None:
        raise UnsupportedOperation(f"grants have no use for {submission.op.tag}")


@frozen
class Grants:
    ops = ()
    tools = ()
    stage = Stage.TERMINALS

    async def serve(
        self, thread: ThreadContext, *, task_status: trio.TaskStatus[RunningService]
    ) -> None:
        task_status.started(Granted())
        await trio.sleep_forever()


#: It holds no state. A thread tells services apart by identity, so the tools share this one.
GRANTS = Grants()


async def granted_to(context: ToolContext[Any]) -> list[Permissions]:
    try:
        granted: Granted = await context.service(GRANTS)
    except InvalidRequest:  # The host left `request_permissions` out.
        return []
    return granted.during(context.turn_id)
