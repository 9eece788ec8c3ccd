"""Long threads and full stores, in files and in PostgreSQL."""

import itertools

import trio
from attrs import evolve

from codex_trio import open_thread, tool
from codex_trio.cli.storage import store_at
from codex_trio.ports import Completion
from codex_trio.protocol.codec import to_json
from codex_trio.protocol.items import FunctionCall, Message
from codex_trio.stores import MemoryStore

from ...loopback import says
from ..growth import NEVER_FULL
from .cases import case, prose
from .fronts import AppServer, Cli, Library

WRITERS = 4

_conversations = {}


class _Talker:
    """Makes a call in every third turn."""

    name = "mock"

    def __init__(self):
        self._steps = itertools.count()

    async def respond(self, request, output):
        if (step := next(self._steps)) % 4 == 0:
            output.item(FunctionCall(f"call_{step}", "search", f'{{"seed": {step}}}'))
        else:
            output.item(Message.of("assistant", prose(60, step)))
        return Completion()


@tool
async def search(seed: int) -> str:
    return prose(150, seed)


async def converse(turns, **options):
    """The records of a thread `t`."""
    store = MemoryStore()
    options |= {"model": _Talker(), "tools": [search], "context_window": NEVER_FULL}
    async with open_thread(id="t", store=store, **options) as thread:
        for number in range(turns):
            await thread.run(f"Ticket NUMBER: {prose(20, number)}")
    return await store.read("t")


async def _records(turns):
    if turns not in _conversations:
        _conversations[turns] = await converse(turns)
    return _conversations[turns]


async def _save(front, threads):
    """`threads` gives lists of records."""
    store = store_at(front.store)

    async def write():
        for records in threads:
            rollout = await store.create(records[0].thread_id)
            await rollout.append(records)
            await rollout.release()

    async with trio.open_nursery() as background:
        background.start_soon(store.serve)
        async with trio.open_nursery() as writers:
            for _ in range(WRITERS):
                writers.start_soon(write)
        background.cancel_scope.cancel()


async def _with_long_thread(front, size):
    await _save(front, iter([await _records(size)]))
    await front.connect()


async def _resume(front, size, prefix=""):
    await _with_long_thread(front, size)
    for _ in front.rounds:
        with front.timed(f"{prefix}reading a thread"):
            assert await front.read("t") == size
    with front.timed(f"{prefix}resuming it, and a turn"):
        await front.resume("t")
        await front.ask(None)
    assert front.model.body.count(b"Ticket NUMBER") == size
    for _ in front.rounds if not isinstance(front, Cli) else ():
        await front.ask(f"{prefix}the next turn")


@case(300, "turns")
async def resume(front, size):
    await _resume(front, size)


@case(300, "turns", Library)
async def chat_history(front, size):
    front.configure(api="chat")
    await _with_long_thread(front, size)
    await front.resume("t")
    await front.ask(None)
    for _ in front.rounds:
        await front.ask("ChatCompletions: a turn in a long thread")
    assert front.model.body.count(b"Ticket NUMBER") == size


@case(300, "turns", Library, AppServer)
async def history(front, size):
    await _with_long_thread(front, size)
    await front.resume("t")
    await front.ask(None)
    for _ in front.rounds:
        with front.timed("rollback"):
            assert await front.roll_back() == size
        await front.ask("a turn after a rollback")
    for _ in front.rounds:
        with front.timed("fork"):
            assert await front.fork() == size + 1
    front.model.script(says("A summary."))
    with front.timed("compaction"):
        await front.compact()
    assert front.model.body.count(b"Ticket NUMBER") == size
    await front.ask(None)
    assert b"A summary." in front.model.body


async def _list(front, size, prefix=""):
    await front.connect()
    for _ in front.rounds:
        with front.timed(f"{prefix}listing: the first 20"):
            assert len((await front.page(20))[0]) == 20
    with front.timed(f"{prefix}listing: all, 100 a page"):
        found, cursor = await front.page(size if isinstance(front, Cli) else 100)
        while cursor:
            more, cursor = await front.page(100, cursor)
            found += more
    assert sorted(found) == sorted(f"t{number}" for number in range(size))
    if not isinstance(front, Cli):
        with front.timed(f"{prefix}listing: by metadata, or by words"):
            assert await front.find(7) == ["t7"]


def _header(records, number):
    metadata = {"ticket": number, "user": f"user-{number % 50}", "tags": ["support", "web"]}
    return evolve(records[0], thread_id=f"t{number}", metadata=metadata)


def _write_files(front, records, count):
    """As `_save` would, without a flush for each."""
    rest = b"".join(to_json(record) + b"\n" for record in records[1:])
    folder = store_at(front.store).folder
    folder.mkdir()
    for number in range(count):
        lines = to_json(_header(records, number)), rest.replace(b"NUMBER", b"%d" % number)
        (folder / f"t{number}.jsonl").write_bytes(b"\n".join(lines))


@case(1000, "threads")
async def listing(front, size):
    _write_files(front, await _records(3), size)
    await _list(front, size)


@case(30, "turns each")
async def listing_long(front, size):
    _write_files(front, await _records(size), 20)
    await front.connect()
    for _ in front.rounds:
        with front.timed("listing 20 long threads"):
            assert len((await front.page(20))[0]) == 20


@case(300, "turns")
async def postgres_resume(front, size):
    front.store = front.new_database()
    await _resume(front, size, "PostgreSQL: ")


@case(1000, "threads", Library)
async def postgres_listing(front, size):
    front.store = front.new_database()
    records = await _records(0)
    await _save(front, ([_header(records, number)] for number in range(size)))
    await _list(front, size, "PostgreSQL: ")
