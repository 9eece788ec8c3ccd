"""A chat service whose turns survive a reload of the page and a restart of the server."""

import argparse
import signal
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

import hypercorn.trio
import shop
import trio
from attrs import field, frozen
from attrs.validators import min_len
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from codex_trio import (
    Approve,
    CodexError,
    Deny,
    Engine,
    InvalidRequest,
    Lagged,
    NotSubmitted,
    RequestClosed,
    Thread,
    ThreadOptions,
    events,
    from_json,
    open_engine,
    to_json,
)
from codex_trio.providers import Responses
from codex_trio.stores import FileStore

SHOWN = (
    events.TurnStarted,
    events.TerminalEvent,
    events.ItemStarted,
    events.ItemCompleted,
    events.AgentMessageContentDelta,
    events.StreamError,
    events.ToolApprovalRequest,
    events.RequestAnswered,
    events.RequestWithdrawn,
)


@frozen
class Message:
    text: str = field(validator=min_len(1))
    client_id: str


@frozen
class Stop:
    turn_id: str


@frozen
class Answer:
    request_id: str
    approve: bool


async def follow(request: Request) -> Response:
    """The chat so far, and then what happens to it, as server-sent events."""
    thread: Thread = request["thread"]

    async def news() -> AsyncIterator[bytes]:
        with thread.events() as stream, suppress(Lagged):  # A page that lags connects again.
            yield b"event: snapshot\ndata: %b\n\n" % to_json(stream.snapshot)
            async for event in stream:
                if isinstance(event.msg, SHOWN):
                    yield b"data: %b\n\n" % to_json(event.msg)

    return StreamingResponse(news(), media_type="text/event-stream")


async def say(request: Request) -> Response:
    """Start a turn, or steer the running one. Sending a `client_id` again does no harm."""
    thread: Thread = request["thread"]
    message = from_json(await request.body(), Message)
    routed = await thread.start_or_steer(message.text, client_id=message.client_id)
    if isinstance(routed, NotSubmitted):
        return PlainTextResponse(f"the message was refused: {routed.reason}", 409)
    if not routed.saved:
        return PlainTextResponse("the message is not saved yet; send it again", 503)
    return Response(status_code=204)


async def stop(request: Request) -> Response:
    """The turn is named, so that a late click cannot stop the next one."""
    thread: Thread = request["thread"]
    await thread.interrupt(from_json(await request.body(), Stop).turn_id)
    return Response(status_code=204)


async def answer(request: Request) -> Response:
    thread: Thread = request["thread"]
    given = from_json(await request.body(), Answer)
    await thread.answer(given.request_id, Approve() if given.approve else Deny())
    return Response(status_code=204)


async def refuse(request: Request, error: Exception) -> Response:
    match error:
        case InvalidRequest():
            return PlainTextResponse(str(error), 400)
        case RequestClosed():
            return PlainTextResponse(str(error), 409)
    return PlainTextResponse(str(error), 503)


def with_thread(app: ASGIApp, engine: Engine, options: ThreadOptions) -> ASGIApp:
    """Hold a handle on the chat's thread, as `request["thread"]`, until the response ends."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        chat_id = str(scope["path_params"]["chat_id"])
        async with await engine.continue_thread(chat_id, **options) as thread:
            await app({**scope, "thread": thread}, receive, send)

    return wrapped


def same_origin_only(app: ASGIApp) -> ASGIApp:
    """Any site that the user visits can make their browser send requests to loopback."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        is_own = headers.get("origin") in (None, f"http://{headers.get('host')}")
        if is_own and headers.get("sec-fetch-site") in (None, "none", "same-origin"):
            await app(scope, receive, send)
        else:
            await PlainTextResponse("other origins are refused", 403)(scope, receive, send)

    return wrapped


def make_app(engine: Engine, options: ThreadOptions) -> Starlette:
    chat = Mount(
        "/chats/{chat_id:uuid}",
        routes=[
            Route("/events", follow),
            Route("/say", say, methods=["POST"]),
            Route("/stop", stop, methods=["POST"]),
            Route("/answer", answer, methods=["POST"]),
        ],
        middleware=[Middleware(with_thread, engine, options)],
    )
    return Starlette(
        routes=[chat, Mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"]),
            Middleware(same_origin_only),
        ],
        exception_handlers={CodexError: refuse},
        max_body_size=2**20,
    )


async def serve(port: int, data: Path, model: str | None) -> None:
    # These go to each thread: as the engine's defaults, they would lose to a chat's stored ones.
    options: ThreadOptions = {
        "model": Responses(model) if model else shop.scripted_model(),
        "instructions": shop.INSTRUCTIONS,
        "tools": [shop.refund],
        "context": data / "refunds.jsonl",
    }
    config = hypercorn.Config.from_mapping(bind=f"127.0.0.1:{port}")
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        # With `idle_timeout`, a turn goes on when its page has gone.
        async with open_engine(store=FileStore(data / "threads"), idle_timeout=60) as engine:

            async def hand_over() -> None:
                await anext(signals)
                await engine.suspend_all(drain=20)  # This also ends the streams of events.

            app = make_app(engine, options)
            await hypercorn.trio.serve(app, config, shutdown_trigger=hand_over)  # type: ignore[arg-type]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="on 127.0.0.1 (default: 8000)")
    parser.add_argument("--data", type=Path, default="chat-data", help="default: chat-data")
    parser.add_argument("--model", help="a real model, such as gpt-5.5 (default: a script)")
    arguments = parser.parse_args()
    trio.run(serve, arguments.port, arguments.data, arguments.model)
