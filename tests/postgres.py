"""A real, throw-away PostgreSQL server on loopback.

Import the `postgres` fixture into a test module or a conftest, or use `running_server()`.
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest


def find_binaries():
    """The folder of the server's programs, or None."""
    folders = []
    if pg_config := shutil.which("pg_config"):
        answer = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        folders += answer.stdout.splitlines()
    folders += os.get_exec_path()
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    for folder in map(Path, folders):
        if all(os.access(folder / program, os.X_OK) for program in ("initdb", "postgres")):
            return folder
    return None


class Server:
    """Give each test a `new_schema()`, rather than a server of its own."""

    def __init__(self, binaries, folder):
        self.password = secrets.token_hex(8)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = self.url_for(self.port)
        self._binaries, self._folder, self._process = binaries, folder, None
        self._options = {"cwd": folder, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        (folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            self._options["user"] = "nobody"
            for path in (folder, folder / "password"):
                shutil.chown(path, "nobody")
        options = "-D data -U postgres -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
        if self._spawn("initdb", *options.split()).wait():
            raise RuntimeError(f"initdb failed:\n{self._log()}")

    def url_for(self, port):
        return f"postgresql://postgres:{self.password}@127.0.0.1:{port}/postgres"

    def new_schema(self):
        return f"test_{secrets.token_hex(8)}"

    def connect(self, **options):
        return psycopg.connect(self.url, **options)

    def execute(self, statement, values=None):
        with self.connect(autocommit=True) as connection:
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        """Returns once the server accepts connections."""
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._process = self._spawn("postgres", *options)
        while self._process.poll() is None:
            try:
                return self.connect().close()
            except psycopg.OperationalError:
                time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start:\n{self._log()}")

    def stop(self, *, crash=False):
        """With `crash`, nothing is written out, and the next start recovers from the log."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()

    @contextmanager
    def stopped(self, *, crash=False):
        self.stop(crash=crash)
        try:
            yield
        finally:
            self.start()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def _spawn(self, program, *arguments):
        with (self._folder / "log").open("a") as log:
            command = [self._binaries / program, *arguments]
            return subprocess.Popen(command, stdout=log, **self._options)

    def _log(self):
        return (self._folder / "log").read_text()


@contextmanager
def running_server():
    if (binaries := find_binaries()) is None:
        give_up = pytest.fail if "CI" in os.environ else pytest.skip
        give_up("no PostgreSQL server is installed: apt-get install postgresql")
    # `nobody` cannot reach pytest's own temporary folders.
    with tempfile.TemporaryDirectory(prefix="codex-trio-postgres-") as folder:
        server = Server(binaries, Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop(crash=True)


@pytest.fixture(scope="session")
def postgres():
    with running_server() as server:
        yield server
