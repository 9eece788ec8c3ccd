"""`continue_thread`, when the id changes hands under it."""

import pytest

from codex_trio import ThreadNotFound, open_engine
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, say


class Contested(MemoryStore):
    """Another worker has the id for a moment, and gives up before it has stored anything."""

    has_rival = True

    async def create(self, thread_id):
        if not self.has_rival:
            return await super().create(thread_id)
        self.has_rival, rival = False, await super().create(thread_id)
        try:
            return await super().create(thread_id)
        finally:
            await rival.release()


async def test_a_thread_that_another_worker_nearly_started_is_started_here():
    async with open_engine(model=ScriptedModel([say("Hello")]), store=Contested()) as engine:
        thread = await engine.continue_thread("t")
        assert (await thread.run("Hi")).text == "Hello"


async def test_another_thread_that_is_missing_is_not_taken_for_this_one():
    async def configure(info):
        if "after" in info.metadata:
            await engine.read_thread(info.metadata["after"])
        return {}

    async with open_engine(model=ScriptedModel([]), configure=configure) as engine:
        await engine.start_thread(id="first")
        await (await engine.start_thread(id="t", metadata={"after": "first"})).shutdown()
        await engine.delete_thread("first")
        with pytest.raises(ThreadNotFound, match="first"):
            await engine.continue_thread("t")
