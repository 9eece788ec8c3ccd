"""What the archives hold."""

import re
import tarfile
import zipfile

from packaging.metadata import Metadata

from .support import UV, run


def tracked(source, *paths):
    return set(run("git", "ls-files", "-z", *paths, cwd=source).split("\0")[:-1])


def test_the_wheel_has_the_package_and_nothing_else(source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {re.sub(r"^[^/]+\.dist-info/", "", name) for name in archive.namelist()}
    about = {"METADATA", "RECORD", "WHEEL", "entry_points.txt", "licenses/LICENSE"}
    assert names == tracked(source, "codex_trio") | about
    assert "codex_trio/py.typed" in names


def test_the_sdist_has_the_source_with_its_tests_and_docs(source, sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names == tracked(source, ":!.ci") | {"PKG-INFO"}


def test_the_metadata_is_valid_and_complete(source, wheel, sdist):
    run(UV, "tool", "run", "twine", "check", "--strict", wheel, sdist)
    with zipfile.ZipFile(wheel) as archive:
        [name] = (name for name in archive.namelist() if name.endswith("/METADATA"))
        about = Metadata.from_email(archive.read(name), validate=True)
    assert all([about.summary, about.author, about.keywords, about.requires_python])
    assert (about.license_expression, about.license_files) == ("Apache-2.0", ["LICENSE"])
    assert about.description == (source / "README.md").read_text()
    assert re.search(r"(?m)^## (\S+)", (source / "CHANGELOG.md").read_text())[1] == str(
        about.version
    )
