"""The patch of a stored call, rebuilt from what the model sent. Nothing here reads the disk."""

import os

import msgspec

from ...policy import patch_in_command
from ...protocol.tagged import JsonObject
from ...protocol.turns import ToolCallItem
from .syntax import Add, Delete, PatchError, Section, Update, parse_patch


class _Patch(msgspec.Struct):
    input: str


class _Command(msgspec.Struct):
    cmd: str
    workdir: str | None = None


def patch_in_call(call: ToolCallItem, cwd: str) -> dict[str, JsonObject] | None:
    """What a call asked to change, in the shape of the `changes` of `PatchApplyBegin`.

    `None` if it is no patch, or a malformed one. Relative paths start at `cwd`. A diff has no line
    numbers, and a deleted file no content.
    """
    try:
        if (found := _folder_and_text(call)) is None:
            return None
        folder, sections = _path(cwd, found[0]), parse_patch(found[1])
    except (ValueError, RecursionError, PatchError):
        return None
    return {_path(folder, section.path): _change(section, folder) for section in sections}


def _folder_and_text(call: ToolCallItem) -> tuple[str, str] | None:
    if call.tool == "apply_patch":
        if not call.arguments.lstrip().startswith("{"):
            return "", call.arguments
        return "", msgspec.json.decode(call.arguments, type=_Patch).input
    if call.tool == "exec_command":
        given = msgspec.json.decode(call.arguments, type=_Command)
        if found := patch_in_command(given.cmd):
            return _path(given.workdir or "", found[0]), found[1]
    return None


def _change(section: Section, folder: str) -> JsonObject:
    match section:
        case Add(_, lines):
            return {"type": "add", "content": "".join(f"{line}\n" for line in lines)}
        case Delete():
            return {"type": "delete", "content": ""}
        case Update(_, move_to, chunks):
            hunks = ("\n".join([f"@@ {c.anchor}".rstrip(), *c.lines, ""]) for c in chunks)
            moved = move_to and _path(folder, move_to)
            return {"type": "update", "unified_diff": "".join(hunks), "move_path": moved}


def _path(folder: str, name: str) -> str:
    return os.path.normpath(os.path.join(folder, name))  # noqa: PTH118
