"""`ChatCompletions`, against a real socket and the types of the official package."""

import json
import subprocess
import sys

import httpx2
import pytest
from attrs import frozen

from codex_trio import events, inputs, items, open_thread, tool
from codex_trio.providers import ChatCompletions
from codex_trio.tools import coding_tools

from ..loopback import CUT, DONE, Gate, Status, chats, chunk, error, finished, frame
from ..openai_types import assert_conforms
from .turns import run_turn

PICTURE = "data:image/png;base64,AAAA"


@tool(parallel=True)
async def add(a: int = 0, b: int = 0) -> int:
    """Add."""
    return a + b


def model(server, **options):
    return ChatCompletions("local", base_url=server.url, **options)


def piece(index, id=None, **function):
    return chunk(tool_calls=[{"index": index, "id": id, "function": function}])


def checked(body):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    assert_conforms(body, CompletionCreateParamsStreaming)
    return body


async def messages_for(serve, *history):
    server = serve(chats("Hi."))
    await run_turn(model(server), "Go on.", history=history)
    return checked(server.requests[0].json)["messages"][:-1]


async def test_text_streams_and_usage_is_counted(serve):
    details = {
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    server = serve([chunk(content='"Hé\u2028'), chunk(content="y"), *finished(**details)])
    outcome = await run_turn(model(server, max_output_tokens=9), instructions="Be brief.")
    assert outcome.text == outcome.streamed() == '"Hé\u2028y'
    usage = outcome.turn.usage
    assert (usage.input_tokens, usage.cached_input_tokens) == (10, 4)
    assert (usage.output_tokens, usage.reasoning_output_tokens, usage.total_tokens) == (5, 2, 15)
    assert server.requests[0].path == "/v1/chat/completions"
    assert checked(server.requests[0].json) == {
        "model": "local",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 9,
    }


INTERLEAVED = [
    chunk(role="assistant", content="Adding."),
    piece(0, "one", name="add", arguments=""),
    piece(1, "two", name="ad", arguments='{"a"'),
    piece(0, arguments='{"a": 1}'),
    piece(1, name="d", arguments=": 2}"),
]


async def test_a_step_is_read_as_the_official_client_reads_it(serve):
    from openai.lib.streaming.chat import ChatCompletionStreamState
    from openai.types.chat import ChatCompletionChunk

    steps = [*INTERLEAVED, *finished("tool_calls")]
    official = ChatCompletionStreamState()
    for step in steps[:-1]:
        official.handle_chunk(ChatCompletionChunk.model_validate(step))
    expected = official.current_completion_snapshot.choices[0].message

    server = serve(steps, chats("Done."))
    assert (await run_turn(model(server), tools=[add])).text == "Done."
    _, ours, *outputs = checked(server.requests[1].json)["messages"]
    assert ours["content"] == expected.content
    assert [(call["id"], call["function"]) for call in ours["tool_calls"]] == [
        (call.id, {"name": call.function.name, "arguments": call.function.arguments})
        for call in expected.tool_calls
    ]
    assert [(out["tool_call_id"], out["content"]) for out in outputs] == [
        ("one", "1"),
        ("two", "2"),
    ]


@pytest.mark.parametrize(
    "pieces",
    [
        [piece(i, f"c{a}", name="add", arguments=f'{{"a": {a}}}') for i, a in [(0, 1), (0, 2)]],
        [piece(None, f"c{a}", name="add", arguments={"a": a}) for a in (1, 2)],
        [piece(a, name="add", arguments=f'{{"a": {a}}}') for a in (1, 2)],
        [piece(a, "c", name="add", arguments=s) for a in (1, 2) for s in ('{"a":', f"{a}}}")],
        [piece(0, "", name="add", arguments=f'{{"a": {a}}}') for a in (1, 2)],
        [piece(0, name="add", arguments=s) for a in (1, 2) for s in ('{"a":', f"{a}}}")],
    ],
    ids=[
        "one index",
        "no index, and objects",
        "no ids",
        "repeated names and ids",
        "one index, and no ids",
        "one index, no ids, and repeated names",
    ],
)
async def test_the_ways_in_which_servers_send_calls(serve, pieces):
    server = serve([*pieces, *finished("stop")], chats("Done."))
    await run_turn(model(server), tools=[add])
    _, step, *outputs = checked(server.requests[1].json)["messages"]
    assert [output["content"] for output in outputs] == ["1", "2"]
    ids = [call["id"] for call in step["tool_calls"]]
    assert ids == [output["tool_call_id"] for output in outputs]
    assert len(set(ids)) == 2


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_reasoning_goes_back_in_the_field_that_it_came_in(serve, field):
    thoughts = [chunk(**{field: "Hm, "}), chunk(**{field: "add."})]
    server = serve([*thoughts, piece(0, "c", name="add"), *finished()], chats("0."))
    outcome = await run_turn(model(server), tools=[add])
    assert outcome.streamed(events.ReasoningRawContentDelta) == "Hm, add."
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    step = {"role": "assistant", "content": None, field: "Hm, add.", "tool_calls": [call]}
    assert server.requests[1].json["messages"][1] == step


@pytest.mark.parametrize(
    "thought",
    [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "thinking", "thinking": "Hm."},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
    ],
)
async def test_content_may_be_a_list_of_blocks(serve, thought):
    blocks = [thought, {"type": "reference", "reference_ids": [1]}, {"type": "text", "text": "Ad"}]
    steps = [chunk(content=[]), chunk(content=blocks), chunk(content="ding.")]
    server = serve([*steps, piece(0, "c", name="add"), *finished()], chats("0."))
    outcome = await run_turn(model(server), tools=[add])
    assert outcome.streamed(events.ReasoningRawContentDelta) == "Hm."
    step = checked(server.requests[1].json)["messages"][1]
    assert (step["content"], set(step)) == ("Adding.", {"role", "content", "tool_calls"})


