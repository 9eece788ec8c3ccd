"""The real bubblewrap, against files and servers that each test sets up."""

import os
import re
import shlex
import socket
import subprocess
import sys

import pytest
import trio

from codex_trio import Approve, events
from codex_trio.processes.mounts import is_placeholder
from codex_trio.stores import FileStore
from codex_trio.testing import call
from codex_trio.tools import EnvironmentPolicy, RuleFiles, background_terminals, coding_tools

from ..commands import command, printed_in
from ..trees import death_of, working_in
from .sandboxing import PLAN, needs_sandbox, sandboxed, succeeding, workspace_only, write

pytestmark = needs_sandbox

PROTECTED = [".git", ".codex", ".agents"]


def python(code):
    return shlex.join([sys.executable, "-ISc", code])


# Writing


@pytest.mark.parametrize(
    ("sandbox", "writable"),
    [
        ("read-only", []),
        (workspace_only(), ["touch a"]),
        ("danger-full-access", ["touch a", "touch ../outside/a", "touch link/b"]),
    ],
)
async def test_each_mode_writes_where_it_says(work, sandbox, writable):
    (work / "link").symlink_to("../outside")
    async with sandboxed(work, sandbox=sandbox) as run:
        assert await succeeding(run, "touch a", "touch ../outside/a", "touch link/b") == writable
        assert await succeeding(run, "rm $(mktemp)")
    assert not run.seen(events.Request)


async def test_extra_roots_and_tmpdir(work, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "outside"))
    roots = (str(tmp_path / "home"), str(tmp_path / "missing"))
    policy = workspace_only(writable_roots=roots, exclude_tmpdir_env_var=False)
    async with sandboxed(work, sandbox=policy) as run:
        allowed = ["touch ../home/a", "touch $TMPDIR/a"]
        assert await succeeding(run, *allowed, "mkdir ../missing", "touch ~/.git/a") == allowed
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["a", "a"]


@pytest.mark.parametrize("exists", [True, False])
async def test_protected_folders_cannot_be_changed_or_made(work, exists):
    for name in PROTECTED * exists:
        write(work / name / "config", "kept")
    attempts = ["touch {}/new", "echo x > {}/config", "mv {} moved", "rmdir {}", "chmod 777 {}"]
    async with sandboxed(work, sandbox="workspace-write") as run:
        assert not await succeeding(run, *(a.format(name) for a in attempts for name in PROTECTED))
        assert not await succeeding(run, "mv ../work ../moved", f"mv {work.parent} {work.parent}.2")
    assert sorted(path.name for path in work.iterdir()) == sorted(PROTECTED * exists)


@pytest.mark.parametrize("lock", ["chmod 555 .", "chmod 0 data", "chmod 0 ."])
async def test_a_mode_set_by_one_command_opens_nothing_for_the_next(work, lock):
    write(work / "data/private/file")
    async with sandboxed(work, tools=coding_tools(unreadable=["data/private"])) as run:
        await run.do(command(lock))
        output = await run.do(command("chmod 755 . data; mkdir -p .git/x; cat data/private/file"))
    for folder in (work, work / "data"):
        folder.chmod(0o755)
    assert "secret" not in output
    assert not (work / ".git/x").exists()


async def test_a_placeholder_stays_until_the_last_sandbox_ends(work):
    async with sandboxed(work) as run:
        session = await run.background("read _; mkdir -p .git/hooks; echo exit=$?", tty=True)
        await run.do(command("true"))
        assert is_placeholder(work / ".git")
        assert not is_placeholder(work.parent / "outside")
        await run.do(call("write_stdin", session_id=session, chars="\n", yield_time_ms=30_000))
        assert (await run.streamed(r"exit=(\d)"))[1] == "1"
    assert not list(work.iterdir())


async def test_a_worktree_and_an_enclosing_repository_are_protected(work, tmp_path):
    write(work / ".git", "gitdir: ../outside/repo/worktrees/w\r\n")
    write(tmp_path / "outside/repo/worktrees/w/commondir", "../..\n")
    write(tmp_path / ".git/config")
    places = [".git", "../outside/repo/config", "../outside/repo/worktrees/w/a", "../.git/config"]
    async with sandboxed(work, sandbox=workspace_only(writable_roots=(str(tmp_path),))) as run:
        scripts = [f"echo x >> {place}" for place in [*places, "../outside/a"]]
        assert await succeeding(run, *scripts) == scripts[-1:]


