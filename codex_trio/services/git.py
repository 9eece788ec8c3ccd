"""Reading a change from git. This runs outside the sandbox, so git may start no other program."""

import math
import os
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from attrs import evolve, frozen

from ..policy import Access, command_environment
from ..ports import ThreadContext
from ..processes import CappedOutput, Command, Reapers, run_command
from ..processes.sandbox import is_in_workspace
from ..protocol import events
from ..protocol.errors import ReviewFailed
from ..protocol.review import BaseBranch, Commit, ReviewTarget
from ..protocol.settings import Settings

MAX_DIFF_BYTES = 200_000
MAX_NEW_FILES = 50
MAX_NAMES_BYTES = 50_000

_SETTINGS = (
    "core.fsmonitor=false",
    f"core.hooksPath={os.devnull}",
    "log.showSignature=false",
    "diff.autoRefreshIndex=false",  # It would write the index.
    "safe.bareRepository=explicit",  # A command could have planted one, outside any `.git`.
    "core.safecrlf=false",  # Its warnings would pass for a change.
    "core.quotePath=false",
)
# With no protocol, a partial clone cannot fetch what it lacks.
_ENVIRONMENT = {"GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0", "NOTHING": ""}
_PLAIN = (
    *("--no-ext-diff", "--no-textconv", "--no-color"),
    *("--ignore-submodules=dirty", "--submodule=short"),
)


async def describe_change(
    target: ReviewTarget, thread: ThreadContext, unreadable: Sequence[str | os.PathLike[str]]
) -> str:
    """The reviewer's prompt, or `ReviewFailed`."""
    git = await _Git.open(thread)
    hidden = await thread.run_blocking(
        partial(_exclusions, unreadable, thread.settings.cwd, git.folder)
    )
    new: list[str] = []
    match target:
        case Commit():
            commit = await git.commit(target.sha, "commit")
            subject, comparison = f"commit {commit}", ["show", "-m", "--first-parent", commit]
        case BaseBranch():
            tip = await git.commit(target.branch, "branch")
            problem = f"HEAD shares no history with {target.branch!r}"
            base = await git.line("merge-base", "HEAD", tip, problem=problem)
            subject = f"the changes since commit {base}, where this work left its base branch"
            comparison = ["diff", base]
        case _:
            subject, comparison = "the uncommitted changes", ["diff", await git.head()]
            listing = await git("ls-files", "-z", "--others", "--exclude-standard", "--", *hidden)
            *new, _ = listing.text().split("\0")

    changes = await git(*comparison, *_PLAIN, "--", *hidden)
    diff = changes.text(MAX_DIFF_BYTES)
    additions, unseen = await _added(git, new, MAX_DIFF_BYTES - changes.size)
    if not (diff.strip() or new):
        raise ReviewFailed(f"there is nothing to review in {subject}")
    prompt = f"Review {subject}, in the repository at {git.folder}."
    if unseen or changes.size > MAX_DIFF_BYTES:
        names = await git(*comparison, *_PLAIN, "--format=", "--name-only", "--", *hidden)
        names.append("".join(f"{name}\n" for name in new).encode())
        prompt += " The diff is cut short, so read the rest yourself. The files that changed:\n\n"
        prompt += names.text(MAX_NAMES_BYTES)
        thread.emit(events.Warning("The reviewer is shown only part of this change's diff."))
    return f"{prompt}\nThe rest is the diff.\n\n{diff}{additions}"


async def _added(git: "_Git", names: list[str], room: int) -> tuple[str, int]:
    """The diffs of the new files that fit in `room` bytes, and the number of the others."""
    diffs = []
    for name in names[:MAX_NEW_FILES]:
        path = "./-" if name == "-" else name  # Alone, it would mean stdin.
        _, diff = await git.run("diff", *_PLAIN, "--no-index", "--", os.devnull, path)
        if diff.size <= room and (text := diff.text()).startswith("diff --git "):
            diffs.append(text)
            room -= diff.size
    return "".join(diffs), len(names) - len(diffs)


