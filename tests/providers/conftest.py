import contextlib
import os

import pytest

from ..loopback import Loopback


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OPENAI_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def serve():
    with contextlib.ExitStack() as servers:
        yield lambda *replies, **options: servers.enter_context(Loopback(*replies, **options))
