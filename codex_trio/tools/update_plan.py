"""The `update_plan` tool: a checklist for the client to show."""

from typing import Any

from ..policy import is_planning
from ..ports import ToolContext
from ..protocol.errors import ToolError
from ..protocol.events import PlanStep, PlanUpdate
from .function import tool


@tool(idempotent=True)
async def update_plan(
    context: ToolContext[Any], plan: tuple[PlanStep, ...], explanation: str | None = None
) -> str:
    """Show the user a checklist for work of several steps, and call again as the steps get done.

    Args:
        plan: Every step, in order and in a few words each. It replaces the last list. Keep at
            most one step in progress.
        explanation: Why the list has changed, if that is not obvious.
    """
    if is_planning(context.settings):
        raise ToolError("update_plan tracks work under way, so Plan mode refuses it.")
    context.emit(PlanUpdate(plan, explanation))
    return "Plan updated"
