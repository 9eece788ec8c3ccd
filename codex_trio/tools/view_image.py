"""The `view_image` tool: show the model a picture from the disk."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from attrs import frozen
from msgspec import Meta

from ..policy import Access
from ..ports import PreparedCall, ToolContext, ToolSpec
from ..protocol.arguments import parse_arguments
from ..protocol.errors import InvalidRequest, ToolError
from ..protocol.events import ViewImageToolCall
from ..protocol.items import InputImage, ToolOutput
from ..protocol.media import IMAGES, data_url
from ..protocol.shapes import Shape
from .files import read_file, resolved
from .permissions import Permissions

MAX_IMAGE_BYTES = 16 * 2**20


@frozen
class _Arguments:
    path: Annotated[str, Meta(description="Absolute, or from the working directory.")]
    detail: Literal["auto", "low", "high", "original"] | None = None


_SHAPE = Shape(_Arguments)


class ViewImage:
    """The tool. The host does the reading, so `permissions` stands in for the sandbox."""

    spec = ToolSpec(
        "view_image",
        "Look at a PNG, JPEG, GIF or WebP file.",
        _SHAPE.schema,
        confined=True,
        parallel=True,
        idempotent=True,
    )

    def __init__(self, permissions: Permissions) -> None:
        self._permissions = permissions

    async def prepare(self, arguments: str, context: ToolContext[Any]) -> PreparedCall:
        call = parse_arguments(self.spec.name, _SHAPE, arguments)
        return PreparedCall(partial(self._run, call, context))

    async def _run(self, call: _Arguments, context: ToolContext[Any]) -> ToolOutput:
        access = await self._permissions.access(context)
        load = partial(_load, Path(context.settings.cwd, call.path), access)
        try:
            path, url = await context.run_blocking(load)
        except (OSError, ValueError, InvalidRequest) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise ToolError(f"Cannot view {call.path!r}: {reason}") from None
        context.emit(ViewImageToolCall(context.call_id, str(path)))
        return (InputImage(url, call.detail),)


def _load(path: Path, access: Access) -> tuple[Path, str]:
    path = resolved(path)
    if not access.can_read(path):
        raise ValueError("the sandbox hides this path")
    return path, data_url(read_file(path, MAX_IMAGE_BYTES).data, IMAGES, path.name)
