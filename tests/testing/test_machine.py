import enum
from decimal import Decimal

import pytest
import trio
from hypothesis import assume, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, initialize, invariant, precondition, rule

from codex_trio import Extension, ToolContext, tool
from codex_trio.testing import ThreadMachine
from codex_trio.testing.scheduling import Uncontrolled

from .support import failure_of


def run(machine, schedules=200):
    case = machine.TestCase()
    case.settings = settings(case.settings, max_examples=schedules, derandomize=True)
    case.runTest()


@tool(approval=True)
async def transfer(books: ToolContext[dict], cents: int) -> None:
    await trio.sleep(0.1)
    books.context["out"] += 1
    await trio.sleep(0.1)
    books.context["in"] += 1


class Bank(ThreadMachine):
    tools = (transfer,)

    def make_context(self):
        return {"out": 0, "in": 0}


def test_at_end_finds_a_tool_that_is_cut_short():
    class Audited(Bank):
        def at_end(self):
            assert self.context["out"] == self.context["in"]

    failure = failure_of(run, Audited, 1000)
    assert len(failure.report.actions) <= 6
    assert "Minimal actions:\n" in str(failure)
    assert "    model_reply(shape=" in str(failure)
    assert "in at_end\n" in str(failure)


def test_a_sound_machine_passes_and_reaches_its_own_code():
    class Counting(Extension):
        async def on_turn_start(self, thread, turn_id):
            thread.context["turns"] = True

    class Sound(Bank):
        extensions = (Counting(),)

        @invariant()
        def nothing_arrives_unsent(self):
            assert self.context["in"] <= self.context["out"]

        def at_end(self):
            self.sim.sometimes("turns" in self.context, "a hook ran")
            self.sim.sometimes(self.context["in"], "a tool ran")

    run(Sound, 100)


def test_what_never_happens_fails_the_machine():
    class Hopeful(Bank):
        def at_end(self):
            self.sim.sometimes(False, "a blue moon")

    with pytest.raises(AssertionError, match="no schedule reached: a blue moon"):
        run(Hopeful, 3)


def test_minimising_keeps_the_precondition_of_an_async_rule():
    class Door(ThreadMachine):
        is_open = has_entered = False

        @rule()
        def unlock(self):
            self.is_open = True

        @precondition(lambda self: self.is_open)
        @rule(text=st.sampled_from(["Hello"]))
        async def enter(self, text):
            await self.thread.start_or_steer(text)
            self.has_entered = True

        @invariant()
        def nobody_is_in(self):
            assert not self.has_entered

    actions = failure_of(run, Door).report.actions
    # A client's precondition is read at its first step, so it may be started before the unlock.
    assert sorted(map(str, actions)) == ["enter(text='Hello')", "unlock()"]


class Size(enum.IntEnum):
    SMALL = 1


@pytest.mark.parametrize("value", [Decimal("1.50"), (1, 2), Size.SMALL])
def test_arguments_that_json_would_change_still_give_a_report(value):
    class Picky(ThreadMachine):
        @rule(given=st.just(value))
        def refuse(self, given):
            pytest.fail("no")

    failure = failure_of(run, Picky)
    assert failure.report.replay is None
    assert f"refuse(given={value!r})" in str(failure)
    assert str(failure).endswith("search again with --schedule-seed=0")


def test_a_rule_may_change_its_arguments():
    class Greedy(ThreadMachine):
        @rule(items=st.lists(st.just(1), min_size=1, max_size=1))
        def take(self, items):
            assert items.pop() != 1

    report = failure_of(run, Greedy).report
    assert report.nondeterminism is None
    assert list(map(str, report.actions)) == ["take(items=[1])"]


def test_a_rule_may_assume():
    class Choosy(ThreadMachine):
        @rule(number=st.integers(0, 3))
        def divide(self, number):
            assume(number)
            self.sim.sometimes(1 / number, "it divides")

    run(Choosy, 20)


def test_a_machine_may_skip():
    class Absent(ThreadMachine):
        def at_end(self):
            pytest.skip("not today")

    with pytest.raises(pytest.skip.Exception, match="not today"):
        run(Absent)


def test_a_thread_in_a_tool_is_uncontrolled():
    @tool
    async def offload() -> None:
        await trio.to_thread.run_sync(int)

    class Threaded(ThreadMachine):
        tools = (offload,)

    assert isinstance(failure_of(run, Threaded).report.error, Uncontrolled)


def plain(self, **_):
    pass


async def waiting(self):
    pass


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"begin": initialize()(plain)}, "begin: @initialize is not supported"),
        ({"send": rule()(plain)}, "send: ThreadMachine uses this name"),
        ({"act": rule()(plain)}, "act: ThreadMachine uses this name"),
        ({"add": rule(target=Bundle("b"))(plain)}, "cannot use a Bundle"),
        ({"use": rule(item=Bundle("b"))(plain)}, "cannot use a Bundle"),
        ({"draw": rule(data=st.data())(plain)}, r"cannot use a Bundle, data\(\)"),
        ({"holds": invariant()(waiting)}, "holds: .* cannot be async"),
        ({"at_end": waiting}, "at_end: .* cannot be async"),
        ({"faults": ["gremlins"]}, "no fault 'gremlins'"),
    ],
)
def test_what_cannot_work_is_refused(members, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(type("Mistaken", (ThreadMachine,), members))
