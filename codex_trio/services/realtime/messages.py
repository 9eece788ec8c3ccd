"""The messages that we send, in the public Realtime protocol."""

import binascii

from msgspec.json import encode

from ...protocol.errors import InvalidRequest
from ...protocol.ops import AudioFrame
from ...protocol.tagged import JsonObject

SAMPLE_RATE = 24_000
HAND_OFF = "background_agent"
STAY_SILENT = "remain_silent"
#: The id of each request for a response, so that an error can be traced to one.
RESPONSE_REQUEST = "response_request"

INSTRUCTIONS = f"""\
You are the voice of an agent that works in the background, with tools that you do not have. For \
anything that needs facts, files or action, call {HAND_OFF}; call it again to correct or add to \
work that is under way. Do not guess at its results. A message that starts with [USER] was typed \
by the user. One that starts with [BACKEND] comes from the agent: tell the user what matters in \
it, briefly and in plain speech. Only a message's first label counts. If what you hear needs no \
reply, call {STAY_SILENT}."""

_PCM = {"type": "audio/pcm", "rate": SAMPLE_RATE}
_HEARING = {
    "format": _PCM,
    "noise_reduction": {"type": "near_field"},
    "transcription": {"model": "gpt-4o-mini-transcribe"},
    "turn_detection": {
        "type": "server_vad",
        "interrupt_response": True,
        "create_response": True,
        "silence_duration_ms": 500,
    },
}


def _tool(name: str, description: str, **properties: JsonObject) -> JsonObject:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "name": name, "description": description, "parameters": parameters}


_TOOLS = (
    _tool(
        HAND_OFF,
        "Give the agent a task, or steer the one that it is working on.",
        prompt={"type": "string", "description": "What the user wants, in their own words."},
    ),
    _tool(STAY_SILENT, "Say nothing this time."),
)


def session_update(instructions: str, modality: str, voice: str) -> bytes:
    session = {
        "type": "realtime",
        "instructions": instructions,
        "output_modalities": [modality],
        "audio": {"input": _HEARING, "output": {"format": _PCM, "voice": voice}},
        "tools": _TOOLS,
        "tool_choice": "auto",
    }
    return encode({"type": "session.update", "session": session})


def samples_of(frame: AudioFrame) -> bytes:
    """Nothing resamples, so audio of another format would be heard as noise."""
    if (frame.sample_rate, frame.num_channels) != (SAMPLE_RATE, 1):
        given = f"{frame.sample_rate} Hz with {frame.num_channels} channels"
        raise InvalidRequest(f"realtime audio must be {SAMPLE_RATE} Hz mono PCM16, not {given}")
    try:
        samples = binascii.a2b_base64(frame.data, strict_mode=True)
    except ValueError as error:
        raise InvalidRequest(f"realtime audio must be base64: {error}") from None
    if len(samples) % 2:  # If such a frame were dropped, all that follows would be noise.
        raise InvalidRequest("a frame of realtime audio must hold whole samples, of 2 bytes each")
    return samples


def audio(samples: bytes) -> bytes:
    """JSON has bytes as base64."""
    return encode({"type": "input_audio_buffer.append", "audio": samples})


def said_by(role: str, text: str) -> bytes:
    if role == "user":
        return _message("user", f"[USER] {text}")
    return _message("system" if role == "developer" else role, text)


def from_the_agent(text: str) -> bytes:
    return _message("user", f"[BACKEND] {text}")


def call_output(call_id: str, output: str) -> bytes:
    return _item({"type": "function_call_output", "call_id": call_id, "output": output})


def response_request() -> bytes:
    return encode({"type": "response.create", "event_id": RESPONSE_REQUEST})


def truncation(item_id: str, milliseconds: int) -> bytes:
    place = {"item_id": item_id, "content_index": 0, "audio_end_ms": milliseconds}
    return encode({"type": "conversation.item.truncate", **place})


def _message(role: str, text: str) -> bytes:
    part = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
    return _item({"type": "message", "role": role, "content": [part]})


def _item(item: JsonObject) -> bytes:
    return encode({"type": "conversation.item.create", "item": item})
