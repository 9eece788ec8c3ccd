"""A child that lives for one question, inside the task that asks it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from ..ports import Errand
from ..protocol import events, inputs, ops, records
from ..protocol.errors import InternalAgentDied, TurnFailed
from ..protocol.settings import CollaborationMode, ModeSettings, SandboxPolicy
from ..rollout import ThreadState
from .hosting import open_host_nursery
from .options import Equipment

if TYPE_CHECKING:
    from .session import Session


class _Nowhere:
    async def append(self, records: Sequence[records.Record]) -> None:
        pass

    async def release(self, *, adoptable: bool = False) -> None:
        pass


@trio.lowlevel.enable_ki_protection
async def run_errand(parent: "Session", errand: Errand) -> str:
    await trio.lowlevel.checkpoint_if_cancelled()
    equipment = _equipment(parent.equipment, errand)
    state = ThreadState(_header(parent, errand))
    child, is_over = parent.child(errand.role, state, _Nowhere(), equipment, 0), trio.Event()

    def stir(event: events.Event) -> None:
        if isinstance(event.msg, events.TerminalEvent):
            is_over.set()

    child.bus.observers.append(stir)
    child.on_closed.append(is_over.set)
    parent.family.errands.append(child)
    async with open_host_nursery() as nursery:
        nursery.start_soon(child.supervise, name=errand.role)
        try:
            prompt = inputs.UserInput((inputs.Text(errand.prompt),))
            await child.queue.perform(ops.TurnInput(inputs.TurnInputRequest(prompt)))
            await is_over.wait()
        finally:
            child.queue.abandon()
    if child.failure is not None:
        raise child.failure
    if (turn := state.ended_turns[-1]).error is not None:
        raise TurnFailed(turn.error.message, turn)
    if turn.status != "completed":
        raise InternalAgentDied(f"the {errand.role} was stopped")
    return turn.last_agent_message or ""


def _equipment(parents: Equipment, errand: Errand) -> Equipment:
    """Extensions stay with a reviewer, since they may guard its calls."""
    model = parents.model if errand.model is None or isinstance(errand.model, str) else errand.model
    equipment = evolve(parents, model=model, trace=None)
    if errand.role == "guardian":
        return evolve(equipment, tools=(), extensions=(), services=())
    return equipment


def _header(parent: "Session", errand: Errand) -> records.ThreadCreated:
    given, system = parent.state.settings, parent.shared.system
    if errand.model is None:
        model = ModeSettings(given.model, given.effort)
    else:
        model = ModeSettings(errand.model if isinstance(errand.model, str) else errand.model.name)
    settings = evolve(
        given,
        instructions=errand.instructions,
        sandbox_policy=SandboxPolicy("read-only"),
        approval_policy="never",
        collaboration_mode=CollaborationMode("default", model),
        token_budget=None,
    )
    return records.ThreadCreated(
        records.FORMAT_VERSION,
        system.new_id(),
        system.now_ms(),
        settings,
        parent_id=parent.id,
        agent_path=f"{parent.family.path}/:{errand.role}",
    )
