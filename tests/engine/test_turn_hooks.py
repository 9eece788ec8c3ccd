"""The hooks that are part of a turn, and what extensions and services can ask of a thread."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    Approve,
    Deny,
    Extension,
    InvalidRequest,
    ModelError,
    Stage,
    ToolError,
    TurnFailed,
    answers,
    events,
    items,
    open_thread,
    ops,
    tool,
)
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import begin, expect, only, texts, until

IN_A_TURN = ["before_step", "before_call", "decide", "after_call", "before_finish"]


def hooks(**functions):
    methods = {name: staticmethod(function) for name, function in functions.items()}
    return type("Hooks", (Extension,), methods)()


def paying(paid, *extensions, **options):
    """A thread whose model calls a gated tool, and then ends its turn."""
    pay = tool(lambda: paid.append(1) or "Paid.", name="pay", approval=True)
    model = ScriptedModel([call("pay"), say("Done.")])
    return open_thread(model=model, tools=[pay], extensions=extensions, **options)


def approve(request):
    return Approve()


class Eager:
    """A service that starts with its thread, and runs `action`."""

    ops, tools, stage, is_eager = (), (), Stage.MCP, True

    def __init__(self, action):
        self._action = action

    async def serve(self, thread, *, task_status):
        task_status.started(self)
        await self._action(thread)
        await trio.sleep_forever()


async def test_the_order_of_hooks():
    called = []

    def recording(name):
        async def hook(*arguments):
            called.append(name)
            return arguments[1] if name == "after_call" else None

        return hook

    names = ["before_input", *IN_A_TURN, "before_compaction", "after_compaction"]
    model = ScriptedModel([call("pay"), say("Done."), say("A summary.")])
    pay = tool(lambda: called.append("pay"), name="pay", approval=True)
    extension = hooks(**{name: recording(name) for name in names})
    async with open_thread(model=model, tools=[pay], extensions=[extension]) as thread:
        await thread.run("Pay.", on_request=approve)
        await thread.wait((await thread.compact()).turn_id)
    assert called == [
        *("before_input", "before_step", "before_call", "decide", "pay", "after_call"),
        *("before_step", "before_finish", "before_compaction", "after_compaction"),
    ]


async def test_refused_input_is_neither_recorded_nor_sampled():
    """TURN-14: and a refused steer leaves the turn alone."""

    async def before_input(thread, input):
        if "sk-" in input.text:
            raise InvalidRequest("that holds a key")

    model = ScriptedModel([[held := pause(), say("Hi.")]])
    async with open_thread(model=model, extensions=[hooks(before_input=before_input)]) as thread:
        with pytest.raises(InvalidRequest, match="holds a key"):
            await thread.run("sk-1")
        assert (thread.turns, model.requests) == ((), [])
        turn_id = await begin(thread, held, "Hello")
        with pytest.raises(InvalidRequest, match="holds a key"):
            await thread.start_or_steer("sk-2")
        held.release()
        await thread.wait(turn_id)
    assert texts(thread.history) == ["Hello", "Hi."]


async def test_a_broken_input_hook_lets_nothing_in():
    async def before_input(thread, input):
        raise ValueError

    async with paying([], hooks(before_input=before_input)) as thread:
        with pytest.raises(InvalidRequest, match=r"Hooks\.before_input failed"):
            await thread.run("Pay.")
    assert thread.history == ()


async def test_before_call_can_stop_a_call_before_anyone_is_asked():
    async def before_call(call, context):
        raise ToolError(f"{call.name} is closed today")

    paid, asked = [], []
    async with paying(paid, hooks(before_call=before_call)) as thread:
        await thread.run("Pay.", on_request=asked.append)
    assert (texts(thread.history)[1], paid, asked) == ("pay is closed today", [], [])


@pytest.mark.parametrize(
    ("first", "second", "runs"),
    [
        (Approve(), Deny(), True),
        (None, Deny(), False),
        (None, Approve(), True),
        (True, None, False),
    ],
)
async def test_the_first_decision_counts_and_only_a_yes_is_one(first, second, runs):
    def deciding(decision):
        async def decide(request, context):
            return decision

        return hooks(decide=decide)

    paid, asked = [], []
    async with paying(paid, deciding(first), deciding(second)) as thread:
        await thread.run("Pay.", on_request=asked.append)
    assert (bool(paid), asked) == (runs, [])


async def test_each_after_call_sees_the_output_of_the_last():
    async def after_call(call, output, context):
        return f"({output})"

    async with paying([], hooks(after_call=after_call), hooks(after_call=after_call)) as thread:
        await thread.run("Pay.", on_request=approve)
    assert texts(thread.history)[1] == "((Paid.))"


async def fail(*arguments):
    raise ValueError("a secret")


@pytest.mark.parametrize(
    ("hook", "runs"), [("before_call", False), ("decide", False), ("after_call", True)]
)
async def test_a_broken_call_hook_fails_the_call(hook, runs):
    async with paying(paid := [], hooks(**{hook: fail})) as thread:
        await thread.run("Pay.", on_request=approve)
    assert bool(paid) == runs
    assert texts(thread.history)[1:] == ["The tool failed with an internal error.", "Done."]


@pytest.mark.parametrize("hook", ["before_step", "before_finish"])
async def test_a_broken_step_hook_fails_the_turn(hook):
    async with paying([], hooks(**{hook: fail})) as thread:
        with pytest.raises(TurnFailed):
            await thread.run("Pay.")


async def test_a_broken_compaction_hook_keeps_the_history():
    async with paying([], hooks(before_compaction=fail)) as thread:
        await thread.run("Pay.")
        before = thread.history
        with pytest.raises(TurnFailed):
            await thread.wait((await thread.compact()).turn_id)
    assert thread.history == before


@pytest.mark.parametrize("hook", IN_A_TURN)
async def test_a_hook_has_no_deadline_and_an_interrupt_cancels_it(autojump_clock, hook):
    held = pause()
    async with paying([], hooks(**{hook: lambda *_: held.hold()})) as thread:
        with thread.events() as stream:
            await thread.start_if_idle("Pay.")
            await trio.sleep(1)
            for request in thread.requests:
                await thread.answer(request, Approve())
            await held.reached.wait()
            await trio.sleep(86_400)
            assert await thread.interrupt()
            seen = await until(stream)
    assert (seen[-1].msg.stragglers, only(seen, events.Warning)) == ((), [])


async def test_before_finish_keeps_a_turn_going_up_to_max_steps():
    async def before_finish(thread, turn_id):
        thread.inject(items.Message.of("developer", "Check again."))

    model, extensions = ScriptedModel(lambda _: say("Done.")), [hooks(before_finish=before_finish)]
    async with open_thread(model=model, extensions=extensions, max_steps=3) as thread:
        with pytest.raises(TurnFailed, match="max_steps=3"):
            await thread.run("Go.")
    assert texts(model.requests[-1].input) == ["Go.", *["Done.", "Check again."] * 2]


async def test_tools_can_change_between_steps():
    first, second = (tool(lambda: "Here.", name=name) for name in ("first", "second"))
    offers = [[first], [second]]

    async def before_step(thread, turn_id):
        thread.set_tools("mine", offers.pop(0) if offers else [])
        with pytest.raises(InvalidRequest, match="two tools are named 'given'"):
            thread.set_tools("mine", [tool(lambda: None, name="given")])

    model = ScriptedModel([call("first"), call("first"), say("Done.")])
    options = {"tools": [tool(lambda: None, name="given")], "model": model}
    async with open_thread(extensions=[hooks(before_step=before_step)], **options) as thread:
        await thread.run("Go.")
    offered = [[spec.name for spec in request.tools] for request in model.requests]
    assert offered == [["given", "first"], ["given", "second"], ["given"]]
    assert texts(thread.history)[1:3] == ["Here.", "There is no tool named 'first'."]


async def test_a_question_from_a_service_outlasts_turns():
    given = []

    async def ask(thread):
        given.append(await thread.ask(events.ElicitationRequest("files", 1, {"message": "Who?"})))

    model = ScriptedModel([held := pause()])
    async with open_thread(model=model, services=[Eager(ask)]) as thread:
        await begin(thread, held)
        await thread.interrupt()
        [request] = thread.requests
        await thread.answer(request, answer := answers.Elicited("accept", {"name": "Ann"}))
        await wait_all_tasks_blocked()
    assert given == [answer]


async def test_a_cancelled_question_is_withdrawn(autojump_clock):
    async def ask(thread):
        with trio.move_on_after(5):
            await thread.ask(events.ElicitationRequest("files", 1, {}))

    async with open_thread(model=ScriptedModel([]), services=[Eager(ask)]) as thread:
        with thread.events() as stream:
            await expect(stream, events.RequestWithdrawn)
        assert thread.requests == ()


async def test_a_service_can_perform_an_op_but_a_waited_for_hook_cannot():
    results = []

    async def perform(thread):
        results.append(await thread.perform(ops.Interrupt()))

    async def on_turn_start(thread, turn_id):
        await perform(thread)

    async with paying([], hooks(on_turn_start=on_turn_start), services=[Eager(perform)]) as thread:
        await wait_all_tasks_blocked()
        with thread.events() as stream:
            await thread.run("Pay.")
            assert "ReentrantCall" in (await expect(stream, events.Warning)).message
    assert results == [False]


async def test_a_reviewer_starts_no_eager_service():
    roles = []

    async def note(thread):
        roles.append(thread.role)

    async with open_thread(model=ScriptedModel([say("Fine.")]), services=[Eager(note)]) as thread:
        await thread.wait((await thread.review("Look.")).turn_id)
    assert roles == ["root"]


@pytest.mark.parametrize("fails", [False, True])
async def test_prewarming_neither_holds_up_a_turn_nor_fails_it(fails):
    ended = []

    class Warming(ScriptedModel):
        async def prewarm(self, resources):
            try:
                if not fails:
                    await trio.sleep_forever()
                raise ModelError("no network")
            finally:
                ended.append(True)

    async with open_thread(model=Warming([say("Hi.")])) as thread:
        with thread.events() as stream:
            assert (await thread.run("Hello")).text == "Hi."
            assert not only(await until(stream), events.Warning)
    assert ended == [True]
