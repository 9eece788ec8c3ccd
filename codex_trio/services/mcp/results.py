"""What the model gets of a server's reply."""

import base64
from contextlib import suppress
from typing import Any

from ...protocol.errors import InvalidRequest, ToolError
from ...protocol.items import InputImage, InputText, ToolOutput
from ...protocol.media import IMAGES, data_url
from ...protocol.shapes import dump


def output_of_call(result: dict[str, Any], seconds: float) -> ToolOutput:
    """Raises `ToolError` if the server says that the tool failed."""
    texts: list[str] = []
    images: list[InputImage] = []
    structured = result.get("structuredContent")
    # The text should repeat it. Links and resources are never in it.
    replaces_text = structured not in (None, {}) and not result.get("isError")
    for block in result["content"]:
        if block["type"] != "text":
            _add(block.get("resource", block), texts, images)
        elif not replaces_text:
            texts.append(block["text"])
    if replaces_text or (structured is not None and not texts):
        texts.insert(0, dump(structured))
    if result.get("isError"):
        raise ToolError("The tool failed: " + ("\n".join(texts) or "no reason was given"))
    return _output([f"Wall time: {seconds:.4f} seconds", "Output:", *texts], images)


def output_of_resource(result: dict[str, Any]) -> ToolOutput:
    texts: list[str] = []
    images: list[InputImage] = []
    for content in result["contents"]:
        _add(content, texts, images)
    return _output(texts or ["The resource is empty."], images)


def _add(block: dict[str, Any], texts: list[str], images: list[InputImage]) -> None:
    """A provider would refuse the whole history over one bad image, so its bytes are checked."""
    described = {key: block[key] for key in block if key not in ("data", "blob", "_meta")}
    if isinstance(encoded := block.get("data", block.get("blob")), str):
        with suppress(ValueError, InvalidRequest):
            images.append(InputImage(data_url(base64.b64decode(encoded), IMAGES, "")))
            return
        described["omitted"] = "binary data that is not a PNG, JPEG, GIF or WebP image"
    texts.append(dump(described))


def _output(texts: list[str], images: list[InputImage]) -> ToolOutput:
    text = "\n".join(texts)
    return (InputText(text), *images) if images else text
