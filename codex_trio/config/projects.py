"""Which folders make up a project, and whether the user trusts it. This blocks on the disk."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias

from attrs import field, frozen

from ..processes.mounts import is_placeholder
from ..protocol.errors import ConfigError
from ..tools.files import resolved
from .files import read_text

Trust: TypeAlias = Literal["trusted", "untrusted"]


@frozen
class Projects:
    """A project's root is the nearest folder that holds one of `root_markers`.

    `trust` has the user's decisions, by folder. An untrusted project gives the model no guidance.
    """

    root_markers: Sequence[str] = (".git",)
    trust: Mapping[str | Path, Trust] = field(factory=dict)

    def folders(self, cwd: Path) -> list[Path]:
        """From the root down to `cwd`; just `cwd` if it is in no project."""
        cwd = resolved(cwd)
        upward = [cwd, *cwd.parents]
        for depth, folder in enumerate(upward):
            markers = (folder / marker for marker in self.root_markers)
            if any(os.path.lexists(marker) and not is_placeholder(marker) for marker in markers):
                return upward[depth::-1]
        return [cwd]

    def trust_of(self, folder: Path) -> Trust | None:
        """The nearest decision within its project. A Git worktree shares its repository's."""
        folders = self.folders(folder)
        for candidate in (*reversed(folders), _main_worktree(folders[0])):
            if found := candidate and self.decisions_on(candidate):
                return "untrusted" if "untrusted" in found else "trusted"
        return None

    def decisions_on(self, folder: Path) -> set[Trust]:
        """Those that name this very folder."""
        return {trust for path, trust in self.trust.items() if resolved(Path(path)) == folder}

    def guiding_folders(self, cwd: Path) -> list[Path]:
        """The folders whose AGENTS.md and skills count."""
        if self.trust_of(cwd) == "untrusted":
            return []
        return [folder for folder in self.folders(cwd) if self.trust_of(folder) != "untrusted"]


def _main_worktree(root: Path) -> Path | None:
    try:
        link = (read_text(root / ".git") or "").strip().removeprefix("gitdir: ")
        entry = resolved(root / link)
        if not entry.match(".git/worktrees/*"):
            return None
        # Anyone can write a `.git` file, so the repository must name this folder in return.
        named = (read_text(entry / "gitdir") or "").strip()
        return entry.parents[2] if resolved(entry / named) == root / ".git" else None
    except (ConfigError, ValueError):  # As a rule, `.git` is a folder.
        return None