async def test_a_name_that_the_model_made_up_goes_back_in_a_valid_form(serve):
    server = serve([piece(0, "c", name="tools.add"), *finished()], chats("Sorry."))
    await run_turn(model(server), tools=[add])
    [call] = server.requests[1].json["messages"][1]["tool_calls"]
    assert call["function"]["name"] == "tools_add"


async def test_endless_calls_are_refused(serve):
    calls = [{"index": index} for index in range(10_001)]
    outcome = await run_turn(model(serve([chunk(tool_calls=calls), Gate()])))
    assert "more than 10,000 items" in outcome.message


async def test_a_history_from_the_other_provider(serve):
    messages = await messages_for(
        serve,
        items.Message.of("developer", "First."),
        items.Message.of("developer", "Second."),
        items.Message("user", (items.InputImage(PICTURE), items.InputAudio("data:audio/wav,"))),
        items.Reasoning((), "rs_1", (items.ReasoningText("Theirs."),), "sealed"),
        items.Message.of("assistant", "One."),
        items.CustomToolCall("a", "apply_patch", "*** Begin Patch"),
        items.Message.of("assistant", "Two."),
        items.FunctionCall("b", "add", '{"a": '),
        items.CustomToolCallOutput("a", (items.InputText("A\nB"), items.InputImage(PICTURE))),
        items.FunctionCallOutput("b", "Invalid."),
        items.Message.of("developer", "Later."),
        items.Reasoning((), "reasoning-1", (items.ReasoningText("Interrupted."),)),
    )
    roles = ["system", "user", "assistant", "tool", "tool", "user", "user"]
    assert [message["role"] for message in messages] == roles
    system, user, step, output, _, pictures, later = messages
    image = {"type": "image_url", "image_url": {"url": PICTURE}}
    assert system["content"] == "First.\n\nSecond."
    assert user["content"] == [image, {"type": "text", "text": "[audio left out]"}]
    assert step["content"] == "One.\n\nTwo."
    arguments = [json.loads(call["function"]["arguments"]) for call in step["tool_calls"]]
    assert arguments == [{"input": "*** Begin Patch"}, {"input": '{"a": '}]
    assert output["content"].startswith("A\nB\n")
    assert pictures["content"][1:] == [image]
    assert later["content"] == "Later."


async def test_a_tool_with_a_grammar_is_a_function(serve, tmp_path):
    patch = "*** Begin Patch\n*** Add File: a.txt\n+hello\n*** End Patch"
    call = piece(0, "c", name="apply_patch", arguments=json.dumps({"input": patch}))
    server = serve([call, *finished("tool_calls")], chats("Done."))
    await run_turn(model(server), tools=coding_tools(), cwd=tmp_path, sandbox="workspace-write")
    assert (tmp_path / "a.txt").read_text() == "hello\n"
    checked(server.requests[1].json)


