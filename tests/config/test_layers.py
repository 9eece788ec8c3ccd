"""Layers, profiles, trust and overrides; files with mistakes."""

import os

import pytest

from codex_trio import Granular, SandboxPolicy
from codex_trio.config import CODING_INSTRUCTIONS, override_key

from .machine import PROJECT, USER


def test_no_files_give_safe_defaults_and_nothing_is_written(machine):
    """MISC-8."""
    before = sorted(machine.root.rglob("*"))
    config = machine.load()
    assert config.options["sandbox"] == SandboxPolicy("read-only")
    assert config.options["approval_policy"] == "on-request"
    assert config.options["instructions"] == CODING_INSTRUCTIONS
    assert (config.codex_home, config.files, config.ignored) == (machine.home, (), ())
    assert sorted(machine.root.rglob("*")) == before


def test_codex_home_comes_from_the_argument_or_the_variable(machine, monkeypatch):
    for name in "ab":
        machine.write(f"{name}/config.toml", f'model = "{name}"')
    monkeypatch.setenv("CODEX_HOME", str(machine.root / "a"))
    assert machine.load().options["model"].name == "a"
    assert machine.load(codex_home=machine.root / "b").options["model"].name == "b"


def test_each_layer_beats_those_below(machine):
    names = [
        "etc/config.toml",
        USER,
        "home/.codex/work.config.toml",
        PROJECT,
        "project/sub/.codex/config.toml",
    ]
    paths = [machine.write(name) for name in names]
    machine.trust()
    where = {"cwd": machine.project / "sub", "profile": "work"}
    for path in paths:
        path.write_text(f'model = "{path}"\n{path.read_text()}')
        assert machine.load(**where).options["model"].name == str(path)
    assert machine.load(**where).files == tuple(paths)
    assert machine.load("model=a", "model=b", **where).options["model"].name == "b"


def test_tables_merge_and_paths_start_at_their_file(machine):
    machine.write("etc/config.toml", "sandbox_workspace_write.writable_roots = ['/replaced']")
    machine.write(USER, "sandbox_workspace_write.writable_roots = ['cache', '~/out']")
    options = machine.load(
        "sandbox_mode=workspace-write", "sandbox_workspace_write.network_access=true"
    ).options
    roots = (str(machine.home / "cache"), str(machine.root / "home/out"))
    assert options["sandbox"] == SandboxPolicy("workspace-write", roots, network_access=True)


def test_profiles_in_both_forms(machine):
    machine.write(
        USER,
        """
        profile = "a"
        model = "base"
        profiles.a = {model = "table-a"}
        profiles.b = {model = "table-b", model_reasoning_effort = "high"}
        """,
    )
    machine.write("home/.codex/b.config.toml", 'model = "file-b"')
    assert machine.load().options["model"].name == "table-a"
    for config in (machine.load(profile="b"), machine.load("profile=b")):
        assert (config.options["model"].name, config.options["effort"]) == ("file-b", "high")
        assert config.ignored == ()
    assert "unknown profile 'c'" in machine.refusal(profile="c")
    machine.write("home/up.config.toml")
    assert "unknown profile" in machine.refusal(profile="../up")


@pytest.mark.parametrize(
    ("level", "sandbox", "policy", "model"),
    [
        (None, "read-only", "on-request", "gpt-5.5"),
        ("untrusted", "workspace-write", "untrusted", "gpt-5.5"),
        ("trusted", "workspace-write", "on-request", "theirs"),
    ],
)
def test_trust_decides(machine, level, sandbox, policy, model):
    machine.write(PROJECT, 'model = "theirs"')
    if level:
        machine.trust(level)
    config = machine.load()
    assert config.options["sandbox"].mode == sandbox
    assert config.options["approval_policy"] == policy
    assert config.options["model"].name == model
    assert bool(config.warnings) == (level != "trusted")


def test_a_project_that_is_not_trusted_is_not_even_parsed(machine):
    for name in ("config.toml", "hooks.json", "rules/a.rules"):
        machine.write(f"project/.codex/{name}", "[[[")
    assert machine.load().files == ()


def test_trust_does_not_reach_a_nested_repository_or_a_shunned_folder(machine):
    machine.write(PROJECT, 'model = "theirs"')
    machine.write("project/vendor/.git/HEAD")
    machine.write("project/vendor/.codex/config.toml", 'model = "vendor"')
    machine.write("project/inbox/file")
    machine.trust()
    machine.trust("untrusted", machine.project / "inbox")
    for folder in ("vendor", "inbox"):
        assert machine.load(cwd=machine.project / folder).options["model"].name == "gpt-5.5"


def test_a_worktree_is_trusted_only_if_its_repository_names_it(machine):
    machine.trust()
    machine.write("project/.git/worktrees/real/gitdir", f"{machine.root}/real/.git\n")
    for name, mode in (("real", "workspace-write"), ("copy", "read-only")):
        machine.write(f"{name}/.git", f"gitdir: {machine.project}/.git/worktrees/real\n")
        assert machine.load(cwd=machine.root / name).options["sandbox"].mode == mode


def test_a_trusted_project_has_limits(machine):
    machine.trust()
    machine.write(PROJECT, 'model_provider = "theirs"\nprofile = "theirs"\nmodel = "fine"')
    config = machine.load()
    assert config.options["model"].name == "fine"
    assert [warning.split(": ")[1] for warning in config.warnings] == ["model_provider", "profile"]
    private = machine.write("home/diary", "Private.")
    machine.write(PROJECT, f'model_instructions_file = "{private}"')
    assert "outside the project" in machine.refusal()


