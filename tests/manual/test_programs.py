"""Every Python block of the manual runs, and prints what the manual says."""

import inspect
import itertools
import os
import subprocess
import sys
from functools import partial

import pytest
import trio

from ..postgres import postgres
from .blocks import PAGES, blocks_of
from .settings import SETTINGS

__all__ = ["postgres"]


@pytest.fixture
def newcomer(tmp_path, monkeypatch):
    """An empty folder and an empty home, with no key."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "CODEX_")):
            monkeypatch.delenv(name)
    for folder in ("home", "work"):
        (tmp_path / folder).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.syspath_prepend(tmp_path / "work")
    yield
    for saved in (tmp_path / "work").glob("*.py"):
        if getattr(sys.modules.get(saved.stem), "__file__", None) == str(saved):
            del sys.modules[saved.stem]


def run_in(setting, blocks, request):
    fixtures = list(inspect.signature(setting).parameters)[len(blocks) :]
    play = partial(setting, *blocks, *map(request.getfixturevalue, fixtures))
    trio.run(play) if inspect.iscoroutinefunction(setting) else play()


def run_with_pytest(files):
    command = [sys.executable, "-m", "pytest", "-q", "-Werror", "-pcodex_trio", "--schedules=30"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([*command, *files], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.usefixtures("newcomer")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks_of(page, "python")], ids=lambda page: page.name
)
def test_the_blocks_of_a_page_run_in_order(page, request, capsys):
    tests = []
    for heading, blocks in itertools.groupby(blocks_of(page, "python"), lambda b: b.heading):
        if setting := SETTINGS.get((page.name, heading)):
            run_in(setting, list(blocks), request)
            continue
        for block in blocks:
            saved = block.save()
            if block.is_a_test:
                tests.append(saved)
                continue
            block.run()
            printed = capsys.readouterr().out
            assert block.output in (None, printed), f"line {block.line} printed:\n{printed}"
    if tests:
        run_with_pytest(tests)


def test_no_python_hides_behind_another_fence():
    languages = {block.language for page in PAGES for block in blocks_of(page)}
    assert {name for name in languages if name == "" or name.startswith("py")} == {"python"}


def test_each_setting_has_its_section():
    sections = {(page.name, block.heading) for page in PAGES for block in blocks_of(page, "python")}
    assert SETTINGS.keys() <= sections
