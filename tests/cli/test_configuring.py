"""Flags, `config.toml`, and which of them beats a thread's stored settings."""

import json

import pytest

from ..loopback import Loopback, says
from .test_run import assert_one_line, resume_arguments


def settings_after(cli, *flags):
    """The model, sandbox, approval policy and folder of the thread that this run used."""
    cli.script(says("Hi."))
    assert (result := cli.call("run", "Go", *flags)).returncode == 0, result.stderr
    [row] = json.loads(cli.call("threads", "list", "--json", "--limit", "1").stdout)
    stored = json.loads(cli.call("threads", "show", row["id"], "--json").stdout)["settings"]
    model = cli.server.requests[-1].json["model"]
    return model, stored["sandbox_policy"]["type"], stored["approval_policy"], stored["cwd"]


def test_flags_beat_stored_settings_which_beat_the_file(cli, tmp_path):
    here, there = str(cli.folder), str(tmp_path.resolve())
    cli.configure('model = "a"\napproval_policy = "never"')
    first = settings_after(cli, "--sandbox", "workspace-write")
    assert first == ("a", "workspace-write", "never", here)

    cli.configure('model = "b"\n[profiles.wary]\napproval_policy = "untrusted"')
    assert settings_after(cli, "--last") == first
    assert (
        settings_after(cli, "--last", "-c", "sandbox_workspace_write.network_access=true") == first
    )
    # Each of these is also what the configuration says, so only naming it makes it count.
    flags = ["-c", "model=b", "-c", "sandbox_mode=read-only", "-a", "on-request", "--cd", there]
    assert settings_after(cli, "--last", *flags) == ("b", "read-only", "on-request", there)
    flags = ["--profile", "wary", "-c", "model=c", "--model", "4"]
    assert settings_after(cli, "--last", *flags) == ("4", "read-only", "untrusted", there)


def test_the_printed_command_keeps_flags_over_the_profile_and_hides_overrides(cli):
    cli.configure('sandbox_mode = "danger-full-access"', "bold.config.toml")
    cli.script(says("Hi."))
    stderr = cli.call("run", "Go", "-p", "bold", "-s", "read-only", "-c", "token=secret").stderr
    assert "secret" not in stderr
    resume = resume_arguments(stderr.replace(", with the same -c", ""))
    assert settings_after(cli, *resume[1:])[1] == "read-only"


def test_a_resumed_thread_gets_the_configuration_of_its_own_folder(cli, tmp_path):
    project = cli.folder
    cli.configure(f'projects."{project}".trust_level = "trusted"')
    (project / ".codex").mkdir()
    (project / ".codex/config.toml").write_text('developer_instructions = "Use tabs."')
    cli.folder = tmp_path
    assert settings_after(cli, "--cd", "work")[1::2] == ("workspace-write", str(project))
    (project / ".codex/config.toml").write_text('developer_instructions = "Use spaces."')
    settings_after(cli, "--last")
    assert "Use spaces." in json.dumps(cli.server.requests[-1].json)

    project.rename(tmp_path / "moved")
    assert_one_line(cli.call("run", "--last", "Go"), str(project), "--cd")
    assert "not trusted" in cli.call("run", "--last", "Go", "--cd", "moved").stderr


def test_base_url_beats_a_configured_provider_and_does_not_get_its_key(cli):
    cli.env["OTHER_KEY"] = "secret"
    with Loopback(says("Other.")) as other:
        provider = f'{{base_url = "{other.url}", env_key = "OTHER_KEY"}}'
        cli.configure(f'model_provider = "other"\nmodel_providers.other = {provider}')
        assert cli.call("run", "Go").stdout == "Other.\n"
        settings_after(cli, "--base-url", cli.server.url)
    assert "authorization" not in cli.server.requests[0].headers


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("\nmodel = ", [], ["config.toml", "line 2"]),
        ("", ["--profile", "nobody"], ["profile 'nobody'"]),
        ("", ["-c", "model"], ["key=value"]),
        ("", ["-c", "sandbox_mode=\x1b[2J"], ["sandbox_mode"]),
    ],
)
def test_a_mistake_is_one_line_and_nothing_runs(cli, text, flags, words):
    cli.configure(text)
    assert_one_line(result := cli.call("run", "Go", *flags), *words)
    assert "\x1b" not in result.stderr
    assert cli.server.requests == cli.rollouts() == []


@pytest.mark.parametrize("flags", [["--cd", "missing"], ["--base-url", ""], ["-s", "open"]])
def test_a_bad_flag_is_a_usage_error(cli, flags):
    result = cli.call("run", "Go", *flags)
    assert result.returncode == 2
    assert flags[0] in result.stderr
