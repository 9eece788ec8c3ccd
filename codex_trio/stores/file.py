"""A store in a folder, which the processes of one machine can share."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import trio

from ..ports.store import Rollout
from ..protocol.errors import (
    RolloutDamaged,
    StoreError,
    ThreadExists,
    ThreadLocked,
    ThreadNotFound,
    UnsupportedFormat,
)
from ..protocol.records import Record, check_thread_id
from .claims import Claims
from .jsonl import RolloutFile, make_folder

T = TypeVar("T")

_MAX_WORKER_THREADS = 16


class FileStore:
    """Keeps each thread in `<folder>/<id>.jsonl`. The folder is made with the first thread.

    A call that has reached the disk runs to its end, so a cancelled one has had no effect.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if sys.platform == "win32":
            raise StoreError("FileStore needs flock, which Windows does not have")
        self.folder = Path(folder).expanduser().absolute()
        self._claims = Claims(self.folder)
        self._disk = _Disk()

    def __repr__(self) -> str:
        return f"FileStore({str(self.folder)!r})"

    async def create(self, thread_id: str) -> Rollout:
        return await self._disk.run("create", thread_id, lambda: self._create(thread_id))

    async def claim(self, thread_id: str) -> tuple[Rollout, Sequence[Record]]:
        return await self._disk.run("open", thread_id, lambda: self._claim(thread_id))

    async def read(self, thread_id: str) -> Sequence[Record]:
        records = await self._disk.run("read", thread_id, self._file(thread_id).load)
        if not records:
            raise ThreadNotFound(thread_id)
        return records

    def _create(self, thread_id: str) -> Rollout:
        file = self._file(thread_id)
        make_folder(self.folder)
        try:
            self._load_claimed(thread_id, file, must_exist=False)
        except (ThreadLocked, RolloutDamaged, UnsupportedFormat) as error:
            raise ThreadExists(thread_id) from error
        return _FileRollout(thread_id, file, self._claims, self._disk)

    def _claim(self, thread_id: str) -> tuple[Rollout, Sequence[Record]]:
        file = self._file(thread_id)
        if not self.folder.exists():
            raise ThreadNotFound(thread_id)
        records = self._load_claimed(thread_id, file, must_exist=True)
        return _FileRollout(thread_id, file, self._claims, self._disk), records

    def _load_claimed(self, thread_id: str, file: RolloutFile, *, must_exist: bool) -> list[Record]:
        self._claims.take(thread_id)
        try:
            records = file.load()
            if bool(records) != must_exist:
                raise ThreadExists(thread_id) if records else ThreadNotFound(thread_id)
        except BaseException:
            self._claims.release(thread_id)
            raise
        return records

    def _file(self, thread_id: str) -> RolloutFile:
        check_thread_id(thread_id)
        return RolloutFile(self.folder / f"{thread_id}.jsonl")


class _Disk:
    """The store's own worker threads: whatever else blocks in the host cannot starve a flush."""

    def __init__(self) -> None:
        self._limiter = trio.CapacityLimiter(_MAX_WORKER_THREADS)

    async def run(self, verb: str, thread_id: str, function: Callable[[], T]) -> T:
        try:
            return await trio.to_thread.run_sync(function, limiter=self._limiter)
        except OSError as error:
            raise StoreError(f"cannot {verb} thread {thread_id!r}: {error}") from error


class _FileRollout:
    def __init__(self, thread_id: str, file: RolloutFile, claims: Claims, disk: _Disk) -> None:
        self._thread_id = thread_id
        self._file = file
        self._claims = claims
        self._disk = disk
        self._is_released = False

    async def append(self, records: Sequence[Record]) -> None:
        await self._disk.run("save", self._thread_id, lambda: self._append(records))

    async def release(self) -> None:
        with trio.CancelScope(shield=True):
            await self._disk.run("release", self._thread_id, self._release)

    def _append(self, records: Sequence[Record]) -> None:
        if self._is_released:
            raise StoreError(f"the claim on thread {self._thread_id!r} was released")
        self._claims.check(self._thread_id)
        if records:
            self._file.append(records)

    def _release(self) -> None:
        if not self._is_released:
            self._is_released = True
            self._claims.release(self._thread_id)