async def test_what_openai_itself_is_sent():
    @frozen
    class Answer:
        number: int

    bodies = []

    def answer(request):
        bodies.append(json.loads(request.content))
        steps = chats('{"number": 3}')
        return httpx2.Response(200, content=b"".join(map(frame, steps[:-1])) + DONE)

    history = [items.Message.of("user", "Hi."), items.Message.of("developer", "Later.")]
    options = {"max_output_tokens": 9, "verbosity": "low", "top_p": 0.5, "tool_choice": "auto"}
    async with httpx2.AsyncClient(transport=httpx2.MockTransport(answer)) as client:
        openai = ChatCompletions("gpt-test", api_key="key", http_client=client, **options)
        async with open_thread(model=openai, history=history, effort="low", tools=[add]) as thread:
            result = await thread.run([inputs.Text("Count."), inputs.Image(PICTURE)], output=Answer)
    body = checked(bodies[0])
    assert result.output == Answer(3)
    assert body["response_format"]["json_schema"]["schema"]["required"] == ["number"]
    assert (body["max_completion_tokens"], body["reasoning_effort"]) == (9, "low")
    assert body["prompt_cache_key"] == thread.id
    assert body["messages"][1] == {"role": "developer", "content": "Later."}


@pytest.mark.parametrize(
    "ending",
    [
        [],
        [CUT],
        [DONE],
        [chunk("abort"), DONE],
        [b"data: {oops\n\n", *finished()],
        [{"error": {"message": "The engine died."}}],
        [piece(1, "nameless"), *finished()],
    ],
    ids=["closed", "cut", "no finish reason", "aborted", "unreadable", "error", "no name"],
)
async def test_a_broken_answer_is_dropped_and_its_calls_do_not_run(serve, ending):
    server = serve([chunk(content="Half"), piece(0, "c", name="add"), *ending], chats("Whole."))
    outcome = await run_turn(model(server), tools=[add])
    assert [item.text for item in outcome.history] == ["Hi", "Whole."]
    [retry] = outcome.all(events.StreamError)
    assert retry.dropped_item_ids == (outcome.all(events.AgentMessageContentDelta)[0].item_id,)


@pytest.mark.parametrize("cut", [1, 3, 20])
async def test_a_byte_order_mark_costs_no_text(serve, cut):
    first = b"\xef\xbb\xbf" + frame(chunk(content="Not "))
    server = serve([first[:cut], first[cut:], chunk(content="safe."), *finished()])
    assert (await run_turn(model(server))).text == "Not safe."


async def test_a_server_may_leave_out_the_last_marker(serve):
    server = serve([b"data:\n\n", *chats("Hi.")[:-1]])
    assert (await run_turn(model(server, max_retries=0))).text == "Hi."


@pytest.mark.parametrize(
    ("reply", "code", "said"),
    [
        ([piece(0, "c", name="add"), *finished("length")], "other", "raise max_output_tokens="),
        (finished("content_filter"), "other", "content_filter"),
        ([piece(0, "c", name="add", arguments="x" * 2**20)] * 17, "other", "16 MiB of tool calls"),
        (Status(400, error("The maximum context length is 9.")), "context_window_exceeded", "fit"),
        ([{"object": "error", "message": "No.", "code": 400}], "bad_request", "No."),
    ],
)
async def test_failures_that_are_final(serve, reply, code, said):
    server = serve(reply)
    outcome = await run_turn(model(server), tools=[add])
    assert (outcome.code, len(server.requests), len(outcome.history)) == (code, 1, 1)
    assert said in outcome.message


async def test_an_interrupt_closes_the_connection(serve):
    server = serve([chunk(content="Once"), gate := Gate()])
    async with open_thread(model=model(server)) as thread:
        await thread.start_or_steer("A story.")
        await gate.reached.wait()
        assert await thread.interrupt()
        await server.hung_up.wait()


PREWARMING = """
import sys, trio
from codex_trio import open_thread, providers

class Watched(getattr(providers, sys.argv[1])):
    async def prewarm(self, resources):
        await super().prewarm(resources)
        warm.set()

async def main():
    async with open_thread(model=Watched("any", base_url=sys.argv[2])):
        await warm.wait()

warm = trio.Event()
assert "pycurl" not in sys.modules
trio.run(main)
assert "pycurl" in sys.modules
"""


@pytest.mark.parametrize("provider", ["Responses", "ChatCompletions"])
def test_a_prewarm_builds_the_client_and_opens_no_socket(serve, provider):
    server = serve()
    command = [sys.executable, "-W", "error", "-c", PREWARMING, provider, server.url]
    subprocess.run(command, check=True)
    assert server.sockets == []


async def test_a_prewarm_leaves_a_mistake_for_the_first_request_to_report():
    outcome = await run_turn(ChatCompletions("any", base_url="not an address"))
    assert (outcome.code, outcome.all(events.Warning)) == ("bad_request", [])
