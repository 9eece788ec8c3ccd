"""The calls of a stored turn as items, rebuilt from what the model sent and was sent."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
from attrs import frozen

from .. import items, turns
from ..tools import UserCommand, patch_in_call
from .calls import command_line, file_changes
from .wire import Json

_STATUS = {"in_progress": "inProgress", "aborted": "failed"}
_EXIT_CODE = re.compile(r"^Process exited with code (-?\d+)$", re.MULTILINE)


@frozen
class StoredCalls:
    """As in Codex, a thread lists only its patches and MCP calls, unless it `is_paginated`."""

    cwd: str
    dynamic_tools: Collection[str] = ()
    is_paginated: bool = False
    user_commands: Mapping[str, Sequence[UserCommand]] = {}

    def item(self, call: turns.ToolCallItem) -> Json | None:
        try:
            shown = self._details(call)
        except (ValueError, LookupError, TypeError, RecursionError):
            return None  # The tool refused these arguments, so the call had no item as it ran.
        if shown is None:
            return None
        status = _STATUS.get(call.status, call.status)
        if status == "declined" and shown["type"] not in ("fileChange", "commandExecution"):
            status = "failed"
        return {"id": call.id, "status": status} | shown

    def of_user(self, turn_id: str) -> list[Json]:
        return [
            _command(("sh", "-lc", ran.command), self.cwd, ran.exit_code, ran.output)
            | {"id": f"{turn_id}:command-{number}", "source": "userShell"}
            for number, ran in enumerate(self.user_commands.get(turn_id, ()), 1)
        ]

    def _details(self, call: turns.ToolCallItem) -> Json | None:
        if call.tool in self.dynamic_tools:
            return _dynamic_call(call) if self.is_paginated else None
        if call.tool.startswith("mcp__"):
            return _mcp_call(call)
        if changes := patch_in_call(call, self.cwd):
            return {"type": "fileChange", "changes": file_changes(changes)}
        if call.tool == "exec_command" and self.is_paginated:
            return self._execution(call)
        if call.tool == "view_image" and self.is_paginated and call.status == "completed":
            return {"type": "imageView", "path": self._path(_arguments(call)["path"])}
        return None

    def _execution(self, call: turns.ToolCallItem) -> Json:
        given = _arguments(call)
        script, cwd = msgspec.convert(given["cmd"], str), self._path(given.get("workdir") or "")
        argv = given.get("shell") or "bash", "-lc" if given.get("login") else "-c", script
        head, output = _split_output(call)
        exited = _EXIT_CODE.search(head)
        return _command(argv, cwd, int(exited[1]) if exited else None, output)

    def _path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.cwd, name))  # noqa: PTH118


def _arguments(call: turns.ToolCallItem) -> dict[str, Any]:
    return msgspec.json.decode(call.arguments.strip() or "{}", type=dict[str, Any])


def _parts(call: turns.ToolCallItem) -> tuple[items.Part, ...]:
    return (items.InputText(call.output),) if isinstance(call.output, str) else call.output or ()


def _split_output(call: turns.ToolCallItem) -> tuple[str, str]:
    """The lines that we put ahead of a program's output, and that output."""
    text = items.text_of(_parts(call))
    head, found, output = text.partition("\nOutput:\n")
    return (head, output) if found and call.status == "completed" else ("", text)


def _command(argv: Sequence[str], cwd: str, exit_code: int | None, output: str) -> Json:
    shown = {"type": "commandExecution", "source": "agent", **command_line(argv, cwd)}
    if exit_code is not None:
        shown["status"] = "failed" if exit_code else "completed"
    return shown | {"exitCode": exit_code, "aggregatedOutput": output}


def _mcp_call(call: turns.ToolCallItem) -> Json:
    _, server, tool = call.tool.split("__", 2)
    shown = {"type": "mcpToolCall", "server": server, "tool": tool, "arguments": _arguments(call)}
    text = _split_output(call)[1]
    if call.status == "completed":
        return shown | {"result": {"content": [{"type": "text", "text": text}]}}
    return shown if call.status == "in_progress" else shown | {"error": {"message": text}}


def _dynamic_call(call: turns.ToolCallItem) -> Json:
    shown = {"type": "dynamicToolCall", "tool": call.tool, "arguments": _arguments(call)}
    if call.status == "in_progress":
        return shown
    content = [
        {"type": "inputImage", "imageUrl": part.image_url}
        if isinstance(part, items.InputImage)
        else {"type": "inputText", "text": items.text_of((part,))}
        for part in _parts(call)
    ]
    return shown | {"contentItems": content, "success": call.status == "completed"}
