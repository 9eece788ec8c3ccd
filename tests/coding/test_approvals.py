"""Questions about real commands: what a yes covers, and that nothing runs without one."""

import json
from contextlib import suppress

import pytest
import trio

from codex_trio import (
    Approve,
    ApproveForSession,
    Deny,
    RequestClosed,
    answers,
    events,
    open_engine,
    open_thread,
    ops,
)
from codex_trio.stores import FileStore
from codex_trio.testing import ScriptedModel, call, say
from codex_trio.tools import coding_tools

from ..commands import command, session_in
from .sandboxing import (
    PLAN,
    answering,
    asks,
    escalated,
    needs_sandbox,
    sandboxed,
    succeeding,
    workspace_only,
    write,
)

pytestmark = needs_sandbox


# Leaving the sandbox


@pytest.mark.parametrize(
    ("decision", "runs"),
    [(Approve(), True), (Deny("Use make."), False), (answers.TimedOut(), False)],
)
async def test_only_a_yes_leaves_the_sandbox(work, decision, runs):
    async with sandboxed(work) as run:
        move = escalated("touch ../outside/a", justification="To share it.")
        request, _ = await answering(run, move, decision)
    assert request.reason == "It would run outside the sandbox. The model says: To share it."
    assert (work.parent / "outside/a").exists() == runs


@pytest.mark.parametrize("policy", ["untrusted", "on-request", "never"])
async def test_a_denial_is_never_run_again_outside(work, policy):
    move = command("echo once >> log; echo sandbox: permission denied; touch ../outside/a")
    async with sandboxed(work, approval_policy=policy) as run:
        if policy == "untrusted":
            _, output = await answering(run, move, Approve())
        else:
            output = await run.do(move)
    assert "Read-only file system" in output
    assert (work / "log").read_text() == "once\n"
    assert not (work.parent / "outside/a").exists()


async def test_a_patch_given_as_a_command_is_judged_as_a_patch(work):
    def patch(path):
        body = f"*** Begin Patch\n*** Add File: {path}\n+new\n*** End Patch"
        return command(f"apply_patch <<'EOF'\n{body}\nEOF", workdir="sub")

    (work / "sub").mkdir()
    async with sandboxed(work) as run:
        assert not await asks(run, patch("a"))
        assert await asks(run, patch("../.git/hooks/pre-commit"))
        assert "apply_patch" in await run.do(command("*** Begin Patch\n*** End Patch"))
    assert (work / "sub/a").read_text() == "new\n"
    assert not run.seen(events.ExecCommandBegin)


async def test_a_login_shell_can_be_turned_off(work):
    async with sandboxed(work, tools=coding_tools(allow_login_shell=False)) as run:
        assert "turned off" in await run.do(command("true", login=True))


# G5


async def test_g5_an_answer_settles_only_its_own_live_request(work):
    async with sandboxed(work) as run:
        await run.start(escalated("echo 1 >> first"), escalated("echo 2 >> second"))
        asked = [await run.next(events.ExecApprovalRequest) for _ in range(2)]
        first, second = sorted(asked, key=lambda request: request.command)
        await run.thread.answer(second, Approve())
        await run.next(events.ExecCommandEnd)
        with pytest.raises(RequestClosed):
            await run.thread.answer(second, Approve())
        await run.thread.submit(ops.ExecApproval(second.id, Approve()))
        await run.thread.interrupt()
        await run.next(events.TurnAborted)
        for late in (first, "unknown"):
            with pytest.raises(RequestClosed):
                await run.thread.answer(late, Approve())
    assert [gone.request_id for gone in run.seen(events.RequestWithdrawn)] == [first.id]
    assert {path.name: path.read_text() for path in work.iterdir()} == {"second": "2\n"}


async def test_abort_runs_nothing_and_ends_the_turn(work):
    async with sandboxed(work) as run:
        await run.start(escalated("touch ran"))
        await run.thread.answer(await run.next(events.Request), answers.Abort())
        await run.next(events.TurnAborted)
    assert not list(work.iterdir())


async def fail(_):
    raise RuntimeError("the handler is broken")


@pytest.mark.parametrize("handler", [None, fail])
async def test_g5_a_missing_or_failed_handler_means_no(work, handler):
    model = ScriptedModel([escalated("touch ran"), say("Done.")])
    async with open_thread(model=model, cwd=work, tools=coding_tools()) as thread:
        with suppress(RuntimeError):
            await thread.run("Go.", on_request=handler)
    assert not list(work.iterdir())


async def test_g5_a_question_waits_as_long_as_it_takes(work, mock_clock):
    async with sandboxed(work) as run:
        await run.start(escalated("touch ran"))
        request = await run.next(events.Request)
        mock_clock.jump(365 * 86400)
        await trio.testing.wait_all_tasks_blocked()
        assert (run.thread.requests, list(work.iterdir())) == ((request,), [])
        mock_clock.rate = 1
        await run.thread.answer(request, Approve())
        await run.outputs()
    assert (work / "ran").exists()


async def test_g7_another_worker_asks_the_same_and_runs_it_once(work, tmp_path):
    def worker(*replies):
        store, model = FileStore(tmp_path / "store"), ScriptedModel(list(replies))
        return open_engine(store=store, model=model, tools=coding_tools())

    async def next_request(stream):
        async for event in stream:
            if isinstance(event.msg, events.Request):
                return event.msg
        raise EOFError

    async def approve(request):
        assert request == asked
        return Approve()

    async with worker(escalated("echo once >> ../outside/log")) as engine:
        thread = await engine.start_thread(cwd=work, sandbox=workspace_only())
        with thread.events() as stream:
            await thread.start_if_idle("Go.")
            asked = await next_request(stream)
        await thread.suspend()
    async with worker(say("Done.")) as engine:
        thread = await engine.resume_thread(thread.id)
        await thread.recover()
        await thread.wait(asked.turn_id, on_request=approve)
    assert (tmp_path / "outside/log").read_text() == "once\n"


