"""Tool calls, under the names and in the shapes that Codex's hooks expect."""

from pathlib import PurePath
from typing import Any

import msgspec
from attrs import frozen

from ...policy import patch_in_command
from ...protocol import events
from ...protocol.items import Call
from ...protocol.tagged import Json, JsonObject

#: The name that a hook is told, and the argument that it gets as `command`.
_AS_COMMANDS = {
    "exec_command": ("Bash", "cmd"),
    "write_stdin": ("Bash", "chars"),
    "apply_patch": ("apply_patch", "input"),
}
_ALIASES = {"apply_patch": ("Edit", "Write"), "spawn_agent": ("Agent",)}


@frozen
class Subject:
    """`tool` is the tool's own name, which a matcher may use too."""

    name: str
    tool: str
    input: Json

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, self.tool, *_ALIASES.get(self.name, ()))

    @property
    def fields(self) -> JsonObject:
        return {"tool_name": self.name, "tool_input": self.input}


def subject_of_call(call: Call) -> Subject:
    if call.name not in _AS_COMMANDS:
        return Subject(call.name, call.name, _decoded(call.arguments.strip() or "{}", Any))
    name, key = _AS_COMMANDS[call.name]
    # Field by field, since the tool passes over one that it does not know, whatever is in it.
    fields = _decoded(call.arguments.strip() or "{}", dict[str, msgspec.Raw])
    if not isinstance(fields, dict):
        return Subject(name, call.name, {"command": call.arguments})
    command, workdir = (
        _decoded(bytes(fields.get(field, b"null")).decode(), Any) or ""
        for field in (key, "workdir")
    )
    if call.name == "exec_command" and (invocation := patch_in_command(str(command))):
        given = {"command": invocation[1], "workdir": str(PurePath(str(workdir), invocation[0]))}
        return Subject("apply_patch", call.name, given)
    return Subject(name, call.name, {"command": command})


def _decoded(text: str, kind: Any) -> Any:
    """`text` itself if it is not JSON of that kind."""
    try:
        return msgspec.json.decode(text, type=kind)
    except (ValueError, RecursionError):
        return text


def subject_of_request(request: events.ApprovalRequest, call: Subject) -> Subject:
    """A patch's request lacks its text, which comes from the `call` that asks."""
    if isinstance(request, events.ToolApprovalRequest):
        return Subject(request.tool, request.tool, request.arguments)
    if isinstance(request, events.ExecApprovalRequest):
        given = {"command": request.command[-1], "description": request.reason}
        return Subject(
            "Bash", "exec_command", given | {"argv": request.command, "cwd": request.cwd}
        )
    return Subject("apply_patch", "apply_patch", call.input)
