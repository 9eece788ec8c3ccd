"""A real thread whose commands are confined to a workspace."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest

from codex_trio import Deny, events
from codex_trio.protocol.settings import CollaborationMode, ModeSettings, SandboxPolicy

from ..commands import command, printed_in, watched_thread

needs_sandbox = pytest.mark.skipif(
    not (shutil.which("bwrap") or os.environ.get("CI")), reason="needs bubblewrap"
)
PLAN = CollaborationMode("plan", ModeSettings("scripted"))


def workspace_only(**options):
    """The tests' own folders are in /tmp, so that must not be writable."""
    excluded = {"exclude_slash_tmp": True, "exclude_tmpdir_env_var": True}
    return SandboxPolicy("workspace-write", **excluded | options)


@asynccontextmanager
async def sandboxed(cwd, **options):
    options = {"sandbox": workspace_only(), "approval_policy": "on-request"} | options
    async with watched_thread(cwd, **options) as run:
        yield run


async def succeeding(run, *scripts):
    """Those of `scripts` that exit with 0, when one command runs them all."""
    lines = [f"({script}) >/dev/null 2>&1 && echo {n}" for n, script in enumerate(scripts)]
    *numbers, last = printed_in(await run.do(command("\n".join([*lines, "echo ran"])))).split()
    assert last == "ran"
    return [scripts[int(number)] for number in numbers]


def write(path, text="secret"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def escalated(cmd, **arguments):
    return command(cmd, sandbox_permissions="require_escalated", **arguments)


async def answering(run, move, answer):
    """The request that `move` causes, and what the model is told after `answer`."""
    await run.start(move)
    request = await run.next(events.Request)
    await run.thread.answer(request, answer)
    return request, (await run.outputs())[-1]


async def asks(run, move):
    """Whether `move` causes a request, which is then denied."""
    await run.start(move)
    event = await run.next((events.Request, events.TurnComplete))
    if asked := isinstance(event, events.Request):
        await run.thread.answer(event, Deny())
        await run.outputs()
    return asked
