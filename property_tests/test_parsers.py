"""What people and models write is read, or refused with a typed error that says where and why."""

import base64
import json
import re
import tempfile
import zlib
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

import pytest
import trio
from hypothesis import example, given
from hypothesis import strategies as st

from codex_trio import ConfigError, load_config
from codex_trio.config import Skills
from codex_trio.policy import parse_rules, read_script
from codex_trio.spec import BadFile, litmus
from codex_trio.testing.scheduling import ReplayStringError, decode_replay, encode_replay
from tests.coding.test_patches import Patching, patch, read_tree
from tests.config.machine import agent
from tests.mcp.test_config import EVERY_KEY

from .hostile import NESTS, NUMBERS, RUNS, TEXT, bent, encoded, garbled, may_raise, quiet, share


@contextmanager
def folder_with(files):
    with tempfile.TemporaryDirectory() as temporary:
        for name, text in files.items():
            (path := Path(temporary, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encoded(text))
        yield Path(temporary).resolve()


PATCH = patch("*** Update File: a", "@@ one", "-two", "+2", "*** Add File: b", "+new")


@share(10)
@given(garbled([PATCH]).filter(lambda text: not re.search(r"File:\W*(/|\.\.)", text)))
def test_a_patch_is_applied_or_changes_nothing(text):
    with folder_with({"a": "one\ntwo\n"}) as folder, quiet():
        before = read_tree(folder)
        output = trio.run(Patching(folder).apply, text)
        assert "Success" in output or read_tree(folder) == before


RULES = """\
SAFE = ["status", "log"]
prefix_rule(["git", SAFE], "prompt", match=["git log", ["git", "status"]], not_match=["git"])
prefix_rule(pattern=["rm"], decision="forbidden", justification="No.")
"""


@share(3)
@given(garbled([RULES]))
def test_rules(text):
    with may_raise(ConfigError, r"^my\.rules(, line \d+)?: \S"):
        assert all(rule.explain() for rule in parse_rules(text, "my.rules"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "a = [" + '"a",' * 3000 + f"]\nprefix_rule([{'a,' * 3000}])",
            "line 2: its names stand for",
        ),
        ('a = ["a"]\n' + "a = [a, a]\n" * 60, "its names stand for"),
        (f'prefix_rule(["a"], match=["{"a" * 10**6}"])', "at most 200 examples of 10,000"),
        (f'prefix_rule(["a"], match={["a"] * 201})', "at most 200 examples"),
        ("a = " + "1+" * 50_000 + "1", "nested too deeply"),
        ('a = ["-rf"]  # f"\nb = f"' + "{a}" * 300_000 + '"', "line 2: a string cannot have"),
    ],
    ids=["squared", "doubled", "long example", "many examples", "deep", "fields"],
)
def test_costly_rules_are_refused(text, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_rules(text, "my.rules")


SCRIPTS = [
    "git status && ls -l | wc",
    "sudo sh -c 'for f in $(ls); do eval \"echo $f\" >log; done'",
    "cat <<EOF | tee a\n${x:-`date`} $((1 + 2))\nEOF\n[[ $a =~ b ]] || c=(1 2)",
]


@share(5)
@given(garbled(SCRIPTS))
def test_a_script_is_plain_only_if_all_of_its_commands_were_found(text):
    """The scripts are only read."""
    script = read_script(text)
    assert len(script.plain) <= len(script.found)


@pytest.mark.parametrize("piece", ["a|", ")", "a=(", "$[", "\0", "<<A "])
def test_a_script_that_would_stall_the_parser_needs_approval(piece):
    assert "too intricate" in read_script(piece * (2**17 // len(piece))).danger


def test_long_scripts_that_are_sound_are_read():
    table = "cat <<'EOF' >notes.md\n" + f"| {'word ' * 20}| (1) |\n" * 1000 + "EOF"
    for text in (table, "sh -" + "c" * 100_000 + "."):
        assert read_script(text).danger is None


TOML_VALUES = (
    st.sampled_from(["true", "[]", "{}", "[1]", '["a"]', '""', "nan", "inf", "1979-05-27"])
    | st.sampled_from([*NUMBERS, "0x" + "f" * 5000])
    | st.sampled_from([nest.replace(":", "=") for nest in NESTS])
    | (TEXT | RUNS)
    .map(json.dumps)
    .flatmap(lambda s: st.sampled_from([s, f"[{s}]", f"{{{s}={s}}}"]))
)


@st.composite
def awkward_toml(draw, samples):
    """One line gets another value, or another last part to its key or its table's name."""
    lines = draw(st.sampled_from(samples)).splitlines()
    index = draw(st.sampled_from([index for index, line in enumerate(lines) if line]))
    key, _, value = lines[index].partition(" = ")
    if value and draw(st.integers(0, 4)) < 4:
        lines[index] = f"{key} = {draw(TOML_VALUES)}"
    else:
        name = json.dumps(draw(TEXT | RUNS))
        lines[index] = re.sub(r'("[^"]*"|\w+)(?=\]| = )', lambda _: name, lines[index], count=1)
    return "\n".join(lines)


RACES = sorted(file.read_text() for file in (resources.files(litmus) / "races").iterdir())
LONG_KEY = "a" + " . 'a'" * 10_000


@share(3)
@given(garbled(RACES) | awkward_toml(RACES))
@example(f"{LONG_KEY} = 1")
@example(f"[version.{LONG_KEY}]")
@example("version = 0x" + "f" * 5000)
def test_litmus_files(text):
    with may_raise(BadFile, r"^line \d+: \S"):
        assert litmus.parse(encoded(text), "mine").clients


def test_a_litmus_file_may_be_described_in_any_line_of_text():
    about = "A\xa0race \U0001f469\u200d\U0001f4bb"
    source = f'version = 1\nabout = "{about}"\nclients.a = ["interrupt"]'
    assert litmus.parse(source.encode(), "mine").about == about


CONFIG = """\
model = "m"
model_provider = "mine"
profile = "p"
approval_policy = "on-request"
sandbox_mode = "workspace-write"
model_context_window = 1000
tool_output_token_limit = 10
model_instructions_file = "config.toml"
developer_instructions = "Be brief."
project_root_markers = [".git"]
project_doc_fallback_filenames = ["README"]
realtime.voice = "ash"
agents.max_depth = 2
features.multi_agent = true
[profiles.p]
model_reasoning_effort = "low"
[projects."/nowhere"]
trust_level = "trusted"
[model_providers.mine]
base_url = "http://model.invalid/v1"
wire_api = "chat"
query_params = {v = "1"}
http_headers = {A = "1"}
env_http_headers = {B = "B"}
stream_idle_timeout_ms = 5
request_max_retries = 1
[sandbox_workspace_write]
writable_roots = ["/nowhere"]
[shell_environment_policy]
exclude = ["A*"]
set = {A = "1"}
[[skills.config]]
path = "skills/a"
enabled = false
[[hooks.Stop]]
matcher = "a"
hooks = [{type = "command", command = "true", timeout = 5}]
"""
HANDLER = {"type": "command", "command": "true", "timeout": 5, "statusMessage": "Checking"}
HOOKS = {"hooks": {"PostToolUse": [{"matcher": "a", "hooks": [HANDLER]}]}}
REQUIREMENTS = """\
allowed_approval_policies = ["on-request"]
allowed_sandbox_modes = ["read-only"]
allow_managed_hooks_only = true
[mcp_servers.db]
identity = {command = "db"}
"""


def named(name, texts):
    return texts.map(lambda text: (name, text))


@share(2)
@given(
    named("config.toml", awkward_toml([CONFIG, EVERY_KEY]))
    | named("config.toml", garbled([CONFIG, EVERY_KEY]))
    | named("etc/requirements.toml", awkward_toml([REQUIREMENTS]))
    | named("hooks.json", bent(HOOKS))
)
@example(("config.toml", f"x = {{{LONG_KEY * 10} = 1}}"))
@example(("hooks.json", json.dumps(HOOKS).replace("true", "\\ud800")))
@example(("config.toml", "sandbox_mode = 0x" + "f" * 5000))
def test_configuration(file):
    """It is only loaded: no thread opens, so nothing that it names is run or reached."""
    with folder_with(dict([file])) as home, may_raise(ConfigError, re.escape(str(home))):
        assert load_config(cwd=home, codex_home=home, system=home / "etc").options["model"]


@share(5)
@given(garbled(CONFIG.partition("\n[")[0].splitlines()))
@example("model_context_window=\udcff")
@example("profile=" + "p" * 300)
def test_overrides(text):
    with folder_with({}) as home, may_raise(ConfigError, r"\A(the )?override\b"):
        assert load_config(overrides=[text], cwd=home, codex_home=home, system=home).options


SKILL = '---\nname: tidy\ndescription: "Tidies up."\nmetadata: {a: [1]}\n---\nThe steps.\n'
POLICY = "policy:\n  allow_implicit_invocation: false\n"
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@share(10)
@given(garbled([SKILL]), st.just(POLICY) | garbled([POLICY]))
@example(SKILL.replace("Tidies", "\\UFFFFFFFF"), POLICY)
@example(SKILL.replace("Tidies", "\\ud800"), "")
@example(SKILL, ALIASES + POLICY.replace("false", "*a60"))
def test_a_skill_is_listed_or_named_in_a_warning(skill, policy):
    async def brief(folder):
        async with agent(cwd=folder, extensions=[Skills([folder])]) as opened:
            return await opened.told(), opened.warnings

    with folder_with({"a/SKILL.md": skill, "a/agents/openai.yaml": policy}) as folder, quiet():
        told, warnings = trio.run(brief, folder)
    assert (str(folder / "a") in "".join(warnings)) != ("a/SKILL.md" in told)


RECORDING = [[["main", 1, "other"], ["main", "fault", 0, 1]], {"actions": [1]}]


def packed(text):
    return "r1." + base64.urlsafe_b64encode(zlib.compress(encoded(text))).decode().rstrip("=")


@share(3)
@given(bent(RECORDING).map(packed) | garbled([packed(json.dumps(RECORDING))]))
@example(packed(" " * 5_000_000))
def test_replay_strings(text):
    with may_raise(ReplayStringError, "replay string"):
        schedule, _ = decode_replay(text)
        assert decode_replay(encode_replay(schedule)).schedule == schedule