def test_overrides_are_toml_or_else_text(machine):
    config = machine.load(
        "model = gpt-5.5=x",
        "model_context_window=1_000",
        'instructions=1\nsandbox_mode="danger-full-access"',
        f'projects."{machine.project}".trust_level=trusted',
        "approval_policy.granular={sandbox_approval=true, rules=true, mcp_elicitations=true}",
        "approval_policy.granular.rules=false",
    )
    assert config.options["model"].name == "gpt-5.5=x"
    assert config.options["context_window"] == 1000
    assert config.options["sandbox"].mode == "workspace-write"
    granular = Granular(sandbox_approval=True, rules=False, mcp_elicitations=True)
    assert config.options["approval_policy"] == granular
    for text in ("model", "=x", "a..b=1"):
        assert "key=value" in machine.refusal(text)


@pytest.mark.parametrize(
    ("value", "text"),
    [('Say "hi"', 'Say "hi"'), ("'Tis done", "'Tis done"), (r'"C:\dir"', r"C:\dir")],
)
def test_text_in_an_override_loses_only_a_pair_of_quotes_around_it(machine, value, text):
    assert machine.load(f"instructions={value}").options["instructions"] == text


@pytest.mark.parametrize("quote", "\"'")
def test_a_quoted_key_of_an_override_can_hold_an_equals_sign(machine, quote):
    machine.write(PROJECT, 'model = "trusted"')
    folder = machine.project.rename(machine.project.with_name("a=b"))
    key = f"projects.{quote}{folder}{quote}.trust_level"
    override = f" {key} = {quote}trusted{quote}"
    assert override_key(override) == key
    assert machine.load(override, cwd=folder).options["model"].name == "trusted"


def test_a_bad_override_is_not_blamed_on_a_file(machine):
    machine.write(USER, 'model = "m"')
    name = "p" * 300
    assert machine.refusal(f"profile={name}").startswith("override: profile: there is neither")
    assert machine.refusal(profile=name).startswith("unknown profile")
    assert machine.refusal("tools.sandbox_mode=read-only") == (
        "override: tools.sandbox_mode: has no effect there; did you mean sandbox_mode?"
    )


def test_keys_without_effect_are_listed(machine):
    machine.write(
        USER,
        """
        approval_policy = "on-failure"
        notify = ["beep"]
        tui = {theme = "dark"}
        features = {memories = true, view_image = true}
        model_providers.unused = {wire_api = "chat"}
        """,
    )
    config = machine.load()
    assert config.ignored == ("features.memories", "notify", "tui")
    assert config.options["approval_policy"] == "on-request"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('\n\nmodel = "open', "line 3"),
        ("model = 1\nmodel = 2", "line 2"),
        (b'\nmodel = "caf\xe9"', "line 2 is not UTF-8"),
        ("a = 1".encode("utf-16"), "line 1 is not UTF-8"),
        ("#" * (2**20 + 1), "1,048,576 bytes"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("model = 5", "model: Expected"),
        ('model = " "', "model: Expected text that is not blank"),
        ("model_context_window = 0", "model_context_window"),
        ('sandbox_mode = "readonly"', "'readonly' is not one of read-only, workspace-write"),
        ("sandbox_workspace_write = 1", "sandbox_workspace_write: must be a table"),
        ('sandbox_workspace_write.network_access = "no"', "sandbox_workspace_write.network_access"),
        ('sandbox_workspace_write.writable_roots = ["\\u0000"]', "writable_roots"),
        ("approval_policy.granular.rules = true", "granular.sandbox_approval is missing"),
        ('projects."/a b".trust_level = "yes"', 'projects."/a b".trust_level'),
        ('profile = "gone"', "profile: there is neither"),
        ('profile = "a"\nprofiles.a.model = 1', "[profiles.a]: model"),
        ('model_instructions_file = "gone.md"', "gone.md is missing"),
        ('model_provider = "gone"', "'gone' is not one of openai"),
        ('shell_environment_policy.set."A=B" = "1"', 'set."A=B"'),
        ("skills.config = [{enabled = false}]", "skills.config"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_mistake_names_its_file_and_place(machine, text, named):
    path = machine.write(USER, text)
    message = machine.refusal()
    assert message.startswith(str(path))
    assert named in message


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: path.symlink_to("gone")])
def test_what_is_not_a_file_is_refused(machine, make):
    make(machine.root / USER)
    assert machine.refusal().startswith(str(machine.root / USER))


def test_a_missing_working_folder_is_refused(machine):
    assert "gone is not a folder" in machine.refusal(cwd=machine.root / "gone")


async def test_files_saved_on_windows_give_the_same_result(machine):
    results = []
    for machine.saved in (str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")):
        machine.write(
            USER,
            '''\
            model_instructions_file = "prompt.md"
            project_doc_max_bytes = 7
            developer_instructions = """one
            two"""
            ''',
        )
        machine.write("home/.codex/prompt.md", "Be\nbrief.\n")
        machine.write("home/.codex/hooks.json", '{\n"hooks": {}\n}')
        machine.write("etc/requirements.toml", 'allowed_approval_policies = ["untrusted"]\n')
        machine.write("project/AGENTS.md", "a\nb\nc\nd\n")
        machine.skill("project/.agents/skills/ship", "|\n  Ships\n  it.")
        results.append((machine.load().options["instructions"], *await machine.briefing()))
    assert results[0] == results[1]
    instructions, told, warnings = results[0]
    assert (instructions, warnings) == ("Be\nbrief.", [])
    assert all(text in told for text in ("one\ntwo", "a\nb\nc\nd", "Ships it.", "`untrusted`"))
