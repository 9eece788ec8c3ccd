"""`PostgresStore` with a real server: leases, outages, and what it finds in its tables."""

import subprocess
import sys
import traceback

import attrs
import pytest
import trio
import trio.testing

from codex_trio import open_thread
from codex_trio.protocol.errors import (
    InvalidRequest,
    RolloutDamaged,
    StoreError,
    ThreadExists,
    ThreadLocked,
    ThreadNotFound,
    UnsupportedFormat,
)
from codex_trio.stores import PostgresStore
from codex_trio.stores.postgres import statements
from codex_trio.testing import ScriptedModel, say

from .relay import Relay
from .samples import HEADER, extend, note, save


class Database:
    """One test's schema."""

    def __init__(self, server):
        self.server, self.schema = server, server.new_schema()

    def store(self, worker="a", url=None, **options):
        return PostgresStore(url or self.server.url, worker=worker, schema=self.schema, **options)

    def sql(self, statement, values=None):
        return self.server.execute(statement.format(s=self.schema), values)

    def expire_leases(self):
        self.sql("UPDATE {s}.threads SET expires = now() - interval '2 days'")

    def live_leases(self):
        return [id for (id,) in self.sql("SELECT id FROM {s}.threads WHERE expires > now()")]


@pytest.fixture
def db(postgres):
    return Database(postgres)


@pytest.fixture
async def relay(postgres, nursery):
    return await Relay(postgres).start(nursery)


async def eventually(condition):
    while not condition():  # noqa: ASYNC110  The server sends no event.
        await trio.sleep(0.01)


async def begin(store, thread_id="t"):
    rollout = await store.create(thread_id)
    await rollout.append([HEADER])
    return rollout


async def test_an_owner_that_is_not_renewed_is_replaced_and_fenced(db):
    former, other = await begin(db.store("a", lease=0.05)), db.store("b")
    while await other.orphans() != ["t"]:  # noqa: ASYNC110  The database's clock decides.
        await trio.sleep(0.01)
    current, records = await other.claim("t")
    with pytest.raises(ThreadLocked) as refusal:
        await former.append([note("late")])
    await former.release(adoptable=True)
    await current.append([note("mine")])
    await current.release()
    assert (refusal.value.owner, records) == ("b", [HEADER])
    assert await other.read("t") == [HEADER, note("mine")]
    assert await other.orphans() == []


async def test_an_expired_lease_that_nobody_took_goes_on(db):
    store = db.store()
    rollout = await begin(store)
    db.expire_leases()
    assert await store.orphans() == []
    for method in (store.claim, store.delete):
        with pytest.raises(ThreadLocked):
            await method("t")
    await rollout.append([note("still mine")])
    with pytest.raises(ThreadLocked, match="open in a;"):
        await db.store("b").claim("t")
    await rollout.release()


async def test_a_former_owner_cannot_write_to_a_new_thread_with_its_id(db):
    former, other = await begin(db.store()), db.store()
    db.expire_leases()
    await other.delete("t")
    current = await begin(other)
    with pytest.raises(ThreadLocked):
        await former.append([note("late")])
    await former.release()
    await current.release()
    assert await other.read("t") == [HEADER]


async def test_a_database_that_went_back_in_time_fences_the_writer(db):
    rollout = await begin(db.store())
    await rollout.append([note("forgotten")])
    db.sql("DELETE FROM {s}.records WHERE number = 2; UPDATE {s}.threads SET length = 1")
    with pytest.raises(ThreadLocked):
        await rollout.append([note("after a gap")])
    await rollout.release()
    assert await db.store().read("t") == [HEADER]


async def test_one_of_many_workers_takes_an_orphan(db):
    former = await begin(db.store())
    db.expire_leases()
    winners, owners = {}, []

    async def contend(worker):
        try:
            winners[worker], _ = await db.store(worker).claim("t")
        except ThreadLocked as error:
            owners.append(error.owner)

    async with trio.open_nursery() as nursery:
        for number in range(12):
            nursery.start_soon(contend, f"worker {number}")
    for rollout in (former, *winners.values()):
        await rollout.release()
    assert owners == list(winners) * 11


async def test_an_owner_that_died_before_its_first_record_leaves_no_thread(db, nursery):
    first, second = db.store(), db.store(lease=0.3)
    rollouts = [await first.create("t"), await first.create("unused")]
    db.expire_leases()
    assert await second.orphans() == []
    with pytest.raises(ThreadNotFound):
        await second.claim("t")
    rollouts.append(await second.create("t"))
    nursery.start_soon(second.serve)
    await eventually(lambda: db.sql("SELECT id FROM {s}.threads") == [("t",)])
    for rollout in rollouts:
        await rollout.release()


