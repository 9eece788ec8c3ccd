"""What `FileStore` puts on disk, and what it makes of what it finds there."""

import codecs
import contextlib
import errno
import fcntl
import json
import os
import shutil
import stat
from pathlib import Path

import attrs
import pytest
import trio

from codex_trio.protocol.codec import from_data, to_json
from codex_trio.protocol.errors import (
    RolloutDamaged,
    StoreError,
    ThreadExists,
    ThreadLocked,
    ThreadNotFound,
    UnsupportedFormat,
)
from codex_trio.protocol.records import Record
from codex_trio.stores import FileStore
from codex_trio.stores.decoding import decode_rollout

from . import samples
from .samples import extend, names, note, save

HEADER = attrs.evolve(samples.HEADER, metadata={"user": "ann"})
RECORDS = [HEADER, note("caf\xe9\u2028"), note("two")]
LINES = [to_json(record) + b"\n" for record in RECORDS]
CONTENT = b"".join(LINES)

linux_only = pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="needs /proc and fdatasync")


@pytest.fixture
def store(tmp_path):
    return FileStore(tmp_path)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.jsonl"


async def test_a_thread_is_one_private_file_of_lines(tmp_path):
    folder = tmp_path / "a" / "threads"
    await save(FileStore(folder), *RECORDS)
    assert names(folder) == [".lock", "t.jsonl"]
    assert (folder / "t.jsonl").read_bytes() == CONTENT
    modes = [stat.S_IMODE(p.stat().st_mode) for p in (folder, folder / ".lock", folder / "t.jsonl")]
    assert modes == [0o700, 0o600, 0o600]


async def test_looking_for_a_thread_makes_no_folder(tmp_path):
    store = FileStore(tmp_path / "threads")
    for method in (store.read, store.claim, store.delete):
        with pytest.raises(ThreadNotFound):
            await method("t")
    assert (await store.list()).threads == ()
    assert await store.orphans() == []
    assert names(tmp_path) == []


async def test_the_folder_is_fixed_at_construction(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    stores = [FileStore("relative"), FileStore("~/home")]
    monkeypatch.chdir("/")
    for store in stores:
        await save(store, HEADER)
    assert names(tmp_path) == ["home", "relative"]


async def test_a_line_torn_at_any_byte_is_ignored_and_then_cut_off(store, path):
    for length in range(1, len(LINES[1]) - 1):
        torn = LINES[0] + LINES[1][:length]
        path.write_bytes(torn)
        assert await store.read("t") == [HEADER]
        assert path.read_bytes() == torn
        assert await extend(store, RECORDS[2]) == [HEADER]
        assert path.read_bytes() == LINES[0] + LINES[2]


@pytest.mark.parametrize("content", [b"", b"\n", LINES[0][:40], b"\0" * 99])
async def test_a_file_without_a_whole_record_is_no_thread(store, path, content):
    path.write_bytes(content)
    for method in (store.read, store.claim, store.delete):
        with pytest.raises(ThreadNotFound):
            await method("t")
    assert (await store.list()).threads == ()
    assert await store.orphans() == []
    await save(store, *RECORDS)
    assert path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    "content",
    [
        CONTENT.replace(b"\n", b"\r\n"),
        CONTENT.replace(b"\n", b"\r"),
        codecs.BOM_UTF8 + CONTENT,
        b"\n" + CONTENT.replace(b"\n", b"\n \t\n"),
        CONTENT.rstrip(),
        CONTENT + b"  ",
        codecs.BOM_UTF8 + CONTENT.replace(b"\n", b"\r\n") + b'{"torn',
    ],
    ids=["crlf", "cr", "bom", "blank lines", "no final newline", "final spaces", "bom and torn"],
)
async def test_an_editor_may_save_the_file(store, path, content):
    path.write_bytes(content)
    assert await extend(store, note("more")) == RECORDS
    assert await store.read("t") == [*RECORDS, note("more")]
    assert [info.metadata for info in (await store.list()).threads] == [{"user": "ann"}]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (LINES[0] + LINES[1][:20] + b"\n" + LINES[2], 2),
        (LINES[0] + b"\n" + LINES[1].replace(b"\xc3", b"\xff") + LINES[2], 3),
        (CONTENT + b"{\n", 4),
        (CONTENT + b'{"type":"unheard_of"}', 4),
        (CONTENT + b"[" * 100_000 + b"\n", 4),
        (LINES[1] + LINES[2], 1),
        (b"[]\n", 1),
    ],
    ids=["cut", "not utf-8", "whole last line", "unknown record", "deep", "no header", "a list"],
)
async def test_damage_is_named_and_left_alone(store, path, content, line):
    path.write_bytes(content)
    for method in (store.read, store.claim):
        with pytest.raises(RolloutDamaged, match=rf"t\.jsonl, line {line}:"):
            await method("t")
    with pytest.raises(ThreadExists):
        await store.create("t")
    assert path.read_bytes() == content
    assert names(path.parent) == [".lock", "t.jsonl"]
    await store.delete("t")
    assert names(path.parent) == [".lock"]


def spoiled(data):
    """`data` with one of its values, at any depth, replaced by one of another type."""
    yield from (None, 1.5, "x", ["x"], {"x": 1})
    if isinstance(data, dict):
        yield from (data | {key: new} for key in data for new in spoiled(data[key]))
    elif isinstance(data, list) and data:
        yield from ([new, *data[1:]] for new in spoiled(data[0]))


