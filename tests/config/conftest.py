import os

import pytest

from .machine import Machine


@pytest.fixture
def machine(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "CODEX_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    machine = Machine(tmp_path.resolve())
    monkeypatch.setenv("HOME", str(machine.root / "home"))
    return machine
