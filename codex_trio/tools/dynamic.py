"""Tools that the client runs, by answering a request."""

import base64
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import trio
from attrs import frozen

from ..ports import PreparedCall, Tool, ToolContext, ToolSpec
from ..protocol.arguments import parse_arguments
from ..protocol.codec import to_data
from ..protocol.errors import InvalidRequest, ToolError
from ..protocol.events import DynamicToolCallRequest, DynamicToolCallResponse
from ..protocol.items import InputImage, InputText, Part, ToolOutput
from ..protocol.media import IMAGES, data_url
from ..protocol.shapes import Shape
from ..protocol.tagged import JsonObject


def dynamic_tool(name: str, description: str, parameters: JsonObject) -> Tool:
    """A tool whose calls reach the client as `DynamicToolCallRequest`.

    `parameters` is a JSON Schema for the model. The client must check the arguments itself.
    """
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"{name!r} is not a tool name: use up to 64 letters, digits, _ and -")
    if not isinstance(parameters, Mapping) or parameters.get("type") != "object":
        raise ValueError(f'the parameters of {name} must be a JSON Schema of "type": "object"')
    return _DynamicTool(ToolSpec(name, description, to_data(parameters)))


@frozen
class _DynamicTool:
    spec: ToolSpec

    async def prepare(self, arguments: str, context: ToolContext[Any]) -> PreparedCall:
        values = parse_arguments(self.spec.name, Shape(dict[str, Any]), arguments)
        return PreparedCall(partial(_run, DynamicToolCallRequest(self.spec.name, values), context))


async def _run(request: DynamicToolCallRequest, context: ToolContext[Any]) -> ToolOutput:
    response = partial(DynamicToolCallResponse, context.call_id, context.turn_id)
    try:
        result = await context.ask(request)
        parts = tuple(map(_part, result.content_items))
    except trio.Cancelled:
        context.emit(response((), False, "The call was cancelled before the client answered."))
        raise
    except (InvalidRequest, ValueError) as error:
        problem = f"The client's result cannot be used: {error}"
        context.emit(response((), False, problem))
        raise ToolError(problem) from None
    context.emit(response(result.content_items, result.success))
    text = "\n".join(part.text for part in parts if isinstance(part, InputText))
    if not result.success:
        raise ToolError(text or "The client declined the call, or failed to run it.")
    return parts if any(isinstance(part, InputImage) for part in parts) else text or "Done."


def _part(item: JsonObject) -> Part:
    match item:
        case {"type": "inputText", "text": str(text)}:
            return InputText(text)
        case {"type": "inputImage", "imageUrl": str(url)} if url.startswith("data:"):
            # Not a link: once that died, the provider would refuse every later request.
            data = base64.b64decode(url.partition(",")[2])
            return InputImage(data_url(data, IMAGES, "imageUrl"))
    raise ValueError("an item must be inputText with text, or inputImage with a data: imageUrl")
