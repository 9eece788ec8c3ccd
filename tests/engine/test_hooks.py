"""Extensions: when each hook runs, and what a bad one can do to the thread."""

from contextlib import suppress

import pytest
import trio

from codex_trio import (
    Mail,
    ReentrantCall,
    ThreadSettingsOverrides,
    TurnNotCompleted,
    events,
    items,
    open_engine,
    open_thread,
    ops,
)
from codex_trio.protocol import trace
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, error, pause, say

from .support import Recorder, Trace, expect, left_by_a_crash, only
from .test_closing import linger
from .test_services import fail, hang

HOOKS = [
    "on_thread_start",
    "on_config_changed",
    "on_turn_start",
    "on_turn_error",
    "on_turn_stop",
    "on_turn_abort",
    "on_thread_idle",
    "on_thread_stop",
]


def life_cycle(log):
    """The hooks and the main events in a trace, in order."""
    main = (events.SessionConfigured, events.TurnStarted, events.TerminalEvent, events.Error)
    return [
        entry.hook if isinstance(entry, trace.HookCalled) else type(entry.event.msg).__name__
        for entry in log.of(trace.HookCalled | trace.Emitted)
        if isinstance(entry, trace.HookCalled) or isinstance(entry.event.msg, main)
    ]


async def reach_every_hook(thread, held):
    """For a model that fails, and then waits at `held`."""
    await thread.update_settings(personality="terse")
    with suppress(TurnNotCompleted):
        await thread.run("Fail")
    await thread.start_or_steer("Wait")
    await held.reached.wait()
    await thread.shutdown()


async def test_extensions_run_one_at_a_time_in_order(autojump_clock):
    """HOOK-1: and the turn waits for them."""
    steps, model = [], ScriptedModel([say("Hi.")])

    def sleeper(seconds):
        async def hook(*_):
            await trio.sleep(seconds)
            steps.append((seconds, len(model.requests)))

        return Recorder(on_turn_start=hook)

    async with open_thread(model=model, extensions=[sleeper(2), sleeper(1)]) as thread:
        await thread.run("Hello")
    assert steps == [(2, 0), (1, 0)]


async def test_the_order_of_hooks_and_events():
    """HOOK-2, HOOK-3, HOOK-4, HOOK-5, HOOK-6: for a completed, a failed and an aborted turn."""
    log, hooks, held = Trace(), Recorder(), pause()
    model = ScriptedModel([say("Hi."), error("Overloaded"), held])
    async with open_thread(model=model, extensions=[hooks], trace=log) as thread:
        await thread.run("Hello")
        with suppress(TurnNotCompleted):
            await thread.run("Fail")
        await thread.start_or_steer("Wait")
        await held.reached.wait()
        await thread.interrupt()
    assert life_cycle(log) == [
        *("on_thread_start", "SessionConfigured"),
        *("on_turn_start", "TurnStarted", "on_turn_stop", "TurnComplete", "on_thread_idle"),
        *("on_turn_start", "TurnStarted", "on_turn_error", "Error"),
        *("on_turn_stop", "TurnComplete", "on_thread_idle"),
        *("on_turn_start", "TurnStarted", "TurnAborted", "on_turn_abort", "on_thread_stop"),
    ]
    completed, failed, aborted = thread.turns
    assert hooks.calls[1:-1] == [
        ("on_turn_start", completed.id),
        ("on_turn_stop", completed.id),
        ("on_thread_idle", "completed"),
        ("on_turn_start", failed.id),
        ("on_turn_error", failed.id, failed.error),
        ("on_turn_stop", failed.id),
        ("on_thread_idle", "failed"),
        ("on_turn_start", aborted.id),
        ("on_turn_abort", aborted.id, "interrupted"),
    ]


async def test_a_resumed_thread_has_its_history_before_its_hooks():
    """HOOK-2: `on_thread_resume` follows `on_thread_start`."""
    store, note = MemoryStore(), items.Message.of("developer", "Welcome back.")

    async def greet(thread):
        thread.inject(note)

    hooks = Recorder(on_thread_resume=greet)
    options = {"model": ScriptedModel([say("Hi.")]), "store": store, "extensions": [hooks]}
    async with open_thread(**options) as thread:
        await thread.run("Hello")
    hooks.calls.clear()
    async with open_thread(resume=thread.id, **options) as resumed:
        assert hooks.names == ["on_thread_start", "on_thread_resume"]
        assert resumed.history == (*thread.history, note)


