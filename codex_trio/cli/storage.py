"""What `--store` means. A URL may hold a password, so no part of one is ever printed."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import click

from .. import Engine, ThreadInfo, ThreadNotFound
from ..stores import FileStore, PostgresStore

Store: TypeAlias = FileStore | PostgresStore

_PAGE = 200

# As a folder's name, a mistyped URL or libpq's `key=value` form would give its password away.
_MEANT_FOR_A_DATABASE = re.compile(r"://|^postgres(ql)?:|password\s*=", re.IGNORECASE)


def store_at(location: str | None) -> Store:
    if location is None:
        return FileStore(Path(os.environ.get("CODEX_HOME") or "~/.codex", "codex-trio"))
    if location.startswith(("postgresql://", "postgres://")):
        return PostgresStore(location)
    if not location or _MEANT_FOR_A_DATABASE.search(location):
        raise click.UsageError("--store takes a folder, or a URL that starts with postgresql://")
    if os.path.isfile(location):  # noqa: PTH113
        raise click.UsageError(f"--store takes a folder, and {location!r} is a file")
    return FileStore(location)


def name_of(store: Store) -> str:
    return repr(str(store.folder)) if isinstance(store, FileStore) else "the database"


@contextmanager
def naming_the_store(store: Store, id: str, advice: str) -> Iterator[None]:
    """A thread that is not found may well be in another store."""
    try:
        yield
    except ThreadNotFound:
        problem = f"there is no thread {id!r} in {name_of(store)}"
        raise click.ClickException(f"{problem}; {advice}") from None


async def newest_threads(engine: Engine, count: int) -> list[ThreadInfo]:
    """Up to `count` of them. Sub-agents are left out, since they come back only with a parent."""
    found: list[ThreadInfo] = []
    cursor = None
    while True:
        page = await engine.list_threads(cursor=cursor, limit=_PAGE)
        found += (info for info in page.threads if "parent_thread_id" not in info.metadata)
        if len(found) >= count or (cursor := page.cursor) is None:
            return found[:count]
