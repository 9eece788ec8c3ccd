"""What is stored stays readable: the version 1 sample, its page, and rollouts that go wrong.

The sample stands for threads that users have stored. Add to it, but never rewrite it, or the values
that are expected of it here.
"""

import json
import re
import tempfile
from functools import partial
from pathlib import Path

import attrs
import pytest

from codex_trio import (
    Approve,
    Deny,
    Image,
    InvalidRequest,
    Mail,
    RolloutDamaged,
    Started,
    Steered,
    StoreError,
    Text,
    ThreadExists,
    ThreadNotFound,
    ToolError,
    Turn,
    UnsupportedFormat,
    Usage,
    events,
    from_json,
    open_engine,
    open_thread,
    to_json,
    tool,
)
from codex_trio.protocol.errors import ErrorInfo, TurnError
from codex_trio.protocol.inputs import UserInput
from codex_trio.protocol.items import FunctionCall, FunctionCallOutput, Message
from codex_trio.protocol.records import Record
from codex_trio.protocol.turns import (
    AgentMessageItem,
    CompactionItem,
    MailItem,
    ReasoningItem,
    ToolCallItem,
    UserMessageItem,
)
from codex_trio.stores import FileStore, MemoryStore, PostgresStore
from codex_trio.testing import ScriptedModel, call, say

from .postgres import postgres
from .stores.rivals import process

__all__ = ["postgres"]

SAMPLE = (Path(__file__).parent / "samples/version-1.jsonl").read_bytes()
LINES = SAMPLE.splitlines(keepends=True)
TREE = (Path(__file__).parent / "samples/version-1-tree.jsonl").read_bytes().splitlines(True)
PAGE = Path(__file__).parents[1] / "docs/rollout-format.md"