async def test_renewal_goes_on_while_appends_are_stuck(db, nursery):
    store = db.store(lease=3, timeout=600)
    rollouts = [await begin(store, f"t{number}") for number in range(13)]
    db.expire_leases()
    async with trio.open_nursery() as appends:
        with db.server.connect() as blocker:
            blocker.execute(f"SELECT FROM {db.schema}.threads WHERE id <> 't0' FOR UPDATE")
            for rollout in rollouts[1:]:
                appends.start_soon(rollout.append, [note("stuck")])
            await eventually(
                lambda: db.sql("SELECT count(*) FROM pg_locks WHERE NOT granted")[0][0] == 8
            )
            nursery.start_soon(store.serve)
            await eventually(lambda: db.live_leases() == ["t0"])
    for rollout in rollouts:
        await rollout.release()


async def test_the_second_engine_renews_once_the_first_has_closed(db, nursery):
    store = db.store(lease=0.6)
    rollout = await begin(store)
    async with trio.open_nursery() as first:
        first.start_soon(store.serve)
        await trio.testing.wait_all_tasks_blocked()
        nursery.start_soon(store.serve)
        await trio.testing.wait_all_tasks_blocked()
        first.cancel_scope.cancel()
    for _ in range(2):
        db.expire_leases()
        await eventually(db.live_leases)
    await rollout.release()


async def test_a_worker_can_adopt_a_thread_that_it_once_lost(db, nursery):
    store = db.store()
    former = await begin(store)
    db.expire_leases()
    await (await db.store("b").claim("t"))[0].release(adoptable=True)
    nursery.start_soon(store.serve)
    while await store.orphans() != ["t"]:  # noqa: ASYNC110
        await trio.sleep(0.01)
    assert await extend(store, note("again")) == [HEADER]
    await former.release()


@pytest.mark.parametrize("crash", [False, True])
async def test_a_restart_between_calls_goes_unnoticed(db, crash):
    rollout = await begin(db.store())
    db.server.restart(crash=crash)
    await rollout.append([note("after")])
    await rollout.release()
    assert await db.store().read("t") == [HEADER, note("after")]


async def test_an_outage_is_named_and_outlived(db, nursery, caplog):
    store = db.store(lease=0.6)
    rollout = await begin(store)
    with db.server.stopped(crash=True):
        nursery.start_soon(store.serve)
        with pytest.raises(StoreError, match=r"save thread 't'.*Connection refused") as failure:
            await rollout.append([note("one")])
        await eventually(lambda: "cannot renew leases" in caplog.text)
    assert type(failure.value) is StoreError
    db.expire_leases()
    await eventually(db.live_leases)
    await rollout.append([note("one"), note("two")])
    await rollout.release()
    assert await store.read("t") == [HEADER, note("one"), note("two")]


@pytest.mark.parametrize("saved", [0, 1])
async def test_an_unacknowledged_append_is_stored_once(db, relay, saved):
    records = [HEADER, note("one"), note("two")]
    rollout = await db.store(url=relay.url, timeout=600).create("t")
    await rollout.append(records[:saved])
    relay.drops_replies = True
    async with trio.open_nursery() as nursery:
        nursery.start_soon(rollout.append, records[saved:2])
        await eventually(lambda: db.sql("SELECT length FROM {s}.threads") == [(2,)])
        nursery.cancel_scope.cancel()
    await eventually(lambda: relay.connections == 0)
    relay.drops_replies = False
    await rollout.append(records[saved:])
    await rollout.release()
    assert await db.store().read("t") == records


async def test_a_silent_server_is_an_error(db, relay):
    relay.drops_replies = True
    with pytest.raises(StoreError, match=r"list threads in PostgreSQL: no answer in 0\.1 seconds"):
        await db.store(url=relay.url, timeout=0.1).list()


async def test_a_silent_server_cannot_hold_up_a_cancelled_release(db, relay):
    rollout = await begin(db.store(url=relay.url, timeout=600))
    relay.drops_replies = True
    with trio.CancelScope() as scope:
        scope.cancel()
        await rollout.release()
    assert scope.cancelled_caught
    await eventually(lambda: relay.connections == 0)


async def test_an_append_is_one_round_trip(db, relay):
    rollout = await begin(db.store(url=relay.url))
    for _ in range(10):  # psycopg prepares a statement once it has seen it a few times.
        await rollout.append([note("warm")])
    relay.requests = 0
    await rollout.append([note("one"), note("two")])
    assert relay.requests == 1
    await rollout.release()


async def test_a_thread_moves_between_engines_and_leaves_no_connection(db, relay):
    model = ScriptedModel([say("Hello, Ann."), say("Ann.")])
    stores = [db.store(worker, relay.url) for worker in "ab"]
    async with open_thread(model=model, store=stores[0]) as thread:
        await thread.run("I am Ann.")
        assert relay.connections
    async with open_thread(model=model, store=stores[1], resume=thread.id) as thread:
        await thread.run("Who am I?")
        assert len(thread.turns) == 2
    await eventually(lambda: relay.connections == 0)


async def test_workers_that_start_at_once_make_one_schema(db):
    async with trio.open_nursery() as nursery:
        for _ in range(12):
            nursery.start_soon(db.store().list)
    assert db.sql("SELECT version FROM {s}.codex_trio_versions") == [(1,)]


