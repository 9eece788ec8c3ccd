"""A rollout or a store that goes wrong gives an error that names the cause, and loses nothing."""

import re
import tempfile
from functools import partial
from pathlib import Path

import pytest
import trio

from codex_trio import (
    Deny,
    InvalidRequest,
    RolloutDamaged,
    StoreError,
    ThreadExists,
    ThreadNotFound,
    ToolError,
    UnsupportedFormat,
    events,
    open_engine,
    open_thread,
    tool,
)
from codex_trio.protocol.items import Message
from codex_trio.stores import FileStore, PostgresStore
from codex_trio.testing import ScriptedModel, call, say

from .postgres import postgres
from .stored_sample import LINES, SAMPLE, brief, path, resume, store
from .stores.rivals import process

__all__ = ["path", "postgres", "store"]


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


def test_a_doubled_pending_input_is_damage(tmp_path):
    async def main():
        async with resume(path) as thread:
            await thread.start_or_steer("Go on.")

    (path := tmp_path / "sample.jsonl").write_bytes(b"".join([*LINES, LINES[-1]]))
    with pytest.raises(RolloutDamaged, match="input_accepted"):
        trio.run(main)
