"""A tool that pays money out and can forget that it did, the test that finds it, and the fix."""

import pytest
import trio
import trio.lowlevel

from codex_trio import Approve, ToolContext, tool
from codex_trio.testing import ScheduleFailure, ScriptedModel, call, explore, say


class FakeShop:
    """Each call waits for the network, as the real one does."""

    def __init__(self):
        self.paid_out = self.recorded = 0

    async def pay_out(self, order_id, cents):
        await trio.sleep(0.1)
        self.paid_out += cents

    async def record(self, order_id, cents):
        await trio.sleep(0.1)
        self.recorded += cents


@tool(name="refund", approval=True)
async def buggy_refund(shop: ToolContext[FakeShop], order_id: str, cents: int) -> str:
    """Refund an order."""
    await shop.context.pay_out(order_id, cents)
    await shop.context.record(order_id, cents)
    return "refunded"


@tool(name="refund", approval=True)
async def fixed_refund(shop: ToolContext[FakeShop], order_id: str, cents: int) -> str:
    """Refund an order."""
    with trio.fail_after(30, shield=True):
        await shop.context.pay_out(order_id, cents)
        await shop.context.record(order_id, cents)
    return "refunded"


def approve(request):
    return Approve()


BUGGY = pytest.param(buggy_refund, marks=pytest.mark.xfail(raises=ScheduleFailure, strict=True))


@pytest.mark.parametrize("refund", [BUGGY, fixed_refund], ids=["buggy", "fixed"])
@explore(schedules=1000)
async def test_a_refund_is_all_or_nothing(sim, refund):
    shop = FakeShop()
    model = ScriptedModel([call("refund", order_id="42", cents=500), say("Done.")])
    async with sim.open_thread(model=model, tools=[refund], context=shop) as thread:
        await sim.race(lambda: thread.run("Refund 42", on_request=approve), thread.interrupt)
    assert shop.paid_out == shop.recorded
