"""Patches and sandboxed commands."""

from ...loopback import calls
from .cases import case, source


def _patch(*sections):
    return calls("apply_patch", input="\n".join(["*** Begin Patch", *sections, "*** End Patch"]))


def _update(name, jobs):
    hunks = (f"@@ def job_{n}():\n-    limit = {n}\n+    limit = -{n}" for n in jobs)
    return "\n".join([f"*** Update File: {name}", *hunks])


def _write(front, count, lines):
    names = [f"module_{number}.py" for number in range(count)]
    for name in names:
        (front.cwd / name).write_text(source(lines, name))
    return names


def _edits(front):
    return sum(path.read_text().count("limit = -") for path in front.cwd.glob("*.py"))


@case(20, "hunks, in 100 lines each")
async def patch_of_hunks(front, size):
    [name] = _write(front, 1, size * 100)
    await front.open()
    await front.ask("a patch to a long file", _patch(_update(name, range(0, size * 12, 12))))
    assert _edits(front) == size


@case(20, "files")
async def patch_of_files(front, size):
    names = _write(front, size, 300)
    await front.open()
    await front.ask("a patch to many files", _patch(*(_update(name, [9]) for name in names)))
    assert _edits(front) == size


@case(20, "patches")
async def patches(front, size):
    names = _write(front, size, 300)
    await front.open()
    await front.ask("patches, a step each", *(_patch(_update(name, [9])) for name in names))
    assert _edits(front) == size


@case(10, "commands")
async def sandboxed_commands(front, size):
    front.configure(sandbox="workspace-write")
    await front.open()
    commands = (calls("exec_command", cmd=f"echo {n} >> made") for n in range(size))
    await front.ask("sandboxed commands", *commands)
    assert (front.cwd / "made").read_text().split() == list(map(str, range(size)))


@case(100_000, "lines")
async def command_output(front, size):
    front.configure(sandbox="workspace-write")
    await front.open()
    for _ in front.rounds:
        await front.ask("a sandboxed command's output", calls("exec_command", cmd=f"seq {size}"))
    assert front.model.outputs[-1].endswith(f"\n{size}\n")
