"""A Realtime service on a real loopback WebSocket, which the test plays by hand.

Each message that it reads is checked against the types of the official `openai` package.
"""

import json
import socket
from contextlib import asynccontextmanager
from functools import partial

import trio
from websockets.trio.server import serve

from codex_trio import events, open_thread, ops
from codex_trio.services.realtime import Realtime
from codex_trio.testing import ScriptedModel

from ..openai_types import assert_conforms

KEY = "sk-not-for-logs"


class Peer:
    def __init__(self, connection, message_type):
        self.connection, self._message_type = connection, message_type

    async def read(self):
        text = await self.connection.recv()
        assert isinstance(text, str)
        assert_conforms(message := json.loads(text), self._message_type)
        return message

    async def read_item(self):
        """The text of a message, or the id and output of a call."""
        item = (await self.read())["item"]
        return item["content"][0]["text"] if "role" in item else (item["call_id"], item["output"])

    async def send(self, type, **fields):
        await self.connection.send(json.dumps({"type": type, "event_id": "event_1", **fields}))

    async def call(self, call_id, name="background_agent", status="completed", **arguments):
        item = {"type": "function_call", "id": f"item_{call_id}", "call_id": call_id, "name": name}
        item |= {"status": status, "arguments": json.dumps(arguments)}
        await self.send("conversation.item.done", item=item)


@asynccontextmanager
async def far_end(**options):
    """Yields the base URL, and a channel with a `Peer` for each connection."""
    # Slow: on a busy machine it would use up the deadline of a client that had connected.
    from openai.types.realtime import RealtimeClientEventParam

    arrive, peers = trio.open_memory_channel(10)

    async def hold(connection):
        arrive.send_nowait(Peer(connection, RealtimeClientEventParam))
        await connection.wait_closed()

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    listeners[0].socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    options = {"listeners": listeners, "max_size": None, "max_queue": 1, **options}
    async with trio.open_nursery() as nursery:
        await nursery.start(partial(serve, hold, **options))
        yield f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}/v1", peers
        nursery.cancel_scope.cancel()


class Call:
    def __init__(self, thread, stream, peers, model):
        self.thread, self.stream, self.peers, self.model = thread, stream, peers, model

    async def start(self, modality="audio", **fields):
        self.id = await self.thread.submit(ops.RealtimeConversationStart(modality, **fields))
        peer = await self.peers.receive()
        self.session = (await peer.read())["session"]
        await peer.send("session.updated", session={**self.session, "id": "sess_1"})
        await self.payload("SessionUpdated")
        return peer

    async def next(self, kind):
        async for event in self.stream:
            if isinstance(event.msg, kind):
                return event
        raise AssertionError(f"the stream ended with no {kind}")

    async def payload(self, name):
        while (
            name not in (event := await self.next(events.RealtimeConversationRealtime)).msg.payload
        ):
            pass
        assert event.id == self.id
        return event.msg.payload[name]

    async def closing_reason(self):
        return (await self.next(events.RealtimeConversationClosed)).msg.reason


@asynccontextmanager
async def open_call(script=(), server=None, realtime=None, **options):
    model = ScriptedModel(script)
    async with far_end(**server or {}) as (url, peers):
        service = Realtime(**{"base_url": url, "api_key": KEY, **(realtime or {})})
        async with open_thread(model=model, services=[service], **options) as thread:
            with thread.events() as stream:
                yield Call(thread, stream, peers, model)
