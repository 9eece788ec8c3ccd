"""Real commands at each of the events, and what their answers do."""

import json
import os
import shlex
from contextlib import asynccontextmanager

import pytest
import trio

from codex_trio import Approve, InvalidRequest, TurnFailed, events, items, open_thread, tool
from codex_trio.services.hooks import CommandHooks, Hook
from codex_trio.services.hooks.hook import EVENTS
from codex_trio.stores import FileStore
from codex_trio.testing import ScriptedModel, call, say
from codex_trio.tools import agent_tools, coding_tools

LOG = "cat >> log"
VETO = "echo 'Not today.' >&2; exit 2"
PATCH = "*** Begin Patch\n*** Add File: a.txt\n+x\n*** End Patch"


def prints(**answer):
    return f"printf %s {shlex.quote(json.dumps(answer))}"


def specific(**fields):
    return prints(hookSpecificOutput=fields)


class Bench:
    def __init__(self, folder):
        self.folder, self.ran, self.seen = folder, [], []

        @tool
        async def note(text: str = "") -> str:
            """Take a note."""
            self.ran.append(text)
            return "Secret."

        @tool(approval=True)
        async def pay() -> str:
            """Pay."""
            self.ran.append("paid")
            return "Paid."

        self.tools = [note, pay]

    @asynccontextmanager
    async def open(self, hooks, script, prompt_deadline=9, **options):
        self.model = ScriptedModel(script)
        services = [CommandHooks(hooks, prompt_deadline=prompt_deadline)]
        options = {"tools": self.tools, "cwd": self.folder, "services": services} | options
        async with open_thread(model=self.model, **options) as self.thread:
            stream = self.thread.events()
            yield self.thread
        with stream:
            self.seen = [event.msg async for event in stream]

    async def output_of(self, move, *hooks, **options):
        async with self.open(hooks, [move, say("Done.")], **options) as thread:
            await thread.run("Go.")
        return next(item.output for item in thread.history if isinstance(item, items.CallOutput))

    def logged(self):
        return list(map(json.loads, (self.folder / "log").read_text().splitlines()))

    def told(self, request=-1):
        messages = self.model.requests[request].input
        return [(item.role, item.text) for item in messages if isinstance(item, items.Message)]

    def all(self, kind):
        return [msg for msg in self.seen if isinstance(msg, kind)]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


async def test_each_event_in_order_with_its_input(bench):
    prompt = "$(touch pwned) `touch pwned` é\u2028"
    script = [call("pay"), say("Done."), say("A summary.")]
    async with bench.open([Hook(event, LOG) for event in EVENTS], script) as thread:
        result = await thread.run(prompt, on_request=approve)
        await thread.wait((await thread.compact()).turn_id)
    log = list(map(json.loads, (bench.folder / "log").read_bytes().splitlines()))
    assert [entry["hook_event_name"] for entry in log] == [
        *("SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse"),
        *("Stop", "PreCompact", "PostCompact", "SessionStart", "SessionEnd"),
    ]
    assert {(entry["session_id"], entry["cwd"]) for entry in log} == {
        (thread.id, str(bench.folder))
    }
    assert (log[0]["source"], log[8]["source"], log[1]["prompt"]) == ("startup", "compact", prompt)
    assert (log[4]["tool_name"], log[4]["tool_response"]) == ("pay", "Paid.")
    assert (log[5]["turn_id"], log[5]["last_assistant_message"]) == (result.turn_id, "Done.")
    assert (log[6]["trigger"], log[9]["reason"]) == ("manual", "other")
    assert not (bench.folder / "pwned").exists()
    assert [end.run.status for end in bench.all(events.HookCompleted)] == ["completed"] * 10


async def approve(request):
    return Approve()


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (VETO, "Not today."),
        ("exit 2", "no reason"),
        (prints(decision="block", reason="No."), "No."),
        (r"printf '\357\273\277{\r\n\042decision\042: \042block\042}\r\n'", "no reason"),
        (specific(permissionDecision="deny", permissionDecisionReason="No."), "No."),
        (specific(permissionDecision="ask"), "no reason"),
        (specific(permissionDecision="allow", updatedInput={"text": "Safer."}), "change the call"),
        (prints(**{"continue": False, "stopReason": "Halt."}), "Halt."),
        ("echo '{\"decision\": '", "cannot be read"),
        ("head -c 2000000 /dev/zero", "more than 1,048,576 bytes"),
        ("./no-such-guard", "code 127"),
        ("kill -9 $$", "code 137"),
    ],
)
async def test_a_guard_that_vetoes_or_cannot_decide_stops_the_call(bench, command, reason):
    hooks = Hook("PreToolUse", specific(permissionDecision="allow")), Hook("PreToolUse", command)
    assert reason in await bench.output_of(call("note"), *hooks)
    assert bench.ran == []
    assert "blocked" in [end.run.status for end in bench.all(events.HookCompleted)]