def test_a_record_with_any_field_spoiled_is_damage_or_is_read_as_the_codec_reads_it():
    sample = Path(__file__).parents[1] / "samples/version-1.jsonl"
    for line in sample.read_bytes().splitlines()[1:]:
        for data in spoiled(json.loads(line)):
            numbered = enumerate([LINES[0], json.dumps(data).encode()], start=1)
            with contextlib.suppress(RolloutDamaged):
                assert decode_rollout(numbered, "t", "line") == [HEADER, from_data(data, Record)]


async def test_a_listing_has_damaged_threads_and_no_other_files(store, tmp_path):
    await save(store, *RECORDS)
    (tmp_path / "damaged.jsonl").write_bytes(b"\xff\n")
    (tmp_path / "newer.jsonl").write_bytes(b'{"format":99,"metadata":{"user":"bob"}}\n')
    (tmp_path / "not an id.jsonl").write_bytes(CONTENT)
    (tmp_path / "notes.txt").write_bytes(CONTENT)
    (tmp_path / "folder.jsonl").mkdir()
    (tmp_path / "loop.jsonl").symlink_to("loop.jsonl")
    listed = {info.id: info.metadata for info in (await store.list()).threads}
    assert listed == {"t": {"user": "ann"}, "newer": {"user": "bob"}, "damaged": {}}


async def test_a_newer_format_is_refused_before_anything_is_decoded(store, path):
    path.write_bytes(b'{"type":"renamed","format":99}\nnot even JSON\n')
    for method in (store.read, store.claim):
        with pytest.raises(UnsupportedFormat, match="format 99"):
            await method("t")


async def test_an_os_error_names_its_cause(store, path):
    path.mkdir()
    for method in (store.read, store.claim, store.create):
        with pytest.raises(StoreError, match=r"Is a directory.*t\.jsonl"):
            await method("t")


@linux_only
async def test_the_data_and_each_new_name_are_flushed(tmp_path, monkeypatch):
    flushed = []

    def spy(descriptor):
        flushed.append(Path(f"/proc/self/fd/{descriptor}").readlink().name)

    monkeypatch.setattr(os, "fsync", spy)
    monkeypatch.setattr(os, "fdatasync", spy)
    rollout = await FileStore(tmp_path / "threads").create("t")
    await rollout.append(RECORDS[:2])
    await rollout.append(RECORDS[2:])
    await rollout.release()
    assert flushed == [tmp_path.name, ".claims", "t.jsonl", "threads", "t.jsonl"]


@linux_only
@pytest.mark.parametrize("saved", [0, 1])
@pytest.mark.parametrize("can_undo", [True, False])
async def test_records_whose_flush_failed_are_stored_once(
    store, path, monkeypatch, saved, can_undo
):
    def fail(*_, **__):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    rollout = await store.create("t")
    await rollout.append(RECORDS[:saved])
    with monkeypatch.context() as disk:
        disk.setattr(os, "fdatasync", fail)
        if not can_undo:
            disk.setattr(os, "truncate", fail)
            disk.setattr(os, "unlink", fail)
        for _ in range(2):
            with pytest.raises(StoreError, match="Input/output error"):
                await rollout.append(RECORDS[saved:2])
    await rollout.append(RECORDS[saved:])
    await rollout.release()
    assert path.read_bytes() == CONTENT


@pytest.mark.parametrize("meddle", [Path.unlink, lambda path: path.write_bytes(CONTENT)])
async def test_a_file_that_changed_under_its_writer_is_not_written(store, path, meddle):
    rollout = await store.create("t")
    await rollout.append([HEADER])
    meddle(path)
    with pytest.raises(StoreError, match=r"t\.jsonl"):
        await rollout.append([note("lost")])
    await rollout.release()
    assert not path.exists() or path.read_bytes() == CONTENT


async def test_an_owner_whose_claim_was_deleted_cannot_append(store, tmp_path):
    former = await store.create("t")
    await former.append([HEADER])
    shutil.rmtree(tmp_path / ".claims")
    with pytest.raises(ThreadLocked, match="is gone"):
        await former.append([note("late")])
    current, _ = await FileStore(tmp_path).claim("t")
    with pytest.raises(ThreadLocked):
        await former.append([note("late")])
    await former.release()
    await current.append([note("mine")])
    await current.release()
    assert await store.read("t") == [HEADER, note("mine")]


async def test_a_folder_lock_that_is_never_freed_is_an_error(store, tmp_path, monkeypatch):
    monkeypatch.setattr("codex_trio.stores.claims._LOCK_TIMEOUT", 0)
    with (tmp_path / ".lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(StoreError, match=r"another process is holding .*\.lock"):
            await store.create("t")


@linux_only
async def test_idle_threads_share_one_descriptor(store, tmp_path):
    def descriptors():
        return sum(fd.resolve().is_relative_to(tmp_path) for fd in Path("/proc/self/fd").iterdir())

    rollouts = [await store.create(f"t{n}") for n in range(20)]
    for rollout in rollouts:
        await rollout.append([HEADER])
    assert descriptors() == 1
    for rollout in rollouts:
        await rollout.release()
    assert descriptors() == 0


async def test_the_host_s_blocking_work_cannot_starve_the_store(store):
    limiter = trio.to_thread.current_default_thread_limiter()
    limiter.total_tokens = 1
    async with limiter:
        await save(store, HEADER)
        assert await store.read("t") == [HEADER]
