import math
import random
from contextlib import asynccontextmanager

import pytest
import trio
from attrs import evolve

from codex_trio.protocol.errors import ThreadNotFound
from codex_trio.stores import FileStore, MemoryStore, PostgresStore
from codex_trio.testing.store_contract import StoreContract

from .samples import HEADER, names, note


class TestMemoryStore(StoreContract):
    def make_store(self):
        return MemoryStore()


class TestFileStore(StoreContract):
    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path):
        self.folder = tmp_path

    @asynccontextmanager
    async def make_store(self):
        yield FileStore(self.folder)
        assert all(name == ".lock" or name.endswith(".jsonl") for name in names(self.folder))


class TestPostgresStore(StoreContract):
    @pytest.fixture(autouse=True)
    def _server(self, postgres):
        self.server = postgres

    def make_store(self):
        return PostgresStore(self.server.url, schema=self.server.new_schema())


def test_the_contract_catches_a_store_with_two_writers():
    class Careless(MemoryStore):
        async def claim(self, thread_id):
            return await MemoryStore().create(thread_id), await self.read(thread_id)

    class Contract(StoreContract):
        def make_store(self):
            return Careless()

    with pytest.raises(AssertionError, match="8 claims were granted"):
        Contract().test_one_of_many_claims_wins()


@pytest.mark.parametrize("make_store", [lambda _: MemoryStore(), FileStore], ids=["memory", "file"])
async def test_a_cancelled_call_has_no_effect(make_store, tmp_path):
    store = make_store(tmp_path)

    async def cancelled(method, argument):
        with trio.CancelScope() as scope:
            scope.cancel()
            await method(argument)
        assert scope.cancelled_caught

    await cancelled(store.create, "t")
    rollout = await store.create("t")
    await cancelled(rollout.append, [HEADER, note("never")])
    with pytest.raises(ThreadNotFound):
        await store.read("t")
    await rollout.append([HEADER])
    await rollout.release()
    await cancelled(store.claim, "t")
    await cancelled(store.read, "t")
    rollout, records = await store.claim("t")
    await rollout.release()
    assert list(records) == [HEADER]


@pytest.mark.parametrize("make_store", [lambda _: MemoryStore(), FileStore], ids=["memory", "file"])
@pytest.mark.parametrize("seed", range(3))
async def test_listings_that_overlap_see_each_change(make_store, seed, tmp_path):
    """Whichever listing looked at the store last, a page is what lies below its cursor now."""
    store, choose = make_store(tmp_path), random.Random(seed)
    written, listings = {}, [(None, math.inf)]
    for moment in range(200):
        id, action = str(choose.randrange(12)), choose.random()
        if action < 0.1 and id in written:
            await store.delete(id)
            del written[id]
        elif action < 0.4:
            rollout = (await store.claim(id))[0] if id in written else await store.create(id)
            await rollout.append([note("more") if id in written else evolve(HEADER, thread_id=id)])
            await rollout.release()
            written[id] = moment
        else:
            cursor, top = choose.choice([listings[0], *listings[-3:]])
            page = await store.list(cursor=cursor, limit=2)
            rest = sorted((id for id in written if written[id] < top), key=written.get)[::-1]
            assert [info.id for info in page.threads] == rest[:2]
            assert (page.cursor is not None) == (len(rest) > 2)
            if page.cursor:
                listings.append((page.cursor, written[rest[1]]))
