"""Requirements, and the keys that are not safe to ignore."""

import pytest

from codex_trio import (
    InvalidRequest,
    SandboxPolicy,
    ThreadSettingsOverrides,
    TurnInputRequest,
    open_thread,
)
from codex_trio.protocol.inputs import Text, UserInput

from .machine import REQUIREMENTS, USER

LIMITS = """
allowed_approval_policies = ["untrusted", "on-request"]
allowed_sandbox_modes = ["read-only"]
allowed_approvals_reviewers = ["user"]
"""


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('default_permissions = "mine"', "default_permissions"),
        ('permissions.filesystem.deny_read = ["/data"]', "permissions"),
        ('hooks.PreToolUse = [{hooks = [{command = "check"}]}]', "hooks.PreToolUse"),
        (
            'sandbox_mode = "workspace-write"\nsandbox_workspace_write.network_access = true\n'
            "features.network_proxy = {enabled = true}",
            "features.network_proxy",
        ),
        ('forced_login_method = "chatgpt"', "forced_login_method"),
        ('forced_chatgpt_workspace_id = "ours"', "forced_chatgpt_workspace_id"),
        ("sandbox_workspace_write.exclude_tmp = true", "sandbox_workspace_write.exclude_tmp"),
        ('shell_environment_policy.excludes = ["A"]', "shell_environment_policy.excludes"),
        ('sandbox-mode = "read-only"', "sandbox-mode"),
        ('[projects."/a"]\nsandbox_mode = "read-only"', 'projects."/a".sandbox_mode'),
        ('[tui]\napproval_policy = "untrusted"', "tui.approval_policy"),
        ('[agents]\napproval_policy = "untrusted"', "agents.approval_policy"),
        (
            '[mcp_servers.a]\ncommand = "a"\nsandbox_mode = "read-only"',
            "mcp_servers.a.sandbox_mode",
        ),
        (
            'sandbox_mode = "workspace-write"\n[projects."/a"]\nsandbox_mode = "read-only"',
            'projects."/a".sandbox_mode',
        ),
        ('[projects."/a"]\ntrust-level = "untrusted"', 'projects."/a".trust-level'),
    ],
)
def test_a_restriction_that_would_be_lost_stops_the_load(machine, text, key):
    path = machine.write(USER, text)
    assert machine.refusal().startswith(f"{path}: {key}: ")


@pytest.mark.parametrize(
    "text",
    [
        'sandbox_mode = "danger-full-access"',
        'mcp_servers.a.command = "a"',
        'sandbox_workspace_write.writable_roots = ["/"]',
        'shell_environment_policy.inherit = "all"',
    ],
)
def test_a_file_that_a_command_could_have_planted_widens_nothing(machine, text):
    """Commands that work at the project's root can write to `sub/.codex`."""
    machine.trust()
    path, folder = machine.write("project/sub/.codex/config.toml", text), machine.project / "sub"
    refusal = machine.refusal(cwd=folder)
    assert refusal.startswith(f"{path}: ")
    assert f'projects."{folder}".trust_level' in refusal
    machine.trust(folder=folder)
    assert path in machine.load(cwd=folder).files


def test_built_in_permission_profiles_are_sandbox_modes(machine):
    machine.write(USER, 'default_permissions = ":workspace"')
    assert machine.load().options["sandbox"].mode == "workspace-write"
    assert machine.load("sandbox_mode=read-only").options["sandbox"].mode == "read-only"
    machine.write(USER, 'default_permissions = ":read-only"\nsandbox_mode = "danger-full-access"')
    assert machine.load().options["sandbox"].mode == "read-only"


def test_a_tool_that_is_switched_off_is_not_offered(machine):
    def names(*overrides):
        return {tool.spec.name for tool in machine.load(*overrides).options["tools"]}

    assert names() - names("features.shell_tool=false") == {"exec_command", "write_stdin"}
    machine.write(REQUIREMENTS, "features.shell_tool = false")
    assert "exec_command" not in names("features.shell_tool=true")


def test_requirements_refuse_a_choice_and_replace_a_default(machine):
    source = machine.write(REQUIREMENTS, LIMITS)
    user = machine.write(USER, 'approval_policy = "never"')
    assert machine.refusal() == (
        f"{user}: approval_policy: 'never' is not allowed; "
        f"{source} allows 'untrusted', 'on-request'"
    )
    machine.write(USER)
    machine.trust()
    assert machine.load().options["sandbox"].mode == "read-only"
    assert "not allowed" in machine.refusal("default_permissions=:workspace")
    machine.write(REQUIREMENTS, 'allowed_approval_policies = ["never", "untrusted"]')
    assert machine.load().options["approval_policy"] == "untrusted"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('allowed_sandbox_modes = ["danger-full-access"]', "sandbox_mode"),
        ("allowed_permission_profiles = {theirs = true}", "sandbox_mode"),
        ("allowed_approval_policies = []", "approval_policy"),
        ('allowed_approval_policies = [{granular = {rules = "no"}}]', "granular.rules"),
        ("allowed_approvals_reviewers = []", "approvals_reviewer"),
        ('allowed_sandbox_modes = "read-only"', "allowed_sandbox_modes"),
        ("rules.prefix_rules = []", "rules"),
        ('permissions.filesystem.deny_read = ["/data"]', "permissions"),
        ("experimental_network.enabled = true", "experimental_network"),
        ("from_a_later_codex = true", "from_a_later_codex"),
    ],
)
def test_a_requirement_that_cannot_be_met_stops_the_load(machine, text, named):
    path = machine.write(REQUIREMENTS, text)
    assert str(path) in machine.refusal()
    assert named in machine.refusal()


def test_requirements_on_what_is_not_here_are_met(machine):
    path = machine.write(REQUIREMENTS, "allowed_web_search_modes = []\nmcp_servers = {}")
    assert machine.load().files == (path,)


async def test_requirements_hold_for_each_update(machine):
    source = machine.write(REQUIREMENTS, LIMITS)
    wide = SandboxPolicy("danger-full-access")
    async with machine.open() as agent:
        before = agent.thread.settings
        with pytest.raises(InvalidRequest) as caught:
            await agent.thread.update_settings(sandbox=wide, effort="high")
        assert str(caught.value) == (
            f"sandbox_mode: 'danger-full-access' is not allowed; {source} allows 'read-only'"
        )
        patch = ThreadSettingsOverrides(approvals_reviewer="auto_review")
        with pytest.raises(InvalidRequest, match="approvals_reviewer"):
            await agent.told(TurnInputRequest(UserInput((Text("Go."),)), thread_settings=patch))
        assert agent.thread.settings == before
        await agent.thread.update_settings(approval_policy="untrusted")
    with pytest.raises(InvalidRequest, match="sandbox_mode"):
        async with open_thread(**machine.load().options | {"sandbox": wide}):
            pass


async def test_managed_config_beats_overrides_and_binds_updates(machine):
    machine.write("etc/managed_config.toml", 'approval_policy = "untrusted"')
    async with machine.open("approval_policy=never") as agent:
        assert agent.thread.settings.approval_policy == "untrusted"
        with pytest.raises(InvalidRequest, match="managed_config"):
            await agent.thread.update_settings(approval_policy="never")
