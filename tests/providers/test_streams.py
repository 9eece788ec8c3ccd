"""What is made of the stream that comes back."""

import pytest
import trio
import trio.testing

from codex_trio import events, open_thread, tool
from codex_trio.protocol.items import FunctionCall, Message
from codex_trio.protocol.usage import Usage

from ..loopback import CUT, Gate, completed, delta, done, frame, function_call, message, says
from .turns import Impatient, run_turn

TEXT = "caf\u00e9\u2028\u0085\U0001f600\r\n"


@pytest.fixture
def notes():
    return []


@pytest.fixture
def note(notes):
    @tool
    async def note(text: str = "nothing") -> str:
        """Write a note."""
        notes.append(text)
        return "Noted."

    return note


def answers(outcome):
    messages = [item for item in outcome.history if isinstance(item, Message)]
    return [item.text for item in messages if item.role == "assistant"]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 7, 10_000])
async def test_any_framing_and_chunking_gives_the_same_text(serve, newline, size):
    body = b": hello\n\n" + b"".join(map(frame, says(TEXT, "!")))
    body = body.replace(b', "delta"', b',\ndata:"delta"').replace(b"\n", newline)
    server = serve([body[start : start + size] for start in range(0, len(body), size)])
    outcome = await run_turn(Impatient(server.url))
    assert outcome.streamed() == outcome.text == TEXT + "!"


async def test_usage_is_counted(serve):
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "output_tokens": 20,
        "output_tokens_details": {"reasoning_tokens": 15},
        "total_tokens": 120,
    }
    nulls = dict.fromkeys(usage) | {"input_tokens": 1, "output_tokens": 2}
    server = serve(
        [*message("One"), completed(usage=usage, end_turn=False)],
        [*message("Two"), completed(usage=None, end_turn=False, output=None, error=None)],
        [*message("Three"), completed(usage=nulls, end_turn=None)],
    )
    outcome = await run_turn(Impatient(server.url))
    assert outcome.text == "Three"
    assert outcome.turn.usage == Usage(101, 60, 30, 22, 15, 123)


async def test_reasoning_is_streamed_apart_from_the_answer(serve):
    def summary(index, text):
        part = {"type": "response.reasoning_summary_part.added", "summary_index": index}
        return [part, delta(text, "rs_1", "reasoning_summary_text")]

    reasoning = {"type": "reasoning", "id": "rs_1", "summary": None}
    added = {"type": "response.output_item.added", "item": reasoning}
    raw = delta("Hmm", None, "reasoning_text")
    server = serve([added, *summary(0, "A"), *summary(1, "B"), raw, done(**reasoning), *says("C")])
    outcome = await run_turn(Impatient(server.url))
    assert outcome.streamed(events.ReasoningContentDelta) == "A\n\nB"
    assert [(e.item_id, e.delta) for e in outcome.all(events.ReasoningRawContentDelta)] == [
        ("rs_1", "Hmm")
    ]
    assert outcome.streamed() == "C"


async def test_a_refusal_is_the_answer(serve):
    refusal = done(type="message", id="msg_0", content=[{"type": "refusal", "refusal": "No."}])
    server = serve([delta("No.", kind="refusal"), refusal, completed()])
    outcome = await run_turn(Impatient(server.url))
    assert outcome.streamed() == outcome.text == "No."


async def test_what_is_unknown_is_skipped(serve):
    noise = [
        {"type": "response.novel", "delta": {"not": "text"}},
        done(type="web_search_call", id="ws_1", content=7),
        b"data: {not json\n\ndata: \xff\n\ndata:\n\n",
        delta(None),
    ]
    server = serve([*noise, *says("Hello"), b"data: [DONE]\n\n"])
    assert (await run_turn(Impatient(server.url))).text == "Hello"
    assert len(server.requests) == 1


async def test_an_item_that_is_only_in_the_final_list_is_taken_once(serve, note, notes):
    first, second = function_call("note", text="a"), function_call("note", text="b")
    server = serve([first, completed(output=[first["item"], second["item"]])], says("Done"))
    await run_turn(Impatient(server.url), tools=[note])
    assert notes == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "noted"), [({"text": "a"}, ["a"]), (None, ["nothing"]), ('{"text": ', [])]
)
async def test_odd_arguments_still_get_an_output(serve, note, notes, arguments, noted):
    call = done(type="function_call", id="fc_1", name="note", arguments=arguments)
    server = serve([call, completed()], says("Done"))
    assert (await run_turn(Impatient(server.url), tools=[note])).text == "Done"
    assert notes == noted
    assert server.requests[1].json["input"][-1]["call_id"] == "fc_1"


@pytest.mark.parametrize(
    "steps",
    [
        [done(type="function_call", call_id="call_1", arguments="{}")],
        [done(type="function_call", call_id="call_1", name=["note"])],
        [{"type": "response.output_item.added", "item": {}}, b'data: {"type": "respo\n\n'],
    ],
)
async def test_an_unreadable_call_is_asked_for_again(serve, steps):
    server = serve([*steps, completed()], says("Hello"))
    assert (await run_turn(Impatient(server.url))).text == "Hello"


