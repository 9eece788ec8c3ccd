from __future__ import annotations

import functools
import inspect
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import attrs
import msgspec
import pydantic
import pytest
import trio

from codex_trio import ToolContext, ToolError, open_thread, tool
from codex_trio.protocol.events import ToolApprovalRequest, ToolProgress
from codex_trio.protocol.items import FunctionCallOutput, InputImage, InputText
from codex_trio.testing import ScriptedModel, call, say

if TYPE_CHECKING:
    from sqlite3 import Connection


@attrs.frozen
class Item:
    sku: str
    count: int = 1


class Address(pydantic.BaseModel):
    city: str


class Context:
    context = "the shop"
    run_blocking = staticmethod(trio.to_thread.run_sync)


async def invoke(function_tool, arguments=""):
    return await (await function_tool.prepare(arguments, Context())).run()


async def refund(order_id: str, cents: int = 100) -> str:
    """Refund an order."""
    return f"{order_id}: {cents}"


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city: Where to look.\n\nReturns:\n    Degrees.",
        "Parameters\n----------\ncity : str\n    Where to look.",
        ":param city: Where to look.\n:returns: Degrees.",
    ],
    ids=["google", "numpy", "sphinx"],
)
def test_the_spec_comes_from_the_signature_and_the_docstring(section):
    def weather(city: str, days: Annotated[int, "How far ahead.", msgspec.Meta(ge=1)] = 1): ...

    weather.__doc__ = f"Get a forecast.\n\nIt may be wrong.\n\n{section}"
    spec = tool(weather).spec
    assert (spec.name, spec.description) == ("weather", "Get a forecast.\n\nIt may be wrong.")
    assert (spec.parallel, spec.idempotent, spec.timeout) == (False, False, None)
    assert spec.parameters == {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where to look."},
            "days": {
                "type": "integer",
                "description": "How far ahead.",
                "minimum": 1,
                "default": 1,
            },
        },
        "required": ["city"],
        "additionalProperties": False,
    }


def test_options_reach_the_spec():
    spec = tool(name="a", description="b", parallel=True, idempotent=True, timeout=3)(refund).spec
    assert (spec.name, spec.description) == ("a", "b")
    assert (spec.parallel, spec.idempotent, spec.timeout) == (True, True, 3)


async def test_a_tool_is_still_its_function():
    gated = tool(refund, approval=True)
    assert await gated("42", cents=5) == "42: 5"
    assert (gated.__name__, gated.__doc__) == ("refund", "Refund an order.")
    assert inspect.signature(gated) == inspect.signature(refund)


async def test_arguments_arrive_as_their_types_whatever_the_kind_of_parameter():
    received = []

    @tool
    async def ship(items: list[Item], /, to: Address, *, label: Path = Path("a"), _x=None):
        received.extend([items, to, label, _x])

    await invoke(ship, '{"items": [{"sku": "s"}], "to": {"city": "Oslo"}, "_x": [1]}')
    assert received == [[Item("s")], Address(city="Oslo"), Path("a"), [1]]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("", "missing required field `order_id`"),
        ('{"order_id": ', "Expected one JSON object"),
        ("[]", "Expected `object`"),
        ('{"order_id": 42}', r"Expected `str`, got `int` - at `\$.order_id`"),
        ('{"order_id": "42", "cent": 5}', "unknown field `cent`"),
    ],
)
async def test_bad_arguments_are_explained_to_the_model(arguments, problem):
    with pytest.raises(ToolError, match=f"Invalid arguments for refund: .*{problem}"):
        await tool(refund).prepare(arguments, Context())


async def test_the_context_is_hidden_from_the_model():
    @tool
    def where(bare: ToolContext, typed: ToolContext[str]):
        return [bare.context, typed.context]

    assert where.spec.parameters["properties"] == {}
    assert await invoke(where, " \n") == '["the shop","the shop"]'
    with pytest.raises(ToolError, match="unknown field `bare`"):
        await invoke(where, '{"bare": 1}')


async def test_a_model_corrects_its_call_to_a_plain_function():
    @tool
    def double(context: ToolContext[str], number: int):
        trio.from_thread.run_sync(context.progress, context.context)
        return 2 * number

    model = ScriptedModel([call("double", number="2"), call("double", number=2), say("4")])
    async with open_thread(model=model, tools=[double], context="working") as thread:
        async with thread.stream("Double 2.") as stream:
            progress = [e.msg.message async for e in stream if isinstance(e.msg, ToolProgress)]
        wrong, right = (i.output for i in thread.history if isinstance(i, FunctionCallOutput))
    assert "Expected `int`, got `str`" in wrong
    assert (right, progress) == ("4", ["working"])


async def test_only_a_plain_function_leaves_the_event_loop():
    async def here():
        return threading.get_ident()

    assert int(await invoke(tool(here))) == threading.get_ident()
    assert int(await invoke(tool(lambda: threading.get_ident(), name="t"))) != threading.get_ident()


