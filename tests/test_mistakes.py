"""A newcomer's typical mistakes get an error that says what to do."""

import asyncio
import uuid

import pytest

from codex_trio import Extension, InvalidRequest, Limits, TurnFailed, open_thread
from codex_trio.stores import FileStore, MemoryStore
from codex_trio.testing import ScriptedModel, StoreContract, call, say


async def greet(script=(), text="Hello", **options):
    async with open_thread(**{"model": ScriptedModel(script), **options}) as thread:
        await thread.run(text)


def test_asyncio_is_told_to_use_trio():
    with pytest.raises(RuntimeError, match=r"trio\.run"):
        asyncio.run(greet())


@pytest.mark.parametrize("store", ["threads", MemoryStore])
async def test_a_store_is_an_object(store):
    with pytest.raises(TypeError, match="store object"):
        await greet(store=store)


@pytest.mark.parametrize("option", ["id", "resume"])
@pytest.mark.parametrize("thread_id", [42, uuid.UUID(int=42)])
async def test_a_thread_id_is_a_string(tmp_path, option, thread_id):
    for store in (MemoryStore(), FileStore(tmp_path)):
        with pytest.raises(InvalidRequest, match=r"use str\(\)"):
            await greet(store=store, **{option: thread_id})


async def test_text_in_a_script_is_quoted_whole():
    with pytest.raises(TurnFailed, match=r"'Hi there' is not a move; for text, use say"):
        await greet(["Hi there"])


@pytest.mark.parametrize("script", ["Hi.", say("Hi.")])
def test_a_script_is_a_list(script):
    with pytest.raises(TypeError, match="a list or a function"):
        ScriptedModel(script)


def test_a_call_takes_a_name():
    with pytest.raises(TypeError, match="name of a tool"):
        call(greet)


def test_make_store_is_a_plain_method():
    class Contract(StoreContract):
        async def make_store(self):
            return MemoryStore()

    with pytest.raises(TypeError, match="asynccontextmanager"):
        Contract().test_an_unknown_thread_is_not_found()


class Audit(Extension):
    pass


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"model": ScriptedModel}, "model object"),
        ({"extensions": [Audit]}, r"write Audit\(\)"),
        ({"extensions": Audit()}, "extensions takes a list"),
        ({"services": [Audit]}, "not classes"),
        ({"tools": greet}, "tools takes a list"),
    ],
)
async def test_options_take_lists_of_objects(options, advice):
    with pytest.raises(TypeError, match=advice):
        await greet(**options)


@pytest.mark.parametrize(("place", "advice"), [("text", "new message"), ("history", "Message.of")])
async def test_messages_as_dicts_are_refused(place, advice):
    with pytest.raises(InvalidRequest, match=advice):
        await greet(**{place: [{"role": "user", "content": "Hello"}]})


@pytest.mark.parametrize("value", [None, "2s", -1, float("nan")])
def test_a_limit_is_a_number(value):
    with pytest.raises(InvalidRequest, match="flush_deadline takes a number"):
        Limits(flush_deadline=value)


def test_a_misspelt_hook_is_refused():
    with pytest.raises(TypeError, match=r"Guard\.before_tool is not a hook.*before_call"):

        class Guard(Extension):
            async def before_tool(self, call, context): ...
