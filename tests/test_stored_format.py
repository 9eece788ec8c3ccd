"""What is stored stays readable: the version 1 sample, and its page.

The sample stands for threads that users have stored. Add to it, but never rewrite it, or the values
that are expected of it here.
"""

import json
import re
from pathlib import Path

import attrs

from codex_trio import (
    Approve,
    Image,
    Mail,
    Started,
    Steered,
    Text,
    Turn,
    Usage,
    events,
    from_json,
    open_engine,
    to_json,
    tool,
)
from codex_trio.protocol.errors import ErrorInfo, TurnError
from codex_trio.protocol.inputs import UserInput
from codex_trio.protocol.records import Record
from codex_trio.protocol.turns import (
    AgentMessageItem,
    CompactionItem,
    MailItem,
    ReasoningItem,
    ToolCallItem,
    UserMessageItem,
)
from codex_trio.stores import FileStore
from codex_trio.testing import say

from .postgres import postgres
from .stored_sample import LINES, SAMPLE, brief, path, resume, store

__all__ = ["path", "postgres", "store"]

TREE = (Path(__file__).parent / "samples/version-1-tree.jsonl").read_bytes().splitlines(True)
PAGE = Path(__file__).parents[1] / "docs/rollout-format.md"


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
