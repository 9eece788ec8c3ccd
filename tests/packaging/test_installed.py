"""What works once the package is installed."""

import json
import re
import shutil

import pytest
import yaml

from .support import User

PYRIGHT = {"typeCheckingMode": "strict", "reportUnnecessaryTypeIgnoreComment": True}


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.mark.parametrize("way", ["wheel", "wheel, lowest dependencies", "git"])
def test_the_commands_need_no_extra_and_no_checkout(user, source, wheel, way):
    if way == "git":
        user.run("pip", "install", f"git+{source.as_uri()}")
    elif way == "wheel":
        user.run("pip", "install", wheel)
    else:
        user.install("--resolution=lowest-direct", "-r", source / "pyproject.toml", wheel)
    installed = {each["name"] for each in json.loads(user.run("pip", "list", "--format=json"))}
    assert not installed & {"hypothesis", "mcp", "psycopg", "pytest", "websockets"}

    assert wheel.name.split("-")[1] in user.run("codex-trio", "--version")
    user.run("codex-trio", "demo", "--trace", "demo.jsonl")
    assert json.loads(user.run("codex-trio", "verify", "--json", "demo.jsonl"))["ok"]
    checked = json.loads(user.run("codex-trio", "check", "--schedules=50", "--seed=0", "--json"))
    assert (checked["schedules"], checked["failures"]) == (50, [])
    assert "The model allows" in user.run("codex-trio", "litmus", "two-inputs", "--schedules=5")


def test_a_typed_program_passes_and_mistakes_are_flagged(user, source, wheel):
    shutil.copytree(source / "tests/packaging/typed", user.folder, dirs_exist_ok=True)
    (user.folder / "pyrightconfig.json").write_text(json.dumps(PYRIGHT))
    user.install(f"{wheel}[testing]", "mypy", "pyright[nodejs]")
    user.run("python", "-Werror", "program.py")
    user.run("mypy", "--strict", ".")
    user.run("pyright", "--warnings")


def test_the_steps_of_the_shops_workflow(user, source, wheel):
    shutil.copytree(source / "docs/examples/shop", user.folder, dirs_exist_ok=True)
    workflow = yaml.safe_load((user.folder / ".github/workflows/test.yml").read_text())
    scripts = [step["run"] for step in workflow["jobs"]["test"]["steps"] if "run" in step]
    install, test, nightly, replay = (("bash", "-ec", script) for script in scripts)

    user.run(*install, CODEX_TRIO=wheel.as_uri())
    assert "3 passed, 1 xfailed" in user.run(*test)
    assert "4 tests collected" in user.run(*nightly, PYTEST_ADDOPTS="--collect-only")
    found = user.run("pytest", "--runxfail", "-k", "hasty", status=1)
    replayed = user.run(*replay, REPLAY=re.search(r"--replay=(\S+)", found)[1], status=1)
    assert "assert 0 == 500" in replayed
    assert "1 failed, 3 deselected" in replayed
