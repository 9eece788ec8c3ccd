"""Planted faults: small patches to a copy of the package, which the general machine must find."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

import codex_trio

HERE = Path(__file__).parent
PACKAGE = Path(codex_trio.__file__).parent


class Mutant(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    machine: str = "engine"

    def patched_source(self):
        source = (PACKAGE / self.file).read_text(encoding="utf-8")
        if source.count(self.old) != 1:
            raise ValueError(f"{self.name}: its text occurs {source.count(self.old)} times")
        return source.replace(self.old, self.new)

    def hunt(self, scheduler, seconds):
        """Run `hunt.py` on a patched copy, and return what it prints."""
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copytree(PACKAGE, Path(folder, PACKAGE.name))
            (copy / self.file).write_text(self.patched_source(), encoding="utf-8")
            command = [
                sys.executable,
                HERE / "hunt.py",
                folder,
                self.machine,
                scheduler,
                str(seconds),
            ]
            environment = os.environ | {"PYTHONPATH": folder}
            done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
            return json.loads(done.stdout)


def load():
    faults = tomllib.loads((HERE / "faults.toml").read_text(encoding="utf-8"))
    return [Mutant(**fields) for fields in faults["mutant"]]
