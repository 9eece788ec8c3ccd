"""Folding stored records without holding up the event loop."""

from collections.abc import Sequence

import trio

from ..protocol.errors import RolloutDamaged
from ..protocol.records import Record, ThreadCreated
from ..rollout import ThreadState

RECORDS_BETWEEN_CHECKPOINTS = 1000


async def fold(thread_id: str, stored: Sequence[Record]) -> ThreadState:
    if not isinstance(stored[0], ThreadCreated) or stored[0].thread_id != thread_id:
        raise RolloutDamaged(f"record 1 of thread {thread_id!r} does not create that thread")
    state = ThreadState(stored[0])
    for number, record in enumerate(stored[1:], 2):
        try:
            state.apply(record)
        except (RolloutDamaged, LookupError, ValueError) as error:
            raise RolloutDamaged(
                f"record {number} of thread {thread_id!r} ({record.tag}) does not follow from "
                f"those before it: {error}"
            ) from None
        if number % RECORDS_BETWEEN_CHECKPOINTS == 0:
            await trio.lowlevel.checkpoint()
    return state
