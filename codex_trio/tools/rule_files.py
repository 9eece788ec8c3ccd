"""Rules on disk, and the service that stores the rule which comes with an approval."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio
from attrs import frozen

from ..policy import Rule, allow_rule_text, parse_rules
from ..ports import RunningService, Stage, ThreadContext
from ..protocol.answers import ApproveWithRule
from ..protocol.errors import ConfigError, InvalidRequest
from ..protocol.ops import ExecApproval, Submission
from .files import read_file, resolved

MAX_FILE_BYTES = 1024 * 1024


class RuleFiles:
    """Every `*.rules` file in `folders`, and `amend`, to which approved rules are appended.

    Without `amend`, an approved rule stays in the memory of its thread. Every method blocks.
    """

    def __init__(self, folders: Sequence[Path], amend: Path | None = None) -> None:
        if isinstance(folders, str | Path):
            raise TypeError("folders takes a list of paths")
        self.folders = [Path(folder).expanduser().absolute() for folder in folders]
        self.amend = None if amend is None else Path(amend).expanduser().absolute()
        self._rules: tuple[Rule, ...] | None = None
        self._lock = threading.RLock()

    @property
    def places(self) -> list[Path]:
        """The folders that a sandboxed command must not write to."""
        return [*self.folders, self.amend.parent] if self.amend else self.folders

    def load(self) -> tuple[Rule, ...]:
        """Read them all again. After a `ConfigError`, the earlier rules stay in force."""
        with self._lock:
            files = [file for folder in self.folders for file in _files_in(folder)]
            if self.amend and self.amend not in files and os.path.lexists(self.amend):
                files.append(self.amend)
            self._rules = tuple(rule for file in files for rule in _read(file))
            return self._rules

    def current(self) -> tuple[Rule, ...]:
        """The rules in force. They are loaded now, if they never were."""
        return self.load() if self._rules is None else self._rules

    def _store(self, prefix: Sequence[str], file: Path) -> None:
        import fcntl  # Windows has none, and can import this module.

        rule, line = Rule.allowing(prefix), allow_rule_text(prefix).encode() + b"\n"
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(file, "a+b", buffering=0, opener=partial(os.open, mode=0o600)) as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            if rule not in _read(file):
                size = stream.seek(0, os.SEEK_END)
                if size and os.pread(stream.fileno(), 1, size - 1) != b"\n":
                    line = b"\n" + line
                if size + len(line) > MAX_FILE_BYTES:
                    raise ConfigError(f"{file} would be larger than {MAX_FILE_BYTES:,} bytes")
                if stream.write(line) != len(line):
                    stream.truncate(size)  # Half a line would make the whole file unusable.
                    raise ConfigError(f"{file}: the disk is full")
                os.fsync(stream.fileno())
        with self._lock:
            self._rules = tuple(dict.fromkeys([*self.current(), rule]))


def _files_in(folder: Path) -> list[Path]:
    try:
        with suppress(FileNotFoundError):
            # As in a shell's `*.rules`, which leaves out an editor's hidden lock files.
            return sorted(p for p in folder.iterdir() if p.suffix == ".rules" and p.name[0] != ".")
    except OSError as error:
        raise ConfigError(f"{folder}: {error.strerror}") from error
    return []


def _read(file: Path) -> list[Rule]:
    try:
        text = read_file(resolved(file), MAX_FILE_BYTES).data.decode("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{file}, line {line}: this is not UTF-8") from None
    return parse_rules(text, str(file))


class ThreadRules:
    """The rules of one thread."""

    def __init__(self, files: RuleFiles, thread: ThreadContext) -> None:
        self._files = files
        self._thread = thread
        self._in_memory: tuple[Rule, ...] = ()

    def current(self) -> tuple[Rule, ...]:
        """This may read the disk."""
        return self._files.current() + self._in_memory

    async def handle(self, submission: Submission) -> None:
        """WAIT-7. The engine turns an error into a warning."""
        match submission.op:
            case ExecApproval(decision=ApproveWithRule(prefix)) if prefix:
                await self._allow(prefix)
            case _:
                raise InvalidRequest("a rule with no words would allow every command")

    async def _allow(self, prefix: tuple[str, ...]) -> None:
        if (file := self._files.amend) is None:
            self._in_memory += (Rule.allowing(prefix),)
            return
        try:
            await self._thread.run_blocking(partial(self._files._store, prefix, file))
        except OSError as error:
            raise ConfigError(f"{file}: {error.strerror}") from error


@frozen(eq=False)
class RuleService:
    files: RuleFiles
    ops = (ExecApproval,)
    tools = ()
    stage = Stage.TERMINALS

    async def serve(
        self, thread: ThreadContext, *, task_status: trio.TaskStatus[RunningService]
    ) -> None:
        task_status.started(ThreadRules(self.files, thread))
        await trio.sleep_forever()
