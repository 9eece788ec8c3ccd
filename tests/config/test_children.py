"""The keys for reviews, the guardian and sub-agents."""

import pytest

from codex_trio import Limits

from .machine import REQUIREMENTS


@pytest.mark.parametrize(("keys", "has_them"), [([], False), (["features.multi_agent=true"], True)])
def test_sub_agents_are_opt_in(machine, keys, has_them):
    tools = machine.load(*keys).options["tools"]
    assert ("spawn_agent" in [tool.spec.name for tool in tools]) == has_them


@pytest.mark.parametrize(
    ("key", "limits"),
    [
        ("max_depth=2", Limits(agent_depth=2)),
        ("max_threads=3", Limits(agents=3)),
        ("max_concurrent_threads_per_session=2", Limits(running_agents=2)),
        ("max_concurrent_threads_per_session=50", Limits(running_agents=50, agents=50)),
    ],
)
def test_limits_on_sub_agents(machine, key, limits):
    config = machine.load(f"agents.{key}")
    assert (config.options["limits"], config.ignored) == (limits, ())


@pytest.mark.parametrize("key", ["agents.max_depth=0", "review_model=' '", "approvals_reviewer=me"])
def test_a_mistake_names_its_key(machine, key):
    assert key.partition("=")[0] in machine.refusal(key)


def test_requirements_limit_who_answers_approvals(machine):
    assert machine.load().options["approvals_reviewer"] == "user"
    older_name = "approvals_reviewer=guardian_subagent"
    assert machine.load(older_name).options["approvals_reviewer"] == "auto_review"
    machine.write(REQUIREMENTS, 'allowed_approvals_reviewers = ["user"]')
    assert "'auto_review' is not allowed" in machine.refusal(older_name)
    machine.write(REQUIREMENTS, 'allowed_approvals_reviewers = ["auto_review"]')
    assert machine.load().options["approvals_reviewer"] == "auto_review"
    assert "'user' is not allowed" in machine.refusal("approvals_reviewer=user")


def test_an_administrators_policy_reaches_the_guardian(machine):
    machine.write(REQUIREMENTS, 'guardian_policy_config = "Nothing leaves the intranet."')
    assert machine.load().options["guardian"].instructions.endswith("leaves the intranet.")
