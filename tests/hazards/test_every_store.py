"""A turn that waits for an answer moves to another worker, through each store."""

import pytest

from codex_trio import (
    Approve,
    InternalAgentDied,
    InvalidRequest,
    RequestClosed,
    ThreadLocked,
    events,
    open_engine,
    tool,
)
from codex_trio.testing import ScriptedModel, call, pause, say

from ..engine.support import expect, texts
from ..postgres import postgres
from ..stored_sample import store

__all__ = ["postgres", "store"]


@pytest.mark.parametrize("release", ["suspend", "suspend_all"])
async def test_a_parked_turn_moves_with_all_that_it_has(store, release):
    """G3, G5 to G8."""
    effects = []

    @tool(approval=True)
    async def pay(cents: int) -> str:
        effects.append(cents)
        return "Paid."

    @tool
    async def book() -> str:
        effects.append("book")
        return "Booked."

    asks = [call("book"), call("pay", cents=5), say("I have ", finished=False), hold := pause()]
    before, after = ScriptedModel([asks, say("Free.")]), ScriptedModel([say("Done.")] * 2)
    options = {"store": store, "tools": [book, pay]}
    async with (
        open_engine(model=before, **options) as first,
        open_engine(model=after, approval_policy="never", **options) as second,
    ):
        old = await first.start_thread(id="t", approval_policy="untrusted")
        with old.events() as stream:
            started = await old.start_or_steer("First", client_id="1")
            request = await expect(stream, events.Request)
        await hold.reached.wait()
        steered = await old.start_or_steer("Second", client_id="2")
        assert (started.saved, steered.saved) == (True, True)

        async with await first.start_thread() as other:
            assert (await other.run("Are you free?")).text == "Free."
        stored = await store.read("t")
        with pytest.raises(ThreadLocked):
            await second.resume_thread("t")
        assert await store.read("t") == stored

        await (old.suspend() if release == "suspend" else first.suspend_all())
        new = await second.resume_thread("t")
        with pytest.raises((InternalAgentDied, RequestClosed)):
            await old.answer(request, Approve())
        assert (new.turns, new.history, new.requests) == (old.turns, old.history, (request,))
        assert (new.active_turn, new.unfinished_turn.items[-1].partial) == (None, True)
        assert await new.start_or_steer("First", client_id="1") == started
        assert await new.start_or_steer("Second", client_id="2") == steered
        with pytest.raises(InvalidRequest):
            await new.start_or_steer("Other", client_id="2")

        await new.answer(request, Approve())
        await new.wait(started.turn_id)
        assert texts(after.requests[0].input) == ["First", "Booked.", "Paid.", "Second"]
        assert after.requests[0].settings.approval_policy == "untrusted"
        assert effects == ["book", 5]

        await new.rollback()
        await new.shutdown()
        resumed = await second.resume_thread("t")
        assert (resumed.turns, resumed.history) == (new.turns, new.history) == ((), ())