def _trusted_path(env: dict[str, str], settings: Settings) -> str:
    """`PATH`, less the folders in which a command may have planted a program. This blocks."""
    projects = (str(p) for p in Path(settings.cwd).parents if os.path.lexists(p / ".git"))
    roots = (
        *settings.sandbox_policy.writable_roots,
        "/tmp",
        env.get("TMPDIR") or "/tmp",
        *projects,
    )
    access = Access().with_level("write", (Path(os.path.realpath(root)) for root in roots))
    folders = filter(os.path.isabs, os.get_exec_path(env))
    return os.pathsep.join(
        f for f in folders if not is_in_workspace(Path(f, "git"), access, settings.cwd)
    )


def _exclusions(paths: Sequence[str | os.PathLike[str]], cwd: str, top: str) -> list[str]:
    """As pathspecs. This reads the disk."""
    real = (Path(os.path.realpath(Path(cwd, Path(path).expanduser()))) for path in paths)
    return [f":(exclude,literal){p.relative_to(top)}" for p in real if Path(top) in p.parents]


@frozen
class _Git:
    argv: tuple[str, ...]
    folder: str
    env: dict[str, str]
    reapers: Reapers

    @classmethod
    async def open(cls, thread: ThreadContext) -> "_Git":
        env, cwd = command_environment(os.environ, {}, thread.id), thread.settings.cwd
        env["PATH"] = await thread.run_blocking(partial(_trusted_path, env, thread.settings))
        program = await thread.run_blocking(partial(shutil.which, "git", path=env["PATH"]))
        if program is None:
            raise ReviewFailed("git is not on PATH outside the workspace")
        argv = (program, *(word for setting in _SETTINGS for word in ("-c", setting)))
        git = cls(argv, cwd, env | _ENVIRONMENT, await Reapers.of(thread.resources))
        top = await git.line("rev-parse", "--show-toplevel", problem=f"cannot review {cwd}")

        # No option turns filters off, and one may run a script that the change has rewritten.
        _, keys = await git.run("config", "-z", "--name-only", "--get-regexp", r"^filter\.")
        if "\ufffd" in (filters := keys.text()):
            raise ReviewFailed("git has a filter whose name is not UTF-8")
        # Unlike `-c`, this takes a key with `=` in it.
        blanks = (f"--config-env={key}=NOTHING" for key in filters.split("\0")[:-1])
        return evolve(git, argv=(*argv, *blanks), folder=top)

    async def run(self, *arguments: str) -> tuple[int | None, CappedOutput]:
        output = CappedOutput()
        try:
            command = Command((*self.argv, *arguments), self.folder, self.env)
            outcome = await run_command(self.reapers, command, output.append, timeout=math.inf)
        except (OSError, ValueError) as error:
            raise ReviewFailed(f"git cannot be run: {error}") from None
        return outcome.exit_code, output

    async def __call__(self, *arguments: str, problem: str = "git failed") -> CappedOutput:
        code, output = await self.run(*arguments)
        if code != 0:
            raise ReviewFailed(f"{problem}: {output.text(500).strip()}".rstrip(": "))
        return output

    async def line(self, *arguments: str, problem: str) -> str:
        """Any warning comes before the answer."""
        output = await self(*arguments, problem=problem)
        return output.text().removesuffix("\n").rpartition("\n")[2]

    async def head(self) -> str:
        """Where nothing is committed yet, the empty tree."""
        try:
            return await self.commit("HEAD", "commit")
        except ReviewFailed:
            return await self.line("hash-object", "-t", "tree", os.devnull, problem="git failed")

    async def commit(self, name: str, kind: str) -> str:
        """The hash that `name` stands for. Only hashes go on to other commands."""
        arguments = ("--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        found = await self.line("rev-parse", *arguments, problem=f"there is no {kind} {name!r}")
        if not found.isalnum():  # `^main` verifies too, as the opposite of a commit.
            raise ReviewFailed(f"there is no {kind} {name!r}")
        return found
