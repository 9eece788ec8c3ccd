"""The `request_permissions` tool: ask the user to widen the sandbox."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from attrs import evolve, frozen
from msgspec import Meta

from ..policy import is_planning
from ..ports import PreparedCall, ToolContext, ToolSpec
from ..protocol import answers, events
from ..protocol.errors import ToolError
from ..protocol.shapes import Shape, dump
from .files import resolved
from .grants import GRANTS, Granted
from .permissions import Permissions

MAX_PATHS = 64

_DESCRIPTION = (
    "Ask the user to let your later commands and patches use the network, or read or write more "
    "paths, while they stay in the sandbox. Ask for the least that you need. The result says what "
    "was granted, and whether for this turn or for the session."
)


@frozen
class _Arguments:
    permissions: answers.Permissions
    reason: Annotated[str | None, Meta(description="Why you need them, for the user.")] = None


_SHAPE = Shape(_Arguments)


class RequestPermissions:
    spec = ToolSpec(
        "request_permissions",
        _DESCRIPTION,
        _SHAPE.schema,
        idempotent=True,
        services=(GRANTS,),
    )

    def __init__(self, permissions: Permissions) -> None:
        self._permissions = permissions

    async def prepare(self, arguments: str, context: ToolContext[Any]) -> PreparedCall:
        try:
            call = _SHAPE.parse(arguments)
            wanted = await context.run_blocking(partial(self._settle, call.permissions, context))
        except (ValueError, OSError) as error:
            raise ToolError(f"Nothing was requested: {error}") from error
        request = events.RequestPermissions(wanted, call.reason, context.settings.cwd)
        return PreparedCall(partial(_run, request, context))

    def _settle(self, asked: answers.Permissions, context: ToolContext[Any]) -> answers.Permissions:
        """Resolve each path, so that the user sees what would be opened. This reads the disk."""
        files = asked.file_system
        if asked == answers.Permissions():
            raise ValueError("name the network, or at least one path")
        if len(files.read) + len(files.write) > MAX_PATHS:
            raise ValueError(f"ask for at most {MAX_PATHS} paths")
        if files.write and is_planning(context.settings):
            raise ValueError("Plan mode changes no files")

        def real(name: str) -> str:
            path = resolved(Path(context.settings.cwd, os.path.expanduser(name)))  # noqa: PTH111
            if self._permissions.is_private(path, context):
                raise ValueError(f"{name!r} is private, and cannot be granted")
            if not path.exists():
                raise ValueError(f"there is no {name!r}; to create it, ask for its folder")
            return str(path)

        read, write = tuple(map(real, files.read)), tuple(map(real, files.write))
        return evolve(asked, file_system=answers.FilePermissions(read, write))


async def _run(request: events.RequestPermissions, context: ToolContext[Any]) -> str:
    granted: Granted = await context.service(GRANTS)
    grant = await context.ask(request)
    granted.add(grant, context.turn_id)
    return dump({"permissions": grant.permissions, "scope": grant.scope})
