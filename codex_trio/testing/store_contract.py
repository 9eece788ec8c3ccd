"""What the engine relies on in a store, as tests that any store can be put to."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import TypeAlias

import trio

from ..ports.store import Rollout, ThreadStore
from ..protocol.errors import InvalidRequest, StoreError, ThreadExists, ThreadLocked, ThreadNotFound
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
from ..protocol.tagged import JsonObject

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
        manager = made if isinstance(made, AbstractAsyncContextManager) else nullcontext(made)
        async with manager as store:
            await check(contract, store)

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
        for method in (store.read, store.claim):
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
            with _raises(StoreError):
                await former.append([_note("late")])
            await former.release()
            with _raises(ThreadLocked):
                await store.claim("t")
        _expect(await store.read("t"), [_header("t")])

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
            for method in (store.create, store.claim, store.read):
                with _raises(InvalidRequest):
                    await method(thread_id)


def _header(thread_id: str) -> ThreadCreated:
    return ThreadCreated(FORMAT_VERSION, thread_id, 0, _SETTINGS)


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


def _expect(actual: Sequence[Record], expected: Sequence[Record]) -> None:
    assert list(actual) == list(expected), f"expected {expected!r:.2000}, not {actual!r:.2000}"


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
