"""A store in a folder, which the processes of one machine can share."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import trio

from ..ports.store import Rollout, ThreadInfo, ThreadPage
from ..protocol.errors import (
    InvalidRequest,
    RolloutDamaged,
    StoreError,
    ThreadExists,
    ThreadLocked,
    ThreadNotFound,
    UnsupportedFormat,
)
from ..protocol.records import Record, check_thread_id
from ..protocol.tagged import JsonObject
from .claims import Claims
from .decoding import summarize
from .disk import make_folder
from .fencing import ClaimLost
from .jsonl import RolloutFile
from .listing import Order, Position, Query
from .workers import Workers

T = TypeVar("T")

_MAX_WORKER_THREADS = 16
_SUFFIX = ".jsonl"


class FileStore:
    """Keeps each thread in `<folder>/<id>.jsonl`. The folder is made with the first thread.

    A call that has reached the disk runs to its end, so a cancelled one has had no effect.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if sys.platform == "win32":
            raise StoreError("FileStore needs flock, which Windows does not have")
        self.folder = Path(folder).expanduser().absolute()
        self.private_paths = (str(self.folder),)  # The sandbox hides these from commands.
        self._claims = Claims(self.folder, lambda id: self._first_line(id) is not None)
        self._disk = _Disk()
        self._order = Order(self._positions, self._position_of)

    def __repr__(self) -> str:
        return f"FileStore({str(self.folder)!r})"

    async def create(self, thread_id: str) -> Rollout:
        return await self._disk.run(f"create thread {thread_id!r}", lambda: self._create(thread_id))

    async def claim(self, thread_id: str) -> tuple[Rollout, Sequence[Record]]:
        return await self._disk.run(f"open thread {thread_id!r}", lambda: self._claim(thread_id))

    async def read(self, thread_id: str) -> Sequence[Record]:
        records = await self._disk.run(f"read thread {thread_id!r}", self._file(thread_id).load)
        if not records:
            raise ThreadNotFound(thread_id)
        return records

    async def list(
        self, *, metadata: JsonObject | None = None, cursor: str | None = None, limit: int = 50
    ) -> ThreadPage:
        query = Query.parse(metadata, cursor, limit)
        return await self._disk.run("list threads", lambda: query.page(self._matches(query)))

    async def delete(self, thread_id: str) -> None:
        await self._disk.run(f"delete thread {thread_id!r}", lambda: self._delete(thread_id))

    async def orphans(self) -> Sequence[str]:
        return await self._disk.run("look for orphans", self._claims.orphans)

    async def serve(self) -> None:
        await trio.lowlevel.checkpoint()

    def _create(self, thread_id: str) -> Rollout:
        file = self._file(thread_id)
        make_folder(self.folder)
        try:
            with self._claiming(thread_id):
                if file.load():
                    raise ThreadExists(thread_id)
        except (ThreadLocked, RolloutDamaged, UnsupportedFormat) as error:
            raise ThreadExists(thread_id) from error
        return _FileRollout(thread_id, file, self._claims, self._disk)

    def _claim(self, thread_id: str) -> tuple[Rollout, Sequence[Record]]:
        file = self._file(thread_id)
        with self._claiming(thread_id):
            if not (records := file.load()):
                raise ThreadNotFound(thread_id)
        return _FileRollout(thread_id, file, self._claims, self._disk), records

    def _delete(self, thread_id: str) -> None:
        file = self._file(thread_id)
        with self._claiming(thread_id):
            if self._first_line(thread_id) is None:
                raise ThreadNotFound(thread_id)
            file.delete()
        self._claims.release(thread_id, adoptable=False)

    @contextlib.contextmanager
    def _claiming(self, thread_id: str) -> Iterator[None]:
        """Take the claim, and keep it unless the block fails."""
        if not self.folder.exists():
            raise ThreadNotFound(thread_id)
        self._claims.take(thread_id)
        try:
            yield
        except BaseException:
            self._claims.release(thread_id, adoptable=None)
            raise

    def _matches(self, query: Query) -> Iterator[tuple[Position, ThreadInfo]]:
        for position in self._order.below(query.below):
            written_ns, id = position
            if (line := self._first_line(id)) is None:
                continue
            summary = summarize(line)
            if query.matches(summary.metadata):
                times = summary.created_at_ms, written_ns // 10**6
                yield position, ThreadInfo(id, *times, summary.metadata, self._claims.owner_of(id))

    def _positions(self) -> Iterator[Position]:
        with contextlib.suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):  # It was just deleted, or is a broken link.
                    if entry.name.endswith(_SUFFIX) and entry.is_file():
                        yield Position(entry.stat().st_mtime_ns, entry.name.removesuffix(_SUFFIX))

    def _position_of(self, name: str) -> Position | None:
        with contextlib.suppress(OSError):
            return Position((self.folder / (name + _SUFFIX)).stat().st_mtime_ns, name)
        return None

    def _first_line(self, name: str) -> bytes | None:
        """`None` if there is no such thread. A file that cannot be read counts as a damaged one."""
        try:
            return self._file(name).first_line()
        except InvalidRequest:
            return None
        except OSError:
            return b""

    def _file(self, thread_id: str) -> RolloutFile:
        check_thread_id(thread_id)
        return RolloutFile(self.folder / (thread_id + _SUFFIX))


class _Disk:
    """Flushes have workers of their own: claims wait for one lock, and a crowd would take all."""

    def __init__(self) -> None:
        self._flushers, self._others = Workers(_MAX_WORKER_THREADS), Workers(_MAX_WORKER_THREADS)

    async def run(self, action: str, function: Callable[[], T], *, is_flush: bool = False) -> T:
        try:
            return await (self._flushers if is_flush else self._others).run(function)
        except OSError as error:
            raise StoreError(f"cannot {action}: {error}") from error


class _FileRollout:
    def __init__(self, thread_id: str, file: RolloutFile, claims: Claims, disk: _Disk) -> None:
        self._thread_id = thread_id
        self._file = file
        self._claims = claims
        self._disk = disk
        self._is_claim_saved = False
        self._is_released = False

    async def append(self, records: Sequence[Record]) -> None:
        action = f"save thread {self._thread_id!r}"
        await self._disk.run(action, lambda: self._append(records), is_flush=True)

    async def release(self, *, adoptable: bool = False) -> None:
        with trio.CancelScope(shield=True):
            action = f"release thread {self._thread_id!r}"
            await self._disk.run(action, lambda: self._release(adoptable))

    def _append(self, records: Sequence[Record]) -> None:
        if self._is_released:
            raise ClaimLost(self._thread_id, self._claims.owner_of(self._thread_id))
        self._claims.check(self._thread_id)
        if records:
            if not self._is_claim_saved:
                self._claims.flush()
                self._is_claim_saved = True
            self._file.append(records)

    def _release(self, adoptable: bool) -> None:
        if not self._is_released:
            self._is_released = True
            self._claims.release(self._thread_id, adoptable=adoptable)
