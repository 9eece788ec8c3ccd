"""Services: background work that a thread starts on first use and stops at its stage."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    ReentrantCall,
    Stage,
    ToolContext,
    events,
    items,
    open_engine,
    open_thread,
    ops,
    tool,
)
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import expect, until

REFRESH = ops.RefreshMcpServers()
NOTE = items.Message.of("developer", "The build is red.")


class FakeService:
    """Keeps the Ops that it is `handed`. Each `on_*` action is awaited with the service."""

    tools = ()

    def __init__(self, *kinds, stage=Stage.MCP, on_start=None, on_op=None, on_stop=None):
        self.ops, self.stage = kinds, stage
        self.on_start, self.on_op, self.on_stop = on_start, on_op, on_stop
        self.handed, self.life = [], []

    async def serve(self, thread, *, task_status):
        self.thread = thread
        self.life.append("start")
        try:
            await self._do(self.on_start)
            task_status.started(self)
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await self._do(self.on_stop)
            self.life.append("stop")

    async def handle(self, submission):
        self.handed.append(submission.op)
        await self._do(self.on_op)

    async def _do(self, action):
        if action is not None:
            await action(self)


async def fail(*_):
    raise RuntimeError("out of order")


async def hang(*_):
    await trio.sleep_forever()


def serving(*services, script=(), **options):
    return open_thread(model=ScriptedModel(script), services=services, **options)


async def test_a_service_starts_once_on_first_use_and_stops_with_the_thread():
    used, unused = FakeService(ops.RefreshMcpServers), FakeService(ops.ReloadUserConfig)
    async with serving(used, unused, script=[say("Hi.")]) as thread:
        await thread.run("Hello")
        assert used.life == []
        await thread.perform(REFRESH)
        await thread.perform(REFRESH)
        assert (used.life, used.handed) == (["start"], [REFRESH, REFRESH])
    assert (used.life, unused.life) == (["start", "stop"], [])


async def test_each_thread_runs_the_service_in_a_scope_of_its_own():
    service = FakeService(ops.RefreshMcpServers)
    async with open_engine(model=ScriptedModel([]), services=[service]) as engine:
        first, second = await engine.start_thread(), await engine.start_thread()
        await first.perform(REFRESH)
        await second.perform(REFRESH)
        await first.shutdown()
        assert service.life == ["start", "start", "stop"]


async def test_tools_share_one_start_and_the_service_survives_an_interrupt():
    reached = []

    @tool(parallel=True)
    async def look(context: ToolContext) -> None:
        """Look at the service."""
        reached.append(await context.service(service))

    service, held = FakeService(), pause()
    service.tools = [look]
    async with serving(service, script=[[call("look"), call("look")], held]) as thread:
        await thread.start_or_steer("Look twice")
        await held.reached.wait()
        await thread.interrupt()
        assert (reached, service.life) == ([service, service], ["start"])


async def test_realtime_ops_are_forwarded_in_queue_order():
    """MISC-9: realtime Ops share the queue, and go to the service that declares them."""
    sent = [
        ops.RealtimeConversationStart("audio"),
        ops.RealtimeConversationAudio(ops.AudioFrame("AAA=", 24000, 1)),
        ops.RealtimeConversationText("Hi"),
        ops.RealtimeConversationSpeech("Hi"),
        ops.RealtimeConversationClose(),
    ]
    realtime = FakeService(*map(type, sent), stage=Stage.REALTIME)
    async with serving(realtime) as thread:
        for op in sent:
            await thread.submit(op)
    assert realtime.handed == sent


@pytest.mark.parametrize("moment", ["on_start", "on_op"])
@pytest.mark.parametrize("fault", [fail, hang])
async def test_a_broken_service_gives_an_error_and_can_be_used_again(moment, fault, autojump_clock):
    """MISC-10: a failed start is an `Error(other)` under the submission's id."""
    start = ops.RealtimeConversationStart("audio")
    service = FakeService(type(start), **{moment: fault})
    async with serving(service) as thread:
        with thread.events() as stream:
            submission_id = await thread.submit(start)
            *_, event = await until(stream, events.Error)
        assert (event.id, event.msg.codex_error_info.code) == (submission_id, "other")

        setattr(service, moment, None)
        service.handed.clear()
        await thread.perform(start)
        assert service.handed == [start]


