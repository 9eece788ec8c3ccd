"""One connection to PostgreSQL, and getting its schema ready. Everything here blocks."""

import contextlib
import math
import os
import re
import socket
from collections.abc import Iterator, Mapping
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ...protocol.errors import InvalidRequest, UnsupportedFormat
from . import statements

# libpq would take the rest of such a password for a host, port or database, and print it.
_STRAY_AT_SIGN = re.compile(r"postgres(ql)?://[^@/]*[@/].*@", re.DOTALL)


class Connector:
    def __init__(self, url: str, schema: str, timeout: float) -> None:
        self._schema = schema
        self._timeout = timeout
        self._parameters: dict[str, Any] = {
            "fallback_application_name": "codex-trio",
            # It is for each host, and must leave time to try the next.
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", math.ceil(timeout / 3)),
            **_parse(url),
            "client_encoding": "UTF8",
        }

    def connect(self) -> "Connection":
        try:
            with _as_connection_error():
                link = psycopg.connect(autocommit=True, **self._parameters)
        except UnicodeError:  # psycopg lets it out of `getaddrinfo`.
            raise ConnectionError("the host's name is not valid") from None
        return Connection(link, self._schema, self._timeout)


class Connection:
    """Any failure is a `ConnectionError`. One OS thread uses it; any other may `cut` it."""

    def __init__(self, link: psycopg.Connection[Any], schema: str, timeout: float) -> None:
        self._link = link
        self._schema = schema
        self._timeout = timeout
        # libpq closes its own descriptor when it likes, and the number could then be another's.
        self._socket = socket.socket(fileno=socket.dup(link.fileno()))
        self._socket.setblocking(False)

    def execute(self, statement: str, values: Mapping[str, object] | None = None) -> list[Any]:
        text = statement.format(schema=f'"{self._schema}"')
        # A prepared statement may get one plan for all values, which would not suit these.
        prepare = False if statement in (statements.LIST, statements.RENEW) else None
        with _as_connection_error():
            cursor = self._link.execute(text, values, prepare=prepare, binary=values is not None)
            return [] if cursor.rownumber is None else cursor.fetchall()

    def set_up(self) -> None:
        self.execute(statements.CONFIGURE, {"timeout_ms": str(math.ceil(self._timeout * 1000))})
        while (version := self._version()) < len(statements.MIGRATIONS):
            try:
                self._migrate(version)
            except ConnectionError:
                # Of workers that start at once, all but one wait for it and then hit a duplicate.
                if self._link.closed or self._version() == version:
                    raise
        if version > len(statements.MIGRATIONS):
            raise UnsupportedFormat(
                f"the PostgreSQL schema {self._schema!r} has version {version}, and this release "
                f"reads up to {len(statements.MIGRATIONS)}: upgrade codex-trio"
            )

    def is_stale(self) -> bool:
        """A server that speaks to an idle client is saying goodbye, as when it restarts."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def cut(self) -> None:
        """Make the current and all later calls fail at once. Needs no help from the server."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._link.close()
        self._socket.close()

    def _inspect(self) -> tuple[bool, bool]:
        [(has_schema, has_tables)] = self.execute(statements.INSPECT, {"schema": self._schema})
        return has_schema, has_tables

    def _version(self) -> int:
        _, has_tables = self._inspect()
        return int(self.execute(statements.VERSION)[0][0]) if has_tables else 0

    def _migrate(self, version: int) -> None:
        """Statements that are sent as one string are one transaction."""
        has_schema, _ = self._inspect()  # Even `IF NOT EXISTS` needs the right to create one.
        self.execute(
            ("" if has_schema else "CREATE SCHEMA IF NOT EXISTS {schema};")
            + statements.MIGRATIONS[version]
            + f"; INSERT INTO {{schema}}.codex_trio_versions VALUES ({version + 1})"
        )


def _parse(url: str) -> Mapping[str, object]:
    with contextlib.suppress(psycopg.Error, UnicodeError):  # Their messages quote the URL.
        if not _STRAY_AT_SIGN.match(url) and "\0" not in url:
            return conninfo_to_dict(url)
    raise InvalidRequest(
        "not a PostgreSQL URL: expected postgresql://user:password@host:port/database, with any "
        "@, / or % inside a part percent-encoded, and only options that libpq knows"
    )


@contextlib.contextmanager
def _as_connection_error() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        # The server's detail may quote a record, and psycopg's error holds the password.
        raise ConnectionError(error.diag.message_primary or " ".join(str(error).split())) from None
