"""`update_plan`, `view_image`, `request_user_input` and dynamic tools, in a real thread."""

import base64
import json

import pytest

from codex_trio import CollaborationMode, Deny, ModeSettings, events, open_engine, open_thread
from codex_trio.protocol.answers import DynamicToolResult, QuestionAnswer, UserAnswers
from codex_trio.protocol.items import CallOutput, InputImage, InputText
from codex_trio.stores import FileStore
from codex_trio.testing import ScriptedModel, call, say
from codex_trio.tools import coding_tools, dynamic_tool, request_user_input

PLAN_MODE = CollaborationMode("plan", ModeSettings("scripted"))
PNG = b"\x89PNG\r\n\x1a\n..."
PNG_URL = "data:image/png;base64," + base64.b64encode(PNG).decode()
LOOKUP = dynamic_tool("lookup", "Find a ticket.", {"type": "object"})
QUESTION = {"id": "db", "header": "Store", "question": "Which?", "options": [{"label": "SQLite"}]}
ANSWERS = UserAnswers({"db": QuestionAnswer(("SQLite",))})


def output_of(thread):
    [output] = [item.output for item in thread.history if isinstance(item, CallOutput)]
    return output


async def run(move, kind, answer=None, tools=None, **options):
    """The call's output, and the events of one `kind`."""
    model, seen = ScriptedModel([move, say("Done.")]), []
    async with open_thread(model=model, tools=tools or [*coding_tools(), LOOKUP], **options) as t:
        with t.events() as stream:
            await t.start_or_steer("Go.")
            async for event in stream:
                seen.append(event.msg)
                if isinstance(event.msg, events.Request):
                    await (t.answer(event.msg, answer) if answer else t.interrupt())
                elif isinstance(event.msg, events.TerminalEvent):
                    break
        return output_of(t), [msg for msg in seen if isinstance(msg, kind)]


async def test_a_plan_is_announced():
    move = call("update_plan", plan=[{"step": "Test", "status": "pending"}], explanation="Why")
    update = events.PlanUpdate((events.PlanStep("Test", "pending"),), "Why")
    assert await run(move, events.PlanUpdate) == ("Plan updated", [update])


@pytest.mark.parametrize(
    ("status", "options", "problem"),
    [("soon", {}, "plan[0].status"), ("pending", {"collaboration_mode": PLAN_MODE}, "Plan mode")],
)
async def test_a_plan_is_refused(status, options, problem):
    move = call("update_plan", plan=[{"step": "Test", "status": status}])
    output, updates = await run(move, events.PlanUpdate, **options)
    assert problem in output
    assert not updates


async def test_an_image_is_told_by_its_content(tmp_path):
    (tmp_path / "a.jpg").write_bytes(PNG)
    move = call("view_image", path="a.jpg", detail="high")
    output, [viewed] = await run(move, events.ViewImageToolCall, cwd=tmp_path)
    assert output == (InputImage(PNG_URL, "high"),)
    assert viewed.path == str(tmp_path.resolve() / "a.jpg")


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("missing.png", "No such file"),
        (".", "Not a regular file"),
        ("text.png", "is none of image/png"),
        ("huge.png", "Larger than"),
        ("link.png", "the sandbox hides"),
        ("\0", "null"),
    ],
)
async def test_an_image_is_refused(tmp_path, path, problem):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/a.png").write_bytes(PNG)
    (tmp_path / "link.png").symlink_to("store/a.png")
    (tmp_path / "text.png").write_text("Hello")
    with (tmp_path / "huge.png").open("wb") as huge:
        huge.truncate(2**30)
    options = {"cwd": tmp_path, "store": FileStore(tmp_path / "store")}
    output, viewed = await run(call("view_image", path=path), events.ViewImageToolCall, **options)
    assert problem in output
    assert not viewed


@pytest.mark.parametrize(
    ("answer", "expected"), [(ANSWERS, {"db": {"answers": ["SQLite"]}}), (Deny(), {})]
)
async def test_a_question_is_answered(answer, expected):
    move = call("request_user_input", questions=[QUESTION])
    output, [request] = await run(move, events.Request, answer, collaboration_mode=PLAN_MODE)
    assert request.questions[0].options == (events.Option("SQLite"),)
    assert json.loads(output) == {"answers": expected}


