"""Whatever a turn waits on, each way of stopping it keeps the same promises."""

import os
from contextlib import suppress

import pytest
import trio

from codex_trio import (
    Approve,
    Limits,
    RequestClosed,
    Steered,
    TurnNotCompleted,
    events,
    inputs,
    open_engine,
    open_thread,
    ops,
)
from codex_trio.protocol.trace import Emitted
from codex_trio.services.hooks import CommandHooks, Hook
from codex_trio.spec import Verifier
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, say
from codex_trio.tools import coding_tools

from ..commands import UNASKED, command
from ..engine.support import Trace, only, texts, turn_request
from ..engine.test_recover import assert_well_formed, inputs_of
from ..trees import children, descriptors, linux_only, tasks_below, working_in
from .waits import WAITS, Stuck, Wait, as_a_turn

ENDINGS = [
    "interrupt",
    "caller cancelled",
    "replaced",
    "shutdown",
    "last handle",
    "block left",
    "host cancelled",
    "suspend",
    "suspend_all",
]
SUSPENSIONS = ENDINGS[-2:]


class Scene:
    """A thread with one turn behind it, whose second is stopped while it waits."""

    def __init__(self, wait, is_running):
        self.wait, self.is_running = wait, is_running
        self.replies = [say("One."), *wait.replies]
        self.model, self.trace, self.ran_on = ScriptedModel(self.reply), Trace(), []
        self.options = {"store": MemoryStore(), "model": self.model} | wait.options
        self.turn = None

    def reply(self, request):
        reply = self.replies.pop(0) if self.replies else say("Fine.")
        return reply() if callable(reply) else reply

    def record(self, entry):
        self.trace(entry)
        match entry:
            case Emitted("t", events.Event(msg=events.TerminalEvent() | events.ShutdownComplete())):
                self.ran_on.append(self.is_running())

    async def follow(self, thread, task_status):
        with trio.CancelScope() as scope, suppress(TurnNotCompleted):
            task_status.started(scope)
            await self.wait.start(thread)

    async def play(self, ending, reached):
        """Returns the seconds that stopping took."""
        async with trio.open_nursery() as callers:
            with trio.CancelScope() as host:
                async with open_engine(**self.options, trace=self.record) as engine:
                    thread = self.thread = await engine.start_thread(id="t")
                    await thread.run("First")
                    caller = await callers.start(self.follow, thread)
                    await reached(thread)
                    await self.look(thread)
                    began = trio.current_time()
                    if ending == "host cancelled":
                        host.cancel()
                        await trio.sleep_forever()
                    elif ending == "caller cancelled" and self.turn.kind == "regular":
                        caller.cancel()
                        with suppress(TurnNotCompleted):
                            await thread.wait(self.turn.id)
                    else:
                        await self.stop(ending, engine, thread)
        return trio.current_time() - began

    async def look(self, thread):
        with thread.events() as stream:
            self.turn, self.partial = thread.active_turn, stream.snapshot.partial_text
        self.requests = thread.requests
        steer = ops.TurnInput(turn_request("Steer"), inputs.Steer(self.turn.id))
        self.is_steered = isinstance(await thread.perform(steer), Steered)  # Awaits no flush.
        assert self.is_steered == (self.turn.kind in ("regular", "user_shell"))

    async def stop(self, ending, engine, thread):
        match ending:
            case "interrupt" | "caller cancelled":
                assert await thread.interrupt(self.turn.id)
                assert not await thread.interrupt()
                for request in self.requests:
                    with pytest.raises(RequestClosed):
                        await thread.answer(request, Approve())
            case "replaced":
                await thread.wait((await thread.compact()).turn_id)
            case "shutdown" | "suspend":
                await getattr(thread, ending)()
            case "suspend_all":
                await engine.suspend_all()
            case "last handle":
                thread.close()
                await thread.wait_closed()

    def check_events(self, ending):
        self.is_left_open = ending in SUSPENSIONS and self.turn.kind == "regular"
        seen = [entry.event for entry in self.trace.of(Emitted) if entry.thread_id == "t"]
        ends = [end for end in only(seen, events.TerminalEvent) if end.turn_id == self.turn.id]
        assert [end.stragglers for end in ends] == ([] if self.is_left_open else [()])
        assert not any(self.ran_on)
        withdrawn = [gone.request_id for gone in only(seen, events.RequestWithdrawn)]
        assert withdrawn == [request.id for request in self.requests]
        verifier = Verifier()
        for entry in self.trace:
            verifier.feed(entry)
        verifier.finish()

    async def check_what_is_left(self):
        self.replies.clear()
        options = {"store": self.options["store"], "model": self.model}
        async with open_thread(resume="t", **options) as thread:
            assert (thread.turns, thread.history) == (self.thread.turns, self.thread.history)
            assert (thread.active_turn, bool(thread.unfinished_turn)) == (None, self.is_left_open)
            kept = {item.id: item for item in thread.turns[1].items}
            for item in self.turn.items:
                if getattr(item, "status", None) == "completed":
                    assert kept[item.id] == item
            for id, text in self.partial.items():
                assert (kept[id].text, kept[id].partial) == (text, True)

            if self.is_left_open:
                await thread.wait((await thread.recover()).turn_id)
            assert not await thread.interrupt(self.turn.id)
            assert (await thread.run("Third")).text == "Fine."
            assert inputs_of(thread).count("Steer") == self.is_steered
        for request in self.model.requests:
            assert_well_formed(request.input)
            assert not {*self.partial.values()} & {*texts(request.input)}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("make", WAITS.values(), ids=WAITS)
async def test_a_turn_is_stopped_wherever_it_waits(make, ending, autojump_clock):
    """G1 to G6, G10: a flush under way is the only thing that stopping waits for."""
    wait, root = make(stuck := Stuck()), trio.lowlevel.current_root_task()
    scene, tasks = Scene(wait, lambda: stuck.is_running), tasks_below(root)

    async def reached(thread):
        await trio.sleep(1)
        assert wait.is_reached(thread) if wait.is_reached else stuck.is_running

    assert await scene.play(ending, reached) <= Limits().grace_period
    assert tasks_below(root) == tasks
    scene.check_events(ending)
    await scene.check_what_is_left()


TREE = "setsid sh -c 'echo > ready; exec sleep 600' & wait"
CODING = {"tools": coding_tools()}
PROCESSES = {
    "a command": Wait([command(TREE)], CODING),
    "a terminal": Wait([command(TREE, tty=True)], CODING),
    "a user's command": Wait([], start=as_a_turn("shell", TREE)),
    "a hook": Wait(
        [command("true")], CODING | {"services": [CommandHooks([Hook("PreToolUse", TREE)])]}
    ),
}


@linux_only
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("wait", PROCESSES.values(), ids=PROCESSES)
async def test_a_process_tree_is_gone_before_the_ending(wait, ending, tmp_path, monkeypatch):
    """G2, G10."""
    monkeypatch.setenv("SHELL", "/bin/sh")
    monkeypatch.setenv("HOME", str(tmp_path))
    os.mkfifo(ready := tmp_path / "ready")
    scene, before = Scene(wait, lambda: working_in(tmp_path)), (children(), descriptors())
    scene.options |= {"cwd": tmp_path, **UNASKED}
    await scene.play(ending, lambda _: trio.Path(ready).read_text())
    assert (children(), descriptors(), working_in(tmp_path)) == (*before, set())
    scene.check_events(ending)
    await scene.check_what_is_left()
