"""The file system that a sandboxed command sees. Everything here blocks on the disk."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..policy import Access, Level

#: The sticky bit tells a placeholder from a user's own folder, also after its host was killed.
_PLACEHOLDER_MODE = 0o1700
_ATTEMPTS = 200


def mount_options(access: Access, cleanup: ExitStack) -> list[str]:
    """bubblewrap's options for `access`. Close `cleanup` once the sandbox has ended."""
    places = {Path(place): level for place, level in access.places}
    for place in map(Path, access.reserved):
        if places.get(place) != "write":
            places |= _reserve(place, access, cleanup)
    for place in list(places):
        # One command could lock us out of a folder, and the next could unlock it.
        if (locked := _locked_above(place)) and access.level(locked) == "write":
            places[locked] = "none"
    root = places.pop(Path("/"))
    places = {place: level for place, level in places.items() if _can_mount(place)}
    # Renaming a folder would carry what is guarded inside it away. A mount point cannot be renamed.
    for folder in {parent for place in places for parent in place.parents[:-1]}:
        if access.level(folder) == "write":
            places.setdefault(folder, "write")

    options = ["--bind" if root == "write" else "--ro-bind", "/", "/"]
    # Root needs no capability to change the kernel's settings in /proc/sys.
    options += ["--dev", "/dev", "--proc", "/proc", "--remount-ro", "/proc"]
    last = []
    for place, level in sorted(places.items()):
        if level != "none":
            options += ["--bind" if level == "write" else "--ro-bind", str(place), str(place)]
        elif place.is_dir():  # It can be passed through, to what is revealed below, but not listed.
            options += ["--perms", "0111", "--tmpfs", str(place)]
            last += ["--remount-ro", str(place)]
        else:  # These mounts allow no devices, so opening it fails.
            options += ["--ro-bind", os.devnull, str(place)]
    return options + last


def _reserve(place: Path, access: Access, cleanup: ExitStack) -> dict[Path, Level]:
    """Keep commands from creating `place`. Returns what else must be mounted for that."""
    for folder in (*reversed(place.parents), place):
        if access.level(folder.parent) != "write":
            continue
        try:
            cleanup.enter_context(_placeholder(folder))
        except PermissionError:
            if os.path.lexists(folder):
                raise
            is_ours = folder.parent.stat().st_uid == os.geteuid()  # A command could use chmod.
            return {folder.parent: "read"} if is_ours else {}
    return {}


def _locked_above(place: Path) -> Path | None:
    """The folder on the way to `place` that we may not enter."""
    if os.path.lexists(place):
        return None
    last = next(folder for folder in place.parents if os.path.lexists(folder))
    return last if last.is_dir() and not os.access(last, os.X_OK) else None


def _can_mount(place: Path) -> bool:
    """A mount would follow a link that was made since the path was resolved."""
    if place.is_relative_to("/proc") or place == Path("/dev") or not os.path.lexists(place):
        return False
    return os.path.realpath(place) == str(place)


@contextmanager
def _placeholder(path: Path) -> Iterator[None]:
    """Keep a missing `path` in being, as an empty folder, since a mount needs a place.

    Removing it would undo that mount in every sandbox, so each holds a shared lock on it, and the
    last to leave removes it.
    """
    folder = _hold(path)
    try:
        yield
    finally:
        if folder is not None:
            with suppress(OSError):  # It is still in use, or the user has put something in it.
                _lock(folder, alone=True)
                if os.path.samestat(os.fstat(folder), path.lstat()):
                    path.rmdir()
            os.close(folder)


def _lock(folder: int, *, alone: bool) -> None:
    import fcntl  # Windows has none, and can import this package.

    fcntl.flock(folder, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)


def is_placeholder(path: Path) -> bool:
    """Whether `path` only stands in for a missing folder, and so marks no repository."""
    try:
        return _is_marked(path.lstat()) and not any(path.iterdir())
    except OSError:
        return False


def _is_marked(status: os.stat_result) -> bool:
    return status.st_mode & ~stat.S_ISGID == stat.S_IFDIR | _PLACEHOLDER_MODE


def _hold(path: Path) -> int | None:
    """A locked descriptor, or `None` if `path` needs no placeholder."""
    for _ in range(_ATTEMPTS):
        try:
            path.mkdir(_PLACEHOLDER_MODE)
        except OSError as error:
            if error.errno in (errno.EROFS, errno.ENOENT, errno.ENOTDIR):
                return None  # Where we cannot create it, nor can a command.
            if error.errno != errno.EEXIST:
                raise
        with ExitStack() as stack, suppress(FileNotFoundError, BlockingIOError):
            if not _is_marked(path.lstat()):
                return None
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, folder)
            _lock(folder, alone=False)
            if os.path.samestat(os.fstat(folder), path.lstat()):
                stack.pop_all()
                return folder
        time.sleep(0.005)  # The last holder is removing it.
    raise OSError(errno.EBUSY, "Another process keeps this locked", str(path))
