"""More threads end at once than the store can serve within one deadline."""

import math

import trio

from codex_trio import Limits, open_engine
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel

THREADS = 800


class Counter(MemoryStore):
    """It releases one thread at a time."""

    def __init__(self, seconds):
        super().__init__()
        self.seconds, self.queue, self.released = seconds, trio.Lock(), 0

    async def create(self, thread_id):
        return self

    async def release(self, *, adoptable):
        async with self.queue:
            await trio.sleep(self.seconds)
            self.released += 1


async def open_and_close(store):
    async with open_engine(model=ScriptedModel([]), store=store) as engine:
        threads = [await engine.start_thread() for _ in range(THREADS)]
    return len(threads)


async def test_no_thread_spends_its_deadline_waiting_for_the_others(autojump_clock, caplog):
    store = Counter(0.02)
    assert await open_and_close(store) == store.released
    assert not caplog.records


async def test_a_dead_store_holds_them_all_up_together(autojump_clock, caplog):
    assert await open_and_close(Counter(math.inf)) == len(caplog.records)
    assert trio.current_time() <= 2 * Limits().flush_deadline
