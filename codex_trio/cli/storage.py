"""What `--store` means. A URL may hold a password, so no part of one is ever printed."""

import os
import re
from pathlib import Path
from typing import TypeAlias

import click

from ..stores import FileStore, PostgresStore

Store: TypeAlias = FileStore | PostgresStore

# As a folder's name, a mistyped URL or libpq's `key=value` form would give its password away.
_MEANT_FOR_A_DATABASE = re.compile(r"://|^postgres(ql)?:|password\s*=", re.IGNORECASE)


def store_at(location: str | None) -> Store:
    if location is None:
        return FileStore(Path(os.environ.get("CODEX_HOME") or "~/.codex", "codex-trio"))
    if location.startswith(("postgresql://", "postgres://")):
        return PostgresStore(location)
    if not location or _MEANT_FOR_A_DATABASE.search(location):
        raise click.UsageError("--store takes a folder, or a URL that starts with postgresql://")
    return FileStore(location)


def name_of(store: Store) -> str:
    return repr(str(store.folder)) if isinstance(store, FileStore) else "the database"
