"""One connection: reading it, giving each message to its thread in order, and stopping.

serve
├─ the engines          left last, which tears every thread down in order
├─ reader
├─ a lane for each thread that has messages waiting, and one for all other messages
├─ a relay for each loaded thread
└─ writer
"""

import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial

import trio

from .. import CodexError, Fatal, StoreError, ThreadLocked, ThreadNotFound, load_config, open_engine
from ..ports import ThreadStore
from ..stores import MemoryStore
from . import params
from .client import Client
from .lanes import Lanes
from .methods import METHODS
from .shown import CODEX_VERSION
from .threads import Home, Threads
from .wire import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    MIB,
    Json,
    Lines,
    Message,
    RequestId,
    RpcError,
    id_answered_by,
    parse,
)

logger = logging.getLogger("codex_trio")

#: More than stops notifications, so that a client that is behind can still interrupt.
MAX_UNSENT_BYTES = 16 * MIB
#: Reading pauses while the messages that wait weigh this much. Each weighs its size, and more.
MAX_WAITING_BYTES, BYTES_PER_MESSAGE = 64 * MIB, 16 * 1024
#: How long the last requests have to be answered and read, once the input has ended.
PARTING_SECONDS = 5
#: How long a thread that the client has left stays loaded, once it is at rest.
IDLE_SECONDS = 1


async def serve(
    receive: trio.abc.ReceiveStream,
    send: trio.abc.SendStream,
    *,
    store: ThreadStore,
    overrides: Sequence[str] = (),
) -> None:
    """Serve one client until it closes either stream. `overrides` are as for `load_config`.

    However this ends, every thread is torn down in order first. Raises `ConfigError` at the start.
    """
    config = await trio.to_thread.run_sync(partial(load_config, overrides=overrides))
    async with (
        _open_home(store) as lasting,
        _open_home(MemoryStore()) as ephemeral,
        trio.open_nursery() as nursery,
    ):
        threads = Threads(
            lasting=lasting,
            ephemeral=ephemeral,
            config=config,
            flags=overrides,
            client=(client := Client()),
            nursery=nursery,
        )

        async def read() -> None:
            await _Connection(threads, Lanes(nursery)).read(receive)
            nursery.cancel_scope.cancel()

        nursery.start_soon(read)
        await client.outbox.write_to(send)
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def _open_home(store: ThreadStore) -> AsyncIterator[Home]:
    async with open_engine(store=store, idle_timeout=IDLE_SECONDS) as engine:
        yield Home(engine, store)


class _Connection:
    def __init__(self, threads: Threads, lanes: Lanes) -> None:
        self._threads = threads
        self._lanes = lanes
        self._outbox = threads.client.outbox
        self._is_initialized = False

    async def read(self, stream: trio.abc.ReceiveStream) -> None:
        lines = Lines()
        with suppress(trio.BrokenResourceError):
            while data := await stream.receive_some():
                for line in lines.feed(bytes(data)):
                    self._take(line)
                    await self._lanes.room(MAX_WAITING_BYTES)
        for line in lines.feed(b"\n"):
            self._take(line)
        with trio.move_on_after(PARTING_SECONDS):
            await self._lanes.room(0)
            await self._outbox.room(0)

    def _take(self, line: bytes) -> None:
        weight, message = BYTES_PER_MESSAGE + len(line), Message()
        try:
            message = self._parse(line)
            if message.id is None:
                return  # No notification of a client's calls for anything.
            if message.method is None:
                self._take_answer(message.id, message, weight)
            else:
                self._take_request(message.id, message.method, message.params, weight)
        except RpcError as error:
            self._lanes.add(None, partial(self._refuse, message.id, error.body), weight)

    def _parse(self, line: bytes) -> Message:
        """An answer that cannot be read is still an answer, or its turn would wait for ever."""
        try:
            return parse(line)
        except RpcError as error:
            if (id := id_answered_by(line)) is not None:
                if asked := self._threads.client.unanswered.get(id):
                    asked[0].warn(f"The answer to request {id} is taken as a no: {error}")
                self._take_answer(id, Message(id, error=error.body), BYTES_PER_MESSAGE)
            raise

    def _take_answer(self, id: RequestId, message: Message, weight: int) -> None:
        if asked := self._threads.client.unanswered.pop(id, None):
            relay, request = asked

            async def answer() -> None:
                try:
                    await relay.answer(request, message)
                except Exception as error:
                    relay.warn(f"The answer to request {id} failed: {_as_rpc(error)}")

            self._lanes.add(relay.thread.id, answer, weight)

    def _take_request(self, id: RequestId, method: str, given: object, weight: int) -> None:
        if method == "initialize":
            result = self._initialize(params.read_params(given, params.Initialize))
            self._outbox.send({"id": id, "result": result})
            return
        if not self._is_initialized:
            raise RpcError(INVALID_REQUEST, "Not initialized: send `initialize` first")
        if method not in METHODS:
            raise RpcError(METHOD_NOT_FOUND, f"method not found: {method!r:.200}")
        cls, act = METHODS[method]
        parsed = params.read_params(given, cls)
        thread_id = getattr(parsed, "thread_id", None)
        respond = partial(self._respond, id, thread_id, partial(act, self._threads, parsed))
        self._lanes.add(thread_id, respond, weight)

    def _initialize(self, given: params.Initialize) -> Json:
        if self._is_initialized:
            raise RpcError(INVALID_REQUEST, "Already initialized")
        self._is_initialized = True
        if given.capabilities is not None:
            self._outbox.unwanted = given.capabilities.opt_out_notification_methods or ()
        return {
            "userAgent": f"codex-trio/{CODEX_VERSION}",
            "codexHome": str(self._threads.config.codex_home),
            "platformFamily": "unix",
            "platformOs": "macos" if sys.platform == "darwin" else sys.platform,
        }

    async def _respond(
        self, id: RequestId, thread_id: str | None, act: Callable[[], Awaitable[Json]]
    ) -> None:
        await self._outbox.room(MAX_UNSENT_BYTES)
        relay = self._threads.loaded.get(thread_id or "")
        with relay.holding() if relay else nullcontext():
            try:
                self._outbox.send({"id": id, "result": await act()})
            except Exception as error:
                self._outbox.send({"id": id, "error": _as_rpc(error).body})

    async def _refuse(self, id: RequestId | None, error: Json) -> None:
        await self._outbox.room(MAX_UNSENT_BYTES)
        self._outbox.send({"id": id, "error": error})


def _as_rpc(error: Exception) -> RpcError:
    match error:
        case RpcError():
            return error
        case ThreadNotFound() | ThreadLocked():
            return RpcError(INVALID_REQUEST, str(error))
        case StoreError() | Fatal():
            return RpcError(INTERNAL_ERROR, str(error))
        case CodexError():
            return RpcError(INVALID_REQUEST, str(error))
    logger.error("a request failed", exc_info=error)
    return RpcError(INTERNAL_ERROR, f"{type(error).__name__} in the server; stderr has more")
