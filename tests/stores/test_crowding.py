import fcntl

import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import open_engine
from codex_trio.stores import FileStore
from codex_trio.testing import ScriptedModel, say


async def test_threads_that_wait_to_be_opened_hold_up_no_flush(tmp_path):
    async with open_engine(model=ScriptedModel([say("Hi")]), store=FileStore(tmp_path)) as engine:
        thread = await engine.start_thread()
        async with trio.open_nursery() as nursery:
            with (tmp_path / ".lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                for _ in range(40):
                    nursery.start_soon(engine.start_thread)
                await wait_all_tasks_blocked()
                assert (await thread.run("Hello")).saved
                assert len(nursery.child_tasks) == 40
