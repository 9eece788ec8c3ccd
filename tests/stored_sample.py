"""The version 1 sample, and stores to put it in."""

from pathlib import Path

import pytest

from codex_trio import (
    open_thread,
)
from codex_trio.protocol.items import FunctionCall, FunctionCallOutput, Message
from codex_trio.stores import FileStore, MemoryStore, PostgresStore
from codex_trio.testing import ScriptedModel

SAMPLE = (Path(__file__).parent / "samples/version-1.jsonl").read_bytes()
LINES = SAMPLE.splitlines(keepends=True)


@pytest.fixture(params=["memory", "files", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        server = request.getfixturevalue("postgres")
        return PostgresStore(server.url, schema=server.new_schema())
    return FileStore(tmp_path) if request.param == "files" else MemoryStore()


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "sample.jsonl").write_bytes(SAMPLE)
    return path


def resume(path, *script, **options):
    store, model = FileStore(path.parent), ScriptedModel(script)
    return open_thread(resume="sample", store=store, model=model, **options)


def brief(history):
    def of(item):
        match item:
            case Message():
                return item.role, item.text
            case FunctionCall():
                return item.call_id, item.name, item.arguments
            case FunctionCallOutput():
                return item.call_id, item.output
        return (item.tag,)

    return [of(item) for item in history]