async def test_a_protected_link_makes_commands_ask(work):
    (work / "agents").mkdir()
    (work / ".agents").symlink_to("agents")
    async with sandboxed(work) as run:
        await run.start(command("touch agents/a ../outside/a ran"))
        request = await run.next(events.ExecApprovalRequest)
        await run.thread.answer(request, Approve())
        await run.outputs()
    assert ".agents" in request.reason
    assert (work / "ran").exists()
    assert not list(work.parent.rglob("a"))


async def test_a_root_replaced_by_a_link_opens_nothing(work):
    policy = workspace_only(writable_roots=(str(work / "build"),))
    async with sandboxed(work, sandbox=policy) as run:
        await run.do(command("ln -s ../outside build"))
        assert "symbolic link" in await run.do(command("touch build/a"))
    assert not (work.parent / "outside/a").exists()


async def test_rules_and_a_missing_codex_home_cannot_be_written(work, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(work / "state/codex"))
    async with sandboxed(work, tools=coding_tools(rules=RuleFiles([work / "rules"]))) as run:
        attempts = ["touch rules/a", "mkdir -p state/codex/rules", "mv state s", "mv rules r"]
        assert not await succeeding(run, *attempts)
    assert not list(work.iterdir())


@pytest.mark.parametrize("sandbox", ["workspace-write", "danger-full-access"])
async def test_plan_mode_writes_nothing(work, sandbox):
    async with sandboxed(work, sandbox=sandbox) as run:
        await run.thread.update_settings(collaboration_mode=PLAN)
        assert await succeeding(run, "ls", "touch a") == ["ls"]


# Reading


@pytest.mark.parametrize("sandbox", ["read-only", "workspace-write"])
async def test_secrets_on_disk_are_hidden(work, tmp_path, monkeypatch, sandbox):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex"))
    names = ["home/.ssh/id", "home/.netrc", "home/.config/gh/hosts.yml", "home/.codex/auth.json"]
    names += ["codex/auth.json", "work/.env", "outside/chosen/file", "named/auth.json"]
    hidden = [write(tmp_path / name) for name in names]
    shown = [write(tmp_path / name) for name in ("codex/skills/a/SKILL.md", "home/notes")]
    (work / "link").symlink_to(hidden[0])
    tools = coding_tools(
        unreadable=[".env", tmp_path / "outside/chosen"], codex_home=tmp_path / "named"
    )
    store = FileStore(work / "data/threads")
    async with sandboxed(work, sandbox=sandbox, tools=tools, store=store) as run:
        allowed = [f"cat {path}" for path in shown]
        denied = [f"cat {path}" for path in hidden] + ["cat link", "ln ~/.netrc hard"]
        denied += ["ls data/threads", "touch data/threads/a", "mv data moved", "mv .env moved"]
        denied += [f"cat /proc/1/root{hidden[0]}", "chmod 700 ~/.ssh"]
        assert await succeeding(run, *allowed, *denied) == allowed


async def test_a_workspace_inside_codex_home(work, tmp_path):
    write(tmp_path / "home/.codex/auth.json")
    inside = write(tmp_path / "home/.codex/worktrees/a/file").parent
    async with sandboxed(inside) as run:
        allowed = ["cat file", "touch new"]
        assert await succeeding(run, *allowed, "cat ~/.codex/auth.json") == allowed


async def test_unreadable_holds_under_full_access(work):
    write(work / ".env")
    tools = coding_tools(unreadable=[".env"])
    async with sandboxed(work, sandbox="danger-full-access", tools=tools) as run:
        assert await succeeding(run, "touch ../outside/a", "cat .env") == ["touch ../outside/a"]


