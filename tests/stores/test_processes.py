"""`FileStore` with real rivals, real deaths and a write that really fails."""

import socket
import subprocess
import sys

import pytest

from codex_trio.protocol.errors import ThreadExists, ThreadLocked
from codex_trio.stores import FileStore

from .rivals import kill, process
from .samples import HEADER, extend, names, note, save


async def test_a_second_process_is_refused_until_the_first_releases(tmp_path):
    store = FileStore(tmp_path)
    owner = """
        rollout = await store.create("t")
        await rollout.append([HEADER])
        print("claimed")
        input()
        await rollout.release()
        print("released")
        sys.stdin.read()
    """
    with process(tmp_path, owner) as child:
        assert child.stdout.readline() == "claimed\n"
        with pytest.raises(ThreadLocked) as refusal:
            await store.claim("t")
        assert refusal.value.owner == f"process {child.pid} on {socket.gethostname()}"
        with pytest.raises(ThreadExists):
            await store.create("t")
        assert await store.read("t") == [HEADER]
        print(file=child.stdin, flush=True)
        assert child.stdout.readline() == "released\n"
        assert await extend(store, note("mine")) == [HEADER]
    assert names(tmp_path) == [".lock", "t.jsonl"]


@pytest.mark.parametrize(
    "leave_a_child",
    [
        "pass",
        "os.posix_spawnp('sh', ['sh', '-c', 'echo ready; read _'], os.environ); sys.stdin.read()",
        "os.fork() and sys.stdin.read()",
    ],
    ids=["alone", "with a command", "with a fork"],
)
async def test_a_killed_owner_s_claims_are_free_at_once(tmp_path, leave_a_child):
    owner = f"""
        rollouts = [await store.create(name) for name in ("t", "unsaved")]
        await rollouts[0].append([HEADER])
        {leave_a_child}
        print("ready")
        sys.stdin.read()
        os._exit(0)
    """
    with process(tmp_path, owner) as child:
        assert child.stdout.readline() == "ready\n"
        with pytest.raises(ThreadLocked):
            await FileStore(tmp_path).claim("t")
        kill(child)
        assert await extend(FileStore(tmp_path), note("mine")) == [HEADER]
        assert names(tmp_path) == [".lock", "t.jsonl"]


@pytest.mark.parametrize("is_swept_first", [False, True])
async def test_a_killed_owner_s_threads_stay_orphans_until_adopted(tmp_path, is_swept_first):
    owner = """
        rollouts = [await store.create(name) for name in ("t", "closed", "unsaved")]
        for rollout in rollouts[:2]:
            await rollout.append([HEADER])
        await rollouts[1].release()
        print("ready")
        sys.stdin.read()
    """
    with process(tmp_path, owner) as child:
        assert child.stdout.readline() == "ready\n"
        assert await FileStore(tmp_path).orphans() == []
        kill(child)
    if is_swept_first:
        await (await FileStore(tmp_path).create("other")).release()
    for _ in range(2):
        assert await FileStore(tmp_path).orphans() == ["t"]
        with pytest.raises(ThreadExists):
            await FileStore(tmp_path).create("t")
    await extend(FileStore(tmp_path))
    assert await FileStore(tmp_path).orphans() == []
    assert names(tmp_path) == [".lock", "closed.jsonl", "t.jsonl"]


async def test_a_kill_during_appends_loses_nothing_that_was_saved(tmp_path):
    writer = """
        rollout = await store.create("t")
        await rollout.append([HEADER])
        for n in range(2000):
            await rollout.append([note(f"{n:9000}")])
            print(n)
    """
    store = FileStore(tmp_path)
    with process(tmp_path, writer) as child:
        assert [int(child.stdout.readline()) for _ in range(20)] == list(range(20))
        kill(child)
        saved = 20 + len(child.stdout.readlines())
    _, *notes = await extend(store, note("after"))
    assert len(notes) in (saved, saved + 1)
    assert notes == [note(f"{n:9000}") for n in range(len(notes))]
    assert await store.read("t") == [HEADER, *notes, note("after")]


async def test_racing_processes_never_write_together(tmp_path):
    counter = """
        print("ready")
        sys.stdin.read()
        done = 0
        while done < 30:
            try:
                rollout, records = await store.claim("t")
            except ThreadLocked:
                continue
            await rollout.append([note(str(len(records)))])
            await rollout.release()
            done += 1
    """
    await save(FileStore(tmp_path), HEADER)
    with process(tmp_path, counter) as a, process(tmp_path, counter) as b:
        assert a.stdout.readline() == b.stdout.readline() == "ready\n"
        a.stdin.close()
    assert await FileStore(tmp_path).read("t") == [HEADER, *(note(str(n)) for n in range(1, 61))]
    assert names(tmp_path) == [".lock", "t.jsonl"]


async def test_a_half_done_write_is_neither_kept_nor_repeated(tmp_path):
    writer = """
        import resource
        batch = [note("fits"), note("x" * 5000)]
        rollout = await store.create("t")
        await rollout.append([HEADER])
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
        try:
            await rollout.append(batch)
        except StoreError as error:
            print(error)
        input()
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        await rollout.append([*batch, note("more")])
        await rollout.release()
    """
    store = FileStore(tmp_path)
    with process(tmp_path, writer) as child:
        assert "File too large" in child.stdout.readline()
        assert await store.read("t") == [HEADER]
        child.communicate("\n")
    assert await store.read("t") == [HEADER, note("fits"), note("x" * 5000), note("more")]


def test_the_stores_can_be_imported_as_on_windows():
    program = """
import os, sys, trio, codex_trio.ports, codex_trio.protocol.codec
sys.platform, sys.modules["fcntl"] = "win32", None
del os.register_at_fork
from codex_trio.stores import FileStore, MemoryStore
MemoryStore()
FileStore("threads")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "StoreError: FileStore needs flock" in result.stderr