async def test_what_a_hook_injects_after_a_crash_reaches_the_model():
    """HOOK-2, TURN-16: it is not handed back with the unfinished turn."""
    store, note = MemoryStore(), items.Message.of("developer", "Welcome back.")
    async with open_thread(model=ScriptedModel([pause()]), store=store) as thread:
        await thread.start_or_steer("Hello")
        store = await left_by_a_crash(await store.read(thread.id))

    async def greet(thread):
        thread.inject(note)

    model, hooks = ScriptedModel([say("Hi.")]), [Recorder(on_thread_resume=greet)]
    async with open_thread(model=model, store=store, resume=thread.id, extensions=hooks) as thread:
        await thread.run("Again")
    assert note in model.requests[0].input


async def test_a_thread_with_trigger_mail_is_not_idle():
    """HOOK-5: `on_thread_idle` waits for the mail's turn to end."""
    hooks, held = Recorder(), pause()
    model = ScriptedModel([[say("Hi."), held], say("Awake.")])
    async with open_thread(model=model, extensions=[hooks]) as thread:
        with thread.events() as stream:
            await thread.start_or_steer("Hello")
            await held.reached.wait()
            await thread.perform(ops.InterAgentCommunication(Mail("a", "b", "Wake up", True)))
            held.release()
            await expect(stream)
            await expect(stream)
    assert hooks.names[1:-1] == [*["on_turn_start", "on_turn_stop"] * 2, "on_thread_idle"]


async def test_on_config_changed_needs_a_real_change():
    """HOOK-7: neither a repeat nor a refused update runs it."""
    hooks = Recorder()
    async with open_thread(model=ScriptedModel([]), extensions=[hooks]) as thread:
        settings = await thread.update_settings(personality="terse")
        await thread.update_settings(personality="terse")
        await thread.submit(ops.ThreadSettings(ThreadSettingsOverrides(model=" ")))
    assert hooks.calls[1:-1] == [("on_config_changed", settings)]


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("fault", [fail, hang, linger])
async def test_a_bad_hook_costs_only_a_warning(hook, fault, autojump_clock):
    """G4: whether it raises, hangs or shields itself, the next extension and the thread go on."""
    log, held, good = Trace(), pause(), Recorder()
    model, extensions = ScriptedModel([error(), held]), [Recorder(**{hook: fault}), good]
    with trio.fail_after(600) as patience:
        async with open_thread(model=model, extensions=extensions, trace=log) as thread:
            await reach_every_hook(thread, held)
            patience.deadline = float("inf")  # Leaving the block does wait for shielded code.
    assert set(good.names) == set(HOOKS)
    assert [turn.status for turn in thread.turns] == ["failed", "interrupted"]
    warnings = only([entry.event for entry in log.of(trace.Emitted)], events.Warning)
    assert [hook in warning.message for warning in warnings] == [True] * good.names.count(hook)


@pytest.mark.parametrize("hook", HOOKS[1:])
async def test_a_hook_that_waits_for_its_thread_gets_an_error_at_once(hook, mock_clock):
    """G4: also from a task that the hook starts."""
    refusals, held = [], pause()

    async def attempt(method, *arguments):
        try:
            await method(*arguments)
        except ReentrantCall:
            refusals.append(method.__name__)

    async def reenter(*_):
        await attempt(thread.run, "Again")
        await attempt(thread.shutdown)
        await attempt(thread.wait_closed)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(attempt, thread.interrupt)

    model, extensions = ScriptedModel([error(), held]), [Recorder(**{hook: reenter})]
    async with open_thread(model=model, extensions=extensions) as thread:
        await reach_every_hook(thread, held)
    assert refusals[:4] == ["run", "shutdown", "wait_closed", "interrupt"]


async def test_a_start_hook_that_resumes_its_own_thread_gets_an_error_at_once(autojump_clock):
    """G4: rather than waiting out the hook's deadline."""
    refused = []

    async def resume(thread):
        with pytest.raises(ReentrantCall):
            await engine.resume_thread(thread.id)
        refused.append(thread.id)

    hooks = [Recorder(on_thread_start=resume)]
    async with open_engine(model=ScriptedModel([]), extensions=hooks) as engine:
        thread = await engine.start_thread()
    assert refused == [thread.id]


async def test_a_hook_can_submit_to_its_thread():
    async def shut_down(thread, _):
        await thread.submit(ops.Shutdown())

    extensions = [Recorder(on_thread_idle=shut_down)]
    async with open_thread(model=ScriptedModel([say("Hi.")]), extensions=extensions) as thread:
        await thread.run("Hello")
        assert (await thread.wait_closed()).reason == "shutdown"


async def test_a_hook_can_wait_for_another_thread():
    replies = []

    async def consult(*_):
        replies.append((await other.run("Well?")).text)

    async with (
        open_thread(model=ScriptedModel([say("Go ahead.")])) as other,
        open_thread(
            model=ScriptedModel([say("Hi.")]), extensions=[Recorder(on_turn_start=consult)]
        ) as thread,
    ):
        await thread.run("Hello")
    assert replies == ["Go ahead."]