async def test_questions_outside_plan_mode_are_opt_in():
    move = call("request_user_input", questions=[QUESTION])
    output, requests = await run(move, events.Request, ANSWERS)
    assert ("only in Plan mode" in output, requests) == (True, [])
    output, _ = await run(move, events.Request, ANSWERS, [request_user_input(any_mode=True)])
    assert "SQLite" in output


@pytest.mark.parametrize(
    ("questions", "problem"),
    [([], "length >= 1"), ([QUESTION] * 2, "an id"), ([QUESTION | {"options": []}], "options")],
)
async def test_bad_questions_are_not_asked(questions, problem):
    move = call("request_user_input", questions=questions)
    output, requests = await run(move, events.Request, ANSWERS, collaboration_mode=PLAN_MODE)
    assert problem in output
    assert not requests


@pytest.mark.parametrize(
    ("move", "expected"),
    [(call("request_user_input", questions=[QUESTION]), "SQLite"), (call("lookup"), "unknown")],
)
async def test_recovery_repeats_a_question_but_not_a_dynamic_call(move, expected):
    async def answer(request):
        return ANSWERS

    options = {"tools": [*coding_tools(), LOOKUP], "collaboration_mode": PLAN_MODE}
    async with open_engine(model=ScriptedModel([move, say("Done.")]), **options) as engine:
        thread = await engine.start_thread()
        with thread.events() as stream:
            started = await thread.start_or_steer("Go.")
            async for event in stream:
                if isinstance(event.msg, events.Request):
                    break
        await thread.suspend()
        await thread.wait_closed()
        thread = await engine.resume_thread(thread.id)
        await thread.recover()
        await thread.wait(started.turn_id, on_request=answer)
        assert expected in output_of(thread)


TEXT = {"type": "inputText", "text": "Open"}


@pytest.mark.parametrize(
    ("items", "success", "expected"),
    [
        ((TEXT, TEXT), True, "Open\nOpen"),
        ((TEXT,), False, "Open"),
        (
            (TEXT, {"type": "inputImage", "imageUrl": PNG_URL}),
            True,
            (InputText("Open"), InputImage(PNG_URL)),
        ),
    ],
)
async def test_the_client_runs_a_dynamic_tool(items, success, expected):
    kinds = events.DynamicToolCallRequest | events.DynamicToolCallResponse
    result = DynamicToolResult(items, success)
    output, [request, response] = await run(call("lookup", id=7), kinds, result)
    assert (output, request.tool, request.arguments) == (expected, "lookup", {"id": 7})
    assert (response.call_id, response.content_items) == (request.call_id, items)
    assert response.success is success


@pytest.mark.parametrize(
    "item",
    [
        {"type": "inputText"},
        {"type": "inputImage", "imageUrl": "https://example.com/a.png"},
        {"type": "inputImage", "imageUrl": "data:image/png;base64,SGVsbG8="},
        {"type": "inputImage", "imageUrl": "data:image/png;base64,A"},
    ],
)
async def test_a_result_that_a_provider_could_refuse_stays_out_of_history(item):
    result = DynamicToolResult((item,), True)
    output, [response] = await run(call("lookup"), events.DynamicToolCallResponse, result)
    assert output.startswith("The client's result cannot be used")
    assert (response.success, response.error) == (False, output)


async def test_an_interrupted_dynamic_call_is_closed():
    _, [response] = await run(call("lookup"), events.DynamicToolCallResponse)
    assert "cancelled" in response.error


@pytest.mark.parametrize(
    ("name", "parameters", "problem"),
    [("a b", {"type": "object"}, "not a tool name"), ("a", {"type": "string"}, "JSON Schema")],
)
def test_a_bad_dynamic_tool(name, parameters, problem):
    with pytest.raises(ValueError, match=problem):
        dynamic_tool(name, "", parameters)