async def test_an_older_schema_is_migrated_and_a_newer_one_refused(db, monkeypatch):
    await save(db.store(), HEADER)
    with monkeypatch.context() as release:
        change = "ALTER TABLE {schema}.threads ADD colour text"
        release.setattr(statements, "MIGRATIONS", (*statements.MIGRATIONS, change))
        assert await db.store().read("t") == [HEADER]
    assert db.sql("SELECT id, colour FROM {s}.threads") == [("t", None)]
    with pytest.raises(UnsupportedFormat, match=f"'{db.schema}' has version 2"):
        await db.store().read("t")


async def test_someone_else_s_table_is_left_alone(db):
    db.sql("CREATE SCHEMA {s}; CREATE TABLE {s}.records ()")
    with pytest.raises(StoreError, match='"records" already exists'):
        await db.store().list()
    assert db.sql("SELECT tablename FROM pg_tables WHERE schemaname = '{s}'") == [("records",)]


async def test_a_plain_role_s_commits_are_durable_whatever_its_defaults(db):
    db.sql(
        "CREATE ROLE {s} LOGIN PASSWORD 'secret'; CREATE SCHEMA AUTHORIZATION {s};"
        "ALTER ROLE {s} SET synchronous_commit = off"
    )
    store = db.store(
        url=f"host=127.0.0.1 port={db.server.port} dbname=postgres user={db.schema} password=secret"
    )
    await store.list()
    db.sql("ALTER TABLE {s}.records ADD mode text DEFAULT current_setting('synchronous_commit')")
    await save(store, HEADER)
    assert db.sql("SELECT mode FROM {s}.records") == [("on",)]


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        ("UPDATE {s}.records SET data = '[' WHERE number = 2", RolloutDamaged, "record 2:"),
        ("UPDATE {s}.records SET data = '[]' WHERE number = 1", RolloutDamaged, "record 1:"),
        ("DELETE FROM {s}.records WHERE number = 2", RolloutDamaged, "record 2: it is missing"),
        ("DELETE FROM {s}.records WHERE number = 3", RolloutDamaged, "record 3: it is missing"),
        ("DELETE FROM {s}.records", RolloutDamaged, "record 1: it is missing"),
        ("""UPDATE {s}.records SET data = '{{"format":99}}'""", UnsupportedFormat, "format 99"),
    ],
)
async def test_damage_is_named_and_can_be_deleted(db, damage, error, message):
    store = db.store()
    await save(store, HEADER, note("one"), note("two"))
    db.sql(damage)
    db.sql("UPDATE {s}.threads SET owner = 'the dead', epoch = 0")
    for method in (store.read, store.claim):
        with pytest.raises(error, match=f"thread 't' in {db.schema}.records.*{message}"):
            await method("t")
    with pytest.raises(ThreadExists):
        await store.create("t")
    assert [(info.id, info.owner) for info in (await store.list()).threads] == [("t", None)]
    assert await store.orphans() == ["t"]
    await store.delete("t")
    assert db.sql("SELECT * FROM {s}.records") == []


async def test_lone_surrogates_are_stored_as_replacement_characters(db):
    store, metadata = db.store(), {"\ud800": ["\udfff\0"]}
    await save(store, attrs.evolve(HEADER, metadata=metadata), note("\ud800"))
    [info] = (await store.list(metadata=metadata)).threads
    assert info.metadata == {"\ufffd": ["\ufffd\0"]}
    assert (await store.read("t"))[1] == note("\ufffd")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("postgresql://postgres:{}@127.0.0.1:{}/postgres", "password authentication failed"),
        ("postgresql://postgres:%zz{}@127.0.0.1:{}/postgres", "percent-encoded"),
        ("postgresql://postgres:x@{}@127.0.0.1:{}/postgres", "percent-encoded"),
        ("postgresql://postgres:x/{}@127.0.0.1:{}/postgres", "percent-encoded"),
        ("postgresql+psycopg://postgres:{}@127.0.0.1:{}/postgres", "not a PostgreSQL URL"),
        ("postgresql://postgres:{}@two..dots:{}/postgres", "cannot list threads.*host"),
    ],
)
async def test_no_error_shows_the_password(db, template, cause):
    password = "hunter2"
    with pytest.raises((StoreError, InvalidRequest), match=cause) as failure:
        await db.store(url=template.format(password, db.server.port)).list()
    assert password not in "".join(traceback.format_exception(failure.value))
    assert db.server.password not in repr(db.store())


@pytest.mark.parametrize(
    "option",
    [{"worker": ""}, {"worker": "\0"}, {"schema": 'a"b'}, {"lease": 0}, {"timeout": float("nan")}],
)
def test_a_bad_option_is_refused(option):
    with pytest.raises(InvalidRequest, match=next(iter(option))):
        PostgresStore("postgresql://127.0.0.1", **option)


def test_a_missing_extra_gives_the_command_that_installs_it():
    program = """
import sys
sys.modules["psycopg"] = None
from codex_trio.stores import PostgresStore
PostgresStore("postgresql://127.0.0.1")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stderr.endswith("needs psycopg: pip install 'codex-trio[postgres]'\n")