@pytest.fixture(params=["memory", "files", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        server = request.getfixturevalue("postgres")
        return PostgresStore(server.url, schema=server.new_schema())
    return FileStore(tmp_path) if request.param == "files" else MemoryStore()


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "sample.jsonl").write_bytes(SAMPLE)
    return path


def resume(path, *script, **options):
    store, model = FileStore(path.parent), ScriptedModel(script)
    return open_thread(resume="sample", store=store, model=model, **options)


# The sample


def usage(responses):
    return Usage(10 * responses, output_tokens=5 * responses, total_tokens=15 * responses)


TURNS = (
    Turn(
        "id-1",
        status="completed",
        items=(
            UserMessageItem(
                "id-1", (Text("Refund order 7."), Image("data:image/png;base64,AAAA")), "c1"
            ),
            ReasoningItem("rs_1", "Check first."),
            ToolCallItem("call_1_1", "look_up", '{"order": 7}', "completed", "shipped"),
            ToolCallItem("call_1_2", "refund", '{"order": 7}', "completed", "refunded"),
            AgentMessageItem("msg_2_0", "Refunded.", "final_answer"),
        ),
        usage=usage(2),
        last_agent_message="Refunded.",
        root_turn_id="id-1",
        started_at_ms=1800000001000,
        completed_at_ms=1800000013000,
    ),
    Turn(
        "id-3",
        kind="compact",
        status="completed",
        items=(CompactionItem("id-4"),),
        usage=usage(1),
        started_at_ms=1800000014000,
        completed_at_ms=1800000017000,
    ),
    Turn(
        "id-10",
        status="failed",
        items=(
            UserMessageItem("id-10", (Text("Anything else?"),)),
            MailItem("id-9", Mail("/root/audit", "/root", "Order 7 is fine.")),
        ),
        error=TurnError("The model is overloaded.", ErrorInfo("server_overloaded")),
        root_turn_id="id-10",
        started_at_ms=1800000025000,
        completed_at_ms=1800000030000,
    ),
    Turn(
        "id-11",
        status="completed",
        items=(
            UserMessageItem("id-11", (Text("Tell the customer."),)),
            ToolCallItem(
                "call_6_1", "notify", '{"order": 7}', "aborted", "Not run: the turn ended first."
            ),
            AgentMessageItem("msg_6_0", "Let me", partial=True),
            AgentMessageItem("msg_7_0", "Nobody was told."),
        ),
        usage=usage(1),
        last_agent_message="Nobody was told.",
        started_at_ms=1800000031000,
        completed_at_ms=1800000043000,
    ),
    Turn(
        "id-14",
        items=(
            UserMessageItem("id-14", (Text("Now orders 8 and 9."),), "c2"),
            ToolCallItem("call_8_0", "look_up", '{"order": 9}', "completed", "shipped"),
            ToolCallItem("call_8_1", "look_up", '{"order": 8}'),
            ToolCallItem("call_8_2", "notify", '{"order": 8}'),
            ToolCallItem("call_8_3", "refund", '{"order": 8}'),
        ),
        usage=usage(1),
        pending=(UserInput((Text("Merci\u2028beaucoup."),), "c3"),),
        root_turn_id="id-14",
        started_at_ms=1800000044000,
    ),
)
HISTORY_OF_ENDED_TURNS = [
    ("user", "Hello."),
    ("user", "Refund order 7."),
    (
        "user",
        "<summary>\nThe conversation was shortened to fit the context. The user's latest messages "
        "are above, and this is an account of everything so far. Carry on from it.\n\n"
        "Order 7 was refunded.\n</summary>",
    ),
    ("user", "Anything else?"),
    (
        "user",
        "Message Type: MESSAGE\nTask name: /root\nSender: /root/audit\nPayload:\nOrder 7 is fine.",
    ),
    ("user", "Tell the customer."),
    ("call_6_1", "notify", '{"order": 7}'),
    ("call_6_1", "Not run: the turn ended first."),
    (
        "user",
        "<turn_aborted>\nThe previous turn was interrupted before it finished. Any call that it "
        "had started may have taken effect in part, so check before you repeat one.\n"
        "</turn_aborted>",
    ),
    ("assistant", "Nobody was told."),
]
REQUEST = events.ToolApprovalRequest(
    "refund", {"order": 8}, id="call_8_3", call_id="call_8_3", turn_id="id-14"
)


def brief(history):
    def of(item):
        match item:
            case Message():
                return item.role, item.text
            case FunctionCall():
                return item.call_id, item.name, item.arguments
            case FunctionCallOutput():
                return item.call_id, item.output
        return (item.tag,)

    return [of(item) for item in history]


def test_the_sample_has_every_record():
    assert {json.loads(line)["type"] for line in LINES + TREE} == Record.variants.keys()


def test_the_page_has_every_record_with_its_fields():
    section = PAGE.read_text().partition("\n## Records")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \|(.*?)\|", section, re.MULTILINE)
    assert {tag: re.findall(r"`(.*?)`", fields) for tag, fields in rows} == {
        tag: [
            field.name + "?" * (field.default is not attrs.NOTHING) for field in attrs.fields(cls)
        ]
        for tag, cls in Record.variants.items()
    }


def test_each_record_is_still_written_as_in_the_sample():
    assert [to_json(from_json(line, Record)) + b"\n" for line in LINES + TREE] == LINES + TREE


async def test_the_sample_with_children_is_read(tmp_path):
    (tmp_path / "tree.jsonl").write_bytes(b"".join(TREE))
    async with open_engine(store=FileStore(tmp_path)) as engine:
        thread = await engine.read_thread("tree")
    assert [(turn.kind, turn.usage) for turn in thread.turns] == [
        ("regular", usage(5)),
        ("review", usage(1)),
    ]
    assert brief(thread.history)[-1] == (
        "assistant",
        "One fault.\n\n[P1] Off by one (/srv/shop/a.py:3-4)\nThe last order is skipped.",
    )


async def test_the_sample_is_read_alike_from_every_store(store):
    rollout = await store.create("sample")
    await rollout.append([from_json(line, Record) for line in LINES])
    await rollout.release()
    async with open_engine(store=store) as engine:
        thread = await engine.read_thread("sample")
    assert thread.turns == TURNS
    assert brief(thread.history) == [
        *HISTORY_OF_ENDED_TURNS,
        ("user", "Now orders 8 and 9."),
        ("call_8_0", "look_up", '{"order": 9}'),
        ("call_8_0", "shipped"),
    ]
    assert thread.requests == (REQUEST,)
    assert (thread.metadata, thread.memory_mode) == ({"tenant": "acme"}, "disabled")
    assert thread.usage == usage(6)
    settings = thread.settings
    assert (settings.cwd, settings.instructions) == ("/srv/shop", "Be brief.")
    assert (settings.model, settings.effort, settings.max_steps) == ("scripted", "high", 20)


async def test_the_sample_s_last_turn_is_recovered(path):
    ran, asked = [], []

    def make_tool(name, **options):
        async def run(order: int) -> str:
            ran.append((name, order))
            return f"{name} ran"

        return tool(name=name, parallel=True, **options)(run)

    def approve(request):
        asked.append(request)
        return Approve()

    tools = [
        make_tool("look_up", idempotent=True),
        make_tool("notify"),
        make_tool("refund", approval=True),
    ]
    async with resume(path, say("Done."), tools=tools) as thread:
        assert thread.unfinished_turn == TURNS[-1]
        assert await thread.recover() == Started("id-14", saved=True)
        await thread.wait("id-14", on_request=approve)
        assert await thread.start_or_steer("Merci\u2028beaucoup.", client_id="c3") == Steered(
            "id-14", saved=True
        )
    assert asked == [REQUEST]
    assert sorted(ran) == [("look_up", 8), ("refund", 8)]
    assert brief(thread.history) == [
        *HISTORY_OF_ENDED_TURNS,
        ("user", "Now orders 8 and 9."),
        ("call_8_0", "look_up", '{"order": 9}'),
        ("call_8_1", "look_up", '{"order": 8}'),
        ("call_8_2", "notify", '{"order": 8}'),
        ("call_8_3", "refund", '{"order": 8}'),
        ("call_8_0", "shipped"),
        ("call_8_1", "look_up ran"),
        (
            "call_8_2",
            "Outcome unknown: the turn was cut short while this call ran. It may have taken "
            "effect, in whole or in part.",
        ),
        ("call_8_3", "refund ran"),
        ("user", "Merci\u2028beaucoup."),
        ("assistant", "Done."),
    ]
    assert path.read_bytes().startswith(SAMPLE)


async def test_the_sample_rolls_back_past_its_compaction(path):
    async with resume(path) as thread:
        await thread.rollback(4)
    assert thread.turns == TURNS[:1]
    assert brief(thread.history) == [
        ("user", "Hello."),
        ("assistant", "Hi."),
        ("user", '<context name="page">\nOrders\n</context>'),
        ("user", "Refund order 7."),
        ("reasoning",),
        ("call_1_1", "look_up", '{"order": 7}'),
        ("call_1_2", "refund", '{"order": 7}'),
        ("call_1_1", "shipped"),
        ("call_1_2", "refunded"),
        ("assistant", "Refunded."),
    ]


async def test_an_unknown_field_is_ignored(path):
    path.write_bytes(b"".join(b'{"later":[1],' + line[1:] for line in LINES))
    async with resume(path) as thread:
        assert thread.turns == TURNS


# Bad input


@pytest.mark.parametrize("whole", range(1, len(LINES)))
async def test_a_rollout_torn_in_any_line_takes_another_turn(path, whole):
    kept = b"".join(LINES[:whole])
    path.write_bytes(kept + LINES[whole][:-2])
    async with resume(path, say("Here.")) as live:
        assert (await live.run("Still there?")).text == "Here."
    async with resume(path) as resumed:
        assert (resumed.turns, resumed.history) == (live.turns, live.history)
    assert path.read_bytes().startswith(kept)


def with_line(number, line):
    return b"".join([*LINES[: number - 1], line, *LINES[number:]])


UNUSABLE = {
    "empty": (b"", ThreadNotFound, "no thread 'sample'"),
    "newer": (SAMPLE.replace(b'"format":1', b'"format":2'), UnsupportedFormat, "has format 2"),
    "zeroed": (with_line(9, b"\0" * 40 + b"\n"), RolloutDamaged, r"sample\.jsonl, line 9"),
    "unknown type": (with_line(9, b'{"type":"later"}\n'), RolloutDamaged, "line 9.*'later'"),
    "wrong type": (with_line(8, LINES[7].replace(b"2", b'"2"')), RolloutDamaged, "line 8"),
    "missing line": (with_line(10, b""), RolloutDamaged, r"record 10 .*\(call_started\)"),
    "doubled line": (with_line(4, LINES[3] * 2), RolloutDamaged, r"record 5 .*\(turn_opened\)"),
    "no header": (with_line(1, b""), RolloutDamaged, "line 1"),
    "renamed": (SAMPLE.replace(b'"sample"', b'"other"'), RolloutDamaged, "does not create that"),
}


@pytest.mark.parametrize(("content", "error", "cause"), UNUSABLE.values(), ids=UNUSABLE)
async def test_an_unusable_rollout_is_named_and_left_alone(path, content, error, cause):
    path.write_bytes(content)
    async with open_engine(store=FileStore(path.parent), model=ScriptedModel([])) as engine:
        # The second resume would find the thread locked if the first had kept its claim.
        for attempt in (
            engine.resume_thread,
            engine.resume_thread,
            engine.read_thread,
            engine.fork_thread,
        ):
            with pytest.raises(error, match=cause):
                await attempt("sample")
        if content:
            with pytest.raises(ThreadExists):
                await engine.start_thread(id="sample")
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("id", "error"),
    [("unknown", ThreadNotFound), *((id, InvalidRequest) for id in ("../t", "a/b", "", "a\0"))],
)
async def test_a_wrong_id_is_named(store, id, error):
    async with open_engine(store=store, model=ScriptedModel([])) as engine:
        for attempt in (
            engine.resume_thread,
            engine.read_thread,
            engine.fork_thread,
            engine.delete_thread,
        ):
            with pytest.raises(error, match=re.escape(repr(id))):
                await attempt(id)
        assert (await engine.list_threads()).threads == ()


