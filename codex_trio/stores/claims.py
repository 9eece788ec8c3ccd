"""Which process may write which thread of a folder. Everything here blocks.

A store that has claims holds one flocked owner file, and each claim is a symbolic link to it:

    .claims/.<random>             "process 4242 on myhost"
    .claims/<thread id>           -> .<random>
    .claims/<thread id>+orphan    a claim that was found dead, or was left for adoption

So an owner file or a claim is alive exactly while the file that it leads to is locked, which the
kernel ends with the process, and a thousand claims cost one descriptor. Entries are made, and dead
ones swept, under a brief lock on `.lock`.
"""

import contextlib
import functools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from io import FileIO
from pathlib import Path

from ..protocol.errors import ThreadLocked
from .disk import flush_folder, open_private
from .fencing import ClaimLost, process_name

_LOCK_TIMEOUT = 5
_ORPHAN = "+orphan"  # No thread id has a plus sign.

# `exec` closes our descriptors, but a child that only forks, as `multiprocessing` does, would keep
# the locks of a dead parent alive.
_lock_files: weakref.WeakSet[FileIO] = weakref.WeakSet()


def _close_lock_files() -> None:
    for file in _lock_files:
        file.close()


if sys.platform != "win32":
    import fcntl

    os.register_at_fork(after_in_child=_close_lock_files)


class Claims:
    """One store's claims. Any OS thread may call any method."""

    def __init__(self, folder: Path, is_stored: Callable[[str], bool]) -> None:
        self._is_stored = is_stored
        self._lock_path = folder / ".lock"
        self._entries = folder / ".claims"
        self._mutex = threading.Lock()
        self._held: set[str] = set()
        self._owner_file: FileIO | None = None
        self._owner_name = ""

    def take(self, thread_id: str) -> None:
        """Raises `ThreadLocked` if a live store has the claim, this one included."""
        deadline = time.monotonic() + _LOCK_TIMEOUT
        link = self._entries / thread_id
        with self._mutex, self._folder_lock(deadline):
            if (owner := _live_owner(link)) is not None:
                raise ThreadLocked(thread_id, owner)
            try:
                if self._owner_file is None:
                    self._become_owner()
                self._abandon(thread_id)
                link.symlink_to(self._owner_name)
                self._held.add(thread_id)
            finally:
                if not self._held:
                    self._stop_owning()
                    self._sweep()

    def flush(self) -> None:
        """Make the claims survive power loss, after which their threads are orphans."""
        flush_folder(self._entries)

    def owner_of(self, thread_id: str) -> str | None:
        return _live_owner(self._entries / thread_id)

    def check(self, thread_id: str) -> None:
        """Raise unless the claim is still ours: someone may have deleted it."""
        if not self._is_ours(thread_id):
            raise ClaimLost(thread_id, self.owner_of(thread_id))

    def orphans(self) -> list[str]:
        if not self._entries.exists():
            return []
        with self._folder_lock(time.monotonic() + _LOCK_TIMEOUT):
            self._sweep()
            names = self._names()
        marked = {name.removesuffix(_ORPHAN) for name in names if name.endswith(_ORPHAN)}
        return sorted(filter(self._is_stored, marked.difference(names)))

    def release(self, thread_id: str, *, adoptable: bool | None) -> None:
        """With `adoptable=None`, the thread is an orphan if it was one before."""
        deadline = time.monotonic() + _LOCK_TIMEOUT
        with self._mutex:
            self._held.discard(thread_id)
            try:
                if self._is_ours(thread_id):
                    self._give_up(thread_id, adoptable)
            finally:
                if not self._held:
                    self._stop_owning()
                    # What cannot be swept now is dead, and is in nobody's way.
                    with contextlib.suppress(OSError), self._folder_lock(deadline):
                        self._sweep()

    def _give_up(self, thread_id: str, adoptable: bool | None) -> None:
        if adoptable:
            self._abandon(thread_id)
            return
        if adoptable is not None:
            (self._entries / (thread_id + _ORPHAN)).unlink(missing_ok=True)
        (self._entries / thread_id).unlink()

    def _abandon(self, thread_id: str) -> None:
        """Turn the claim, if there is one, into an orphan's mark."""
        link = self._entries / thread_id
        with contextlib.suppress(FileNotFoundError):
            if link.is_symlink() and self._is_stored(thread_id):
                link.replace(self._entries / (thread_id + _ORPHAN))
            else:
                link.unlink()

    def _is_ours(self, thread_id: str) -> bool:
        if self._owner_file is None or self._owner_file.closed:
            return False
        try:  # Each flush asks this, and a `Path` would cost more than the system call.
            return os.readlink(f"{self._entries}/{thread_id}") == self._owner_name  # noqa: PTH115
        except FileNotFoundError:
            return False

    def _become_owner(self) -> None:
        self._sweep()
        self._entries.mkdir(mode=0o700, exist_ok=True)
        self._owner_name = f".{os.urandom(16).hex()}"
        self._owner_file = _open_lock_file(self._entries / self._owner_name)
        fcntl.flock(self._owner_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._owner_file.write(process_name().encode())

    def _stop_owning(self) -> None:
        if self._owner_file is not None:
            with self._owner_file:
                self._owner_file = None
                # Closing is not enough: a child between `fork` and `exec` shares the lock.
                (self._entries / self._owner_name).unlink(missing_ok=True)

    def _sweep(self) -> None:
        is_dead = functools.cache(lambda owner: _live_owner(self._entries / owner) is None)
        for name in self._names():
            with contextlib.suppress(OSError):  # It was just released, or can wait.
                if name.startswith("."):
                    if is_dead(name):
                        (self._entries / name).unlink()
                elif not name.endswith(_ORPHAN) and is_dead((self._entries / name).readlink()):
                    self._abandon(name)
        with contextlib.suppress(OSError):  # Entries remain, or there is no folder.
            self._entries.rmdir()

    def _names(self) -> list[str]:
        try:
            return [entry.name for entry in self._entries.iterdir()]
        except FileNotFoundError:
            return []

    @contextlib.contextmanager
    def _folder_lock(self, deadline: float) -> Iterator[None]:
        with _open_lock_file(self._lock_path) as file:
            # A blocking `flock` could not be cancelled, and a stopped process never lets go.
            while not _try_lock(file, fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"another process is holding {self._lock_path}")
                time.sleep(0.001)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # Also for a child that was just forked.


def _open_lock_file(path: Path) -> FileIO:
    file = FileIO(path, "a", opener=open_private)
    _lock_files.add(file)
    return file


def _try_lock(file: FileIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _live_owner(entry: Path) -> str | None:
    try:
        with FileIO(entry) as file:
            return None if _try_lock(file, fcntl.LOCK_SH) else file.readall().decode()
    except FileNotFoundError:
        return None
