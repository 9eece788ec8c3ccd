"""The `apply_patch` tool: check a whole patch, then apply all of it or none."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import trio
from attrs import frozen
from msgspec import Meta

from ..policy import Access, judge_patch
from ..ports import PreparedCall, ToolContext, ToolSpec
from ..protocol import events
from ..protocol.arguments import parse_arguments
from ..protocol.errors import ToolError
from ..protocol.shapes import Shape
from ..protocol.tagged import JsonObject
from .files import resolved
from .patching.changes import Change, verify, versions_of
from .patching.syntax import GRAMMAR, PatchError, parse_patch
from .patching.turn_diff import PATCHES, RunningPatches, TurnChanges
from .patching.writing import write_all
from .permissions import Permissions

_DESCRIPTION = """\
Add, change, move and delete UTF-8 text files. Either the whole patch is applied, or none of it.

*** Begin Patch
*** Add File: notes.txt
+Each line of a new file starts with a plus.
*** Update File: src/old.py
*** Move to: src/new.py
@@ def greet():
     name = ask()
-    print("Hi", name)
+    print("Hello", name)
*** Delete File: unused.txt
*** End Patch

Paths start from the working directory. Give each file one section. "Move to" is optional. \
An update has chunks, in the file's order. Each begins with "@@", which may quote an earlier line \
of the file to search from. Its lines start with a space (kept), "-" or "+". Keep enough lines \
around a change to match in only one place: a chunk with only "+" lines goes to the file's end."""


@frozen
class _Arguments:
    input: Annotated[str, Meta(description="The whole patch.")]


@frozen
class _Patch:
    """A patch that fitted the files when it was checked."""

    cwd: Path
    changes: Sequence[Change]
    described: Mapping[str, JsonObject]


_SHAPE = Shape(_Arguments)


class ApplyPatch:
    """The tool. The host does the writing, so `permissions` stands in for the sandbox."""

    spec = ToolSpec(
        "apply_patch",
        _DESCRIPTION,
        _SHAPE.schema,
        grammar=GRAMMAR,
        services=(PATCHES,),
    )

    def __init__(self, permissions: Permissions) -> None:
        self._permissions = permissions

    async def prepare(self, arguments: str, context: ToolContext[Any]) -> PreparedCall:
        """`arguments` is the patch itself, or JSON from a provider that has only functions."""
        if arguments.lstrip().startswith("{"):
            arguments = parse_arguments(self.spec.name, _SHAPE, arguments).input
        return await self.prepare_patch(arguments, ".", context)

    async def prepare_patch(
        self, text: str, folder: str | Path, context: ToolContext[Any]
    ) -> PreparedCall:
        """The patch's paths start from `folder`, and that from the turn's `cwd`.

        A tool that calls this must have the `services` of `spec`.
        """
        settings = context.settings
        access = await self._permissions.access(context)
        try:
            patch = await context.run_blocking(partial(_check, text, settings.cwd, folder, access))
        except PatchError as error:
            raise ToolError(f"apply_patch verification failed: {error}") from None
        paths = tuple(versions_of(patch.changes))
        verdict = judge_patch(settings, access, paths)
        if verdict.action == "refuse":
            raise ToolError(f"patch rejected: {verdict.reason}")
        run = partial(_run, patch, context, auto_approved=verdict.action == "run")
        if verdict.action == "run":
            return PreparedCall(run)
        request = events.ApplyPatchApprovalRequest(patch.described, verdict.reason)
        return PreparedCall(run, request, approval_keys=paths)


def _check(text: str, cwd: str, folder: str | Path, access: Access) -> _Patch:
    changes = verify(parse_patch(text), Path(cwd, folder), access.can_read)
    described = {str(change.path): change.describe() for change in changes}
    return _Patch(resolved(Path(cwd)), changes, described)


async def _run(patch: _Patch, context: ToolContext[Any], *, auto_approved: bool) -> str:
    patches: RunningPatches = await context.service(PATCHES)
    turn, ids = patches.turn, (context.call_id, context.turn_id)
    async with turn.lock:
        began = time.monotonic()
        context.emit(events.PatchApplyBegin(*ids, auto_approved, patch.described))
        try:
            with trio.CancelScope(shield=True):  # Whatever has begun gets its end.
                diff = await context.run_blocking(partial(_write, patch, turn))
        except PatchError as error:
            context.emit(
                events.PatchApplyEnd(*ids, "", str(error), False, patch.described, "failed")
            )
            raise ToolError(f"apply_patch failed: {error}") from None
        summary = _summary(patch)
        context.emit(events.PatchApplyEnd(*ids, summary, "", True, patch.described, "completed"))
        context.emit(events.TurnDiff(diff))
    return f"Exit code: 0\nWall time: {time.monotonic() - began:.4f} seconds\nOutput:\n{summary}"


def _write(patch: _Patch, turn: TurnChanges) -> str:
    versions = versions_of(patch.changes)
    write_all(versions)
    return turn.add(versions, patch.cwd)


def _summary(patch: _Patch) -> str:
    lines: dict[str, list[str]] = {"A": [], "M": [], "D": []}
    for change in patch.changes:
        letter = "A" if not change.before else "M" if change.after else "D"
        path = change.move_to or change.path
        name = path.relative_to(patch.cwd) if path.is_relative_to(patch.cwd) else path
        lines[letter].append(f"{letter} {name}\n")
    return "".join(["Success. Updated the following files:\n", *map("".join, lines.values())])