async def test_no_secret_in_the_environment_or_in_proc(work, monkeypatch):
    monkeypatch.setenv("HARMLESS_NAME", "hunter2")
    neighbour = await trio.lowlevel.open_process(["sleep", "600"])
    try:
        async with sandboxed(work, env={"GIVEN": "a b\n'c"}) as run:
            pids = f"{os.getpid()} {neighbour.pid}"
            script = (
                f'env; echo "<$GIVEN>"; for p in {pids}; do ls -d /proc/$p 2>&- && exit 1; done'
            )
            output = await run.do(command(script + "; cat /proc/[0-9]*/environ"))
    finally:
        neighbour.kill()
        await neighbour.wait()
    assert "exited with code 0" in output
    assert "hunter2" not in output
    assert "<a b\n'c>" in output


async def test_the_commands_variables_do_not_reach_bubblewrap(work):
    tools = coding_tools(environment=EnvironmentPolicy(set={"LD_LIBRARY_PATH": "/marked"}))
    async with sandboxed(work, tools=tools) as run:
        places = [
            f"grep -a m[a]rked /proc/{name}" for name in ("$$/environ", "1/environ", "1/cmdline")
        ]
        assert await succeeding(run, *places) == places[:1]


async def test_no_privileges(work):
    async with sandboxed(work) as run:
        status = printed_in(await run.do(command("cat /proc/self/status")))
        assert not await succeeding(run, "unshare --user true", "test -w /proc/sys/kernel/panic")
    assert set(re.findall(r"Cap\w+:\t(\w+)", status)) == {"0" * 16}
    assert "NoNewPrivs:\t1" in status


# The network


@pytest.mark.parametrize("network", [False, True])
async def test_the_hosts_sockets(work, tmp_path_factory, network):
    folder = tmp_path_factory.mktemp("s")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX) as named,
        socket.socket(socket.AF_UNIX) as abstract,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        named.bind(str(folder / "stream"))
        abstract.bind(f"\0{folder}")
        datagrams.bind(str(folder / "datagrams"))
        named.listen()
        abstract.listen()
        scripts = [
            python(f"from socket import *; {code}")
            for code in [
                f"create_connection({tcp.getsockname()})",
                f"socket(AF_UNIX).connect({named.getsockname()!r})",
                f"socket(AF_UNIX).connect({abstract.getsockname()!r})",
                f"socketpair(type=SOCK_DGRAM)[0].sendto(b'x', {datagrams.getsockname()!r})",
            ]
        ]
        async with sandboxed(work, sandbox=workspace_only(network_access=network)) as run:
            assert await succeeding(run, *scripts) == scripts[:network]
        async with sandboxed(work, sandbox="danger-full-access") as run:
            assert await succeeding(run, *scripts) == scripts


async def test_a_command_can_use_its_own_loopback_and_threads(work):
    code = (
        "import socket, threading; s = socket.create_server(('127.0.0.1', 0)); "
        "threading.Thread(target=s.accept).start(); socket.create_connection(s.getsockname()); "
        "socket.socketpair()"
    )
    async with sandboxed(work) as run:
        assert await succeeding(run, python(code))


# Its processes

STUBBORN = "(trap '' HUP INT TERM; setsid sh -c 'echo ready; exec sleep 600' &)"


@pytest.mark.parametrize("tty", [False, True])
async def test_g2_an_interrupt_ends_the_sandbox(work, tty):
    async with sandboxed(work) as run:
        await run.start(command(f"{STUBBORN}; sleep 600", tty=tty))
        await run.streamed("ready")
        assert working_in(work)
        await run.thread.interrupt()
        await run.next(events.TurnAborted)
        assert not working_in(work)
        assert not list(work.iterdir())


async def test_a_server_outlives_its_command_and_stays_listed(work):
    async with sandboxed(work) as run:
        assert "exited with code 0" in await run.do(command(STUBBORN))
        await run.streamed("ready")
        assert working_in(work)
        assert len(background_terminals(run.thread)) == 1
    assert not list(work.iterdir())


@pytest.mark.parametrize("tty", [False, True])
async def test_ctrl_c_is_the_commands_to_handle(work, tty):
    script = "trap 'echo caught; exit 7' INT; echo ready; while :; do sleep 0.01; done"
    async with sandboxed(work) as run:
        session = await run.background(script, tty=tty)
        await run.streamed("ready")
        keys = call("write_stdin", session_id=session, chars="\x03", yield_time_ms=30_000)
        assert re.search("(?s)code 7.*caught", await run.do(keys))


