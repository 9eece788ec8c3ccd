"""Real turns against a real model. It is tiny: these prove the wiring, and not its skill."""

from functools import partial

import pytest
import trio

from codex_trio import events, open_thread, tool
from codex_trio.providers import ChatCompletions, Responses

STORY = "Write a very long story about a lighthouse keeper."


@pytest.fixture(params=[Responses, ChatCompletions])
def model(request, llama):
    print(f"\n\n[{request.param.__name__}]", end="")
    return partial(request.param, "smollm2", base_url=f"{llama.url}/v1", api_key="", temperature=0)


async def until(stream, kind):
    async for event in stream:
        if isinstance(event.msg, kind):
            return event.msg
    raise AssertionError(f"the stream ended with no {kind.__name__}")


def show(title, **facts):
    print(f" {title}")
    for name, fact in facts.items():
        print(f"  {name.replace('_', ' ')}: {fact!r}")


async def test_the_model_calls_a_tool_and_gets_its_result(llama, model):
    cities = []

    @tool
    async def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return "It is 17 degrees and foggy."

    prompt = "Use the get_weather tool to find the weather in Paris."
    async with open_thread(model=model(), tools=[get_weather], max_steps=2) as thread:
        result = await thread.run(prompt)
    last_prompt = llama.slot()["prompt"]

    show(
        "The model calls a tool and gets its result",
        user=prompt,
        tool_was_called_with=cities,
        end_of_the_next_prompt_on_the_server=last_prompt[-300:],
        answer=result.text,
    )
    assert cities == ["Paris"]
    assert "17 degrees and foggy" in last_prompt
    assert "17" in result.text


async def test_a_steer_reaches_the_next_request(llama, model):
    prompt, steer = "Describe the sea in two sentences.", "Now name the capital of France."
    async with open_thread(model=model(max_output_tokens=100)) as thread:
        with thread.events() as stream:
            started = await thread.start_or_steer(prompt)
            await until(stream, events.AgentMessageContentDelta)
            steered = await thread.start_or_steer(steer)
        result = await thread.wait(started.turn_id)
    last_prompt = llama.slot()["prompt"]

    show(
        "A steer reaches the next request",
        user=prompt,
        steer_after_the_first_delta=steer,
        reply_to_the_steer=steered,
        next_prompt_on_the_server=last_prompt,
        answer=result.text,
    )
    assert steered.turn_id == started.turn_id
    assert last_prompt.index(prompt) < last_prompt.index("assistant") < last_prompt.index(steer)
    assert "Paris" in result.text


async def test_an_interrupt_closes_the_connection(llama, model):
    endless = model(max_output_tokens=5000, extra_body={"ignore_eos": True})
    async with open_thread(model=endless) as thread:
        with thread.events() as stream:
            await thread.start_or_steer(STORY)
            text = [(await until(stream, events.AgentMessageContentDelta)).delta for _ in range(10)]
            before = await trio.to_thread.run_sync(llama.slot)
            await thread.interrupt()
            ending = await until(stream, events.TurnAborted)
        # The thread and its pool are still open, so only the interrupt can have stopped the server.
        with trio.fail_after(60):
            while (after := await trio.to_thread.run_sync(llama.slot))["is_processing"]:
                await trio.lowlevel.checkpoint()
    generated = after["next_token"][0]["n_decoded"]
    cancelled = f"cancel task, id_task = {before['id_task']}"
    logged = [line for line in llama.log.read_text().splitlines() if cancelled in line]

    show(
        "An interrupt closes the connection",
        streamed="".join(text),
        server_was_generating=before["is_processing"],
        turn_aborted=ending.reason,
        server_is_generating=after["is_processing"],
        tokens_generated_of_5000=generated,
        server_log=logged,
    )
    assert before["is_processing"]
    assert generated < 5000
    assert logged