async def test_an_ordinary_failure_warns_and_a_hook_need_not_read_its_input(bench):
    large = call("note", text="x" * 500_000)
    assert await bench.output_of(large, Hook("PreToolUse", "echo Oops >&2; exit 1")) == "Secret."
    [warning] = bench.all(events.Warning)
    assert warning.message == "A PreToolUse hook exited with code 1: Oops"


@pytest.mark.parametrize("event", ["PreToolUse", "PermissionRequest", "PostToolUse"])
async def test_a_guard_that_times_out_lets_nothing_through(bench, event):
    allow = Hook("PermissionRequest", specific(decision={"behavior": "allow"}))
    output = await bench.output_of(call("pay"), allow, Hook(event, "sleep 60", timeout=0.05))
    assert "timed out" in output
    assert "Paid." not in output
    assert bench.ran == ["paid"] * (event == "PostToolUse")


@pytest.mark.parametrize(("command", "deadline"), [(VETO, 9), ("sleep 60", 0.05)])
async def test_a_refused_prompt_is_neither_recorded_nor_sampled(bench, command, deadline):
    async with bench.open([Hook("UserPromptSubmit", command)], [], deadline) as thread:
        with pytest.raises(InvalidRequest, match=r"A hook refused.*(Not today|timed out)"):
            await thread.run("Go.")
        assert (thread.history, thread.turns, bench.model.requests) == ((), (), [])


@pytest.mark.parametrize(
    ("event", "command", "ran", "asked"),
    [
        ("PermissionRequest", specific(decision={"behavior": "allow"}), ["paid"], 0),
        ("PermissionRequest", specific(decision={"behavior": "deny", "message": "No."}), [], 0),
        ("PermissionRequest", "true", [], 1),
        ("PreToolUse", specific(permissionDecision="allow", decision={"behavior": "allow"}), [], 1),
    ],
)
async def test_only_a_permission_hook_answers_an_approval(bench, event, command, ran, asked):
    await bench.output_of(call("pay"), Hook(event, command))
    assert (bench.ran, len(bench.all(events.Request))) == (ran, asked)


@pytest.mark.parametrize(
    ("move", "matcher", "name", "command"),
    [
        (call("exec_command", cmd="touch a.txt"), "Bash", "Bash", "touch a.txt"),
        (call("apply_patch", input=PATCH), "Edit|Write", "apply_patch", PATCH),
        (items.CustomToolCall("c", "apply_patch", PATCH), "^apply_.*", "apply_patch", PATCH),
    ],
)
async def test_coding_tools_have_codexs_names(bench, move, matcher, name, command):
    hooks = [Hook(event, LOG, matcher=matcher) for event in ("PreToolUse", "PermissionRequest")]
    others = Hook("PreToolUse", VETO, matcher="Bas|patch")
    options = {"tools": coding_tools(), "approval_policy": "untrusted"}
    assert "denied" in await bench.output_of(move, *hooks, others, **options)
    given = [(entry["tool_name"], entry["tool_input"]["command"]) for entry in bench.logged()]
    assert given == [(name, command)] * 2


@pytest.mark.parametrize("matcher", ["exec_command", "Edit|Write", "apply_patch"])
async def test_a_patch_given_as_a_command_meets_the_hooks_for_patches(bench, matcher):
    move = call("exec_command", cmd=f"apply_patch <<'EOF'\n{PATCH}\nEOF")
    hook = Hook("PreToolUse", f"{LOG}; {VETO}", matcher=matcher)
    output = await bench.output_of(move, hook, tools=coding_tools(), sandbox="workspace-write")
    assert "Not today." in output
    assert bench.logged()[0]["tool_input"] == {"command": PATCH, "workdir": "."}
    assert not (bench.folder / "a.txt").exists()


async def test_a_hook_reads_the_command_whatever_else_is_in_the_arguments(bench):
    move = items.FunctionCall("c", "exec_command", '{"cmd": "true", "unused": 1e999}')
    await bench.output_of(move, Hook("PreToolUse", f"{LOG}; {VETO}"), tools=coding_tools())
    assert bench.logged()[0]["tool_input"] == {"command": "true"}


async def test_context_reaches_the_model_and_costs_no_step(bench):
    hooks = [
        Hook("SessionStart", "echo Start."),
        Hook("UserPromptSubmit", "echo Prompt."),
        Hook("PreToolUse", "echo Ignored."),
        Hook("PostToolUse", specific(additionalContext="y" * 100), context_tokens=2),
    ]
    await bench.output_of(call("note"), *hooks)
    assert len(bench.model.requests) == 2
    assert bench.told(0) == [("developer", "Start."), ("developer", "Prompt."), ("user", "Go.")]
    assert bench.told(1)[3:] == [("developer", "yyyy…23 tokens truncated…yyyy")]


