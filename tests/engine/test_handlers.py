"""An `on_request` handler belongs to its caller."""

from contextvars import ContextVar

import trio

from codex_trio import Approve, open_thread, tool
from codex_trio.testing import ScriptedModel, call, say


@tool(approval=True)
async def pay() -> str:
    """Pay."""
    return "Paid."


async def test_a_handler_has_a_copy_of_its_callers_context():
    def approve(request):
        seen.append(user.get())
        user.set("a handler")
        return Approve()

    user, seen = ContextVar("user", default="nobody"), []
    model = ScriptedModel([call("pay"), call("pay"), say("Done.")])
    async with open_thread(model=model, tools=[pay]) as thread:
        user.set("Ada")
        await thread.run("Pay twice.", on_request=approve)
    assert (seen, user.get()) == (["Ada", "Ada"], "Ada")


async def test_a_handler_is_gone_when_its_block_is_left():
    async def ponder(request):
        asked.set()
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.lowlevel.checkpoint()
            ended.set()

    asked, ended = trio.Event(), trio.Event()
    async with open_thread(model=ScriptedModel([call("pay")]), tools=[pay]) as thread:
        async with thread.stream("Pay.", on_request=ponder):
            await asked.wait()
        assert ended.is_set()
        assert (thread.turns[-1].status, thread.requests) == ("interrupted", ())
