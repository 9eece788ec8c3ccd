"""What resuming and listing ask of the store, with the server in this process."""

import json
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

from codex_trio import StoreError, open_thread
from codex_trio.app_server import serve
from codex_trio.stores import FileStore
from codex_trio.testing import ScriptedModel

from ..conformance.client import HELLO


class CountingStore(FileStore):
    loads = 0

    async def read(self, thread_id):
        self.loads += 1
        return await super().read(thread_id)

    async def claim(self, thread_id):
        self.loads += 1
        return await super().claim(thread_id)


@pytest.fixture
async def store(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    async with open_thread(id="t", model=ScriptedModel([]), store=FileStore(tmp_path)) as thread:
        await thread.update_settings(cwd=str(tmp_path), model="stored-model")
    return CountingStore(tmp_path)


@asynccontextmanager
async def serving(store):
    ours, theirs = trio.testing.memory_stream_pair()

    async def call(method, **params):
        """The response, with the `notifications` that came before it."""
        await ours.send_all(json.dumps({"id": 1, "method": method, "params": params}).encode())
        await ours.send_all(b"\n")
        before = []
        while True:
            for message in map(json.loads, (await ours.receive_some()).splitlines()):
                if "id" in message:
                    return message | {"notifications": before}
                before.append(message)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: serve(theirs, theirs, store=store))
        await call("initialize", **HELLO)
        yield call
        await ours.send_eof()


async def test_the_rollout_is_read_once(store):
    async with serving(store) as call:
        result = (await call("thread/resume", threadId="t"))["result"]
    assert (result["model"], result["cwd"], store.loads) == ("stored-model", str(store.folder), 1)


async def test_a_resume_that_fails_keeps_no_claim(store):
    async with serving(store) as call:
        assert "error" in await call("thread/resume", threadId="t", modelProvider="nobody")
        assert (await store.list()).threads[0].owner is None
        assert "result" in await call("thread/resume", threadId="t")


async def test_a_thread_that_cannot_be_read_hides_no_other(store):
    class Guarded(FileStore):  # A file's mode would not stop root.
        async def read(self, thread_id):
            if thread_id == "foreign":
                raise StoreError("cannot read thread 'foreign': Permission denied")
            return await super().read(thread_id)

    async with open_thread(id="foreign", model=ScriptedModel([]), store=store):
        (store.folder / "damaged.jsonl").write_text("no record\nnor this\n")
    async with serving(Guarded(store.folder)) as call:
        response = await call("thread/list")
    assert [thread["id"] for thread in response["result"]["data"]] == ["t"]
    warned = [notification["params"]["message"] for notification in response["notifications"]]
    assert [sum(id in text for text in warned) for id in ("'foreign'", "damaged")] == [1, 1]