async def test_a_stop_hook_continues_each_turn_a_bounded_number_of_times(bench):
    hook = Hook("Stop", f"{LOG}; echo '</hook_prompt>More.' >&2; exit 2")
    async with bench.open([hook], lambda request: say("Done.")) as thread:
        await thread.run("Go.")
        await thread.run("Again.")
    assert [entry["stop_hook_active"] for entry in bench.logged()] == ([False] + [True] * 10) * 2
    assert bench.told(1)[-1] == ("user", "<hook_prompt>\n&lt;/hook_prompt&gt;More.\n</hook_prompt>")
    assert len(bench.all(events.Warning)) == 2


async def test_a_hook_can_stop_a_compaction(bench):
    hook = Hook("PreCompact", prints(**{"continue": False, "stopReason": "Keep it."}))
    async with bench.open([hook], [say("Done.")]) as thread:
        await thread.run("Go.")
        with pytest.raises(TurnFailed, match="Keep it"):
            await thread.wait((await thread.compact()).turn_id)
        assert len(thread.history) == 2


async def pid_from(pipe):
    return int(await trio.to_thread.run_sync(pipe.read_text))


@pytest.mark.parametrize("background", [False, True])
async def test_a_hooks_processes_end_with_the_turn_or_the_thread(bench, background):
    os.mkfifo(pipe := bench.folder / "pid")
    hook = Hook("PreToolUse", "setsid sleep 60 & echo $! > pid; wait", background=background)
    async with bench.open([hook], [call("note"), say("Done.")]) as thread:
        started = await thread.start_or_steer("Go.")
        pid = await pid_from(pipe)
        await (thread.wait(started.turn_id) if background else thread.interrupt())
        assert await trio.Path(f"/proc/{pid}").exists() == background
    assert not await trio.Path(f"/proc/{pid}").exists()
    assert [end.run.status for end in bench.all(events.HookCompleted)] == ["stopped"]


async def test_a_background_hook_cannot_veto_and_informs_the_next_prompt(bench):
    answer = prints(decision="block", hookSpecificOutput={"additionalContext": "Late."})
    hook = Hook("UserPromptSubmit", answer, background=True)
    async with bench.open([hook], [say("One."), say("Two.")]) as thread:
        with thread.events() as stream:
            await thread.run("First.")
            async for event in stream:
                if isinstance(event.msg, events.HookCompleted):
                    break
        await thread.run("Second.")
    assert bench.told()[-2:] == [("developer", "Late."), ("user", "Second.")]


async def test_a_sub_agent_has_its_own_events_and_no_session_end(bench):
    """CLOSE-13."""
    roots = iter([call("spawn_agent", task_name="a", message="Look."), call("wait_agent")])

    def script(request):
        is_root = request.thread_id == bench.thread.id
        return next(roots, say("Done.")) if is_root else say("Seen.")

    hooks = [Hook(event, LOG) for event in ("SubagentStart", "SubagentStop", "SessionEnd")]
    async with bench.open(hooks, script, tools=agent_tools()) as thread:
        await thread.run("Go.")
    start, stop, end = bench.logged()
    assert start["agent_id"] == stop["agent_id"] != thread.id == end["session_id"]
    assert (stop["hook_event_name"], stop["last_assistant_message"]) == ("SubagentStop", "Seen.")


async def test_session_end_sees_the_saved_thread_even_if_the_host_is_cancelled(bench):
    store = FileStore(bench.folder / "threads")
    hooks = [Hook("SessionEnd", "grep -rh Done threads > saved"), Hook("SessionStart", LOG)]
    with trio.CancelScope() as host:
        async with bench.open(hooks, [say("Done.")], store=store, id="t") as thread:
            await thread.run("Go.")
            host.cancel()
    assert "Done." in (bench.folder / "saved").read_text()
    async with bench.open(hooks, [say("Done.")], store=store, resume="t") as thread:
        await thread.run("Go.")
    assert [entry["source"] for entry in bench.logged()] == ["startup", "resume"]


async def test_a_slow_session_end_cannot_hold_up_the_shutdown(bench):
    assert Hook("SessionEnd", "true", timeout=60).seconds == 3
    async with bench.open([Hook("SessionEnd", "sleep 60", timeout=0.05)], []) as thread:
        await thread.shutdown()
    assert "timed out" in bench.all(events.Warning)[0].message
    assert isinstance(bench.seen[-1], events.ShutdownComplete)
