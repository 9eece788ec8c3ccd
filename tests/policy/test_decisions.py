"""The tables of docs/permissions.md."""

from pathlib import PurePath

import pytest

from codex_trio.policy import (
    FULL_ACCESS,
    Access,
    EnvironmentPolicy,
    command_environment,
    judge_command,
    judge_patch,
    parse_rules,
    read_script,
)
from codex_trio.protocol.settings import (
    CollaborationMode,
    Granular,
    ModeSettings,
    SandboxPolicy,
    Settings,
)

WORK = Access().with_level("write", [PurePath("/w")]).with_level("none", [PurePath("/w/secret")])
POLICIES = [
    "untrusted",
    "on-request",
    "never",
    Granular(sandbox_approval=True, rules=False, mcp_elicitations=False),
    Granular(sandbox_approval=False, rules=True, mcp_elicitations=False),
]
RULES = parse_rules(
    """
prefix_rule(["git"])
prefix_rule(["rm", "-f", "out"])
prefix_rule(["git", "commit"], "prompt")
prefix_rule(["git", "push"], "forbidden")
""",
    "test",
)


def settings(policy, mode="default"):
    return Settings(
        cwd="/w",
        approval_policy=policy,
        sandbox_policy=SandboxPolicy("workspace-write"),
        collaboration_mode=CollaborationMode(mode, ModeSettings("model")),
    )


def judged(policy, text, access=WORK, mode="default", **options):
    return judge_command(settings(policy, mode), access, read_script(text), RULES, **options)


@pytest.mark.parametrize(
    ("text", "options", "row", "sandboxed"),
    [
        ("ls", {}, "ask run run run run", True),
        ("ls", {"access": FULL_ACCESS}, "ask run run run run", False),
        ("ls", {"access": FULL_ACCESS, "escalate": True}, "ask run run run run", False),
        ("ls", {"escalate": True}, "refuse ask refuse ask refuse", False),
        ("git log", {"escalate": True}, "refuse ask refuse ask refuse", False),
        ("git log", {"sandbox_problem": "none"}, "ask ask refuse ask refuse", False),
        ("git log", {}, "run run run run run", True),
        ("git log > a", {}, "ask run run run run", True),
        ("./git log", {}, "ask run run run run", True),
        ("rm -f a", {}, "ask ask refuse ask refuse", True),
        ("rm -f a", {"access": FULL_ACCESS}, "ask ask refuse ask refuse", False),
        ("rm -f out", {}, "run run run run run", True),
        ("git commit", {}, "ask ask refuse refuse ask", True),
        ("git commit", {"escalate": True}, "refuse ask refuse refuse refuse", False),
        ("git commit && git push", {}, "refuse " * 5, False),
        ("echo $(env /bin/git 'push')", {"access": FULL_ACCESS}, "refuse " * 5, False),
        ("ls", {"escalate": True, "mode": "plan"}, "refuse " * 5, False),
        ("ls", {"escalate": True, "access": Access(sealed=True)}, "refuse " * 5, False),
        ("ls", {"sandbox_problem": "none", "access": Access(sealed=True)}, "refuse " * 5, False),
    ],
)
def test_commands(text, options, row, sandboxed):
    verdicts = [judged(policy, text, **options) for policy in POLICIES]
    assert [verdict.action for verdict in verdicts] == row.split()
    assert all(v.reason if v.action == "refuse" else v.sandboxed == sandboxed for v in verdicts)


@pytest.mark.parametrize(
    ("path", "access", "row"),
    [
        ("/w/a", WORK, "ask run run run run"),
        ("/w/.github/a", WORK, "ask run run run run"),
        ("/w/.git/a", FULL_ACCESS, "ask run run run run"),
        ("/w/a", Access(), "ask ask refuse ask refuse"),
        ("/w2/a", WORK, "ask ask refuse ask refuse"),
        ("/w/.codex", WORK, "ask ask refuse ask refuse"),
        ("/w/sub/.GIT/config", WORK, "ask ask refuse ask refuse"),
        ("/w/Secret/a", WORK, "refuse " * 5),
    ],
)
def test_patches(path, access, row):
    paths = [PurePath(path)]
    assert [judge_patch(settings(p), access, paths).action for p in POLICIES] == row.split()
    assert judge_patch(settings("on-request", "plan"), access, paths).action == "refuse"


@pytest.mark.parametrize(
    ("text", "suggested", "proposed"),
    [
        ("make test -j2", "make test", "make test"),
        ("git log | make test -j2", "make test", "make test"),
        ("make test; make lint", "make test", "make test"),
        ("make a b; ls", "make", "make a b"),
        ("make a", "cargo", "make a"),
        ("python3 -c pass", "python3 -c", "python3 -c pass"),
        ("npm run build", "npm run", "npm run build"),
        ("rm -rf build", "rm -rf", "rm -rf build"),
        ("sudo make", "sudo", ""),
        ("/bin/bash", "", ""),
        ("make > log", "make", ""),
        ("git commit", "git commit", ""),
    ],
)
def test_the_proposed_prefix(text, suggested, proposed):
    verdict = judged("untrusted", text, suggested_prefix=suggested.split())
    assert verdict.prefix == (tuple(proposed.split()) or None)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, "PATH"),
        ({"inherit": "none"}, ""),
        ({"inherit": "all"}, "PATH EDITOR"),
        ({"inherit": "all", "ignore_default_excludes": True}, "PATH EDITOR Api_Key"),
        ({"inherit": "all", "exclude": ["ed*"]}, "PATH"),
        ({"set": {"MY_KEY": "1"}, "exclude": ["*"]}, "MY_KEY"),
        ({"inherit": "all", "set": {"A": "1"}, "include_only": ["p?th", "*key"]}, "PATH"),
    ],
)
def test_the_environment(options, names):
    host = {"PATH": "/bin", "EDITOR": "vi", "Api_Key": "secret"}
    env = command_environment(host, {}, "id", EnvironmentPolicy(**options))
    assert env.keys() - command_environment({}, {}, "id").keys() == set(names.split())


@pytest.mark.parametrize("options", [{"inherit": "some"}, {"include_only": "PATH*"}])
def test_a_bad_environment_policy(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        EnvironmentPolicy(**options)
