"""What the configuration does to real commands, and `ReloadUserConfig`."""

import shutil
import subprocess
import sys

import pytest

from codex_trio import ConfigError, ops

from ..commands import command, printed_in
from .machine import USER

UNASKED = ("sandbox_mode=danger-full-access", "approval_policy=never")
FORBID = 'prefix_rule(pattern=["echo"], decision="forbidden")\n'


async def echo_runs(agent):
    return printed_in(await agent.output_of(command("echo ran", login=False))) == "ran\n"


async def test_the_environment_policy_binds_the_model_and_the_user(machine, monkeypatch):
    for name in ("KEPT", "DROPPED", "FILTERED", "MY_TOKEN"):
        monkeypatch.setenv(name, "host")
    machine.write(
        USER,
        """
        [shell_environment_policy]
        inherit = "all"
        exclude = ["drop*"]
        filters = {"FILTER*" = "exclude"}
        set = {ADDED = "set"}
        """,
    )
    line = 'echo "[$KEPT,$DROPPED,$FILTERED,$MY_TOKEN,$ADDED]"'
    async with machine.open(*UNASKED) as agent:
        assert "[host,,,,set]" in await agent.output_of(command(line))
        await agent.thread.wait((await agent.thread.shell(line)).turn_id)
        assert "[host,,,,set]" in await agent.told()


async def test_login_shells_can_be_ruled_out(machine):
    machine.write("etc/requirements.toml", "allow_login_shell = false")
    async with machine.open(*UNASKED, "allow_login_shell=true") as agent:
        assert "off" in await agent.output_of(command("shopt login_shell"))


@pytest.mark.parametrize("folder", ["etc", "home/.codex", "project/.codex"])
async def test_each_layer_has_rules(machine, folder):
    machine.trust()
    path = machine.write(f"{folder}/rules/a.rules", FORBID)
    async with machine.open(*UNASKED) as agent:
        assert not await echo_runs(agent)
    path.write_text(FORBID + "prefix_rule(")
    assert str(path) in machine.refusal()


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
@pytest.mark.parametrize("mode", ["read-only", "workspace-write"])
@pytest.mark.parametrize("home", ["home/.codex", "elsewhere"])
async def test_a_sandboxed_command_reads_skills_but_no_more_of_the_home(machine, mode, home):
    folders = [f"{home}/skills", "home/.agents/skills", "project/.codex/skills", "etc/skills"]
    paths = [machine.skill(f"{folder}/one") for folder in folders]
    paths.append(machine.write(f"{home}/auth.json", "hush"))
    async with machine.open(f"sandbox_mode={mode}", codex_home=machine.root / home) as agent:
        output = await agent.output_of(command(f"cat {' '.join(map(str, paths))}", login=False))
    assert output.count("The steps.") == len(folders)
    assert "hush" not in output


async def test_a_reload_refreshes_rules_and_guidance_but_no_settings(machine):
    """MISC-7, MISC-8."""
    async with machine.open(*UNASKED) as agent:
        assert await echo_runs(agent)
        settings = agent.thread.settings
        machine.write(USER, 'model = "new"\ndeveloper_instructions = "New advice."')
        machine.write("home/.codex/rules/a.rules", FORBID)
        machine.write("home/.codex/AGENTS.md", "New habits.")
        machine.skill("home/.codex/skills/new", "New skill.")
        assert "New " not in await agent.told()
        await agent.thread.perform(ops.ReloadUserConfig())
        assert (await agent.told()).count("New ") == 3
        assert not await echo_runs(agent)
        assert agent.thread.settings == settings
        (machine.root / USER).unlink()
        await agent.thread.perform(ops.ReloadUserConfig())
        assert "New advice." not in await agent.told()


async def test_a_reload_follows_a_change_of_trust(machine):
    machine.write("project/.codex/rules/a.rules", FORBID)
    async with machine.open(*UNASKED) as agent:
        assert await echo_runs(agent)
        machine.trust()
        await agent.thread.perform(ops.ReloadUserConfig())
        assert not await echo_runs(agent)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (USER, "model = "),
        (USER, 'default_permissions = "mine"'),
        ("home/.codex/rules/b.rules", "("),
    ],
)
async def test_a_failed_reload_keeps_all_of_the_old(machine, name, text):
    """MISC-7."""
    rules = machine.write("home/.codex/rules/a.rules", FORBID)
    guidance = machine.write("home/.codex/AGENTS.md", "Old habits.")
    async with machine.open(*UNASKED) as agent:
        await agent.told()
        rules.unlink()
        guidance.unlink()
        path = machine.write(name, text)
        with pytest.raises(ConfigError, match="The old configuration stays") as caught:
            await agent.thread.perform(ops.ReloadUserConfig())
        assert str(path) in str(caught.value)
        assert "Old habits." in await agent.told()
        assert not await echo_runs(agent)


def test_a_host_that_reads_no_configuration_does_not_import_it():
    program = (
        "import sys; from codex_trio import open_thread\n"
        "assert 'codex_trio.config' not in sys.modules\n"
        "from codex_trio import Config, load_config\n"
        "assert 'yaml' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
