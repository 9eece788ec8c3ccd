import io
import json

import attrs
import jsonschema
import pytest

from codex_trio import events, open_thread, ops, to_json
from codex_trio.protocol.trace import TraceEntry
from codex_trio.spec import (
    BadFile,
    TraceWriter,
    Verifier,
    read_trace,
    trace_schema,
    tracefile,
    verify_trace,
)
from codex_trio.testing import ScriptedModel, say

from .test_verifier import REAL, TAMPERED, simple, steered
from .workload import play

FEWEST = ["dispatched", "replied", "emitted"]


def written(entries):
    file = io.BytesIO()
    write = TraceWriter(file)
    for entry in entries:
        write(entry)
    return file.getvalue()


def header(**changes):
    return json.dumps({"format": "codex-trio-trace", "version": 1, "logged": FEWEST, **changes})


def partial(entries, logged=FEWEST):
    lines = [to_json(entry).decode() for entry in entries if entry.tag in logged]
    return "\n".join([header(logged=logged), *lines]).encode()


def verdict(data, rules="strict"):
    return verify_trace(io.BytesIO(data), rules)


async def test_the_writer_is_a_trace_callback(tmp_path):
    path = tmp_path / "trace.jsonl"
    with path.open("wb") as file:
        writer = TraceWriter(file, ops=["turn_input"])
        async with open_thread(model=ScriptedModel([say("Hi.")]), trace=writer) as thread:
            await thread.run("Hello")
            await thread.submit(ops.RefreshMcpServers())
    result = json.loads(json.dumps(verdict(path.read_bytes())))
    assert (result["ok"], result["violation"]) == (True, None)
    assert result["exercised"]["G1"] == 1
    assert "G13" in result["unchecked"]
    assert "G9" not in result["unchecked"]


def test_entries_come_back_as_they_were_written():
    _, entries = read_trace(io.BytesIO(written(steered())))
    assert list(entries) == list(enumerate(steered(), 2))


def test_a_violation_names_its_line():
    entries = simple().without("on_turn_start")
    problem = verdict(b"\n" + written(entries))["violation"]
    assert (problem["line"], problem["rule"]) == (entries.at("task_started") + 3, "HOOK-3")
    assert "task_started" in problem["found"]


@pytest.mark.parametrize("scenario", REAL)
@pytest.mark.parametrize("rules", ["strict", "codex"])
def test_ops_replies_and_events_are_enough(scenario, rules):
    result = verdict(partial(scenario()), rules)
    assert result["violation"] is None
    assert {"HOOK-3", "TASK-7", "TURN-11"} <= set(result["unchecked"])


@pytest.mark.parametrize(
    "fault",
    [
        "a lost steer",
        "a doubled steer",
        "a steer not handed back",
        "two endings",
        "no ending",
        "stranded mail",
        "the wrong refusal",
        "a stale answer",
        "a request not withdrawn",
    ],
)
def test_they_still_show_a_fault(fault):
    assert not verdict(partial(TAMPERED[fault][1]()))["ok"]


@pytest.mark.parametrize("hidden", ["hook", "flush", "model", "tool", "closed"])
def test_any_other_kind_of_entry_may_go_unlogged(hidden):
    logged = [kind for kind in TraceEntry.variants if not kind.startswith(hidden)]
    for scenario in REAL:
        assert verdict(partial(scenario(), logged))["violation"] is None


def test_a_trace_may_begin_with_a_resumed_thread():
    for seed in range(20):
        entries = play(seed, Verifier())
        last = max(index for index, entry in enumerate(entries) if entry and entry.tag == "opened")
        if None not in entries[last:]:
            assert verdict(written(entries[last:]))["violation"] is None


def test_line_endings_a_byte_order_mark_and_unknown_events_are_fine():
    unknown = b'{"type":"emitted","thread_id":"t","event":{"id":"","msg":{"type":"new"}}}\n'
    data = b"\xef\xbb\xbf" + (written(simple()) + unknown).replace(b"\n", b"\r\n \r\n")
    assert verdict(data) == verdict(written(simple()))


@pytest.mark.parametrize(
    ("lines", "line", "words"),
    [
        ([], 1, "empty"),
        ([header()], 1, "no entries"),
        (['{"type": "opened"}'], 1, "expected a header"),
        (["", header(version=2)], 2, "reads version 1, not 2"),
        ([header(version=True)], 1, "reads version 1"),
        ([header(logged="all")], 1, "expected list"),
        ([header(logged=["emitted"])], 1, "must log 'dispatched'"),
        ([header(logged=[*FEWEST, "tool_began"])], 1, "must log 'tool_ended' too"),
        ([header(logged=[*FEWEST, "\x1b[2J"])], 1, r"'\\x1b\[2J' is not a kind of entry"),
        ([header(), "", '{"type": "emi'], 3, "not a JSON object"),
        ([header(), "[]"], 2, "not a JSON object"),
        ([header(), '{"a":' * 100_000], 2, "not a JSON object"),
        ([header(), '{"a": "\udcff"}'], 2, "not a JSON object"),
        ([header(), '{"type": "dreamt"}'], 2, "'dreamt' is not a kind"),
        ([header(), '{"type": "replied", "thread_id": "t"}'], 2, "'id' is missing"),
        ([header(), '{"type": "flush_began", "thread_id": "t"}'], 2, "does not list"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_a_malformed_trace_names_its_line(lines, line, words):
    with pytest.raises(BadFile, match=f"^line {line}: .*{words}"):
        verdict("\n".join(lines).encode(errors="surrogateescape"))


def test_a_line_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(tracefile, "MAX_LINE_BYTES", 200)
    with pytest.raises(BadFile, match="line 2: it is longer than 200 bytes"):
        verdict(header().encode() + b"\n" + b" " * 201)


def test_real_traces_fit_the_schema():
    jsonschema.Draft202012Validator.check_schema(trace_schema())
    validator = jsonschema.Draft202012Validator(trace_schema())
    for line in written([*steered(), *simple()]).splitlines():
        validator.validate(json.loads(line))
    assert not validator.is_valid({"type": "tool_ended", "thread_id": "t", "turn_id": "1"})


@pytest.mark.parametrize(
    ("name", "family"), [("entry", TraceEntry), ("op", ops.Op), ("msg", events.EventMsg)]
)
def test_the_schema_requires_what_the_reader_does(name, family):
    definition = trace_schema()["$defs"][name]
    required = {
        case["if"]["properties"]["type"]["const"]: case["then"].get("required", [])
        for case in definition["allOf"]
    }
    for tag, cls in family.variants.items():
        fields = [field for field in attrs.fields(cls) if field.default is attrs.NOTHING]
        names = {field.metadata.get("wire", field.name) for field in fields}
        assert {*required.get(tag, []), *definition["required"]} == names | {"type"}, tag
