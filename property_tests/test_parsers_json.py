"""What programs send is read, or refused with a typed error that says where and why."""

import functools
import io
import json
import re
from pathlib import Path
from typing import Any

import httpx2
import pytest
import trio
import trio.testing
from hypothesis import example, given
from hypothesis import strategies as st

from codex_trio import (
    Approve,
    RolloutDamaged,
    ThreadNotFound,
    TurnFailed,
    UnsupportedFormat,
    open_engine,
    open_thread,
    to_json,
    tool,
)
from codex_trio.app_server import serve
from codex_trio.protocol.items import CallOutput
from codex_trio.providers import ChatCompletions, Responses
from codex_trio.services.hooks import CommandHooks, Hook
from codex_trio.spec import BadFile, verify_trace
from codex_trio.stores import FileStore, MemoryStore
from codex_trio.testing import ScriptedModel, call, say
from tests.loopback import Loopback, Status, chunk, completed, done, error, finished, message
from tests.providers.turns import run_turn
from tests.spec.test_tracefile import written
from tests.spec.traces import recorded

from .hostile import bent, disordered, encoded, garbled, may_raise, quiet, share
from .test_parsers import folder_with


def entries_in(data):
    return [json.loads(line) for line in data.splitlines()]


SAMPLES = Path(__file__).parent.parent / "tests/samples"
ROLLOUT = entries_in((SAMPLES / "version-1.jsonl").read_bytes())


@share(6)
@given(disordered(ROLLOUT))
def test_a_rollout_takes_another_turn_or_is_named_and_left_alone(lines):
    async def resume(folder):
        model = ScriptedModel(lambda _: say("Here."))
        async with open_engine(store=FileStore(folder), model=model) as engine:
            await engine.list_threads()
            async with await engine.resume_thread("sample") as thread:
                with may_raise(TurnFailed, "budget|steps"):  # Its stored limits have changed.
                    await thread.wait((await thread.start_or_steer("Go on.")).turn_id)

    text = "".join(f"{line}\n" for line in lines)
    with folder_with({"sample.jsonl": text}) as folder, quiet():
        with may_raise((RolloutDamaged, UnsupportedFormat, ThreadNotFound), "sample"):
            trio.run(resume, folder)
            return
        assert (folder / "sample.jsonl").read_bytes() == encoded(text)


@functools.cache
def trace():
    steps = "start_or_steer a as c", "wait request", "steer b", "mail m", "approve", "wait idle"
    steps += "model m", "compact", "wait idle", "rollback", "shutdown"
    return entries_in(written(recorded(*steps, script=["comment gated"])))


@share(6)
@given(st.deferred(lambda: disordered(trace())), st.sampled_from(["strict", "codex"]))
def test_traces(lines, rules):
    with may_raise(BadFile, r"^line \d+: \S"):
        verdict = verify_trace(io.BytesIO(encoded("\n".join(lines))), rules)
        assert json.loads(to_json(verdict))["ok"] or verdict["violation"]["rule"]


@tool
async def add(a: int) -> int:
    """Add one."""
    return a + 1


FUNCTION = {"name": "add", "arguments": '{"a": 1}'}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c", **FUNCTION}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [{"text": "Hm"}], "encrypted_content": "e"}
FAILURE = error("Please try again in 1s.", "rate_limit_exceeded")
RESPONSE = [done(**THOUGHT), *message("Hi"), done(**CALL), completed(output=[CALL])]
CHAT = [
    chunk(reasoning="Hm", content=[{"type": "thinking", "thinking": [{"text": "Hm"}]}]),
    chunk(content="Hi", tool_calls=[{"index": 0, "id": "c", "function": FUNCTION}]),
    *finished()[:-1],
]


def streams(events):
    return disordered(events).map(lambda lines: [encoded(f"data: {x}\n\n") for x in lines])


@pytest.fixture(scope="module")
def service():
    with Loopback() as server:
        yield server


@share(4)
@given(
    st.tuples(st.just(Responses), streams(RESPONSE))
    | st.tuples(st.just(ChatCompletions), streams(CHAT))
    | st.tuples(
        st.sampled_from([Responses, ChatCompletions]),
        streams([FAILURE]) | bent(FAILURE).map(lambda body: Status(429, encoded(body))),
    )
)
def test_a_models_reply_ends_its_turn_with_a_line_that_names_the_service(service, case):
    async def turn(provider):
        async with httpx2.AsyncClient(verify=False, trust_env=False) as client:
            model = provider("m", base_url=service.url, http_client=client, max_retries=0)
            return await run_turn(model, tools=[add])

    provider, reply = case
    service.replies.clear()
    service.replies.append(reply)
    with quiet():
        outcome = trio.run(turn, provider)
    assert to_json(outcome.turn)
    if outcome.turn.error:
        assert service.url in outcome.message
        assert outcome.message.isprintable()


