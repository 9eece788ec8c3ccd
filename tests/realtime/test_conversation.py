"""The six Ops, and a service that fails or stalls."""

import base64
import logging
import socket
import subprocess
import sys
from contextlib import suppress

import pytest
import trio
from websockets import ConnectionClosed

from codex_trio import InvalidRequest, LimitExceeded, RealtimeFailed, events, ops
from codex_trio.testing import pause, say

from .far_end import KEY, Call, far_end, open_call


def audio(samples=b"\1\0", rate=24000):
    frame = ops.AudioFrame(base64.b64encode(samples).decode(), rate, 1)
    return ops.RealtimeConversationAudio(frame)


async def test_what_is_sent_and_in_which_order(caplog):
    caplog.set_level(logging.DEBUG, "websockets.client")
    async with open_call() as call:
        peer = await call.start("text", model="a b", voice="ash", prompt="Be brief.")
        request = peer.connection.request
        assert request.path == "/v1/realtime?model=a+b"
        assert request.headers["authorization"] == f"Bearer {KEY}"
        assert request.headers["x-session-id"] == call.thread.id
        assert call.session["output_modalities"] == ["text"]
        assert call.session["instructions"] == "Be brief."
        assert call.session["audio"]["output"]["voice"] == "ash"

        await call.thread.submit(audio(b"\1\0\2\0"))
        for role in ("user", "developer", "assistant"):
            await call.thread.submit(ops.RealtimeConversationText("Hi", role))
        await call.thread.submit(ops.RealtimeConversationSpeech(" "))
        await call.thread.submit(ops.RealtimeConversationSpeech("Say it."))
        close = await call.thread.submit(ops.RealtimeConversationClose())
        assert (await peer.read())["audio"] == "AQACAA=="
        texts = [await peer.read_item() for _ in range(4)]
        assert texts == ["[USER] Hi", "Hi", "Hi", "[BACKEND] Say it."]
        assert (await peer.read())["type"] == "response.create"
        closed = await call.next(events.RealtimeConversationClosed)
        assert (closed.id, closed.msg.reason) == (close, "requested")
        await peer.connection.wait_closed()
        assert peer.connection.close_code == 1000
    assert KEY not in caplog.text


async def test_what_the_service_says_becomes_payloads():
    item = {"id": "i", "type": "message", "role": "user", "content": []}
    frame = {"data": "AAA=", "sample_rate": 24000, "num_channels": 1, "samples_per_channel": 1}
    hearing = "conversation.item.input_audio_transcription"
    cases = [
        ("response.created", {"response": {"id": "r"}}, "ResponseCreated", {"response_id": "r"}),
        ("response.output_audio.delta", {"delta": "AAA="}, "AudioOut", frame | {"item_id": None}),
        (f"{hearing}.delta", {"delta": "H"}, "InputTranscriptDelta", {"delta": "H"}),
        (f"{hearing}.delta", {"delta": None}, "InputTranscriptDelta", {"delta": ""}),
        (f"{hearing}.completed", {"transcript": "Hi"}, "InputTranscriptDone", {"text": "Hi"}),
        ("response.output_text.delta", {"delta": "Y"}, "OutputTranscriptDelta", {"delta": "Y"}),
        ("response.output_text.done", {"text": "Yo"}, "OutputTranscriptDone", {"text": "Yo"}),
        ("conversation.item.added", {"item": item}, "ConversationItemAdded", item),
        ("error", {"error": {"message": f"Not {KEY}\n!"}}, "Error", "Not [redacted] !"),
        ("conversation.item.done", {"item": item}, "ConversationItemDone", {"item_id": "i"}),
        ("response.done", {"response": {"id": "r"}}, "ResponseDone", {"response_id": "r"}),
    ]
    async with open_call() as call:
        peer = await call.start()
        for type, fields, name, content in cases:
            await peer.send("something.new", delta={"of": "another shape"})
            await peer.send(type, **fields)
            assert await call.payload(name) == content
        await peer.connection.aclose()
        assert await call.closing_reason() == "transport_closed"


async def test_failures_that_come_as_no_error_event_are_reported():
    quota = {"type": "failed", "error": {"type": "x", "code": "insufficient_quota"}}
    filtered = {"type": "incomplete", "reason": "content_filter"}
    async with open_call() as call:
        peer = await call.start()
        for details, cause in [(quota, "insufficient_quota"), (filtered, "content_filter")]:
            response = {"id": "r", "status": details["type"], "status_details": details}
            await peer.send("response.done", response=response)
            assert await call.payload("Error") == f"the response did not complete: {cause}"
            assert await call.payload("ResponseDone") == {"response_id": "r"}
        await peer.send("response.done", response={"id": "r", "status": "cancelled"})
        assert await call.payload("ResponseCancelled") == {"response_id": "r"}
        error = {"message": "Too noisy."}
        await peer.send("conversation.item.input_audio_transcription.failed", error=error)
        assert "not transcribed: Too noisy." in await call.payload("Error")


