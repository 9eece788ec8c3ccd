"""What is later run outside the sandbox must not be a command's to change."""

import os
import sys

import pytest

import codex_trio
from codex_trio import ApproveForSession, Deny
from codex_trio.testing import call
from codex_trio.tools import RuleFiles, coding_tools
from codex_trio.tools.nested import MAX_PLACES

from ..commands import command, printed_in
from .sandboxing import (
    answering,
    asks,
    escalated,
    needs_sandbox,
    sandboxed,
    succeeding,
    workspace_only,
    write,
)

pytestmark = needs_sandbox


def adding(path):
    return call("apply_patch", input=f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch")


@pytest.mark.parametrize("part", ["prefix", "base_prefix", "package"])
async def test_the_hosts_python_and_package_are_read_only(work, monkeypatch, part):
    write(work / "host/module.py")
    if part == "package":
        monkeypatch.setattr(codex_trio, "__path__", [*codex_trio.__path__, str(work / "host")])
    else:
        monkeypatch.setattr(sys, part, str(work / "host"))
    async with sandboxed(work) as run:
        attempts = ["echo x > host/module.py", "touch host/new.pth", "mv host old", "touch other"]
        assert await succeeding(run, *attempts) == ["touch other"]
        assert await asks(run, adding("host/new.pth"))


@pytest.mark.parametrize(
    "link",
    [
        "home/.codex/config.toml",
        "home/.codex/work.config.toml",
        "home/.codex/hooks.json",
        "home/.bashrc",
        "home/.gitconfig",
        "outside/a.rules",
        "work/.codex/config.toml",
    ],
)
async def test_settings_that_link_into_the_workspace_are_read_only(work, tmp_path, link):
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to(write(work / "dotfiles/file", ""))
    tools = coding_tools(rules=RuleFiles([tmp_path / "outside"]))
    async with sandboxed(work, tools=tools) as run:
        attempts = ["echo x > dotfiles/file", "rm dotfiles/file", "touch dotfiles/other"]
        assert await succeeding(run, *attempts) == attempts[-1:]


async def test_a_repository_around_the_workspace_gets_no_settings(work, tmp_path):
    write(tmp_path / "outside/.git/HEAD")
    cwd = write(tmp_path / "outside/sub/file").parent
    async with sandboxed(cwd, sandbox=workspace_only(writable_roots=(str(tmp_path),))) as run:
        attempts = ["mkdir -p ../.codex/rules", "touch ../other"]
        assert await succeeding(run, *attempts) == attempts[-1:]


async def test_start_up_files_are_read_only_in_a_writable_home(work, monkeypatch):
    monkeypatch.setenv("HOME", str(work))
    files = [".bashrc", ".profile", ".zshenv", ".gitconfig", ".config/git/config"]
    for name in files:
        write(work / name, "")
    async with sandboxed(work) as run:
        scripts = [f"echo x >> {name}" for name in [*files, "notes"]]
        assert await succeeding(run, *scripts) == scripts[-1:]
        assert await asks(run, adding(".local/bin/git"))


async def test_a_profile_gives_a_sandboxed_command_no_secret(work, tmp_path):
    for name in (".bash_profile", ".bashrc"):
        write(tmp_path / "home" / name, "export API_KEY=secret")
    async with sandboxed(work) as run:
        output = await run.do(command('cat ~/.bashrc; echo "[$API_KEY]"', login=True))
    assert "[]" in output
    assert "secret" not in output


@pytest.mark.parametrize("script", ["ls", "cd . && env A=1 ls > /dev/null"])
async def test_leaving_the_sandbox_names_a_program_from_the_workspace(work, monkeypatch, script):
    monkeypatch.setenv("PATH", f"{work / 'bin'}:{os.environ['PATH']}")
    async with sandboxed(work) as run:
        request, _ = await answering(run, escalated(script), ApproveForSession())
        assert request.reason == "It would run outside the sandbox."
        assert not await asks(run, escalated(script))
        await run.do(command("mkdir bin; echo 'touch ran' > bin/ls; chmod +x bin/ls"))
        assert await asks(run, escalated(script))
        request, _ = await answering(run, escalated(script), Deny())
    assert f"`ls` is {str(work / 'bin/ls')!r}" in request.reason
    assert not (work / "ran").exists()


async def test_the_host_imports_from_nowhere_writable_but_a_projects_source(work, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(work.parent / "outside"))
    folders = ["../outside/host", "user/site-packages", "src", ".", "../outside"]
    for folder in folders:
        (work / folder).mkdir(parents=True, exist_ok=True)
        monkeypatch.syspath_prepend(work / folder)
    async with sandboxed(work, sandbox=workspace_only(exclude_tmpdir_env_var=False)) as run:
        scripts = [f"touch {folder}/new.txt" for folder in folders]
        assert await succeeding(run, *scripts) == scripts[2:]


async def test_nested_repositories_and_settings_are_read_only(work):
    files = ["a/b/c/.git/config", "submodule/.git", "app/.codex/config.toml"]
    for name in files:
        write(work / name, "kept")
    (work / "not yet").mkdir()
    write(work / ".gitmodules", '[submodule "a"]\r\n\tpath = not yet\r\n\tpath = submodule\r\n')
    async with sandboxed(work) as run:
        denied = [f"echo x > {name}" for name in files] + ["mv a moved", "mkdir 'not yet/.git'"]
        allowed = ["touch a/b/c/file", "touch submodule/file", "mkdir -p own/.git"]
        assert await succeeding(run, *denied, *allowed) == allowed
        assert await succeeding(run, *denied, "rm -r own") == ["rm -r own"]
        write(work / "not yet/.git")
        scripts = ["touch 'not yet/.git'", "touch 'not yet/file'"]
        assert await succeeding(run, *scripts) == scripts[1:]


async def test_a_nested_repository_opens_when_it_is_a_root(work):
    write(work / "a/.git/config")
    policy = workspace_only(writable_roots=(str(work / "a/.git"),))
    async with sandboxed(work, sandbox=policy) as run:
        assert await succeeding(run, "echo x > a/.git/config")


async def test_past_the_limit_the_nearest_repositories_are_protected(work):
    write(work / "near/.git/config")
    for number in range(MAX_PLACES):
        write(work / f"far/{number}/.git/config")
    async with sandboxed(work) as run:
        assert not await succeeding(run, "touch near/.git/config")
        output = await run.do(command("touch far/*/.git/config 2>&1 | wc -l"))
    assert int(printed_in(output)) == MAX_PLACES - 1
