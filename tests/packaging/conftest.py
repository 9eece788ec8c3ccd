"""The last commit, built and installed as a user would. `make package` runs these tests."""

import pytest

from .support import ROOT, UV, run


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    run("git", "clone", "--quiet", ROOT, folder)
    (folder / "stray.txt").write_text("Left in the checkout, and not for publication.")
    return folder


@pytest.fixture(scope="session")
def dist(source, tmp_path_factory):
    """The wheel is built from the sdist, so it shows that the sdist is whole."""
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--out-dir", folder, cwd=source)
    return folder


@pytest.fixture(scope="session")
def wheel(dist):
    [path] = dist.glob("*-py3-none-any.whl")
    return path


@pytest.fixture(scope="session")
def sdist(dist):
    [path] = dist.glob("*.tar.gz")
    return path