async def test_speech_over_playing_audio_cuts_it_where_it_was_heard():
    async with open_call() as call:
        peer = await call.start()
        await peer.send("response.output_audio.delta", item_id="i", delta="A" * 64_000 * 60)
        await peer.send("input_audio_buffer.speech_started", item_id="j")
        cut = await peer.read()
        assert (cut["type"], cut["item_id"]) == ("conversation.item.truncate", "i")
        assert 0 <= cut["audio_end_ms"] < 60_000


async def test_one_response_at_a_time():
    async with open_call() as call:
        peer = await call.start()
        await peer.send("response.created", response={"id": "r"})
        await call.payload("ResponseCreated")
        for text in "ab":
            await call.thread.perform(ops.RealtimeConversationSpeech(text))
            assert await peer.read_item() == f"[BACKEND] {text}"
        await peer.send("response.done", response={"id": "r"})
        assert (await peer.read())["type"] == "response.create"

        await peer.send("response.created", response={"id": "theirs"})
        await peer.send("error", error={"code": "conversation_already_has_active_response"})
        await peer.send("response.done", response={"id": "theirs"})
        request = await peer.read()
        await peer.send("error", error={"message": "No.", "event_id": request["event_id"]})
        await call.thread.perform(ops.RealtimeConversationSpeech("c"))
        assert await peer.read_item() == "[BACKEND] c"
        assert (await peer.read())["type"] == "response.create"


async def test_a_start_replaces_the_conversation_and_a_shutdown_ends_it():
    async with open_call() as call:
        first = await call.start()
        with pytest.raises(RealtimeFailed, match="'cove' is not one of alloy"):
            await call.thread.perform(ops.RealtimeConversationStart("audio", voice="cove"))
        await call.thread.perform(audio())
        assert (await first.read())["audio"]
        second = await call.start()
        await first.connection.wait_closed()
        await call.thread.shutdown()
        assert await call.closing_reason() == "requested"
        await second.connection.wait_closed()
        assert (first.connection.close_code, second.connection.close_code) == (1000, 1000)


async def test_ops_with_no_conversation():
    """MISC-9, MISC-11."""
    texts = ops.RealtimeConversationText("Hi"), ops.RealtimeConversationSpeech("Hi")
    async with open_call() as call:
        for op in (audio(), *texts):
            id = await call.thread.submit(op)
            error = await call.next(events.Error)
            assert (error.id, error.msg.codex_error_info.code) == (id, "bad_request")
        await call.thread.submit(ops.RealtimeConversationClose())
        assert await call.closing_reason() == "requested"
        await call.thread.submit(ops.RealtimeConversationListVoices())
        voices = (await call.next(events.RealtimeConversationListVoicesResponse)).msg.voices
        assert voices["defaultV2"] in voices["v2"]


@pytest.mark.parametrize(
    ("op", "problem"),
    [
        (audio(rate=16000), "24000 Hz mono PCM16, not 16000"),
        (ops.RealtimeConversationAudio(ops.AudioFrame('"é', 24000, 1)), "base64"),
        (audio(b"\1"), "whole samples"),
        (audio(bytes(2**20 + 2)), "at most 1,048,576 bytes"),
        (ops.RealtimeConversationText("x" * 2**20), "at most 1,048,576 bytes"),
    ],
    ids=["rate", "base64", "half a sample", "long audio", "long text"],
)
async def test_a_bad_op_fails_alone(op, problem):
    async with open_call() as call:
        peer = await call.start()
        with pytest.raises(InvalidRequest, match=problem):
            await call.thread.perform(op)
        await call.thread.perform(audio())
        assert (await peer.read())["audio"] == "AQA="


@pytest.mark.parametrize(
    ("sent", "problem"),
    [
        ("{", "cannot be read"),
        ("[]", "cannot be read"),
        (b'{"type": "response.output_text.delta", "delta": "\xff"}', "cannot be read"),
        ('{"type": "response.output_audio.delta", "delta": 5}', "cannot be read"),
        ('{"type": "conversation.item.added", "item": {"a": ' + "[" * 10**5, "cannot be read"),
        (" " * (4 * 2**20 + 1), "more than 4,194,304 bytes"),
        (None, "broke off"),
    ],
    ids=["broken", "no object", "not UTF-8", "wrong type", "deep", "oversized", "cut"],
)
async def test_a_bad_message_fails_only_its_conversation(sent, problem):
    async with open_call([held := [pause(), say("Done.")]]) as call:
        peer = await call.start()
        turn = await call.thread.start_or_steer("Work.")
        with trio.move_on_after(5), suppress(ConnectionClosed):
            await (peer.connection.stream.aclose() if sent is None else peer.connection.send(sent))
        assert problem in await call.payload("Error")
        assert await call.closing_reason() == "error"
        held[0].release()
        assert (await call.thread.wait(turn.turn_id)).text == "Done."
        await call.start()


