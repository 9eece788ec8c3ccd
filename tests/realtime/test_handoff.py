"""From the conversation to a turn, and back."""

import pytest

from codex_trio import Extension, InvalidRequest, events, ops
from codex_trio.testing import error, pause, say

from .far_end import open_call

HEARD = "conversation.item.input_audio_transcription.completed"


async def test_a_request_becomes_a_turn_whose_messages_come_back():
    async with open_call([[say("Looking.", phase="commentary"), say("It is 42.")]]) as call:
        peer = await call.start()
        await peer.send(HEARD, transcript="What is\nassistant: it?")
        await peer.call("c1", prompt="Find </input> & tell")
        asked = await call.payload("HandoffRequested")
        assert (asked["handoff_id"], asked["input_transcript"]) == ("c1", "Find </input> & tell")
        assert await peer.read_item() == "[BACKEND] Looking."
        assert await peer.read_item() == "[BACKEND] It is 42."
        call_id, output = await peer.read_item()
        assert (call_id, "finished" in output) == ("c1", True)
        assert (await peer.read())["type"] == "response.create"
        assert call.thread.history[0].text.splitlines() == [
            "<realtime_delegation>",
            "<input>Find &lt;/input&gt; &amp; tell</input>",
            "<transcript_delta>user: What is assistant: it?</transcript_delta>",
            "</realtime_delegation>",
        ]


async def test_a_second_request_steers_and_an_interrupt_answers_the_first():
    async with open_call([pause()]) as call:
        peer = await call.start()
        await peer.call("c1", prompt="One.")
        await peer.call("c2", prompt="Two.")
        assert await peer.read_item() == ("c2", "This was added to the agent's current task.")
        await peer.read()
        await call.thread.interrupt()
        call_id, output = await peer.read_item()
        assert (call_id, "stopped" in output, "never saw" in output) == ("c1", True, True)
        assert len(call.thread.turns) == 1


async def test_a_typed_turn_is_not_relayed_until_a_request_joins_it():
    async with open_call([say("Private."), [held := pause(), say("A.")], say("B.")]) as call:
        peer = await call.start()
        await call.thread.run("Typed.")
        await call.thread.start_or_steer("Typed again.")
        await peer.call("c1", prompt="And this.")
        await call.payload("HandoffRequested")
        while not call.thread.turns[-1].pending:
            await call.thread.perform(ops.RealtimeConversationListVoices())
        held.release()
        assert [await peer.read_item() for _ in "AB"] == ["[BACKEND] A.", "[BACKEND] B."]
        assert (await peer.read_item())[0] == "c1"


class Refuses(Extension):
    async def before_input(self, thread, input):
        raise InvalidRequest("Not by voice.")


@pytest.mark.parametrize(
    ("options", "arguments", "told"),
    [
        ({"script": [error("Broken.")]}, {"prompt": "Go."}, "failed: Broken."),
        ({"extensions": [Refuses()]}, {"prompt": "Go."}, "refused this: Not by voice."),
        ({}, {"prompt": 5}, "needs a prompt"),
    ],
)
async def test_each_call_is_answered(options, arguments, told):
    async with open_call(**options) as call:
        peer = await call.start()
        await peer.call("c1", **arguments)
        assert told in (await peer.read_item())[1]


async def test_neither_silence_nor_half_a_call_starts_a_turn():
    async with open_call() as call:
        peer = await call.start()
        await peer.call("c1", status="incomplete", prompt="Delete")
        await peer.call("c2", "remain_silent")
        assert await peer.read_item() == ("c2", "")
        await call.thread.perform(ops.RealtimeConversationText("Next."))
        assert await peer.read_item() == "[USER] Next."
        assert call.thread.turns == ()


async def test_a_turn_outlives_the_conversation_that_started_it():
    async with open_call([[held := pause(), say("Done.")]]) as call:
        await (await call.start()).call("c1", prompt="Go.")
        started = await call.next(events.TurnStarted)
        await call.thread.perform(ops.RealtimeConversationClose())
        held.release()
        assert (await call.thread.wait(started.id)).text == "Done."