async def test_an_old_env_still_gets_a_sandbox(work, monkeypatch):
    monkeypatch.setattr("codex_trio.processes.sandbox._HEED_KEYS", ("/usr/bin/env", "--too-new"))
    async with sandboxed(work) as run:
        assert await succeeding(run, "touch a", "touch ../outside/a") == ["touch a"]


async def test_an_interactive_shell(work):
    async with sandboxed(work) as run:
        session = await run.background("bash --norc -i", tty=True)
        line = "sleep 600 & kill %1; echo $((6 * 7)) > /dev/tty; exit\n"
        await run.do(call("write_stdin", session_id=session, chars=line, yield_time_ms=30_000))
        await run.streamed("42")


HOST = """
import sys, trio
from codex_trio import events, open_thread
from codex_trio.testing import ScriptedModel, call
from codex_trio.tools import coding_tools

async def main(cwd, script):
    model = ScriptedModel([call("exec_command", cmd=script, yield_time_ms=30_000)])
    options = dict(cwd=cwd, sandbox="workspace-write", tools=coding_tools())
    async with open_thread(model=model, **options) as thread:
        with thread.events() as stream:
            await thread.start_if_idle("Go.")
            async for event in stream:
                if isinstance(event.msg, events.ExecCommandOutputDelta):
                    print(event.msg.chunk, flush=True)

trio.run(main, *sys.argv[1:])
"""


async def test_g10_the_sandbox_dies_with_its_host(work):
    argv = [sys.executable, "-c", HOST, str(work), f"{STUBBORN}; sleep 600"]
    host = await trio.lowlevel.open_process(argv, stdout=subprocess.PIPE)
    async with host.stdout:
        try:
            assert b"ready" in await host.stdout.receive_some()
            tree = working_in(work)
        finally:
            host.kill()
            await host.wait()
    assert tree
    for pid in tree:
        await death_of(pid)
    async with sandboxed(work) as run:  # The next command clears the dead host's placeholders.
        await run.do(command("true"))
    assert not list(work.iterdir())


# Where bubblewrap and the shell come from


def fake(path, script):
    write(path, f"#!/bin/sh\n{script}\n").chmod(0o755)


@pytest.mark.parametrize("entry", ["{}/work/bin", "home", "{}/outside/link", "{}/work/link"])
async def test_programs_in_the_workspace_are_passed_over(work, tmp_path, monkeypatch, entry):
    for folder in (work / "bin", tmp_path / "home"):
        for name in ("bwrap", "bash"):
            fake(folder / name, f"echo > {tmp_path}/planted")
    (tmp_path / "outside/link").symlink_to(work / "bin")
    (work / "link").symlink_to(tmp_path / "home")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{entry.format(tmp_path)}:{os.environ['PATH']}")
    async with sandboxed(work) as run:
        assert await succeeding(run, "true", "touch ../outside/a") == ["true"]
    assert not (tmp_path / "planted").exists()


@pytest.mark.parametrize("cause", ["not on PATH", "No permissions"])
async def test_g13_with_no_working_sandbox_a_command_asks(work, tmp_path, monkeypatch, cause):
    if cause == "No permissions":
        fake(tmp_path / "outside/bwrap", "echo bwrap: No permissions >&2; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path / "outside"))
    write(tmp_path / "rules/a.rules", 'prefix_rule(["echo"])')
    tools = coding_tools(rules=RuleFiles([tmp_path / "rules"]))
    async with sandboxed(work, tools=tools) as run:
        await run.start(command("echo ran"))
        request = await run.next(events.ExecApprovalRequest)
        assert cause in request.reason
        await run.thread.answer(request, Approve())
        assert await run.printed() == "ran\n"
        await run.thread.update_settings(approval_policy="never")
        assert re.search(f"not run.*{cause}", await run.do(command("echo ran")))
    assert len(run.seen(events.ExecCommandBegin)) == 1