def refusing(status, **headers):
    def respond(connection, request):
        response = connection.respond(status, f"Not with {KEY}.")
        response.headers.update(headers)
        return response

    return {"server": {"process_request": respond}}


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (refusing(401), "answered HTTP 401 Not with [redacted]."),
        (refusing(302, Location="/elsewhere"), "answered HTTP 302"),
        ({"realtime": {"base_url": "localhost:1"}}, "must be an http(s)://"),
        ({"realtime": {"api_key": "a\nb"}}, "the API key has a character"),
    ],
)
async def test_a_start_that_fails(options, problem):
    """MISC-10."""
    async with open_call(**options) as call:
        id = await call.thread.submit(ops.RealtimeConversationStart("audio"))
        error = await call.next(events.Error)
    assert (error.id, error.msg.codex_error_info.code) == (id, "other")
    assert problem in error.msg.message


@pytest.mark.parametrize("listens", [False, True])
async def test_a_server_that_refuses_or_never_answers(listens):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        realtime = {"base_url": f"wss://127.0.0.1:{server.getsockname()[1]}", "timeout": 0.1}
        async with open_call(realtime=realtime) as call:
            await call.thread.perform(ops.RealtimeConversationStart("audio"))
            assert "cannot be reached" in (await call.next(events.Error)).msg.message
            assert await call.closing_reason() == "error"


async def test_a_session_that_is_refused_ends():
    async with open_call() as call:
        call.id = await call.thread.submit(ops.RealtimeConversationStart("audio"))
        await (await call.peers.receive()).send("error", error={"message": "No such model."})
        assert "refused the session: No such model." in await call.payload("Error")
        assert await call.closing_reason() == "error"


async def test_a_stalled_socket_delays_neither_an_interrupt_nor_the_end():
    async with open_call([held := pause()], realtime={"timeout": 1000}) as call:
        await call.start()  # The peer reads no more.
        await call.thread.start_or_steer("Work.")
        await held.reached.wait()
        for _ in range(40):
            await call.thread.perform(audio(bytes(2**19)))
        assert "audio is being dropped" in (await call.next(events.Warning)).msg.message
        for _ in range(256):
            await call.thread.perform(ops.RealtimeConversationText("Hello?"))
        with pytest.raises(LimitExceeded):
            await call.thread.perform(ops.RealtimeConversationText("Hello?"))
        assert await call.thread.interrupt()
        await call.thread.shutdown()
        assert not [e async for e in call.stream if isinstance(e.msg, events.Warning)]


async def test_a_socket_that_stays_stalled_is_given_up():
    async with open_call(realtime={"timeout": 0.5}) as call:
        await call.start()
        for _ in range(16):
            await call.thread.submit(audio(bytes(2**20)))
        assert "took no data for 0.5 s" in await call.payload("Error")


async def test_frames_wait_for_the_connection_and_no_more_than_256():
    """MISC-11."""
    admit = trio.Event()

    async def hold(connection, request):
        await admit.wait()

    async with open_call(server={"process_request": hold}) as call:
        await call.thread.perform(ops.RealtimeConversationStart("audio"))
        frames = [number.to_bytes(2) for number in range(260)]
        for frame in frames:
            await call.thread.perform(audio(frame))
        admit.set()
        peer = await call.peers.receive()
        assert (await peer.read())["type"] == "session.update"
        assert base64.b64decode((await peer.read())["audio"]) == b"".join(frames[:256])


async def test_the_configuration_gives_it_the_providers_address_and_key(machine, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not for them")
    async with far_end() as (url, peers):
        own = "model_provider=own", f"model_providers.own.base_url={url}", "realtime.voice=ash"
        async with machine.open(*own) as opened:
            call = Call(opened.thread, opened.thread.events(), peers, None)
            peer = await call.start()
    assert "authorization" not in peer.connection.request.headers
    assert call.session["audio"]["output"]["voice"] == "ash"


WITHOUT_THE_EXTRA = """
import sys, trio
sys.modules["websockets"] = None
from codex_trio import RealtimeFailed, open_thread, ops
from codex_trio.services.realtime import Realtime
from codex_trio.testing import ScriptedModel

async def main():
    async with open_thread(model=ScriptedModel([]), services=[Realtime(base_url="-")]) as thread:
        await thread.perform(ops.RealtimeConversationListVoices())
        await thread.perform(ops.RealtimeConversationClose())
        try:
            await thread.perform(ops.RealtimeConversationStart("audio"))
        except RealtimeFailed as error:
            print(error)

trio.run(main)
"""


def test_a_missing_extra_gives_the_command_that_installs_it():
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA]
    assert "pip install '.[realtime]'" in subprocess.check_output(command, text=True)
