"""The `Responses` model."""

from dataclasses import dataclass

from ...ports import Completion, ModelOutput, ModelRequest, ToolSpec
from ...protocol.codec import to_data
from ...protocol.tagged import JsonObject
from ..base import HttpModel
from ..body import cache_key, named_schema, present
from .history import encode_history
from .reply import ReplyReader

#: OpenAI has refused requests that ask these for encrypted reasoning.
_NEVER_REASON = ("gpt-3", "gpt-4", "chatgpt-4")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Responses(HttpModel):
    """A model behind OpenAI's Responses API, or any server that speaks it.

    It takes the options of `HttpModel`. `freeform_tools` says whether a tool with a grammar is sent
    as a custom tool rather than as a function: by default, only to OpenAI's own endpoint.
    """

    freeform_tools: bool | None = None

    _PATH = "/responses"
    _HISTORY_FIELD = "input"

    async def respond(self, request: ModelRequest, output: ModelOutput) -> Completion:
        """Make one attempt, or raise `ModelError`. Cancellation closes the connection."""
        is_openai = self._endpoint.is_openai
        freeform = is_openai if self.freeform_tools is None else self.freeform_tools
        history = encode_history(request, plain_reasoning=not is_openai, freeform=freeform)
        body = self._body.write(self._fields(request, freeform), history)
        return await self._endpoint.post(request, body, ReplyReader(output))

    def _fields(self, request: ModelRequest, freeform: bool) -> JsonObject:
        settings, schema = request.settings, request.output_schema
        may_reason = not settings.model.removeprefix("ft:").startswith(_NEVER_REASON)
        summary = None if settings.summary == "none" else settings.summary
        form = None if schema is None else {"type": "json_schema", **named_schema(schema)}
        return {
            **self._common_fields(request, _as_custom_tool if freeform else _as_function),
            "instructions": to_data(request.instructions) or None,
            "store": False,
            "include": ["reasoning.encrypted_content"] if may_reason else None,
            "prompt_cache_key": cache_key(request.thread_id),
            "reasoning": present(effort=settings.effort, summary=summary),
            "text": present(verbosity=self.verbosity, format=form),
            "client_metadata": dict(request.client_metadata or {}) or None,
            "max_output_tokens": self.max_output_tokens,
        }


def _as_function(spec: ToolSpec) -> JsonObject:
    # If it were strict, the service would make every parameter required.
    form = {"type": "function", "parameters": spec.parameters, "strict": False}
    return {"name": spec.name, "description": spec.description, **form}


def _as_custom_tool(spec: ToolSpec) -> JsonObject:
    if spec.grammar is None:
        return _as_function(spec)
    grammar = {"type": "grammar", "syntax": "lark", "definition": spec.grammar}
    return {"name": spec.name, "description": spec.description, "type": "custom", "format": grammar}
