"""A worker that is paused past `flush_deadline` must not announce an ending that is not its own."""

import pytest
import trio
import trio.testing

from codex_trio import ThreadLocked, events, open_thread
from codex_trio.protocol.records import TurnEnded
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, say


@pytest.mark.parametrize("pause", [3, 9.999, 11, 40])
def test_a_worker_that_lost_its_thread_while_paused_announces_no_ending(pause):
    clock = trio.testing.MockClock(autojump_threshold=0)

    class PausedAtTheEnding:
        def __init__(self, rollout):
            self._rollout, self.release = rollout, rollout.release

        async def append(self, records):
            if any(isinstance(record, TurnEnded) for record in records):
                await trio.testing.wait_all_tasks_blocked()
                clock.jump(pause)  # SIGSTOP, and later SIGCONT.
                await trio.sleep(0.01)  # The store answers promptly.
                raise ThreadLocked("t", "the next worker")
            await self._rollout.append(records)

    class Store(MemoryStore):
        async def create(self, thread_id):
            return PausedAtTheEnding(await super().create(thread_id))

    async def main():
        async with open_thread(id="t", model=ScriptedModel([say("Hi.")]), store=Store()) as thread:
            with thread.events() as stream:
                await thread.start_or_steer("Hello.")
                seen = [event.msg async for event in stream]
            assert (await thread.wait_closed()).reason == "claim_lost"
        assert not [message for message in seen if isinstance(message, events.TerminalEvent)]

    trio.run(main, clock=clock)
