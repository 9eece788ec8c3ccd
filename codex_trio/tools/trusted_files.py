"""Files that are run or obeyed outside the sandbox. Everything here blocks on the disk."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import codex_trio

from .files import resolved

_IN_HOME = (
    *(".bash_logout", ".zlogout", ".gitconfig", ".config/git/config"),
    *(".config/autostart", ".config/systemd", ".local/bin"),
)
_SETTINGS = (".toml", ".json", ".rules")


def host_code() -> list[Path]:
    """Each new reaper is started from these, and the host imports from them as it goes."""
    return [Path(path) for path in (sys.prefix, sys.base_prefix, *codex_trio.__path__)]


def import_folders(projects: Sequence[Path], temporary: Iterable[Path]) -> list[Path]:
    """`sys.path`, resolved, less a project's own source and a whole temporary folder."""
    shared = set(map(resolved, temporary))
    return [
        folder
        for folder in map(resolved, map(Path, sys.path))
        if folder not in shared
        if folder.name == "site-packages" or not any(map(folder.is_relative_to, projects))
    ]


def start_up_files(homes: Iterable[Path]) -> list[Path]:
    """What a shell, git or the desktop runs unasked. They need not exist. Profiles are hidden."""
    return [home / name for home in homes for name in _IN_HOME]


def linked_settings(folders: Iterable[Path]) -> list[Path]:
    """Guarding a folder does not guard what its links lead to, such as a repository of dotfiles."""
    links: list[Path] = []
    for folder in folders:
        with suppress(OSError):
            links += (p for p in folder.iterdir() if p.suffix in _SETTINGS and p.is_symlink())
    return links
