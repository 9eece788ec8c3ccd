"""Reading a change from git. This runs outside the sandbox, so git may start no other program."""

import math
import os
import shutil
from functools import partial

from attrs import frozen

from ..policy import command_environment
from ..ports import ThreadContext
from ..processes import CappedOutput, Command, Reapers, run_command
from ..protocol.errors import ReviewFailed
from ..protocol.review import BaseBranch, Commit, ReviewTarget

MAX_DIFF_BYTES = 200_000
MAX_NEW_FILES = 50

_OPTIONS = ("--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "log.showSignature=false")
_PLAIN = ("--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=dirty")


async def describe_change(target: ReviewTarget, thread: ThreadContext) -> str:
    """The reviewer's prompt, or `ReviewFailed`."""
    git = await _Git.open(thread)
    match target:
        case Commit():
            commit = await git.commit(target.sha, "commit")
            subject = f"commit {commit}"
            diff = await git("show", *_PLAIN, "-m", "--first-parent", commit, "--")
        case BaseBranch():
            tip = await git.commit(target.branch, "branch")
            base = await git.line(
                "merge-base", "HEAD", tip, problem="HEAD shares no history with it"
            )
            subject = f"the changes since commit {base}, where this work left its base branch"
            diff = await git("diff", *_PLAIN, base, "--")
        case _:
            subject, diff = "the uncommitted changes", await _uncommitted(git)
    if not diff.strip():
        raise ReviewFailed(f"there is nothing to review in {subject}")
    return f"Review {subject}, in the repository at {git.folder}. The rest is the diff.\n\n{diff}"


async def _uncommitted(git: "_Git") -> str:
    try:
        base = await git.commit("HEAD", "commit")
    except ReviewFailed:  # Nothing is committed yet.
        base = await git.line("hash-object", "-t", "tree", os.devnull, problem="git failed")
    diffs = [await git("diff", *_PLAIN, base, "--")]
    *new, _ = (await git("ls-files", "-z", "--others", "--exclude-standard")).split("\0")
    for number, name in enumerate(new):
        if number >= MAX_NEW_FILES or sum(map(len, diffs)) > MAX_DIFF_BYTES:
            diffs.append(f"\nMore new files, not shown: {new[number:][:1000]}\n")
            break
        diffs.append((await git.run("diff", *_PLAIN, "--no-index", "--", os.devnull, name))[1])
    return "".join(diffs)


@frozen
class _Git:
    program: str
    folder: str
    env: dict[str, str]
    reapers: Reapers

    @classmethod
    async def open(cls, thread: ThreadContext) -> "_Git":
        env, cwd = command_environment(os.environ, {}, thread.id), thread.settings.cwd
        trusted = os.pathsep.join(filter(os.path.isabs, os.get_exec_path(env)))
        if (
            program := await thread.run_blocking(partial(shutil.which, "git", path=trusted))
        ) is None:
            raise ReviewFailed("git is not installed")
        git = cls(program, cwd, env, await Reapers.of(thread.resources))
        top = await git.line("rev-parse", "--show-toplevel", problem=f"cannot review {cwd}")
        return cls(program, top, env, git.reapers)

    async def run(self, *arguments: str) -> tuple[int | None, str]:
        output = CappedOutput()
        try:
            command = Command((self.program, *_OPTIONS, *arguments), self.folder, self.env)
            outcome = await run_command(self.reapers, command, output.append, timeout=math.inf)
        except (OSError, ValueError) as error:
            raise ReviewFailed(f"git cannot be run: {error}") from None
        return outcome.exit_code, output.text(MAX_DIFF_BYTES)

    async def __call__(self, *arguments: str, problem: str = "git failed") -> str:
        code, text = await self.run(*arguments)
        if code != 0:
            raise ReviewFailed(f"{problem}: {text.strip()[-500:]}".rstrip(": "))
        return text

    async def line(self, *arguments: str, problem: str) -> str:
        """Any warning comes before the answer."""
        return (await self(*arguments, problem=problem)).removesuffix("\n").rpartition("\n")[2]

    async def commit(self, name: str, kind: str) -> str:
        """The hash that `name` stands for. Only hashes go on to other commands."""
        arguments = ("--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        found = await self.line("rev-parse", *arguments, problem=f"there is no {kind} {name!r}")
        if not found.isalnum():  # `^main` verifies too, as the opposite of a commit.
            raise ReviewFailed(f"there is no {kind} {name!r}")
        return found
