"""What the engine relies on in a store, as tests that any store can be put to."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import Any, TypeAlias

import outcome
import trio

from ..ports.store import Rollout, ThreadStore
from ..protocol.errors import InvalidRequest, ThreadExists, ThreadLocked, ThreadNotFound
from ..protocol.items import InputImage, InputText, Message
from ..protocol.records import (
    FORMAT_VERSION,
    CallFinished,
    ItemRecorded,
    Record,
    ThreadCreated,
    TurnEnded,
    TurnOpened,
)
from ..protocol.settings import CollaborationMode, ModeSettings, SandboxPolicy, Settings
from ..protocol.tagged import Json, JsonObject

_Check: TypeAlias = Callable[["StoreContract", ThreadStore], Awaitable[None]]

_SETTINGS = Settings(
    cwd="/",
    approval_policy="never",
    sandbox_policy=SandboxPolicy("read-only"),
    collaboration_mode=CollaborationMode("default", ModeSettings("model")),
)


def _with_store(check: _Check) -> Callable[["StoreContract"], None]:
    """Make a plain test of `check`, so that the suite needs no pytest plugin."""

    async def run(contract: "StoreContract") -> None:
        made = contract.make_store()
        if inspect.iscoroutine(made):
            made.close()
            raise TypeError("make_store is a plain method; to await, use @asynccontextmanager")
        manager = made if isinstance(made, AbstractAsyncContextManager) else nullcontext(made)
        async with manager as store:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(store.serve)
                result = await outcome.acapture(check, contract, store)
                nursery.cancel_scope.cancel()
            result.unwrap()  # Outside the nursery, which would wrap a failure in a group.

    def test(self: "StoreContract") -> None:
        trio.run(run, self)

    return test


class StoreContract:
    """Subclass this under a name that pytest collects, and define `make_store`."""

    def make_store(self) -> ThreadStore | AbstractAsyncContextManager[ThreadStore]:
        """An empty store, or an async context manager that gives one. Called inside Trio."""
        raise NotImplementedError(f"{type(self).__name__} must define make_store")

    @_with_store
    async def test_records_are_read_in_the_order_of_appending(self, store: ThreadStore) -> None:
        records = [_header("t"), _note("one"), _note("two"), _note("two")]
        async with _releasing(await store.create("t")) as rollout:
            await rollout.append(records[:2])
            _expect(await store.read("t"), records[:2])
            await rollout.append([])
            await rollout.append(records[2:])
        _expect(await store.read("t"), records)

    @_with_store
    async def test_any_content_comes_back_unchanged(self, store: ThreadStore) -> None:
        text = "\x00 \n \r \x85 \u2028 \u2029 \ufeff \\ \" ' \N{SNAKE}"
        metadata: JsonObject = {text: [None, True, 2**53 + 1, 0.1, {}]}
        records = await _save(
            store,
            ThreadCreated(FORMAT_VERSION, "t", 2**41, _SETTINGS, metadata),
            TurnOpened("turn", 1),
            _note(text),
            CallFinished("call", "completed", (InputText("x" * 2**21), InputImage("data:,"))),
            TurnEnded(2),
        )
        _expect(await store.read("t"), records)
        [info] = (await store.list(metadata=metadata)).threads
        _same((info.id, info.created_at_ms, info.metadata), ("t", 2**41, metadata))

    @_with_store
    async def test_a_claim_loads_the_thread_and_continues_it(self, store: ThreadStore) -> None:
        records = await _save(store, _header("t"), _note("one"))
        rollout, loaded = await store.claim("t")
        async with _releasing(rollout):
            await rollout.append([_note("two")])
        _expect(loaded, records)
        _expect(await store.read("t"), [*records, _note("two")])

    @_with_store
    async def test_a_batch_may_be_reused_after_appending(self, store: ThreadStore) -> None:
        batch: list[Record] = [_header("t")]
        async with _releasing(await store.create("t")) as rollout:
            await rollout.append(batch)
            batch.clear()
        _expect(await store.read("t"), [_header("t")])

    @_with_store
    async def test_threads_are_independent(self, store: ThreadStore) -> None:
        ids = ["t", "t.jsonl", "t.lock", "user:42@a_b-c", "t" * 128]
        async with trio.open_nursery() as nursery:
            for thread_id in ids:
                nursery.start_soon(_save, store, _header(thread_id), _note(thread_id))
        for thread_id in ids:
            _expect(await store.read(thread_id), [_header(thread_id), _note(thread_id)])

    @_with_store
    async def test_an_unknown_thread_is_not_found(self, store: ThreadStore) -> None:
        for method in (store.read, store.claim, store.delete):
            with _raises(ThreadNotFound):
                await method("t")
        await _save(store, _header("t"))

    @_with_store
    async def test_an_id_is_created_only_once(self, store: ThreadStore) -> None:
        async with _releasing(await store.create("t")) as rollout:
            with _raises(ThreadExists):
                await store.create("t")
            await rollout.append([_header("t")])
        with _raises(ThreadExists):
            await store.create("t")
        await _expect_free(store, [_header("t")])

    @_with_store
    async def test_a_thread_with_no_records_leaves_no_trace(self, store: ThreadStore) -> None:
        async with _releasing(await store.create("t")) as rollout:
            await rollout.append([])
            _expect(await _listed(store), [])
            await rollout.release(adoptable=True)
        _expect(await store.orphans(), [])
        with _raises(ThreadNotFound):
            await store.read("t")
        await _save(store, _header("t"))

    @_with_store
    async def test_one_of_many_claims_wins(self, store: ThreadStore) -> None:
        await _save(store, _header("t"))
        winners, owners = [], []

        async def contend() -> None:
            try:
                winners.append((await store.claim("t"))[0])
            except ThreadLocked as error:
                owners.append(error.owner)

        async with trio.open_nursery() as nursery:
            for _ in range(8):
                nursery.start_soon(contend)
        for rollout in winners:
            await rollout.release()
        assert len(winners) == 1, f"{len(winners)} claims were granted"
        assert all(owners), "ThreadLocked must name the owner"

    @_with_store
    async def test_a_former_owner_can_do_nothing(self, store: ThreadStore) -> None:
        async with _releasing(await store.create("t")) as former:
            await former.append([_header("t")])
        async with _releasing((await store.claim("t"))[0]):
            with _raises(ThreadLocked):
                await former.append([_note("late")])
            await former.release(adoptable=True)
            with _raises(ThreadLocked):
                await store.claim("t")
        _expect(await store.read("t"), [_header("t")])
        _expect(await store.orphans(), [])

    @_with_store
    async def test_cancellation_leaks_no_claim(self, store: ThreadStore) -> None:
        async def cancel_after(steps: int, scope: trio.CancelScope) -> None:
            for _ in range(steps):
                await trio.lowlevel.checkpoint()
            scope.cancel()

        records = await _save(store, _header("t"))
        for steps in range(12):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(cancel_after, steps, nursery.cancel_scope)
                async with (
                    _releasing((await store.claim("t"))[0]),
                    _releasing(await store.create("new")),
                ):
                    await trio.sleep_forever()
            await _expect_free(store, records)
            await (await store.create("new")).release()

    @_with_store
    async def test_a_cancelled_release_still_releases(self, store: ThreadStore) -> None:
        records = await _save(store, _header("t"))
        rollout, _ = await store.claim("t")
        with trio.CancelScope() as scope:
            scope.cancel()
            await rollout.release()
        await _expect_free(store, records)

    @_with_store
    async def test_a_malformed_id_is_refused(self, store: ThreadStore) -> None:
        for thread_id in ("", "../t", "a/b", ".lock", "t\n", "t\x00", "t" * 129):
            for method in (store.create, store.claim, store.read, store.delete):
                with _raises(InvalidRequest):
                    await method(thread_id)

    @_with_store
    async def test_the_last_thread_written_is_listed_first(self, store: ThreadStore) -> None:
        for thread_id in "bca":
            await _save(store, _header(thread_id))
        async with _releasing((await store.claim("c"))[0]) as rollout:
            _expect(await _listed(store), "acb")
            await rollout.append([TurnOpened("turn", 1)])
            threads = (await store.list()).threads
        _expect([info.id for info in threads], "cab")
        _expect([bool(info.owner) for info in threads], [True, False, False])
        assert threads[0].updated_at_ms > threads[0].created_at_ms, "a write must move the time"

    @_with_store
    async def test_pages_hold_each_match_once(self, store: ThreadStore) -> None:
        for number in range(8):
            await _save(store, _header(str(number), odd=number % 2))
        first = await store.list(metadata={"odd": 1}, limit=2)
        await store.delete("5")
        await _save(store, _header("9", odd=1))
        last = await store.list(metadata={"odd": 1}, limit=2, cursor=first.cursor)
        _expect([info.id for info in first.threads + last.threads], "7531")
        _same(last.cursor, None)

    @_with_store
    async def test_a_filter_compares_whole_json_values(self, store: ThreadStore) -> None:
        await _save(store, _header("a", user="ann", n=1, tags=["x", "y"], at={"x": 1, "y": 2}))
        await _save(store, _header("b", user="ann", n=True, tags=["x"], at=None))
        cases: list[tuple[JsonObject, str]] = [
            ({}, "ba"),
            ({"user": "ann"}, "ba"),
            ({"user": "ann", "n": 1.0}, "a"),
            ({"user": "bob", "n": 1}, ""),
            ({"n": True}, "b"),
            ({"n": "1"}, ""),
            ({"tags": ["x"]}, "b"),
            ({"at": {"y": 2, "x": 1}}, "a"),
            ({"at": {"x": 1}}, ""),
            ({"at": None}, "b"),
            ({"missing": None}, ""),
        ]
        for metadata, ids in cases:
            _same((metadata, await _listed(store, metadata)), (metadata, list(ids)))

    @_with_store
    async def test_a_malformed_listing_is_refused(self, store: ThreadStore) -> None:
        cases: dict[str, list[Any]] = {
            "limit": [0, -1, 1.5, "1"],
            "cursor": ["", "not a cursor", "\x00", 1],
            "metadata": ["user", {"key": object()}],
        }
        for name, values in cases.items():
            for value in values:
                with _raises(InvalidRequest):
                    await store.list(**{name: value})

    @_with_store
    async def test_only_an_unclaimed_thread_is_deleted(self, store: ThreadStore) -> None:
        await _save(store, _header("t"), _note("old"))
        async with _releasing((await store.claim("t"))[0]) as rollout:
            with _raises(ThreadLocked):
                await store.delete("t")
            await rollout.release(adoptable=True)
        await store.delete("t")
        with _raises(ThreadNotFound):
            await store.read("t")
        _expect([*await _listed(store), *await store.orphans()], [])
        await _expect_free(store, await _save(store, _header("t")))

    @_with_store
    async def test_an_orphan_is_one_until_it_is_released_for_good(self, store: ThreadStore) -> None:
        await _save(store, _header("t"))
        for adoptable in (True, True, False):
            rollout, _ = await store.claim("t")
            _expect(await store.orphans(), [])
            await rollout.release(adoptable=adoptable)
            with _raises(ThreadExists):
                await store.create("t")
            _expect(await store.orphans(), ["t"] if adoptable else [])


def _header(thread_id: str, **metadata: Json) -> ThreadCreated:
    return ThreadCreated(FORMAT_VERSION, thread_id, 0, _SETTINGS, metadata)


def _note(text: str) -> Record:
    return ItemRecorded(Message.of("user", text))


async def _save(store: ThreadStore, header: ThreadCreated, *rest: Record) -> list[Record]:
    async with _releasing(await store.create(header.thread_id)) as rollout:
        await rollout.append([header, *rest])
    return [header, *rest]


@asynccontextmanager
async def _releasing(rollout: Rollout) -> AsyncIterator[Rollout]:
    try:
        yield rollout
    finally:
        await rollout.release()


async def _listed(store: ThreadStore, metadata: JsonObject | None = None) -> list[str]:
    return [info.id for info in (await store.list(metadata=metadata)).threads]


def _same(actual: object, expected: object) -> None:
    assert actual == expected, f"expected {expected!r:.2000}, not {actual!r:.2000}"


def _expect(actual: Sequence[object], expected: Sequence[object]) -> None:
    _same(list(actual), list(expected))


async def _expect_free(store: ThreadStore, expected: Sequence[Record]) -> None:
    rollout, records = await store.claim("t")
    await rollout.release()
    _expect(records, expected)


@contextmanager
def _raises(expected: type[Exception]) -> Iterator[None]:
    try:
        yield
    except expected:
        return
    raise AssertionError(f"{expected.__name__} was not raised")