async def test_a_tool_does_not_wait_for_ever_for_a_service_to_start(autojump_clock):
    """G4: its call fails, and the turn goes on."""
    service = FakeService(on_start=hang)

    @tool
    async def look(context: ToolContext) -> None:
        await context.service(service)

    async with serving(service, script=[call("look"), say("Done.")], tools=[look]) as thread:
        with trio.fail_after(86400):
            assert (await thread.run("Look")).text == "Done."
    assert thread.turns[0].items[1].status == "failed"


async def test_a_restarted_service_does_not_keep_its_old_observer():
    seen = []

    class Watching(FakeService):
        async def serve(self, thread, *, task_status):
            thread.watch(seen.append)
            self.stop = trio.Event()
            task_status.started(self)
            await self.stop.wait()

    service = Watching(ops.RefreshMcpServers)
    async with serving(service) as thread:
        await thread.perform(REFRESH)
        service.stop.set()
        await wait_all_tasks_blocked()
        await thread.perform(REFRESH)
        await thread.update_settings(personality="terse")
    assert len(seen) == 1


async def test_a_service_that_crashes_is_reported_and_started_again():
    class Crashing(FakeService):
        async def serve(self, thread, *, task_status):
            self.life.append("start")
            task_status.started(self)
            self.crash = trio.Event()
            await self.crash.wait()
            raise RuntimeError("out of order")

    service = Crashing(ops.RefreshMcpServers)
    async with serving(service) as thread:
        with thread.events() as stream:
            await thread.perform(REFRESH)
            service.crash.set()
            report = await expect(stream, events.Warning, events.Error)
        assert "Crashing" in report.message
        await thread.perform(REFRESH)
        assert service.life == ["start", "start"]


@pytest.mark.parametrize(
    "op",
    [
        ops.CleanBackgroundTerminals(),
        ops.RefreshMcpServers(),
        ops.ReloadUserConfig(),
        ops.RealtimeConversationListVoices(),
        ops.RealtimeConversationClose(),
    ],
)
async def test_a_plain_thread_takes_the_ops_of_services(op):
    async with serving() as thread:
        assert await thread.perform(op) is None
        assert thread.status.state == "pending_init"


@pytest.mark.parametrize("moment", ["on_start", "on_op"])
async def test_a_service_cannot_wait_for_the_loop_that_waits_for_it(moment, autojump_clock):
    """G4: re-entry is an error at once."""
    refused = []

    async def reenter(_):
        with pytest.raises(ReentrantCall) as caught:
            await thread.interrupt()
        refused.append(caught.type)

    service = FakeService(ops.RefreshMcpServers, **{moment: reenter})
    async with serving(service) as thread:
        await thread.perform(REFRESH)
    assert refused == [ReentrantCall]


async def test_a_service_sees_its_thread_and_can_submit_to_it():
    service = FakeService(ops.RefreshMcpServers)
    async with serving(service, context="shop") as thread:
        await thread.perform(REFRESH)
        inside = service.thread
        assert (inside.id, inside.settings, inside.context) == (thread.id, thread.settings, "shop")
        await inside.submit(ops.Shutdown())
        assert (await thread.wait_closed()).reason == "shutdown"


async def test_injecting_into_an_idle_thread_starts_no_turn():
    """TURN-16: `inject` records the message; `inject_if_running` hands it back."""
    service = FakeService(ops.RefreshMcpServers)
    async with serving(service) as thread:
        await thread.perform(REFRESH)
        assert not service.thread.inject_if_running(NOTE)
        assert thread.history == ()
        service.thread.inject(NOTE)
        assert (thread.history, thread.turns) == ((NOTE,), ())


@pytest.mark.parametrize("method", ["inject", "inject_if_running"])
async def test_injecting_into_a_turn_gives_it_another_step(method):
    """TURN-16: the message joins the pending input."""
    service, held = FakeService(ops.RefreshMcpServers), pause()
    model = ScriptedModel([[held, say("Done.")], say("Oh.")])
    async with open_thread(model=model, services=[service]) as thread:
        await thread.perform(REFRESH)
        started = await thread.start_or_steer("Build")
        await held.reached.wait()
        getattr(service.thread, method)(NOTE)
        held.release()
        await thread.wait(started.turn_id)
    assert model.requests[1].input[-1] == NOTE
