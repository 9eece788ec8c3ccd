import pytest
import trio
from hypothesis.stateful import invariant
from shop import hasty_refund, refund

from codex_trio import Approve, ToolError
from codex_trio.testing import ScheduleFailure, ScriptedModel, ThreadMachine, call, explore, say

PRICES = {"42": 800}


class FakeShop:
    """Each call waits for the network, as the real one does."""

    def __init__(self):
        self.ledger, self.payments = {}, {}

    async def record(self, key, order_id, cents):
        await trio.sleep(0.1)
        if key not in self.ledger and self.recorded + cents > PRICES.get(order_id, 0):
            raise ToolError("that is more than is left of the order")
        self.ledger[key] = cents

    async def pay_out(self, key, cents):
        await trio.sleep(0.1)
        self.payments[key] = cents

    @property
    def recorded(self):
        return sum(self.ledger.values())

    @property
    def paid_out(self):
        return sum(self.payments.values())


def approve(request):
    return Approve()


HASTY = pytest.param(hasty_refund, marks=pytest.mark.xfail(raises=ScheduleFailure))


@pytest.mark.parametrize("refund", [HASTY, refund], ids=["hasty", "shielded"])
@explore(schedules=1000)
async def test_a_refund_is_all_or_nothing(sim, refund):
    shop = FakeShop()
    model = ScriptedModel([call("refund", order_id="42", cents=500), say("Done.")])
    async with sim.open_thread(model=model, tools=[refund], context=shop) as thread:
        await sim.race(lambda: thread.run("Refund 42", on_request=approve), thread.interrupt)
    assert shop.paid_out == shop.recorded


@explore(schedules=1000)
async def test_another_worker_finishes_a_refund(sim):
    shop = FakeShop()
    model = ScriptedModel([call("refund", order_id="42", cents=300), say("Done.")])
    options = {"tools": [refund], "context": shop}
    async with sim.open_thread(model=model, **options) as thread:
        await sim.race(
            lambda: thread.run("Refund 42", on_request=approve), lambda: sim.crash(thread)
        )
    was_cut_short = shop.paid_out < shop.recorded
    sim.sometimes(was_cut_short, "the worker dies between the ledger and the bank")
    if was_cut_short:
        model = ScriptedModel([say("Done.")])
        async with sim.open_thread(resume=thread.id, model=model, **options) as thread:
            started = await thread.recover()
            await thread.wait(started.turn_id)
        assert shop.paid_out == shop.recorded == 300


class SupportAgent(ThreadMachine):
    """Whatever the model and the clients do, and whichever workers die."""

    tools = (refund,)

    def make_context(self):
        return FakeShop()

    @invariant()
    def no_money_leaves_unrecorded(self):
        assert self.context.paid_out <= self.context.recorded


TestSupportAgent = SupportAgent.TestCase
