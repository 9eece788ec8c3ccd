"""Releasing one thread for `Engine.suspend_all`."""

import trio

from ..protocol import ops
from ..protocol.errors import CodexError, InternalAgentDied, StoreError
from ..protocol.turns import NotActive, SuspendOutcome
from .session import Session
from .submissions import Reply


def refuse_new_work(session: Session) -> None:
    session.turnstile.is_closed = True
    session.slot.takes_mail = False


async def drain_and_release(session: Session, seconds: float) -> SuspendOutcome | CodexError:
    """An error means that the thread is still here, or that it left something unsaved."""
    with trio.move_on_after(seconds):
        await session.turnstile.wait_until_empty()
    queue, reply = session.queue, Reply()
    outcome: object = NotActive()
    try:
        await queue.send(queue.own_sender, queue.wrap(ops.SuspendTurnAndShutdown(), reply=reply))
        outcome = await reply.wait()
    except InternalAgentDied:
        pass
    except CodexError as error:
        session.turnstile.reopen()
        session.slot.takes_mail = session.slot.turn is not None  # Else the hand-over is half done.
        return error
    queue.close()
    await session.closed.wait()
    if session.journal.unsaved or session.journal.problem:
        return StoreError(
            f"{session.journal.unsaved} records are unsaved: {session.journal.problem}"
        )
    assert isinstance(outcome, SuspendOutcome)
    return outcome
