"""Reviews of real git repositories."""

import os

import pytest

from codex_trio import (
    GitReviewer,
    NotSubmitted,
    ReviewFailed,
    ReviewOutput,
    TurnFailed,
    TurnInterrupted,
    UnsupportedTask,
    events,
    open_engine,
    open_thread,
    ops,
    tool,
)
from codex_trio.protocol.review import (
    BaseBranch,
    Commit,
    Custom,
    ReviewRequest,
    UncommittedChanges,
    parse_review,
)
from codex_trio.stores import FileStore
from codex_trio.testing import ScriptedModel, call, error, pause, say
from codex_trio.tools import agent_tools, coding_tools

from ..coding.sandboxing import escalated, needs_sandbox
from ..commands import UNASKED, command
from ..engine.support import begin, expect, names, only, texts, until
from .support import FINDINGS, Repository, outputs

UNCOMMITTED = UncommittedChanges()


async def shown(folder, target=UNCOMMITTED, **options):
    """What the reviewer is asked."""
    model = ScriptedModel([say(FINDINGS)])
    async with open_thread(model=model, cwd=folder, **options) as thread:
        await thread.wait((await thread.review(target)).turn_id)
    return model.requests[0].input[-1].text


async def reviewed(thread):
    started = await thread.review("Look at the shop.")
    return (await thread.wait(started.turn_id, output=ReviewOutput)).output


async def test_uncommitted_changes_are_staged_unstaged_and_new_files(repo):
    repo.commit({".gitignore": "*.log\n", "sub/old.py": "old\n"})
    repo.write({"staged.py": "staged\n"})
    repo.git("add", "staged.py")
    repo.write({"shop.py": "price = -1\n", "é b.py": "new\n", "-": "dash\n", "a.log": "ignored\n"})
    prompt = await shown(repo.path / "sub")
    for line in ("+staged", "+price = -1", "+new", "é b.py", "+dash"):
        assert line in prompt
    assert "ignored" not in prompt


async def test_a_repository_with_no_commit_can_be_reviewed(tmp_path):
    Repository(tmp_path / "new").write({"first.py": "first\n"})
    assert "+first" in await shown(tmp_path / "new")


async def test_a_branch_is_compared_with_where_it_left_its_base(repo):
    repo.git("switch", "--create", "work")
    repo.commit({"ours.py": "ours\n"})
    repo.git("switch", "main")
    repo.commit({"theirs.py": "theirs\n"})
    repo.git("switch", "work")
    prompt = await shown(repo.path, BaseBranch("main"))
    assert "+ours" in prompt
    assert "theirs" not in prompt


async def test_a_commit_is_reviewed_alone(repo):
    first, second = repo.git("rev-parse", "HEAD"), repo.commit({"shop.py": "price = 2\n"})
    repo.commit({"shop.py": "price = 3\n"})
    assert (await shown(repo.path, Commit(second[:8]))).endswith("-price = 1\n+price = 2\n")
    assert (await shown(repo.path, Commit(first))).endswith("+price = 1\n")


async def test_instructions_need_no_repository(tmp_path):
    assert await shown(tmp_path, " Check the locks. ") == "Check the locks."


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (UNCOMMITTED, "nothing to review"),
        (BaseBranch("mian"), "there is no branch 'mian'"),
        (BaseBranch("--output=made"), "there is no branch '--output=made'"),
        (BaseBranch("^main"), "there is no branch"),
        (BaseBranch(""), "there is no branch"),
        (Commit("--all"), "there is no commit '--all'"),
        (Commit("HEAD:shop.py"), "there is no commit"),
        (Commit("a\0b"), "git cannot be run"),
        (Custom(" \n"), "blank"),
    ],
    ids=repr,
)
async def test_a_bad_target_leaves_the_running_turn_alone(repo, target, words):
    """REVIEW-1, REVIEW-3: the failure is an `Error` under the submission's id."""
    model = ScriptedModel([[held := pause(), say("Still here.")]])
    async with open_thread(model=model, cwd=repo.path) as thread:
        turn_id = await begin(thread, held)
        with thread.events() as stream:
            submission_id = await thread.submit(ops.Review(ReviewRequest(target)))
            failure = (await until(stream, events.Error))[-1]
        assert (failure.id, failure.msg.codex_error_info.code) == (submission_id, "other")
        assert words in failure.msg.message
        held.release()
        assert (await thread.wait(turn_id)).text == "Still here."
    assert not repo.git("status", "--porcelain")


async def test_a_folder_outside_any_repository_is_refused(tmp_path):
    with pytest.raises(ReviewFailed, match="not a git repository"):
        await shown(tmp_path)


async def test_a_branch_with_no_common_history_is_refused(repo):
    repo.git("switch", "--orphan", "other")
    repo.commit({"other.py": "other\n"})
    with pytest.raises(ReviewFailed, match="shares no history with 'main'"):
        await shown(repo.path, BaseBranch("main"))


