"""Running the caller's `on_request` handler on each request of one turn."""

import contextvars
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import trio

from ..protocol import events
from ..protocol.answers import Answer, Deny
from ..protocol.errors import HandingOver, InternalAgentDied, RequestClosed
from .bus import ABOUT_REQUESTS
from .jobs import logger
from .subscriptions import Subscription

RequestHandler: TypeAlias = Callable[[Any], Answer | Awaitable[Answer]]
SendAnswer: TypeAlias = Callable[[events.Request, Answer], Awaitable[None]]


def decline(request: events.Request) -> Answer:
    return Deny("Nobody is there to answer.")


class Answerer(Subscription):
    """Ends with its turn. A handler runs in the caller's nursery, until its request closes."""

    _KINDS = (*ABOUT_REQUESTS, events.TerminalEvent)

    def __init__(
        self,
        turn_id: str,
        handler: RequestHandler | None,
        send: SendAnswer,
        nursery: trio.Nursery,
        max_lag: int,
        unsubscribe: Callable[[Subscription], None],
    ) -> None:
        super().__init__(max_lag, unsubscribe)
        self._turn_id = turn_id
        self._handler = handler
        self._send_answer = send
        self._nursery = nursery
        self._context = contextvars.copy_context()  # The caller's, not that of the task that asks.
        self._scopes: dict[str, trio.CancelScope] = {}

    def _take(self, event: events.Event) -> None:
        match event.msg:
            case events.Request(id=id) as request if self._handler is not None:
                self._scopes[id] = scope = trio.CancelScope()
                answer = partial(self._answer, self._handler, request, scope)
                self._context.run(lambda: self._nursery.start_soon(answer, name="handler"))
            case events.RequestAnswered(id) | events.RequestWithdrawn(id) if id in self._scopes:
                self._scopes.pop(id).cancel()
            case events.TerminalEvent():
                self._end()

    def _end(self) -> None:
        super()._end()
        while self._scopes:
            self._scopes.popitem()[1].cancel()

    async def _answer(
        self, handler: RequestHandler, request: events.Request, scope: trio.CancelScope
    ) -> None:
        with scope:
            await trio.lowlevel.checkpoint_if_cancelled()
            try:
                answer = handler(request)
                await self._send(request, await answer if inspect.isawaitable(answer) else answer)
            except* Exception:
                logger.exception("the handler of request %r failed, which means no", request.id)
                await self._send(request, Deny("The request could not be handled."))

    async def _send(self, request: events.Request, answer: Answer) -> None:
        with suppress(RequestClosed, HandingOver, InternalAgentDied):
            await self._send_answer(request, answer)
