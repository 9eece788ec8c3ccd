"""Both ends of a move between workers: releasing threads, and letting one go on."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

import trio

from ..protocol import ops
from ..protocol.errors import CodexError, InternalAgentDied, InvalidRequest, StoreError
from ..protocol.inputs import NotSubmitted, PendingTriggerTurn, Started
from ..protocol.turns import HasLiveDescendants, NotActive, SuspendOutcome
from .hosting import open_host_nursery

if TYPE_CHECKING:
    from .session import Session

Outcomes: TypeAlias = dict[str, SuspendOutcome | CodexError]


async def release_all(sessions: list["Session"], drain: float) -> Outcomes:
    """An error means that the thread is still here, or that it left something unsaved."""
    outcomes: Outcomes = {}
    for session in sessions:
        session.drain(True)
    roots = [session for session in sessions if session.family.parent is None]
    try:
        await _release_each(roots, trio.current_time() + drain, outcomes)
    finally:  # A thread that is still here, after an error or a cancellation, goes on.
        for session in sessions:
            if session.queue.is_open:
                session.drain(False)
    return outcomes


async def _release_each(sessions: Iterable["Session"], deadline: float, outcomes: Outcomes) -> None:
    async def release(session: "Session") -> None:
        # Its tools may be writing to its sub-agents, so those stay for as long.
        with trio.move_on_at(deadline):
            await session.turnstile.wait_until_empty()
        for opened in list(session.family.opening.values()):
            await opened.wait()
        await _release_each(list(session.family.agents.values()), deadline, outcomes)
        outcomes[session.id] = await _release(session)

    async with open_host_nursery() as nursery:
        for session in sessions:
            nursery.start_soon(release, session)


async def _release(session: "Session") -> SuspendOutcome | CodexError:
    outcome: object = HasLiveDescendants()
    try:
        if not session.family.has_live_descendants:
            outcome = await session.queue.perform(ops.SuspendTurnAndShutdown())
    except InternalAgentDied:
        outcome = NotActive()
    except CodexError as error:
        outcome = error
    if isinstance(outcome, CodexError | HasLiveDescendants):
        return outcome
    session.queue.close()
    await session.closed.wait()
    if session.journal.unsaved or session.journal.problem:
        return StoreError(
            f"{session.journal.unsaved} records are unsaved: {session.journal.problem}"
        )
    assert isinstance(outcome, SuspendOutcome)
    return outcome


async def go_on(session: "Session") -> bool:
    """Recover a loaded thread's unfinished turn, or start one for its mail. False if neither."""
    state = session.state
    if session.slot.turn is None and (state.can_be_recovered or state.has_trigger_mail):
        # With no turn to recover there is trigger mail, for which the refusal starts one.
        turn_id = state.open_turn.id if state.open_turn else "none"
        with suppress(InvalidRequest):  # Someone has just closed the turn.
            routed = await session.queue.perform(ops.RecoverTurn(turn_id, only_if_unfinished=True))
            return isinstance(routed, Started) or routed == NotSubmitted(PendingTriggerTurn())
    return False