@pytest.mark.parametrize(("depth", "output"), [(99, "Kept."), (300, "nested too deeply")])
async def test_arguments_are_refused_before_they_are_too_deep_to_store(depth, output, tmp_path):
    @tool(approval=True)
    async def keep(value: Any) -> str:
        """Keep it."""
        return "Kept."

    model = ScriptedModel([call("keep", value=json.loads("[" * depth + "]" * depth)), say("Done.")])
    async with open_thread(model=model, tools=[keep], store=FileStore(tmp_path)) as thread:
        await thread.run("Go.", on_request=lambda request: Approve())
        assert output in thread.history[-2].output


VERDICT = {
    "continue": True,
    "systemMessage": "Noted.",
    "decision": "block",
    "reason": "No.",
    "hookSpecificOutput": {"permissionDecision": "deny", "additionalContext": "Mind it."},
}


@share(60)
@given(st.lists(bent(VERDICT), min_size=6, max_size=6))
@example([json.dumps(VERDICT["hookSpecificOutput"])])
def test_no_one_mistake_in_a_hooks_two_vetoes_lets_the_call_run(answers):
    async def run(folder):
        hooks = CommandHooks([Hook("PreToolUse", "cat answer")])
        model = ScriptedModel([call("add", a=41), say("Done.")] * len(answers))
        async with open_thread(model=model, tools=[add], services=[hooks], cwd=folder) as thread:
            for answer in answers:
                (folder / "answer").write_bytes(encoded(answer))
                await thread.run("Go.")
                is_veto = '"decision": "block"' in answer or 'Decision": "deny"' in answer
                outputs = [item for item in thread.history if isinstance(item, CallOutput)]
                assert outputs[-1].output != "42" or not is_veto

    with folder_with({}) as folder, quiet():
        trio.run(run, folder)


INPUT = [{"type": "text", "text": "Hi"}, {"type": "image", "url": "data:image/png;base64,AAAA"}]
FILES = [{"type": "localImage", "path": "a"}, {"type": "skill", "name": "a", "path": "a"}]
SETTINGS = {"cwd": ".", "model": "m", "approvalPolicy": "never", "serviceTier": "flex"}
SANDBOX = {"type": "workspaceWrite", "writableRoots": ["/nowhere"]}
MODE = {"mode": "plan", "settings": {"model": "m"}}
TOOL = {"name": "t", "description": "T", "inputSchema": {"type": "object"}}
KEYS = {"model_context_window": 1000, "features": {"multi_agent": True}}
OURS = {"threadId": "<thread>"}
REQUESTS = {
    "thread/start": {**SETTINGS, "config": KEYS, "baseInstructions": "Hi", "dynamicTools": [TOOL]},
    "thread/fork": OURS | SETTINGS,
    "thread/resume": OURS | {"config": KEYS},
    "thread/read": OURS | {"includeTurns": True},
    "thread/list": {"cursor": "1:a", "limit": 5, "cwd": ["."], "searchTerm": "a"},
    "thread/rollback": OURS | {"numTurns": 1},
    "thread/settings/update": OURS | {"sandboxPolicy": SANDBOX, "collaborationMode": MODE},
    "turn/start": OURS | {"input": INPUT, "outputSchema": {"type": "object"}, "effort": "low"},
    "turn/steer": OURS | {"input": FILES, "expectedTurnId": "a", "clientUserMessageId": "a"},
    "turn/interrupt": OURS | {"turnId": "a"},
    "turn/recover": OURS | {"turnId": "a"},
}
MESSAGES = [{"id": 7, "method": method, "params": given} for method, given in REQUESTS.items()]
LINES = st.sampled_from(MESSAGES).flatmap(lambda one: bent(one) | garbled([json.dumps(one)]))


@share(30)
@given(st.lists(LINES, min_size=10, max_size=10))
@example([json.dumps(MESSAGES[0]).replace("true", '{"a":' * 450 + "0" + "}" * 450)])
def test_the_app_server_blames_a_bad_request_on_the_client_and_goes_on(service, lines):
    async def talk():
        ours, theirs = trio.testing.memory_stream_pair()
        received = bytearray()

        async def ask(id, method, **params):
            line = json.dumps({"id": id, "method": method, "params": params})
            await ours.send_all(f"{line}\n".encode())
            while not (found := re.search(rb'(?m)^{"id":"%b".*\n' % id.encode(), received)):
                received.extend(await ours.receive_some())
            return json.loads(found[0])["result"]

        async def run():
            async with theirs:
                await serve(theirs, theirs, store=MemoryStore())

        async with trio.open_nursery() as nursery:
            nursery.start_soon(run)
            await ask("hello", "initialize", clientInfo={"name": "a", "version": "1"})
            thread = (await ask("first", "thread/start"))["thread"]["id"]
            for line in lines:
                await ours.send_all(encoded(line.replace("<thread>", thread) + "\n"))
            await ask("last", "thread/read", threadId=thread)
            await ours.send_eof()
            async for data in ours:
                received.extend(data)
        return received

    config = f'model_provider = "a"\nmodel_providers.a.base_url = "{service.url}"'
    with folder_with({"config.toml": config}) as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("CODEX_HOME", str(home))
        patch.chdir(home)
        with quiet():
            assert b"in the server" not in trio.run(talk)
