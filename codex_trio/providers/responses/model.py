"""The `Responses` model."""

from collections.abc import Mapping
from typing import Literal

import httpx2

from ...ports import Completion, ModelOutput, ModelRequest
from ...protocol.errors import InvalidRequest
from ...protocol.tagged import JsonObject
from ..endpoint import Endpoint
from .history import encode_history
from .reply import ReplyReader
from .request import BodyWriter


class Responses:
    """A model behind OpenAI's Responses API, or any server that speaks it.

    It holds no connection of its own, so threads and engines can share one.

    Args:
        name: The model that a thread starts with.
        base_url: By default `OPENAI_BASE_URL`, and otherwise OpenAI's.
        api_key: By default `OPENAI_API_KEY`. With `""`, no key is sent.
        freeform_tools: Whether a tool with a grammar is sent as a custom tool rather than as a
            function. By default, only to OpenAI's own endpoint.
        extra_body: Merged into each request. A value of `None` removes that field.
        http_client: Used in place of the engine's pool, and never closed.
        max_retries: For each step of a turn.
        idle_timeout: Seconds without an event after which a stream counts as cut.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        max_output_tokens: int | None = None,
        tool_choice: str | JsonObject | None = None,
        parallel_tool_calls: bool | None = None,
        verbosity: Literal["low", "medium", "high"] | None = None,
        freeform_tools: bool | None = None,
        extra_body: JsonObject | None = None,
        extra_headers: Mapping[str, str] | None = None,
        http_client: httpx2.AsyncClient | None = None,
        max_retries: int = 5,
        connect_timeout: float = 3,
        idle_timeout: float = 300,
    ) -> None:
        if not name.strip():
            raise InvalidRequest("the model's name must not be blank")
        self._name = name
        self._freeform_tools = freeform_tools
        self._body = BodyWriter(
            temperature=temperature,
            top_p=top_p,
            max_output_tokens=max_output_tokens,
            tool_choice=tool_choice,
            parallel_tool_calls=parallel_tool_calls,
            verbosity=verbosity,
            extra_body=dict(extra_body or {}),
        )
        self._endpoint = Endpoint(
            "/responses",
            base_url=base_url,
            api_key=api_key,
            extra_headers=extra_headers or {},
            http_client=http_client,
            max_retries=max_retries,
            connect_timeout=connect_timeout,
            idle_timeout=idle_timeout,
        )

    def __repr__(self) -> str:
        return f"Responses({self._name!r})"

    @property
    def name(self) -> str:
        return self._name

    async def respond(self, request: ModelRequest, output: ModelOutput) -> Completion:
        """Make one attempt, or raise `ModelError`. Cancellation closes the connection."""
        is_openai = self._endpoint.is_openai
        freeform = is_openai if self._freeform_tools is None else self._freeform_tools
        history = encode_history(request, plain_reasoning=not is_openai, freeform=freeform)
        body = self._body.write(request, history, freeform=freeform)
        return await self._endpoint.post(request, body, ReplyReader(output).read)