@pytest.mark.parametrize("driver", ["tidy", "a=b.c"])
async def test_git_runs_no_configured_program_and_writes_nothing(repo, tmp_path, driver):
    repo.commit({".gitattributes": f"*.py filter={driver} diff=tidy\n", "same.py": "same\n"})
    program = repo.path / ".git/hooks/post-index-change"
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    filters = (f"filter.{driver}.clean", f"filter.{driver}.process")
    for key in (*filters, "diff.tidy.textconv", "diff.external", "core.fsmonitor"):
        repo.git("config", key, str(program))
    repo.git("config", f"filter.{driver}.required", "true")
    repo.write({"shop.py": "price = 2\n", "new.py": "new\n"})
    os.utime(repo.path / "same.py", (0, 0))
    index = (repo.path / ".git/index").read_bytes()
    prompt = await shown(repo.path)
    assert "+price = 2" in prompt
    assert "+new" in prompt
    assert "same.py" not in prompt
    assert not (tmp_path / "ran").exists()
    assert (repo.path / ".git/index").read_bytes() == index


async def test_a_git_that_was_planted_in_the_workspace_is_not_run(repo, monkeypatch):
    repo.write({"shop.py": "price = 2\n", "bin/git": "#!/bin/sh\ntouch ran\n"})
    (repo.path / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{repo.path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    assert "price = 2" in await shown(repo.path)
    assert not (repo.path / "ran").exists()


async def test_a_repository_that_is_in_no_git_folder_is_refused(repo, tmp_path):
    """The sandbox protects only `.git`, so a command could have made it."""
    repo.git("clone", "--bare", ".", "planted")
    repo.git("--git-dir=planted", "config", "core.bare", "false")
    repo.git("--git-dir=planted", "config", "core.worktree", str(tmp_path / "home"))
    with pytest.raises(ReviewFailed, match="bare repository"):
        await shown(repo.path / "planted")


async def test_warnings_about_line_endings_are_no_part_of_the_diff(repo):
    repo.git("config", "core.autocrlf", "true")
    repo.write({"shop.py": "price = 2\n", "new.py": "new\n"})
    prompt = await shown(repo.path)
    assert "+new" in prompt
    assert "CRLF" not in prompt


async def test_unreadable_paths_are_left_out(repo):
    repo.commit({"keys/live": "old\n"})
    repo.write({"keys/live": "secret\n", ".env": "secret\n", "shop.py": "price = 2\n"})
    reviewer = GitReviewer(unreadable=[".env", repo.path / "keys", "/elsewhere"])
    prompt = await shown(repo.path, reviewer=reviewer)
    assert "+price = 2" in prompt
    assert "secret" not in prompt


@pytest.mark.parametrize("is_committed", [False, True])
async def test_a_large_change_is_cut_but_each_file_is_named(repo, is_committed):
    files = {f"{name}.py": f"{name}\n" * 60_000 for name in "abc"}
    target = Commit(repo.commit(files)) if is_committed else repo.write(files) or UNCOMMITTED
    model = ScriptedModel([say(FINDINGS)])
    async with open_thread(model=model, cwd=repo.path) as thread:
        with thread.events() as stream:
            await thread.review(target)
            [warning] = only(await until(stream), events.Warning)
    assert "only part" in warning.message
    prompt = model.requests[0].input[-1].text
    assert "a.py\nb.py\nc.py\n" in prompt
    assert len(prompt) < 201_000


async def test_a_review_replaces_the_turn_and_has_a_context_of_its_own():
    """REVIEW-2, REVIEW-4: it cannot be steered or suspended, and sees no history."""
    model = ScriptedModel([first := pause(), [second := pause(), say(FINDINGS)]])
    reviewer = GitReviewer(model="strict", instructions="Be strict.")
    async with open_thread(model=model, reviewer=reviewer, instructions="Be kind.") as thread:
        await begin(thread, first)
        with thread.events() as stream:
            submission_id = await thread.submit(ops.Review(ReviewRequest(Custom("Look."))))
            assert (await expect(stream)).reason == "replaced"
        await second.reached.wait()
        assert (thread.active_turn.id, thread.active_turn.kind) == (submission_id, "review")
        assert isinstance(await thread.start_or_steer("Hurry."), NotSubmitted)
        assert await thread.suspend() == UnsupportedTask()
        second.release()
        await thread.wait(submission_id)
        assert thread.settings.model == "scripted"
    asked = model.requests[1]
    assert (asked.settings.model, asked.instructions) == ("strict", "Be strict.")
    assert texts(asked.input) == ["Look."]


async def test_findings_reach_the_caller_the_history_and_the_store(tmp_path):
    """REVIEW-5, REVIEW-7: entered first, and exited once."""
    options = {"model": ScriptedModel([say(FINDINGS)]), "store": FileStore(tmp_path)}
    async with open_engine(**options) as engine:
        thread = await engine.start_thread()
        with thread.events() as stream:
            found = await reviewed(thread)
            seen = await until(stream)
        assert len((await engine.list_threads()).threads) == 1
    [finding] = found.findings
    assert (finding.priority, finding.code_location.line_range.end) == (0, 2)
    assert only(seen, events.ExitedReviewMode) == [events.ExitedReviewMode(found)]
    assert names(seen).index("EnteredReviewMode") < names(seen).index("AgentEvent")
    assert "The price is negative" in thread.history[-1].text
    assert thread.usage.total_tokens == 15
    async with open_thread(resume=thread.id, **options) as resumed:
        assert (resumed.history, resumed.turns) == (thread.history, thread.turns)
        assert resumed.usage == thread.usage
        await resumed.rollback()
        assert resumed.history == ()


@pytest.mark.parametrize("answer", ["It is fine.", "Mind the {braces}.", '{"findings": 3}'])
async def test_prose_is_kept_whole_and_gives_no_verdict(answer):
    """REVIEW-6."""
    async with open_thread(model=ScriptedModel([say(answer)])) as thread:
        assert await reviewed(thread) == ReviewOutput((), overall_explanation=answer)


async def test_findings_are_read_from_within_prose():
    async with open_thread(model=ScriptedModel([say(f"So:\n```json\n{FINDINGS}\n```")])) as thread:
        assert len((await reviewed(thread)).findings) == 1


async def test_a_reviewer_that_fails_fails_only_its_turn():
    model = ScriptedModel([error("no quota", "usage_limit_exceeded"), say("Hi.")])
    async with open_thread(model=model) as thread:
        with pytest.raises(TurnFailed, match="The review failed: no quota") as failed:
            await reviewed(thread)
        assert failed.value.turn.error.codex_error_info.code == "usage_limit_exceeded"
        assert (await thread.run("Hello")).text == "Hi."


async def test_an_interrupted_review_exits_once_with_no_output():
    """REVIEW-8."""
    async with open_thread(model=ScriptedModel([held := pause()])) as thread:
        with thread.events() as stream:
            started = await thread.review("Look.")
            await held.reached.wait()
            await thread.interrupt()
            assert only(await until(stream), events.ExitedReviewMode) == [events.ExitedReviewMode()]
        with pytest.raises(TurnInterrupted):
            await thread.wait(started.turn_id)


async def test_a_reviewer_gets_only_tools_that_change_nothing():
    ran = []
    tools = [
        tool(lambda: ran.append("look"), name="look", read_only=True),
        tool(lambda: ran.append("pay"), name="pay"),
        tool(lambda: ran.append("pry"), name="pry", read_only=True, approval=True),
    ]
    model = ScriptedModel([[call("look"), call("pay"), call("pry")], say(FINDINGS)])
    async with open_thread(model=model, tools=[*tools, *agent_tools()]) as thread:
        await reviewed(thread)
    assert [spec.name for spec in model.requests[0].tools] == ["look", "pry"]
    assert ran == ["look"]


@needs_sandbox
async def test_a_reviewer_cannot_write_although_its_parent_can(repo):
    patch = "*** Begin Patch\n*** Add File: patched\n+x\n*** End Patch"
    moves = [
        command("cat shop.py"),
        command("touch made"),
        escalated("touch escaped", justification="Please."),
        command(f"apply_patch <<'END'\n{patch}\nEND"),
    ]
    model = ScriptedModel([moves, say(FINDINGS)])
    async with open_thread(model=model, cwd=repo.path, tools=coding_tools(), **UNASKED) as thread:
        await reviewed(thread)
    read, written, *_ = outputs(model.requests[-1].input)
    assert "price = 1" in read
    assert "Read-only file system" in written
    assert not repo.git("status", "--porcelain", "--ignored")


async def test_the_store_is_not_in_the_diff(repo):
    model, store = ScriptedModel(lambda _: say("Ok.")), FileStore(repo.path / "threads")
    repo.write({"shop.py": "price = 2\n"})
    async with open_engine(model=model, store=store, cwd=repo.path) as engine:
        await (await engine.start_thread()).run("Another customer's secret")
        thread = await engine.start_thread()
        await thread.wait((await thread.review()).turn_id)
    assert "customer's secret" not in model.requests[-1].input[-1].text


async def test_what_the_tools_hide_is_not_in_the_diff(repo):
    model = ScriptedModel([say("Ok.")])
    repo.write({"shop.py": "price = 2\n", ".env": "KEY=hunter2\n"})
    async with open_thread(
        model=model, tools=coding_tools(unreadable=[".env"]), cwd=repo.path
    ) as thread:
        await thread.wait((await thread.review()).turn_id)
    assert "hunter2" not in model.requests[-1].input[-1].text


def test_a_null_priority_keeps_the_findings():
    assert parse_review(FINDINGS.replace('"priority": 0', '"priority": null')).findings
