"""What becomes of sub-agents when their root is stopped, copied, unloaded or moved."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    Approve,
    HasLiveDescendants,
    InvalidRequest,
    Limits,
    Suspended,
    UnsupportedOperation,
    events,
    open_engine,
    open_thread,
)
from codex_trio.protocol import records
from codex_trio.stores import FileStore, MemoryStore
from codex_trio.testing import call, error, pause, say
from codex_trio.tools import coding_tools

from ..commands import UNASKED, command
from ..trees import SLEEPER, exists, linux_only
from .support import WAIT, Cast, from_agent, letters, outputs, spawn
from .test_agents import follow_up, pay


async def settled(engine):
    """A new thread, once its first turn and its sub-agents have got as far as they can."""
    thread = await engine.start_thread(id="root")
    await thread.start_if_idle("Go.")
    await wait_all_tasks_blocked()
    return thread


async def stored_ids(engine):
    return {info.id for info in (await engine.list_threads()).threads}


async def test_a_sub_agent_survives_its_parents_interrupt():
    model = Cast(root=[spawn("a"), WAIT], a=[[held := pause(), say("Late.")]])
    async with open_engine(**model.options()) as engine:
        thread = await settled(engine)
        await thread.interrupt()
        held.release()
        await wait_all_tasks_blocked()
        await thread.run("Well?")
        await thread.run("And?")
    assert letters(thread.history) == [("/root/a", "Late.")]


async def test_an_interrupted_sub_agent_sends_no_report_and_can_go_on():
    model = Cast(root=[spawn("a")], a=[pause(), say("Second.")])
    async with open_engine(**model.options()) as engine:
        thread = await settled(engine)
        model.scripts["root"] += [call("interrupt_agent", target="a"), follow_up("a"), WAIT]
        await thread.run("Stop it.")
    assert outputs(thread.history)[1] == '{"previous_status":"running"}'
    assert letters(thread.history) == [("/root/a", "Second.")]


@linux_only
@pytest.mark.parametrize("ending", ["close_agent", "shutdown", "close", "delete"])
async def test_an_ending_takes_each_descendant_and_its_commands(tmp_path, ending):
    """AGENT-7."""
    model = Cast(root=[spawn("a")], a=[spawn("b"), WAIT], b=[command(SLEEPER)])
    options = model.options(*coding_tools(), cwd=tmp_path, limits=Limits(agent_depth=2), **UNASKED)
    async with open_engine(**options) as engine:
        thread = await engine.start_thread()
        with thread.events() as stream:
            await thread.run("Go.")
            pid = int((await from_agent(stream, "b", events.ExecCommandOutputDelta)).chunk)
        match ending:
            case "close_agent":
                model.scripts["root"].append(call("close_agent", target="a"))
                await thread.run("Close it.")
            case "shutdown":
                await thread.shutdown()
            case "close":
                thread.close()
                await thread.wait_closed()
            case "delete":
                await engine.delete_thread(thread.id)
        assert (thread.agents, exists(pid)) == ((), False)
        assert len(await stored_ids(engine)) == (0 if ending == "delete" else 3)


async def test_sub_agents_come_back_only_with_their_root_unless_closed(tmp_path):
    model = Cast(root=[spawn("a"), WAIT, spawn("b"), WAIT, call("close_agent", target="b")])
    options = model.options(store=FileStore(tmp_path))
    async with open_thread(**options) as first:
        await first.run("Go.")
        [agent] = first.agents
    async with open_engine(**options) as engine:
        with pytest.raises(InvalidRequest, match="is a sub-agent"):
            await engine.resume_thread(agent.thread_id)
        thread = await engine.resume_thread(first.id)
        assert thread.usage == first.usage
        model.scripts["root"] += [follow_up("a"), WAIT]
        await thread.run("Again.")
        assert [one.thread_id for one in thread.agents] == [agent.thread_id]
        assert [sender for sender, _ in letters(thread.history)] == [
            "/root/a",
            "/root/b",
            "/root/a",
        ]
        await engine.delete_thread(thread.id)
        assert not await stored_ids(engine)


async def test_a_deleted_sub_agent_is_forgotten():
    """AGENT-9."""
    async with open_engine(**(model := Cast(root=[spawn("a"), WAIT])).options()) as engine:
        thread = await settled(engine)
        await engine.delete_thread(thread.agents[0].thread_id)
        model.scripts["root"] += [follow_up("a"), spawn("a")]
        await thread.run("Again.")
    *_, refused, spawned = outputs(thread.history)
    assert "there is no agent /root/a" in refused
    assert spawned == '{"task_name":"/root/a"}'


async def test_a_fork_has_the_history_and_none_of_the_sub_agents():
    async with open_engine(**Cast(root=[spawn("a"), WAIT]).options()) as engine:
        thread = await settled(engine)
        fork = await engine.fork_thread(thread.id)
        assert fork.history == thread.history
        await fork.run("Who is there?")
        assert fork.agents == ()
        await engine.delete_thread(fork.id)
        assert await stored_ids(engine) == {thread.id, thread.agents[0].thread_id}


async def test_a_rollback_leaves_sub_agents_and_repeats_no_report():
    options = Cast(root=[spawn("a"), WAIT]).options(store=MemoryStore())
    async with open_engine(**options) as engine:
        await (await settled(engine)).rollback()
    async with open_thread(resume="root", **options) as thread:
        await thread.run("Again.")
        await wait_all_tasks_blocked()
        assert [agent.path for agent in thread.agents] == ["/root/a"]
        assert (letters(thread.history), thread.statistics().waiting_mail) == ([], 0)


async def test_idle_timeout_waits_for_a_running_sub_agent(autojump_clock):
    model = Cast(root=[spawn("a")], a=[[held := pause(), say("Late.")]])
    async with open_engine(idle_timeout=5, **model.options()) as engine:
        thread = await settled(engine)
        thread.close()
        await trio.sleep(100)
        assert thread.agents[0].status.state == "running"
        held.release()
        await thread.wait_closed()
        thread = await engine.resume_thread("root")
        await thread.run("Well?")
        await thread.run("And?")
    assert letters(thread.history) == [("/root/a", "Late.")]


async def test_neither_a_sub_agent_nor_its_root_can_be_suspended_alone():
    """SUSPEND-1, SUSPEND-2, SUSPEND-7, AGENT-6: even an idle sub-agent counts, until it closes."""
    model = Cast(root=[spawn("a"), WAIT, pause()])
    async with open_engine(**model.options()) as engine:
        thread = await settled(engine)
        agent = await engine.resume_thread(thread.agents[0].thread_id)
        with pytest.raises(UnsupportedOperation):
            await agent.suspend()
        assert await thread.suspend() == HasLiveDescendants()
        assert thread.active_turn is not None
        await agent.shutdown()
        assert isinstance(await thread.suspend(), Suspended)


async def test_a_whole_tree_moves_to_another_worker():
    model = Cast(root=[spawn("a"), WAIT], a=[spawn("b"), WAIT], b=[pause(), say("Deep.")])
    options = model.options(store=MemoryStore(), limits=Limits(agent_depth=2))
    async with open_engine(**options) as engine:
        await settled(engine)
        outcomes = await engine.suspend_all()
    assert [type(outcome) for outcome in outcomes.values()] == [Suspended] * 3
    assert list(outcomes)[-1] == "root"
    async with open_engine(**options) as engine:
        thread = await anext(engine.adopt())
        await thread.wait(thread.turns[0].id)
    assert letters(model.last_of("a").input) == [("/root", "Work, a."), ("/root/a/b", "Deep.")]
    assert letters(thread.history) == [("/root/a", "Done.")]


async def test_a_sub_agents_request_is_asked_again_after_a_move():
    model, paid = Cast(root=[spawn("a"), WAIT], a=[call("pay")]), []
    options = model.options(pay, store=MemoryStore(), context=paid)
    async with open_engine(**options) as engine:
        [before], asked = (await settled(engine)).requests, []
        await engine.suspend_all()
    async with open_engine(**options) as engine:
        thread = await anext(engine.adopt())
        await thread.wait(thread.turns[0].id, on_request=lambda r: asked.append(r) or Approve())
    assert (asked, paid) == ([before], ["/root/a"])


async def test_a_report_arrives_once_wherever_the_parents_rollout_was_cut():
    """The sub-agent's ending is stored. The crash comes before, at or after its report."""
    model, store = (
        Cast(root=[spawn("a"), WAIT], a=[[held := pause(), say("Found.")]]),
        MemoryStore(),
    )
    async with open_engine(store=store, **model.options()) as engine:
        thread = await settled(engine)
        [agent], waiting = thread.agents, len(await store.read("root"))
        held.release()
        await thread.wait(thread.turns[0].id)
    parents, childs = await store.read("root"), await store.read(agent.thread_id)
    assert any(isinstance(record, records.MailReceived) for record in parents[waiting:])

    for length in range(waiting, len(parents) + 1):
        store, model = MemoryStore(), Cast()
        for stored in (parents[:length], childs):
            rollout = await store.create(stored[0].thread_id)
            await rollout.append(stored)
            await rollout.release(adoptable=True)
        async with open_thread(resume="root", store=store, **model.options()) as thread:
            if thread.unfinished_turn:
                await thread.wait((await thread.recover()).turn_id)
            await thread.run("Well?")
            await thread.run("And?")
        assert letters(thread.history) == [("/root/a", "Found.")], length
        assert {request.thread_id for request in model.requests} == {"root"}