async def test_methods_callable_objects_and_wrapped_functions_are_tools():
    class Shop:
        async def stock(self, item: Item):
            return item.count

        __call__ = stock

    @functools.wraps(Shop().stock)
    def logged(*args, **kwargs):
        return Shop().stock(*args, **kwargs)

    for made in (tool(Shop().stock), tool(Shop(), name="stock"), tool(logged), tool(tool(logged))):
        assert made.spec.name == "stock"
        assert await invoke(made, '{"item": {"sku": "s", "count": 7}}') == "7"


@pytest.mark.parametrize("finish", [lambda partial, _: partial, functools.update_wrapper])
async def test_the_model_cannot_set_what_a_partial_fixes(finish):
    async def search(db: Connection, user: str, query: str) -> Connection:
        """Search."""
        return f"{db} {user} {query}"

    bound = tool(finish(functools.partial(search, "db", user="ann"), search))
    assert (bound.spec.name, bound.spec.description) == ("search", "Search.")
    assert await invoke(bound, '{"query": "q"}') == "db ann q"
    with pytest.raises(ToolError, match="unknown field `user`"):
        await invoke(bound, '{"query": "q", "user": "root"}')


async def test_an_approval_request_shows_what_will_run():
    @tool(approval=True)
    async def ship(item: Item, to: Address = Address(city="Oslo")):  # noqa: B008
        return item.sku

    prepared = await ship.prepare('{"item": {"sku": "a", "x": 1, "sku": "b"}}', Context())
    shown = {"item": {"sku": "b", "count": 1}, "to": {"city": "Oslo"}}
    assert prepared.approval == ToolApprovalRequest("ship", shown)
    assert await prepared.run() == "b"


def is_large(context, arguments):
    return context.context == "the shop" and arguments["cents"] >= 100


async def is_large_after_a_wait(context, arguments):
    await trio.lowlevel.checkpoint()
    return is_large(context, arguments)


@pytest.mark.parametrize("predicate", [is_large, is_large_after_a_wait])
async def test_a_predicate_decides_from_the_validated_arguments(predicate):
    gated = tool(refund, approval=predicate)
    assert (await gated.prepare('{"order_id": "1", "cents": 99}', Context())).approval is None
    large = await gated.prepare('{"order_id": "1"}', Context())
    assert large.approval.arguments == {"order_id": "1", "cents": 100}


async def test_a_predicate_that_gives_no_verdict_does_not_open_the_gate():
    with pytest.raises(TypeError, match="returned None, not a bool"):
        await tool(refund, approval=lambda *_: None).prepare('{"order_id": "1"}', Context())


IMAGE = InputImage("data:image/png;base64,")


@pytest.mark.parametrize(
    ("result", "output"),
    [
        ('say "hi"', 'say "hi"'),
        ("", ""),
        (None, "Done."),
        (False, "false"),
        ([], "[]"),
        ({"é": Item("s")}, '{"é":{"count":1,"sku":"s"}}'),
        ([Address(city="Oslo")], '[{"city":"Oslo"}]'),
        (IMAGE, (IMAGE,)),
        ([InputText("a"), "b", IMAGE], (InputText("a"), InputText("b"), IMAGE)),
    ],
)
async def test_results_become_output(result, output):
    assert await invoke(tool(lambda: result, name="t")) == output


def star(*names: str): ...
def double_star(**options: str): ...
def opaque(lock: threading.Event): ...
def unresolved(db: Connection): ...
def unchecked(counts: list[pydantic.PositiveInt]): ...
def unbound(self, query: str): ...
def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (star, r"\*names.* has no schema"),
        (double_star, r"\*\*options.* has no schema"),
        (opaque, "Event.* has no JSON form"),
        (unresolved, "'Connection' is not defined"),
        (unchecked, r"Gt\(gt=0\) would not be checked"),
        (unbound, r"use tool\(instance.method\)"),
        (generator, "it is a generator"),
        (async_generator, "it is a generator"),
    ],
)
def test_a_function_with_no_schema_is_refused_at_once(function, problem):
    with pytest.raises(TypeError, match=f"^{function.__name__} cannot be a tool: .*{problem}"):
        tool(function)


@pytest.mark.parametrize(
    ("function", "options", "error", "problem"),
    [
        (lambda: 1, {}, ValueError, "'<lambda>' is not a tool name"),
        (refund, {"name": "a b"}, ValueError, "'a b' is not a tool name"),
        (refund, {"timeout": 0}, ValueError, "timeout must be a positive"),
        (refund, {"approval": "never"}, TypeError, "approval must be a bool or a function"),
        ("refund", {}, TypeError, "options go by keyword"),
    ],
)
def test_bad_options_are_refused_at_once(function, options, error, problem):
    with pytest.raises(error, match=problem):
        tool(function, **options)
