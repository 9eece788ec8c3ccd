"""The repositories and settings that lie deeper in a workspace. This blocks on the disk."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..policy import PROTECTED_NAMES
from ..processes.mounts import is_placeholder
from .files import read_file, resolved

MAX_ENTRIES = 100_000
#: Each is a mount, which every command pays for.
MAX_PLACES = 64
_MAX_GITMODULES_BYTES = 2**20


def nested_places(root: Path) -> tuple[Path, ...]:
    """What commands must leave alone below `root`, nearest first. This is slow."""
    return tuple(islice(_places(root), MAX_PLACES))


def as_they_stand(places: Iterable[Path]) -> list[Path]:
    """Resolved. Until a submodule is checked out, its empty folder stands for its `.git`."""
    return [resolved(place.parent if _is_empty(place.parent) else place) for place in places]


def _places(root: Path) -> Iterator[Path]:
    for entry in islice(_nearest_first(root), MAX_ENTRIES):
        if entry.name == ".gitmodules":
            yield from _empty_submodules(Path(entry))
        elif entry.name in PROTECTED_NAMES:
            path = Path(entry)
            if path.parent != root and not is_placeholder(path):
                yield path


def _nearest_first(root: Path) -> Iterator[os.DirEntry[str]]:
    folders = deque([str(root)])
    while folders:
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                yield entry
                if entry.name not in PROTECTED_NAMES and entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)


def _empty_submodules(listing: Path) -> Iterator[Path]:
    """The user's next `git status` would obey the settings of a repository made in one."""
    with suppress(OSError):
        text = os.fsdecode(read_file(listing, _MAX_GITMODULES_BYTES).data)
        for name in re.findall(r"(?m)^[ \t]*+path[ \t]*+=(.+)", text):
            folder = listing.parent / name.strip().strip('"')
            if _is_empty(folder):
                yield folder / ".git"


def _is_empty(folder: Path) -> bool:
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        return next(entries, None) is None
    return False