# For the session


async def test_approval_for_the_session_covers_only_the_same_action(work):
    (work / "sub").mkdir()
    async with sandboxed(work) as run:
        await answering(run, escalated("echo a"), ApproveForSession())
        assert not await asks(run, escalated("echo  'a'", justification="Again."))
        for change in [{"workdir": "sub"}, {"tty": True}, {"login": True}, {"shell": "sh"}]:
            assert await asks(run, escalated("echo a", **change))
        assert await asks(run, escalated("echo a b"))
        await answering(run, escalated("echo b"), Approve())
        assert await asks(run, escalated("echo b"))


async def test_a_yes_inside_the_sandbox_is_none_outside_or_for_another_thread(work):
    tools = coding_tools()
    async with sandboxed(work, tools=tools) as run:
        await answering(run, command("rm -f a"), ApproveForSession())
        assert not await asks(run, command("rm -f a"))
        assert await asks(run, escalated("rm -f a"))
    async with sandboxed(work, tools=tools) as run:
        assert await asks(run, command("rm -f a"))


# Typed input


def typing(session):
    return call("write_stdin", session_id=session, chars="touch ../outside/a\n")


async def test_input_to_a_terminal_outside_the_sandbox_asks(work):
    async with sandboxed(work) as run:
        assert not await asks(run, typing(await run.background("sh", tty=True)))
        _, output = await answering(run, escalated("sh", tty=True, yield_time_ms=0), Approve())
        assert await asks(run, typing(session_in(output)))
    assert not (work.parent / "outside/a").exists()


@pytest.mark.parametrize(
    "narrower",
    [{"sandbox": "read-only"}, {"collaboration_mode": PLAN}, {"approval_policy": "untrusted"}],
)
async def test_input_asks_once_the_settings_are_narrower(work, narrower):
    async with sandboxed(work) as run:
        session = await run.background("sh", tty=True)
        await run.thread.update_settings(**narrower)
        assert await asks(run, typing(session))


# request_permissions


def requesting(**permissions):
    return call("request_permissions", permissions=permissions, reason="To build.")


async def grant(run, scope="session", **permissions):
    await run.start(requesting(**permissions))
    request = await run.next(events.RequestPermissions)
    await run.thread.answer(request, answers.PermissionGrant(request.permissions, scope))
    return json.loads((await run.outputs())[0])


@pytest.mark.parametrize("scope", ["turn", "session"])
async def test_a_grant_widens_the_sandbox_for_its_scope(work, scope):
    outside = work.parent / "outside"
    async with sandboxed(work) as run:
        await run.start(
            requesting(file_system={"write": ["../outside"]}),
            command("touch ../outside/now ../home/never"),
        )
        request = await run.next(events.RequestPermissions)
        too_much = answers.FilePermissions(write=(str(outside), str(work.parent / "home")))
        given = answers.Permissions(answers.NetworkPermissions(True), too_much)
        await run.thread.answer(request, answers.PermissionGrant(given, scope))
        told, _ = await run.outputs()
        assert bool(await succeeding(run, "touch ../outside/later")) == (scope == "session")
    granted = {"network": {"enabled": False}, "file_system": {"read": [], "write": [str(outside)]}}
    assert json.loads(told) == {"permissions": granted, "scope": scope}
    assert (outside / "now").exists()
    assert not (work.parent / "home/never").exists()


async def test_a_guarded_place_opens_only_by_its_own_name(work):
    write(work / ".git/HEAD")
    write(work.parent / "home/.ssh/id")
    write(work.parent / "home/.ssh/known_hosts")
    offline = 'test "$CODEX_SANDBOX_NETWORK_DISABLED"'
    scripts = ["touch .git/a", "cat ~/.ssh/known_hosts", "cat ~/.ssh/id", offline]
    async with sandboxed(work) as run:
        await grant(run, file_system={"write": [".."], "read": ["/", "."]})
        assert await succeeding(run, *scripts) == [offline]
        files = {"write": [".git"], "read": ["~/.ssh/known_hosts"]}
        await grant(run, file_system=files, network={"enabled": True})
        assert await succeeding(run, *scripts) == scripts[:2]
        await run.thread.update_settings(collaboration_mode=PLAN)
        assert await succeeding(run, *scripts) == scripts[1:2]


@pytest.mark.parametrize(
    ("permissions", "cause"),
    [
        ({}, "at least one path"),
        ({"file_system": {"write": ["missing"]}}, "ask for its folder"),
        ({"file_system": {"read": ["a\0"]}}, "null"),
        ({"file_system": {"read": ["."] * 65}}, "at most 64"),
        ({"file_system": {"read": ["~/.codex/auth.json"]}}, "private"),
        ({"file_system": {"read": ["store"]}}, "private"),
        ({"file_system": {"read": ["/proc/self"]}}, "private"),
    ],
)
async def test_what_cannot_be_granted_is_not_asked(work, permissions, cause):
    async with sandboxed(work, store=FileStore(work / "store")) as run:
        assert cause in await run.do(requesting(**permissions))


async def test_wait_18_never_grants_nothing(work):
    async with sandboxed(work, approval_policy="never") as run:
        told = json.loads(await run.do(requesting(network={"enabled": True})))
    assert told["permissions"]["network"] == {"enabled": False}
