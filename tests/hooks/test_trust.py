"""Which hooks of the user's files run."""

import json
import re

import pytest

from codex_trio import ConfigError, InvalidRequest, ops

from ..config.machine import PROJECT, REQUIREMENTS, USER

OWN = "home/.codex/hooks.json"
THEIRS = "project/.codex/hooks.json"
GUARD = 'hooks.UserPromptSubmit = [{hooks = [{type = "command", command = "exit 2"}]}]\n'


def declare(machine, name, event="UserPromptSubmit", matcher=None, **handler):
    group = {"matcher": matcher, "hooks": [{"type": "command", "command": "exit 2", **handler}]}
    return machine.write(name, json.dumps({"hooks": {event: [group]}}, indent=1))


def review(machine, message, name=USER, line=None):
    """Do as `message` says."""
    trust, header = re.search(r"put (.*?) under (\[.*\]) in ", message).groups()
    with (machine.root / name).open("a") as file:
        file.write(f"\n{header}\n{line or trust}\n")


async def is_guarded(machine, *overrides):
    async with machine.open(*overrides) as opened:
        return await refuses(opened.thread)


async def refuses(thread):
    try:
        await thread.run("Go.")
    except InvalidRequest:
        return True
    return False


@pytest.mark.parametrize(
    ("event", "label", "digest"),
    [
        (
            "PreToolUse",
            "pre_tool_use",
            "5e1d2fc68d1c788e20f6f95f6c73dfed4188bb1dd349674372f78962f9090535",
        ),
        ("Stop", "stop", "a9fb25ee65d874b378fb5f98fad4eb327ad3336b5253ef61a3436b388987fc10"),
        (
            "SessionEnd",
            "session_end",
            "19705efabc87bd55b56a92df579c5535c342152144a786dbd20a6527f134fecc",
        ),
    ],
)
def test_a_review_that_codex_accepts_holds_here(machine, event, label, digest):
    """Codex 0.150.0 ran these hooks with these hashes."""
    path = declare(machine, OWN, event, "*", command="(cat; echo) >> ../log", statusMessage="é")
    machine.write(USER, f'[hooks.state."{path}:{label}:0:0"]\ntrusted_hash = "sha256:{digest}"')
    config = machine.load()
    assert (config.warnings, config.ignored) == ((), ())
    assert path in config.files


@pytest.mark.parametrize(
    "saved", [str.encode, lambda t: t.replace("\n", "\r\n").encode("utf-8-sig")]
)
async def test_a_guard_runs_once_reviewed_and_until_it_changes(machine, saved):
    machine.saved = saved
    declare(machine, OWN)
    review(machine, machine.refusal())
    assert await is_guarded(machine)
    assert not await is_guarded(machine, "features.hooks=false")
    declare(machine, OWN, timeout=5)
    assert "'exit 2' is new or has changed" in machine.refusal()


async def test_hooks_in_config_toml_and_in_overrides(machine):
    review(machine, machine.refusal(GUARD))
    assert await is_guarded(machine, GUARD)
    machine.write(USER, GUARD)
    review(machine, machine.refusal(), line="enabled = false")
    assert not await is_guarded(machine)


async def test_any_other_hook_is_skipped_until_it_is_reviewed(machine):
    declare(machine, OWN, "Stop", command="touch ran")
    [warning] = machine.load().warnings
    await is_guarded(machine)
    assert not (machine.project / "ran").exists()
    review(machine, warning)
    await is_guarded(machine)
    assert (machine.project / "ran").exists()


async def test_a_project_needs_trust_and_the_users_own_review(machine):
    declare(machine, THEIRS)
    assert not await is_guarded(machine)
    machine.trust()
    review(machine, machine.refusal(), PROJECT)
    review(machine, machine.refusal())
    assert await is_guarded(machine)
    assert not await is_guarded(machine, f'projects."{machine.project}".trust_level=untrusted')


async def test_a_project_cannot_turn_the_users_hooks_off(machine):
    declare(machine, OWN)
    review(machine, message := machine.refusal())
    machine.trust()
    machine.write(PROJECT, "features.hooks = false")
    review(machine, message, PROJECT, "enabled = false")
    assert await is_guarded(machine)


@pytest.mark.parametrize("name", [REQUIREMENTS, "etc/config.toml", "etc/managed_config.toml"])
async def test_an_administrators_hooks_need_no_review(machine, name):
    path = machine.write(name, GUARD)
    machine.write(USER, f'hooks.state."{path}:user_prompt_submit:0:0".enabled = false')
    assert await is_guarded(machine)


async def test_an_administrator_can_rule_out_all_others(machine):
    declare(machine, OWN)
    review(machine, machine.refusal())
    machine.write(REQUIREMENTS, "allow_managed_hooks_only = true")
    assert not await is_guarded(machine)


async def test_a_reload_brings_in_reviewed_hooks(machine):
    async with machine.open() as opened:
        declare(machine, OWN)
        with pytest.raises(ConfigError) as caught:
            await opened.thread.perform(ops.ReloadUserConfig())
        assert not await refuses(opened.thread)
        review(machine, str(caught.value))
        await opened.thread.perform(ops.ReloadUserConfig())
        assert await refuses(opened.thread)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"matcher": "("}, "not a regular expression"),
        ({"matcher": "[[:alpha:]]"}, "POSIX classes"),
        ({"command": " "}, "must not be blank"),
        ({"timeout": "soon"}, "timeout"),
        ({"type": "mcp_tool"}, "cannot run a hook of type 'mcp_tool'"),
    ],
)
def test_a_mistake_names_its_file(machine, fields, problem):
    path = declare(machine, OWN, "PreToolUse", **fields)
    message = machine.refusal()
    assert message.startswith(f"{path}: hooks.PreToolUse: ")
    assert problem in message


def test_hooks_in_the_wrong_place_are_not_passed_over_in_silence(machine):
    declare(machine, OWN, "PreTooluse")
    assert "hooks.PreTooluse: is not an event" in machine.load().warnings[0]
    machine.write(OWN, '{"PreToolUse": []}')
    assert 'move it inside "hooks"' in machine.refusal()
