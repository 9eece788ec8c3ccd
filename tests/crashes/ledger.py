"""The evidence: an append-only file for each thread, kept apart from the store under test."""

import json
import multiprocessing
import os
import time
from types import SimpleNamespace


class Ledger:
    """A note is one `write` to a file in append mode, so it outlives a killed process."""

    def __init__(self, folder):
        self._folder = folder
        self._notes = multiprocessing.RawValue("q")

    @property
    def progress(self):
        """About how many notes this process and its children have made."""
        return self._notes.value

    def note(self, thread_id, kind, **details):
        entry = {"kind": kind, "worker": os.getpid(), "at": time.monotonic(), **details}
        with (self._folder / thread_id).open("ab", buffering=0) as file:
            file.write(b"\n" + json.dumps(entry).encode() + b";")
        self._notes.value += 1

    def read(self, thread_id):
        path = self._folder / thread_id
        lines = path.read_text().splitlines() if path.exists() else []
        # A kill can cut a write between two pages.
        return Notes(SimpleNamespace(**json.loads(line[:-1])) for line in lines if line[-1:] == ";")


class Notes(list):
    def of(self, *kinds):
        return [note for note in self if note.kind in kinds]