async def test_a_full_disk_is_named_and_the_input_is_saved_once_there_is_room(path):
    host = f"""
        import resource
        from codex_trio import events, open_thread
        from codex_trio.testing import ScriptedModel, pause

        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        async with open_thread(resume="sample", store=store, model=ScriptedModel([pause()])) as t:
            resource.setrlimit(resource.RLIMIT_FSIZE, ({len(SAMPLE) + 10}, limits[1]))
            with t.events() as stream:
                print((await t.start_or_steer("More.", client_id="more")).saved)
                async for event in stream:
                    if isinstance(event.msg, events.Warning):
                        break
            print(event.msg.message)
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    """
    with process(path.parent, host) as child:
        saved, warning = child.communicate()[0].splitlines()
    assert saved == "False"
    assert "File too large" in warning
    assert path.read_bytes().startswith(SAMPLE)
    async with resume(path) as thread:
        assert brief(thread.history).count(("user", "More.")) == 1


def test_a_read_only_folder_can_be_read_but_not_resumed():
    host = """
        import os
        from codex_trio import open_engine
        from codex_trio.testing import ScriptedModel

        async with open_engine(store=store, model=ScriptedModel([])) as engine:
            await engine.read_thread("sample")  # Whatever it imports may be for root's eyes only.
            if os.geteuid() == 0:
                os.seteuid(65534)
            print(len((await engine.read_thread("sample")).turns))
            for attempt in (engine.resume_thread, engine.fork_thread, engine.delete_thread):
                try:
                    await attempt("sample")
                except StoreError as error:
                    print("Permission denied" in str(error))
    """
    with tempfile.TemporaryDirectory() as name:  # Other users cannot reach pytest's folders.
        (path := Path(name, "sample.jsonl")).write_bytes(SAMPLE)
        path.chmod(0o444)
        path.parent.chmod(0o555)
        with process(path.parent, host) as child:
            assert child.communicate()[0].split() == ["5", "True", "True", "True"]
        assert path.read_bytes() == SAMPLE


