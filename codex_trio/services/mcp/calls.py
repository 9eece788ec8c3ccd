"""The calls that a server is working on: their clocks, and the questions that it asks."""

import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import trio
from attrs import define, field

from ...ports import ThreadContext, ToolContext
from ...protocol.answers import Elicited
from ...protocol.errors import RequestClosed
from ...protocol.events import ElicitationRequest
from ...protocol.settings import Granular, Settings
from ...protocol.tagged import JsonObject
from .approval import is_unattended
from .faults import ServerError

MAX_OPEN_QUESTIONS = 16


@define(eq=False)
class _Call:
    context: ToolContext[Any]
    clock: trio.CancelScope
    #: What the clock had left when it was stopped.
    seconds_left: float = 0
    pauses: int = 0
    questions: list[trio.CancelScope] = field(factory=list)

    def pause(self) -> None:
        if not self.pauses:
            self.seconds_left = self.clock.deadline - trio.current_time()
            self.clock.deadline = math.inf
        self.pauses += 1

    def resume(self) -> None:
        self.pauses -= 1
        if not self.pauses:
            self.clock.deadline = trio.current_time() + self.seconds_left


class Calls:
    def __init__(self, server_name: str, thread: ThreadContext) -> None:
        self._server_name = server_name
        self._thread = thread
        self._open: list[_Call] = []
        self._open_questions = 0

    def __bool__(self) -> bool:
        return bool(self._open)

    @contextmanager
    def running(self, context: ToolContext[Any], timeout: float) -> Iterator[None]:
        """`timeout` does not count the time that a person takes to answer the server."""
        with trio.move_on_after(timeout) as clock:
            self._open.append(call := _Call(context, clock))
            try:
                yield
            finally:
                self._open.remove(call)
                for question in call.questions:
                    question.cancel()
        if clock.cancelled_caught:
            raise ServerError(f"no answer in {timeout:g} seconds. It may have taken effect")

    async def elicit(self, question: JsonObject) -> Elicited:
        if answer := _answer_by_policy(question, self._thread.turn_settings):
            return answer
        if self._open_questions >= MAX_OPEN_QUESTIONS:
            return Elicited("cancel")
        suspects = list(self._open)
        self._open_questions += 1
        for call in suspects:
            call.pause()
        try:
            return await self._ask(question, suspects)
        finally:
            self._open_questions -= 1
            for call in suspects:
                call.resume()

    async def _ask(self, question: JsonObject, suspects: list[_Call]) -> Elicited:
        """The protocol does not say which call asks, so the question lasts while any may have."""
        if not suspects:
            return await self._thread.ask(self._request(question))
        for call in suspects:
            if call in self._open:
                with trio.CancelScope() as scope, suppress(RequestClosed):
                    call.questions.append(scope)
                    return await call.context.ask(self._request(question))
        return Elicited("cancel")

    def _request(self, question: JsonObject) -> ElicitationRequest:
        """Its id is unique across sub-agents and restarts, so that no late answer fits it."""
        id = f"codex-mcp-elicitation-{uuid.uuid4().hex}"
        return ElicitationRequest(self._server_name, id, question)


def _answer_by_policy(question: JsonObject, settings: Settings) -> Elicited | None:
    policy = settings.approval_policy
    if policy.mcp_elicitations if isinstance(policy, Granular) else policy != "never":
        return None
    match question:
        case {"requested_schema": dict(form)} if not form.get("properties"):
            if is_unattended(settings):
                return Elicited("accept", {})
    return Elicited("decline")
