"""`apply_patch` in a real thread, on real files."""

import errno
import os
import shutil
import threading

import pytest
import trio
import trio.testing

from codex_trio import (
    Approve,
    ApproveForSession,
    CollaborationMode,
    Deny,
    ModeSettings,
    SandboxPolicy,
    events,
    open_thread,
)
from codex_trio.protocol.items import CallOutput, CustomToolCall
from codex_trio.providers import Responses
from codex_trio.stores import FileStore
from codex_trio.testing import ScriptedModel, call, say
from codex_trio.tools import coding_tools

from ..loopback import Loopback, completed, done, says

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

ONLY_CWD = SandboxPolicy("workspace-write", exclude_slash_tmp=True, exclude_tmpdir_env_var=True)
PLAN_MODE = CollaborationMode("plan", ModeSettings("scripted"))


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch", ""])


def write_tree(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def read_tree(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


class Patching:
    """Runs a turn in `cwd`, and keeps its events."""

    def __init__(self, cwd):
        self.cwd, self.messages = cwd, []

    def open(self, *replies, **options):
        defaults = {"model": ScriptedModel(replies), "cwd": self.cwd, "sandbox": ONLY_CWD}
        return open_thread(tools=coding_tools(), **defaults | options)

    async def follow(self, thread, decide=lambda request: Deny()):
        with thread.events() as stream:
            await thread.start_or_steer("Go.")
            async for event in stream:
                self.messages.append(event.msg)
                if isinstance(event.msg, events.Request):
                    await thread.answer(event.msg, decide(event.msg))
                elif isinstance(event.msg, events.TerminalEvent):
                    break
        return [item.output for item in thread.history if isinstance(item, CallOutput)]

    async def run(self, *calls, decide=lambda request: Deny(), **options):
        async with self.open(*calls, say("Done."), **options) as thread:
            return await self.follow(thread, decide)

    async def apply(self, text, **options):
        [output] = await self.run(call("apply_patch", input=text), **options)
        return output

    def seen(self, kind):
        return [msg for msg in self.messages if isinstance(msg, kind)]


@pytest.fixture
def cwd(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path.resolve() / "work"


@pytest.fixture
def outside(cwd):
    write_tree(cwd.parent, {"outside/a": b"1\n"})
    return cwd.parent / "outside"


@pytest.fixture
def patching(cwd):
    return Patching(cwd)


TREE = {"a": b"1\n", "b": b"2\n", "c": b"3\n"}
UPDATE_A = ("*** Update File: a", "-1", "+one")
OF_EACH_KIND = (
    *UPDATE_A,
    *("*** Add File: new/d", "+4"),
    *("*** Delete File: b",),
    *("*** Update File: c", "*** Move to: new/c", "-3", "+three"),
)
PATCHED = {"a": b"one\n", "new/c": b"three\n", "new/d": b"4\n"}


async def test_a_patch_adds_updates_deletes_and_moves(patching, cwd):
    write_tree(cwd, TREE)
    output = await patching.apply(patch(*OF_EACH_KIND))
    assert read_tree(cwd) == PATCHED
    assert output.startswith("Exit code: 0\nWall time: ")
    assert output.endswith("files:\nA new/d\nM a\nM new/c\nD b\n")
    [begin], [end] = patching.seen(events.PatchApplyBegin), patching.seen(events.PatchApplyEnd)
    assert (begin.auto_approved, end.success, end.status) == (True, True, "completed")
    assert begin.changes == end.changes
    assert begin.changes[f"{cwd}/new/d"] == {"type": "add", "content": "4\n"}
    assert begin.changes[f"{cwd}/b"] == {"type": "delete", "content": "2\n"}
    assert begin.changes[f"{cwd}/c"] == {
        "type": "update",
        "unified_diff": "@@ -1,1 +1,1 @@\n-3\n+three\n",
        "move_path": f"{cwd}/new/c",
    }


EDITS = {
    "first match": ("x\nx\n", ["-x", "+y"], "y\nx\n"),
    "anchor": ("f\nx\ng\nx\n", ["@@ g", "-x", "+y"], "f\nx\ng\ny\n"),
    "end of file": ("x\nx\n", ["-x", "+y", "*** End of File"], "x\ny\n"),
    "in order": ("x\nx\n", ["-x", "+y", "@@", "-x", "+z"], "y\nz\n"),
    "only new lines append": ("x\ny\n", ["@@", "+z", "@@", "-x"], "y\nz\n"),
    "exact beats near": (" x\nx\n", ["-x", "+y"], " x\ny\n"),
    "loose context is kept": ("\tx \ny\n", [" x", "-y", "+z"], "\tx \nz\n"),
    "typography": ("\u201ca\u201d\u2014b\nx\n", [' "a"-b', "-x"], "\u201ca\u201d\u2014b\n"),
    "bare empty context": ("x\n\ny\n", [" x", "", "-y"], "x\n\n"),
    "stray empty line": ("x\n", ["-x", "+y", ""], "y\n"),
    "gap below the header": ("x\n\nx\n", ["", "@@", "-x", "+y"], "y\n\nx\n"),
    "empty context first": ("x\n\nx\n", ["", "-x", "+y"], "x\n\ny\n"),
    "crlf": ("x\r\ny\r\n", [" x", "+z"], "x\r\nz\r\ny\r\n"),
    "mixed endings": ("x\ny\r\nz\n", [" x", "-y", "+w", " z"], "x\nw\r\nz\n"),
    "bom": ("\ufeffx\n", ["-x", "+y"], "\ufeffy\n"),
    "bom in the patch too": ("\ufeffx\n", ["-\ufeffx", "+\ufeffy"], "\ufeffy\n"),
    "no final newline": ("x\r\ny", [" y", "+z"], "x\r\ny\r\nz"),
    "adding a final newline": ("x", [" x", "+"], "x\n"),
    "form feed": ("x\fy\nz\n", ["-z"], "x\fy\n"),
    "empty file": ("", ["+x"], "x\n"),
    "rewrite": ("\ufeffx\r\n", None, "\ufeffy\r\n"),
}


@pytest.mark.parametrize(("before", "lines", "after"), EDITS.values(), ids=EDITS)
async def test_edits(patching, cwd, before, lines, after):
    write_tree(cwd, {"a": before.encode()})
    rewrite = ["*** Delete File: a", "*** Add File: a", "+y"]
    await patching.apply(patch(*(["*** Update File: a", *lines] if lines else rewrite)))
    assert read_tree(cwd) == {"a": after.encode()}


@pytest.mark.parametrize(
    "text",
    [
        patch(*OF_EACH_KIND),
        "\ufeff" + patch(*OF_EACH_KIND).replace("\n", "\r\n"),
        f"\n<<'EOF'\n{patch('', *OF_EACH_KIND)}EOF\n",
    ],
    ids=["clean", "from Windows", "wrapped"],
)
async def test_a_freeform_call(patching, cwd, text):
    write_tree(cwd, TREE)
    await patching.run(CustomToolCall("1", "apply_patch", text))
    assert read_tree(cwd) == PATCHED


@pytest.mark.parametrize(
    ("move", "problem"),
    [
        (call("apply_patch", patch="x"), "Invalid arguments for apply_patch"),
        (call("apply_patch", input=""), "the first line must be '*** Begin Patch'"),
        (call("apply_patch", input=patch(*UPDATE_A)[:-5]), "the last line must be"),
        (call("apply_patch", input=patch()), "names no file"),
    ],
)
async def test_what_is_no_patch(patching, move, problem):
    [output] = await patching.run(move)
    assert problem in output


async def test_a_missing_working_folder_is_not_made(patching, cwd):
    async with patching.open(
        call("apply_patch", input=patch("*** Add File: a")), say("")
    ) as thread:
        cwd.rmdir()
        [output] = await patching.follow(thread)
    assert f"there is no folder '{cwd}'" in output
    assert not cwd.exists()


@pytest.mark.parametrize(
    ("first_line", "folder"),
    [("apply_patch <<'EOF'", "."), ("cd 'a b' && applypatch <<EOF", "a b")],
)
async def test_a_patch_given_as_a_command(patching, cwd, first_line, folder):
    (cwd / folder).mkdir(exist_ok=True)
    script = f"{first_line}\n{patch('*** Add File: a', '+$HOME `id`')}EOF\n"
    [output] = await patching.run(call("exec_command", cmd=script))
    assert read_tree(cwd / folder) == {"a": b"$HOME `id`\n"}
    assert ("Success" in output, len(patching.seen(events.TurnDiff))) == (True, 1)
    assert not patching.seen(events.ExecCommandBegin)


async def test_a_bare_patch_is_not_run_as_a_command(patching, cwd):
    [output] = await patching.run(call("exec_command", cmd=patch("*** Add File: a", "+x >b")))
    assert "apply_patch" in output
    assert (read_tree(cwd), patching.seen(events.ExecCommandBegin)) == ({}, [])


async def test_modes_are_kept(patching, cwd):
    write_tree(cwd, TREE)
    (cwd / "a").chmod(0o751)
    (cwd / "c").chmod(0o400)
    await patching.apply(patch(*OF_EACH_KIND))
    (cwd / "usual").touch()
    a, c, new, usual = ((cwd / name).stat().st_mode for name in ("a", "new/c", "new/d", "usual"))
    assert (a & 0o777, c & 0o777, new) == (0o751, 0o400, usual)


BAD = {
    "line 5: expected a line that starts with": ["what"],
    "line 7: expected a line": ["*** Update File: b", "@@", "@@", "-2"],
    "expected a change to b": ["*** Update File: b"],
    "expected '+' before every line": ["*** Add File: d", "+x", "", "+y"],
    "without control characters": ["*** Add File: \x1b[2J"],
    "no NUL": ["*** Add File: d", "+\0"],
    "b: cannot find these lines:\n9": ["*** Update File: b", "-9"],
    "cannot find the line that '@@' names": ["*** Update File: b", "@@ f", "-2"],
    "below line 1": ["*** Update File: b", "-2", "@@", "-2"],
    "d: No such file": ["*** Delete File: d"],
    "folder: Not a regular file": ["*** Delete File: folder"],
    "pipe: Not a regular file": ["*** Update File: pipe", "+x"],
    "loop: Not a regular file": ["*** Update File: loop", "+x"],
    "link is a symbolic link": ["*** Delete File: link"],
    "b exists already": ["*** Add File: b", "+x"],
    "c exists already": ["*** Update File: b", "*** Move to: c"],
    "a twice": ["*** Update File: folder/../a", "+x"],
    "b/d needs a folder": ["*** Add File: b/d"],
    "d/e needs a folder": ["*** Add File: d", "*** Add File: d/e"],
    "is binary": ["*** Update File: binary", "+x"],
    "not UTF-8, at byte 3": ["*** Update File: latin", "+x"],
    "over 1,048,576 bytes": ["*** Add File: d", "+" + "x" * 2**20],
    "over 500 files": [f"*** Add File: {number}" for number in range(500)],
    "File name too long": ["*** Add File: new/d", "*** Add File: new/" + "x" * 300],
}


@pytest.mark.parametrize(("problem", "lines"), BAD.items(), ids=BAD)
async def test_a_bad_patch_changes_nothing(patching, cwd, problem, lines):
    write_tree(cwd, TREE | {"binary": b"\0", "latin": b"caf\xe9\n", "folder/x": b""})
    os.mkfifo(cwd / "pipe")
    (cwd / "link").symlink_to("b")
    (cwd / "loop").symlink_to("loop")
    before = read_tree(cwd), sorted(cwd.iterdir())
    assert problem in await patching.apply(patch(*UPDATE_A, *lines))
    assert (read_tree(cwd), sorted(cwd.iterdir())) == before


async def test_a_huge_file_is_refused(patching, cwd):
    (cwd / "a").touch()
    os.truncate(cwd / "a", 2**30)
    assert "a: Larger than 8,388,608 bytes" in await patching.apply(patch(*UPDATE_A))


async def test_many_loose_chunks_in_a_large_file(patching, cwd):
    """Comparing line by line, this would outlast the test's time limit."""
    write_tree(cwd, {"a": "".join(f"\t{n}\n" for n in range(100_000)).encode()})
    chunks = [f"@@\n-{n}\n+\t{-n}" for n in range(20, 100_000, 20)]
    await patching.apply(patch("*** Update File: a", *chunks))
    assert (cwd / "a").read_text().split() == [str(n if n % 20 else -n) for n in range(100_000)]
    assert patching.seen(events.TurnDiff)[0].unified_diff.count("\n-\t") == len(chunks)


def fail_calls(monkeypatch, name, numbers):
    real, calls = getattr(os, name), iter(range(1000))

    def failing(*args, **kwargs):
        if next(calls) in numbers:
            raise OSError(errno.EIO, "Disk on fire")
        return real(*args, **kwargs)

    monkeypatch.setattr(os, name, failing)


@pytest.mark.parametrize(
    ("name", "number"), [*(("fsync", n) for n in range(4)), *(("rename", n) for n in range(3))]
)
async def test_a_failure_half_way_is_undone(patching, cwd, monkeypatch, name, number):
    write_tree(cwd, TREE)
    fail_calls(monkeypatch, name, [number])
    assert "Disk on fire\nNo file was changed." in await patching.apply(patch(*OF_EACH_KIND))
    assert (read_tree(cwd), (cwd / "new").exists()) == (TREE, False)
    assert [end.status for end in patching.seen(events.PatchApplyEnd)] == ["failed"]
    assert not patching.seen(events.TurnDiff)


async def test_what_cannot_be_undone_is_named_and_kept(patching, cwd, monkeypatch):
    write_tree(cwd, TREE)
    fail_calls(monkeypatch, "rename", [1, 2])
    output = await patching.apply(patch(*OF_EACH_KIND))
    [spare] = cwd.glob(".apply_patch-*")
    assert f"Could not restore {cwd}/a from {spare.name}" in output
    assert spare.read_bytes() == TREE["a"]


async def test_an_interrupt_lets_the_writing_finish(patching, cwd, monkeypatch):
    write_tree(cwd, TREE)
    real, writing, interrupted = os.rename, trio.Event(), threading.Event()

    def slow_rename(*args, **kwargs):
        real(*args, **kwargs)
        trio.from_thread.run_sync(writing.set)
        interrupted.wait()

    monkeypatch.setattr(os, "rename", slow_rename)
    async with patching.open(call("apply_patch", input=patch(*OF_EACH_KIND))) as thread:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(patching.follow, thread)
            await writing.wait()
            nursery.start_soon(thread.interrupt)
            await trio.testing.wait_all_tasks_blocked()
            interrupted.set()
        [output] = [item.output for item in thread.history if isinstance(item, CallOutput)]
    assert "Success" in output
    assert read_tree(cwd) == PATCHED
    assert patching.seen(events.TurnDiff)
    assert patching.seen(events.TurnAborted)


async def test_a_link_is_judged_by_its_target(patching, cwd, outside):
    (cwd / "a").symlink_to(outside / "a")
    text = patch(*UPDATE_A)
    assert "patch rejected" in await patching.apply(text, approval_policy="never")
    assert "denied" in await patching.apply(text)
    assert read_tree(outside) == {"a": b"1\n"}
    await patching.apply(text, decide=lambda request: Approve())
    assert list(patching.seen(events.ApplyPatchApprovalRequest)[-1].changes) == [f"{outside}/a"]
    assert (read_tree(outside), (cwd / "a").is_symlink()) == ({"a": b"one\n"}, True)
    assert not patching.seen(events.PatchApplyBegin)[0].auto_approved


@pytest.mark.parametrize(
    "lines",
    [["*** Update File: a", "*** Move to: ../moved"], ["*** Add File: .git/hooks/pre-commit"]],
)
async def test_what_the_sandbox_protects_needs_approval(patching, cwd, lines):
    write_tree(cwd, TREE | {".git/HEAD": b""})
    before = read_tree(cwd.parent)
    assert "denied" in await patching.apply(patch(*lines))
    assert read_tree(cwd.parent) == before


async def test_approval_for_the_session_covers_each_path(patching, outside):
    await patching.run(
        call("apply_patch", input=patch("*** Update File: ../outside/a", "+2")),
        call("apply_patch", input=patch(f"*** Update File: {outside}/a", "+3")),
        call("apply_patch", input=patch("*** Update File: ../outside/a", "*** Move to: ../b")),
        decide=lambda request: ApproveForSession(),
    )
    assert len(patching.seen(events.ApplyPatchApprovalRequest)) == 2
    assert (outside.parent / "b").read_bytes() == b"1\n2\n3\n"


@pytest.mark.parametrize("meanwhile", ["edited", "created", "file linked", "folder linked"])
async def test_what_changes_during_approval_is_not_overwritten(patching, cwd, outside, meanwhile):
    write_tree(cwd, TREE)
    expected = {}

    def decide(request):
        if meanwhile == "file linked":
            (cwd / "a").unlink()
            (cwd / "a").symlink_to(outside / "a")
        elif meanwhile == "folder linked":
            (cwd / "new").symlink_to(outside)
        else:
            write_tree(cwd, {"b" if meanwhile == "edited" else "new/c": b"mine\n"})
        expected.update(read_tree(cwd.parent))
        return Approve()

    output = await patching.apply(patch(*OF_EACH_KIND), decide=decide, approval_policy="untrusted")
    assert "No file was changed." in output
    assert read_tree(cwd.parent) == expected


async def test_the_store_is_not_read_even_with_approval(patching, cwd):
    write_tree(cwd, {"store/note": b"1\n"})
    (cwd / "a").symlink_to("store/note")
    output = await patching.apply(patch(*UPDATE_A), store=FileStore(cwd / "store"))
    assert "the sandbox hides this path" in output
    assert not patching.seen(events.Request)


async def test_plan_mode_refuses(patching, cwd):
    output = await patching.apply(patch("*** Add File: a"), collaboration_mode=PLAN_MODE)
    assert "Plan mode" in output
    assert not read_tree(cwd)


@needs_git
async def test_the_diff_covers_one_whole_turn(patching, cwd, tmp_path):
    write_tree(cwd, TREE)
    script = [
        call("apply_patch", input=patch(*OF_EACH_KIND)),
        call("apply_patch", input=patch("*** Update File: a", "+2", "*** Delete File: new/d")),
        say("Done."),
        call("apply_patch", input=patch("*** Update File: a", "-2")),
        say("Done."),
    ]
    async with patching.open(*script) as thread:
        await patching.follow(thread)
        after_first_turn = read_tree(cwd)
        await patching.follow(thread)
    _, first, second = (diff.unified_diff for diff in patching.seen(events.TurnDiff))
    write_tree(tmp_path / "copy", TREE)
    await trio.run_process(["git", "apply"], stdin=first.encode(), cwd=tmp_path / "copy")
    assert read_tree(tmp_path / "copy") == after_first_turn
    assert second == "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1,2 +1,1 @@\n one\n-2\n"


@pytest.mark.parametrize("limit", ["MAX_DIFF_CHARACTERS", "MAX_HELD_BYTES"])
async def test_past_a_limit_the_diff_only_names_a_file(patching, cwd, monkeypatch, limit):
    monkeypatch.setattr(f"codex_trio.tools.patching.turn_diff.{limit}", 200)
    write_tree(cwd, {"a": b"1\n" + b"x\n" * 100, "b": b"x\n" * 100})
    edits = UPDATE_A, ["*** Delete File: b"], ["*** Update File: a", "-one", "+two"]
    await patching.run(*(call("apply_patch", input=patch(*lines)) for lines in edits))
    diff = patching.seen(events.TurnDiff)[-1].unified_diff
    assert diff.endswith("-1\n+two\n x\n x\n x\nFiles a/b and b/b differ\n")


@pytest.mark.parametrize(
    ("freeform", "kind", "replayed"),
    [(True, "custom", "custom_tool_call"), (None, "function", "function_call")],
)
async def test_the_form_that_a_provider_is_sent(patching, cwd, freeform, kind, replayed):
    text = patch("*** Add File: a")
    item = done(type="custom_tool_call", call_id="1", name="apply_patch", input=text)
    with Loopback([item, completed()], says("Done.")) as server:
        model = Responses("gpt-test", base_url=server.url, api_key="", freeform_tools=freeform)
        await patching.run(model=model)
    assert read_tree(cwd) == {"a": b""}
    body = server.requests[-1].json
    [tool] = [tool for tool in body["tools"] if tool["name"] == "apply_patch"]
    assert tool["type"] == kind
    if freeform:
        assert (tool["format"]["type"], tool["format"]["syntax"]) == ("grammar", "lark")
    else:
        assert tool["parameters"]["required"] == ["input"]
    assert [item["type"] for item in body["input"][-2:]] == [replayed, f"{replayed}_output"]
