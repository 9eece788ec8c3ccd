import pytest

from ..config.conftest import machine  # noqa: F401


@pytest.fixture(autouse=True)
def plain_shell(monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/sh")