@pytest.mark.parametrize("ending", [[], [CUT], [frame(completed())[:-1]]])
async def test_a_cut_stream_is_retried_and_repeats_nothing(serve, note, notes, ending):
    server = serve([function_call("note", text="a"), delta("Hal", "msg_cut"), *ending], says("Hi"))
    outcome = await run_turn(Impatient(server.url), tools=[note])
    [retry] = outcome.all(events.StreamError)
    assert retry.codex_error_info.code == "response_stream_disconnected"
    assert retry.dropped_item_ids == ("msg_cut",)
    assert (answers(outcome), notes) == (["Hi"], ["a"])
    assert server.requests[1].json["input"][-1]["output"] == "Noted."


async def test_a_stream_that_is_always_cut_fails_the_turn(serve):
    server = serve(*[[delta("Hal"), CUT]] * 4)
    outcome = await run_turn(Impatient(server.url, max_retries=2))
    assert (outcome.code, len(server.requests)) == ("response_stream_disconnected", 3)
    assert answers(outcome) == []


async def test_only_events_keep_a_stream_from_stalling(serve, mock_clock):
    mock_clock.rate = 1
    gates = [Gate() for _ in range(4)]
    steps = [delta("a"), gates[0], delta("b"), gates[1], delta("c"), gates[2], b": ping\n\n"]
    server = serve([*steps, gates[3]])
    model = Impatient(server.url, idle_timeout=1000, max_retries=0)
    async with open_thread(model=model) as thread:
        with thread.events() as stream:
            await thread.start_or_steer("Hi")
            async for event in stream:
                if isinstance(event.msg, events.AgentMessageContentDelta):
                    mock_clock.jump(600)
                    gates["abc".index(event.msg.delta)].open()
                    if event.msg.delta == "c":
                        break
            await gates[3].reached.wait()
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(600)
            async for event in stream:
                if isinstance(event.msg, events.TurnComplete):
                    break
        await server.hung_up.wait()
    assert gates[2].is_open
    assert event.msg.error.codex_error_info.code == "response_stream_disconnected"
    assert "no event for 1000 s" in event.msg.error.message


@pytest.mark.parametrize("ending", [Gate(), CUT])
async def test_what_follows_the_completion_does_not_matter(serve, ending):
    server = serve([*says("Hello"), delta("More"), ending])
    outcome = await run_turn(Impatient(server.url))
    assert outcome.streamed() == outcome.text == "Hello"


async def test_a_response_that_hit_its_limit_is_final_and_runs_no_half_call(serve, note, notes):
    half = done(**function_call("note")["item"], status="incomplete")
    details = {"incomplete_details": {"reason": "max_output_tokens"}}
    server = serve([half, {"type": "response.incomplete", "response": details}])
    outcome = await run_turn(Impatient(server.url), tools=[note])
    assert "raise max_output_tokens" in outcome.message
    assert (notes, len(server.requests)) == ([], 1)
    assert not any(isinstance(item, FunctionCall) for item in outcome.history)


async def test_the_tokens_of_an_incomplete_response_are_counted(serve):
    usage = {"input_tokens": 7, "output_tokens": 100, "total_tokens": 107}
    server = serve([{"type": "response.incomplete", "response": {"usage": usage}}])
    outcome = await run_turn(Impatient(server.url))
    assert "incomplete" in outcome.message
    assert outcome.turn.usage == Usage(input_tokens=7, output_tokens=100, total_tokens=107)


async def test_an_endless_event_is_refused(serve):
    server = serve([b"data: ", *[b"x" * 2**20] * 17, Gate()])
    outcome = await run_turn(Impatient(server.url))
    assert "more than 16 MiB" in outcome.message
    await server.hung_up.wait()


async def test_an_interrupt_closes_the_connection(serve):
    gate = Gate()
    server = serve([delta("Hal"), gate], says("Hello"))
    async with open_thread(model=Impatient(server.url)) as thread:
        await thread.start_or_steer("Hi")
        await gate.reached.wait()
        await thread.interrupt()
        await server.hung_up.wait()
        assert (await thread.run("Again")).text == "Hello"


@pytest.mark.parametrize("moment", ["added", "done"])
async def test_endless_items_are_refused(serve, moment):
    event = {"type": f"response.output_item.{moment}", "item": {"type": "unknown"}}
    outcome = await run_turn(Impatient(serve([frame(event) * 10_001, Gate()]).url))
    assert "more than 10,000 items" in outcome.message


@pytest.mark.parametrize("count", [-1, 10**400])
async def test_what_cannot_be_a_count_of_tokens_is_not_counted(serve, count):
    usage = {"input_tokens": count, "output_tokens": 5, "total_tokens": count}
    outcome = await run_turn(Impatient(serve([*message("Hi"), completed(usage=usage)]).url))
    assert (outcome.turn.usage.input_tokens, outcome.turn.usage.total_tokens) == (0, 5)


async def test_a_name_that_the_model_made_up_goes_back_in_a_valid_form(serve):
    server = serve([function_call("tools.add"), completed()], says("Sorry."))
    await run_turn(Impatient(server.url))
    assert server.requests[1].json["input"][1]["name"] == "tools_add"
