"""The `ChatCompletions` model."""

from ...ports import Completion, ModelOutput, ModelRequest, ToolSpec
from ...protocol.tagged import JsonObject
from ..base import HttpModel
from ..body import cache_key, named_schema
from .history import encode_history
from .reply import ChunkReader


class ChatCompletions(HttpModel):
    """A model behind the Chat Completions API: Ollama, vLLM, llama.cpp and most hosted services.

    It takes the options of `HttpModel`.
    """

    _PATH = "/chat/completions"
    _HISTORY_FIELD = "messages"

    async def respond(self, request: ModelRequest, output: ModelOutput) -> Completion:
        """Make one attempt, or raise `ModelError`. Cancellation closes the connection."""
        is_openai = self._endpoint.is_openai
        history = encode_history(request, is_openai=is_openai)
        body = self._body.write(self._fields(request, is_openai), history)
        return await self._endpoint.post(request, body, ChunkReader(output))

    def _fields(self, request: ModelRequest, is_openai: bool) -> JsonObject:
        fields = {
            **self._common_fields(request, _as_function),
            "stream_options": {"include_usage": True},
            "reasoning_effort": request.settings.effort,
            "verbosity": self.verbosity,
        }
        if (schema := request.output_schema) is not None:
            fields["response_format"] = {"type": "json_schema", "json_schema": named_schema(schema)}
        # OpenAI's newer models refuse the old name of the limit; other servers miss the new one.
        if not is_openai:
            return {**fields, "max_tokens": self.max_output_tokens}
        key = cache_key(request.thread_id)
        return {**fields, "max_completion_tokens": self.max_output_tokens, "prompt_cache_key": key}


def _as_function(spec: ToolSpec) -> JsonObject:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return {"type": "function", "function": function}
