import pytest


@pytest.fixture
def work(tmp_path, monkeypatch):
    """An empty workspace, beside the folders `home` and `outside`."""
    for name in ("work", "home", "outside"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CODEX_HOME", raising=False)
    return tmp_path / "work"
