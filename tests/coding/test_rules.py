"""Rules files, and the rules that come with approvals."""

import pytest
import trio

from codex_trio import events, open_thread, ops
from codex_trio.policy import Rule
from codex_trio.protocol.answers import ApproveWithRule
from codex_trio.protocol.errors import ConfigError
from codex_trio.testing import ScriptedModel
from codex_trio.tools import RuleFiles, coding_tools

from ..commands import command
from .sandboxing import answering, asks, escalated, needs_sandbox, sandboxed, write

TEXT = """\
# Ours
REMOTE = ["push", "fetch"]
prefix_rule(
    pattern = ["git", REMOTE],
    decision = "forbidden",
    justification = "Ask Zoë",
    match = ["git push origin", ["git", "fetch"]],
    not_match = ["git log"],
)
prefix_rule(["touch"])
"""
RULES = (Rule((("git",), ("push", "fetch")), "forbidden", "Ask Zoë"), Rule((("touch",),)))


@pytest.mark.parametrize("saved", [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n"), TEXT.rstrip()])
def test_a_file_as_people_save_it(tmp_path, saved):
    (tmp_path / "a.rules").write_bytes(saved.encode())
    (tmp_path / "notes.txt").write_text("not rules")
    assert RuleFiles([tmp_path, tmp_path / "missing"]).load() == RULES


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'prefix_rule(["a"]', "never closed"),
        (b"prefix_rule([])", "at least one word"),
        (b'prefix_rule("git")', "must be a list"),
        (b"prefix_rule([[]])", "each entry of pattern"),
        (b'prefix_rule([[["a"]]])', "each entry of pattern"),
        (b"prefix_rule([1])", "a value must be"),
        (b'prefix_rule(["a"], decision="deny")', "decision must be"),
        (b'prefix_rule(["a"], decison="forbidden")', "no parameter 'decison'"),
        (b'prefix_rule(["a"], "forbidden", decision="allow")', "given twice"),
        (b'prefix_rule(["a"], match=["b"])', "does not match"),
        (b'prefix_rule(["a"], not_match=["a b"])', "matches its not_match"),
        (b"prefix_rule(WORDS)", "WORDS is not defined"),
        (b'prefix_rule([open("made", "w")])', "a value must be"),
        (b"import os", "only prefix_rule"),
        (b'prefix_rule(["\xe9"])', "not UTF-8"),
        (b'prefix_rule(["\0"])', "null"),
    ],
)
def test_a_mistake_is_named_and_the_old_rules_stay(tmp_path, line, cause):
    write(tmp_path / "a.rules", TEXT)
    files = RuleFiles([tmp_path])
    files.load()
    (tmp_path / "b.rules").write_bytes(b'prefix_rule(["ls"])\n' + line)
    with pytest.raises(ConfigError, match=rf"b\.rules, line 2: .*{cause}"):
        files.load()
    assert files.current() == RULES


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.mkdir(),
        lambda path: path.symlink_to("missing"),
        lambda path: path.write_text("#" * 2**20 + "\n"),
        lambda path: path.write_text("A = " + "[" * 100_000),
        lambda path: path.write_text("A = " + "-" * 100_000 + "1"),
    ],
)
def test_a_file_that_cannot_be_read_is_not_skipped(tmp_path, make):
    make(tmp_path / "a.rules")
    with pytest.raises(ConfigError, match=r"a\.rules"):
        RuleFiles([tmp_path]).load()


def with_rules(work, text, **options):
    folder = write(work.parent / "rules/a.rules", text).parent
    return sandboxed(work, tools=coding_tools(rules=RuleFiles([folder])), **options)


@needs_sandbox
async def test_an_allow_rule_skips_the_question_but_not_the_sandbox(work):
    async with with_rules(work, TEXT, approval_policy="untrusted") as run:
        assert not await asks(run, command("touch a && touch ../outside/a"))
        assert await asks(run, command("touch b; true"))
        write(work / "bash", "#!/bin/sh\n").chmod(0o755)
        assert await asks(run, command("touch b", shell="./bash"))
        await run.thread.update_settings(approval_policy="on-request")
        assert await asks(run, escalated("touch ../outside/a"))
        assert "Ask Zoë" in await run.do(escalated("touch b; git push >/dev/null"))
    assert sorted(path.name for path in work.iterdir()) == ["a", "bash"]
    assert not (work.parent / "outside/a").exists()


async def test_no_command_runs_while_the_rules_were_never_read(work):
    async with with_rules(work, "prefix_rule(", sandbox="danger-full-access") as run:
        assert "a.rules, line 1" in await run.do(command("touch a"))
    assert not list(work.iterdir())


def untrusting(work, amend=None, tools=None):
    tools = tools or coding_tools(rules=RuleFiles([], amend=amend))
    return sandboxed(work, tools=tools, sandbox="danger-full-access", approval_policy="untrusted")


async def test_wait_7_a_rule_is_stored_once_and_holds_from_then_on(work):
    file = write(work.parent / "rules/default.rules", "# No line break")
    words = ("echo", 'a "b"\\\n😀')
    quoted = f"echo '{words[1]}'"
    async with untrusting(work, file) as run:
        move = command(f"{quoted} more", prefix_rule=words)
        request, _ = await answering(run, move, ApproveWithRule(words))
        assert request.proposed_execpolicy_amendment == words
        assert not await asks(run, command(quoted))
        await answering(run, command("true"), ApproveWithRule(words))
    line = r'prefix_rule(pattern=["echo", "a \"b\"\\\n😀"], decision="allow")'
    assert file.read_text() == f"# No line break\n{line}\n"
    async with untrusting(work, file) as run:
        assert not await asks(run, command(quoted))
        assert await asks(run, command("echo other"))


async def test_without_a_file_a_rule_stays_in_its_thread(work):
    tools = coding_tools()
    async with untrusting(work, tools=tools) as run:
        await answering(run, command("true"), ApproveWithRule(("true",)))
        assert not await asks(run, command("true again"))
    async with untrusting(work, tools=tools) as run:
        assert await asks(run, command("true"))


@pytest.mark.parametrize(("folder", "prefix"), [("file", ("touch",)), ("rules", ())])
async def test_wait_7_the_approval_stands_if_the_rule_is_not_stored(work, folder, prefix):
    write(work.parent / "file")
    async with untrusting(work, work.parent / folder / "default.rules") as run:
        await answering(run, command("touch a"), ApproveWithRule(prefix))
        assert await asks(run, command("touch b"))
    assert "not stored" in run.seen(events.Warning)[0].message
    assert (work / "a").exists()


async def test_threads_that_amend_one_file_at_once_lose_nothing(work):
    file, words = work.parent / "rules/default.rules", [f"word{n}" for n in range(10)]

    async def amend():
        async with open_thread(
            model=ScriptedModel([]), tools=coding_tools(rules=RuleFiles([], file))
        ) as thread:
            for word in words:
                await thread.perform(ops.ExecApproval("none", ApproveWithRule((word,))))

    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(amend)
    assert RuleFiles([file.parent]).load() == tuple(Rule.allowing([word]) for word in words)
