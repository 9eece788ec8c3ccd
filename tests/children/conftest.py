import pytest

from .support import Repository


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """A git repository with one commit on `main`, and a home with no configuration."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CODEX_HOME", raising=False)
    repo = Repository(tmp_path.resolve() / "work")
    repo.commit({"shop.py": "price = 1\n"})
    return repo
