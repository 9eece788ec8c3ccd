"""What is sent."""

import httpx2
import pytest

from codex_trio import open_engine, open_thread, tool
from codex_trio.protocol.errors import InvalidRequest
from codex_trio.protocol.inputs import (
    Audio,
    Image,
    Text,
    TurnInputRequest,
    TurnStartOptions,
    UserInput,
)
from codex_trio.protocol.items import (
    FunctionCall,
    FunctionCallOutput,
    Message,
    Reasoning,
    ReasoningText,
)
from codex_trio.protocol.settings import CollaborationMode, ModeSettings
from codex_trio.providers import Responses

from ..loopback import calls, completed, done, frame, function_call, says
from .turns import Impatient, run_turn


@tool
async def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def user(text):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def without_id(item):
    return {name: value for name, value in item.items() if name != "id"}


async def test_a_plain_request_has_only_what_is_needed(serve):
    server = serve(says("Hello"))
    model = Responses("gpt-test", base_url=server.url + "/", temperature=0, tool_choice="auto")
    async with open_thread(model=model, instructions="Be brief.") as thread:
        await thread.run("Hi")
    [request] = server.requests
    assert request.path == "/v1/responses"
    assert "authorization" not in request.headers
    assert [without_id(item) for item in request.json.pop("input")] == [user("Hi")]
    assert request.json == {
        "model": "gpt-test",
        "instructions": "Be brief.",
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": thread.id,
        "temperature": 0,
    }


async def test_the_environment_gives_the_defaults(serve, monkeypatch):
    server = serve(says("One"), says("Two"), says("Three"))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url + "?api-version=7")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-from-env\n")
    for key in (None, "sk-given", ""):
        await run_turn(Responses("gpt-test", api_key=key))
    keys = [request.headers.get("authorization") for request in server.requests]
    assert keys == ["Bearer sk-from-env", "Bearer sk-given", None]
    assert server.requests[0].path == "/v1/responses?api-version=7"


async def test_options_and_settings_reach_the_request(serve):
    server = serve(says("Hello"))
    options = {
        "top_p": 0.5,
        "max_output_tokens": 99,
        "tool_choice": "none",
        "parallel_tool_calls": False,
    }
    model = Impatient(
        server.url,
        **options,
        verbosity="low",
        extra_body={"seed": 7, "include": None, "reasoning": {"context": "all_turns"}},
        extra_headers={"OpenAI-Project": "p1"},
    )
    mode = CollaborationMode("default", ModeSettings("gpt-other", "high", "Rhyme."))
    async with open_thread(model=model, tools=[add]) as thread:
        await thread.update_settings(collaboration_mode=mode, summary="auto", service_tier="flex")
        await thread.run("Hi")
    [request] = server.requests
    expected = {
        **options,
        "model": "gpt-other",
        "service_tier": "flex",
        "seed": 7,
        "text": {"verbosity": "low"},
        "reasoning": {"effort": "high", "summary": "auto", "context": "all_turns"},
    }
    assert {name: request.json[name] for name in expected} == expected
    assert "include" not in request.json
    developer = [item for item in request.json["input"] if item["role"] == "developer"]
    assert developer == [{**user("Rhyme."), "role": "developer"}]
    assert request.headers["openai-project"] == "p1"


@pytest.mark.parametrize(
    "options",
    [
        {"max_retries": -1},
        {"idle_timeout": 0},
        {"extra_body": {"stream": False}},
        {"extra_body": {"seed": object()}},
    ],
)
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(InvalidRequest, match=r"max_retries|extra_body"):
        Responses("gpt-test", **options)


async def test_reasoning_a_call_and_its_result_are_replayed(serve):
    reasoning = {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [{"type": "summary_text", "text": "Add them."}],
        "encrypted_content": "opaque",
    }
    call = function_call("add", a=2, b=3)
    server = serve([done(**reasoning, content=None), call, completed()], says("5"))
    assert (await run_turn(Impatient(server.url), tools=[add])).text == "5"
    first, second = (request.json for request in server.requests)
    output = {"type": "function_call_output", "call_id": call["item"]["call_id"], "output": "5"}
    assert second["input"] == [*first["input"], reasoning, call["item"], output]
    assert second["tools"] == [
        {
            "type": "function",
            "name": "add",
            "description": "Add two numbers.",
            "parameters": add.spec.parameters,
            "strict": False,
        }
    ]


async def test_history_that_the_service_would_reject_is_mended(serve):
    def sealed(id):
        return Reasoning((), id, encrypted_content="opaque")

    history = [
        Message.of("user", "One", id="0199-made-up"),
        *(sealed("rs_dangling1"), sealed("rs_dangling2")),
        Message.of("user", "Two", id="msg_" + "x" * 61),
        *(sealed("rs_1"), Reasoning((), "rs_empty"), sealed("rs_2")),
        FunctionCall("call_1", "add", "{}", id="msg_wrong_kind"),
        FunctionCallOutput("call_1", "1"),
        Message.of("assistant", "Done", id="msg_1"),
        sealed("rs_dangling3"),
    ]
    server = serve(says("Hello"))
    await run_turn(Impatient(server.url), history=history)
    assert [(item["type"], item.get("id")) for item in server.requests[0].json["input"][:-1]] == [
        ("message", None),
        ("message", None),
        ("reasoning", "rs_1"),
        ("reasoning", "rs_2"),
        ("function_call", None),
        ("function_call_output", None),
        ("message", "msg_1"),
    ]