async def test_a_reloaded_agent_keeps_its_status():
    options = Cast(root=[spawn("a"), WAIT]).options(store=MemoryStore())
    async with open_engine(**options) as engine:
        await settled(engine)
    async with open_thread(resume="root", **options) as thread:
        await thread.run("Again.")
        assert thread.agents[0].status.state == "completed"


async def test_a_parked_tree_is_unloaded(autojump_clock):
    model = Cast(root=[spawn("a"), WAIT, call("pay")])
    async with open_engine(idle_timeout=5, **model.options(pay)) as engine:
        (thread := await settled(engine)).close()
        with trio.fail_after(100):
            await thread.wait_closed()


async def test_an_idle_root_with_a_parked_agent_is_unloaded(autojump_clock):
    async with open_engine(
        idle_timeout=5, **Cast(root=[spawn("a")], a=[call("pay")]).options(pay)
    ) as engine:
        (thread := await settled(engine)).close()
        with trio.fail_after(100):
            await thread.wait_closed()


async def test_an_agents_request_can_be_answered_after_a_move():
    options = Cast(root=[spawn("a")], a=[call("pay")]).options(pay, store=MemoryStore(), context=[])
    async with open_engine(**options) as engine:
        [request] = (await settled(engine)).requests
        await engine.suspend_all()
    async with open_thread(resume="root", **options) as thread:
        await thread.answer(request, Approve())


async def test_a_fork_of_an_agent_is_no_agent():
    async with open_engine(**Cast(root=[spawn("a"), WAIT]).options()) as engine:
        fork = await engine.fork_thread((await settled(engine)).agents[0].thread_id)
        assert "parent_thread_id" not in fork.metadata


async def test_spawn_returns_only_once_the_task_is_saved(autojump_clock):
    class SlowForChildren(MemoryStore):
        async def create(self, id):
            rollout = await super().create(id)
            if id == "root":
                return rollout

            class Slow:
                release = rollout.release

                async def append(self, records):
                    await trio.sleep(5)
                    await rollout.append(records)

            return Slow()

    store = SlowForChildren()
    async with open_engine(store=store, **Cast(root=[spawn("a")], a=[pause()]).options()) as engine:
        thread = await engine.start_thread(id="root")
        assert (await thread.run("Go.")).saved  # The stored history says that /root/a has its task.
        assert "Work, a." in str(await store.read(thread.agents[0].thread_id))


async def test_a_failed_agent_is_errored():
    async with open_engine(
        **Cast(root=[spawn("a"), WAIT], a=[error("no quota")]).options()
    ) as engine:
        assert (await settled(engine)).agents[0].status.state == "errored"