async def test_a_database_that_is_down_is_named_and_loses_nothing(postgres):
    store = PostgresStore(postgres.url, schema=postgres.new_schema())
    opened = partial(open_thread, store=store, model=ScriptedModel([say("Hi.")]))
    async with opened(id="t") as live:
        await live.run("Hello.")
    with postgres.stopped(crash=True), pytest.raises(StoreError, match="Connection refused"):
        async with opened(resume="t"):
            pass
    async with opened(resume="t") as resumed:
        assert resumed.turns == live.turns


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("a\0b", "a\0b"),
        ("a\u2028\x85\r\nb", "a\u2028\x85\r\nb"),
        ("a\udc80b\ud83d", "a\ufffdb\ufffd"),
    ],
    ids=["nul", "line breaks", "surrogates"],
)
async def test_awkward_text_is_the_same_live_and_resumed(store, text, kept):
    @tool
    async def give() -> str:
        return text

    @tool
    async def fail() -> str:
        raise ToolError(text)

    @tool(approval=True)
    async def ask(about: str) -> str:
        return about

    def view(thread):
        return thread.turns, thread.history, thread.metadata, thread.settings, thread.usage

    calls = [call("give"), call("fail"), call("ask", about=kept)]
    model = ScriptedModel([calls, say(text), say(text)])
    async with open_engine(store=store, model=model, tools=[give, fail, ask]) as engine:
        live = await engine.start_thread(
            id="t", metadata={text: [text]}, history=[Message.of("user", text)], instructions=text
        )
        with live.events() as stream:
            started = await live.start_or_steer(text, client_id=text)
            async for event in stream:
                if isinstance(event.msg, events.Request):
                    await live.answer(event.msg, Deny(text), by=text)
                    break
        await live.wait(started.turn_id)
        texts = [entry[-1] for entry in brief(live.history) if len(entry) == 2]
        assert texts == [*[kept] * 4, f"Not run: approval was denied. {kept}", kept]
        assert (live.metadata, live.settings.instructions) == ({kept: [kept]}, kept)
        await live.wait((await live.compact()).turn_id)
        await live.shutdown()

        resumed = await engine.resume_thread("t")
        assert view(resumed) == view(live)
        assert await resumed.start_or_steer(text, client_id=text) == started
        [listed] = (await engine.list_threads(metadata={text: [text]})).threads
        assert listed.metadata == live.metadata