@pytest.mark.parametrize(("url", "is_sent"), [(None, False), ("http://127.0.0.1/v1", True)])
async def test_plain_reasoning_goes_to_any_server_but_openai(url, is_sent):
    bodies = []

    def answer(request):
        bodies.append(request.content)
        return httpx2.Response(200, content=frame(completed()))

    history = [Reasoning((), "rs_1", (ReasoningText("Hmm"),)), Message.of("assistant", "Yes")]
    async with httpx2.AsyncClient(transport=httpx2.MockTransport(answer)) as client:
        await run_turn(Impatient(url, api_key="sk-test", http_client=client), history=history)
    assert [b"Hmm" in body for body in bodies] == [is_sent]


async def test_images_are_sent_and_audio_is_named(serve):
    server = serve(says("A dot"))
    image = "data:image/png;base64,AAAA"
    content = [Text("What?"), Image(image), Audio("data:audio/wav;base64,AAAA")]
    await run_turn(Impatient(server.url), content)
    _, picture, sound = server.requests[0].json["input"][-1]["content"]
    assert picture == {"type": "input_image", "image_url": image, "detail": "auto"}
    assert "audio left out" in sound["text"]


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def nested(depth):
    return closed(a=nested(depth - 1)) if depth else STRING


STRING = {"type": "string"}
DEFINITIONS = {"$defs": {"Name": STRING}}


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (closed(default=STRING, b={"type": "array", "items": closed()}), True),
        (closed(a={"anyOf": [{"$ref": "#/$defs/Name"}, {"type": "null"}]}) | DEFINITIONS, True),
        (closed(a={"type": ["string", "null"], "format": "date"}), True),
        (nested(10), True),
        (nested(11), False),
        (closed(a=STRING) | {"required": []}, False),
        (closed(a=STRING) | {"additionalProperties": True}, False),
        (closed(a={"type": "array", "items": {"type": "object"}}), False),
        (closed(a={"type": "array"}), False),
        (closed(a={"$ref": "#/$defs/Name", "description": "Who"}) | DEFINITIONS, False),
        (closed(a={"$ref": "#/$defs/Open"}) | {"$defs": {"Open": {"type": "object"}}}, False),
        (closed(a={"allOf": [STRING]}), False),
        (closed(a=STRING | {"format": "uri"}), False),
        (closed(a={"type": "integer", "enum": list(range(1001))}), False),
        (closed(a=STRING | {"pattern": "^(?:a|b)+$", "enum": ["a b"]}), True),
        (closed(a=STRING | {"pattern": "^(?!-)"}), False),
        (closed(a=STRING | {"enum": ['5"']}), False),
        (closed(a=STRING | {"const": "a\nb"}), False),
        (closed(a=STRING, b={"$ref": "#/properties/a"}), False),
        (closed(a={}), False),
        (closed(a=True), False),
        (closed(a={"type": "object", "properties": 3}), False),
    ],
)
async def test_a_schema_is_strict_only_if_openai_can_enforce_it(serve, schema, strict):
    server = serve(says("{}"))
    request = TurnInputRequest(UserInput((Text("Hi"),)), start=TurnStartOptions(schema))
    await run_turn(Impatient(server.url), request)
    assert server.requests[0].json["text"] == {
        "format": {"type": "json_schema", "name": "output", "schema": schema, "strict": strict}
    }


async def test_an_engines_threads_and_models_share_one_connection(serve):
    server = serve(calls("add", a=1), says("2"), says("Hello"))
    async with open_engine(model=Impatient(server.url), tools=[add]) as engine:
        await (await engine.start_thread()).run("Add")
        await (await engine.start_thread(id="t" * 65, model=Impatient(server.url))).run("Hi")
    assert [request.connection for request in server.requests] == [0, 0, 0]
    assert len(server.requests[-1].json["prompt_cache_key"]) <= 64


async def test_the_hosts_client_is_used_and_left_open(serve):
    server = serve(says("Hello"))
    async with httpx2.AsyncClient(headers={"x-host": "yes"}) as client:
        await run_turn(Impatient(server.url, http_client=client))
        assert not client.is_closed
    assert server.requests[0].headers["x-host"] == "yes"


@pytest.mark.parametrize(
    ("model", "is_asked"),
    [("gpt-5.5", True), ("o3", True), ("gpt-4.1", False), ("ft:gpt-4o:x", False)],
)
async def test_only_a_model_that_may_reason_is_asked_for_its_reasoning(serve, model, is_asked):
    server = serve(says("Hello"))
    await run_turn(Responses(model, base_url=server.url))
    assert ("include" in server.requests[0].json) == is_asked
