"""The manual's links lead somewhere, and each of its rules has a check."""

import ast
import re

import pytest

from codex_trio.spec.rules import CHECKED_RULES

from .manual.blocks import PAGES, ROOT

RULE_ID = r"\b(?:G\d+|(?:[A-Z]{4,8})-\d+)\b"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def documented_rules():
    semantics = (ROOT / "docs" / "semantics.md").read_text()
    return set(re.findall(rf"^\| ({RULE_ID}) \|", semantics, re.MULTILINE))


def rules_named_in(*folders):
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    return {rule for path in paths for rule in re.findall(RULE_ID, path.read_text())}


def rules_named_by_tests(path):
    """Only a test's docstring counts: a comment, or a file with no tests, checks nothing."""
    tests = [
        node
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and node.name.startswith("test_")
    ]
    return {rule for test in tests for rule in re.findall(RULE_ID, ast.get_docstring(test) or "")}


def test_each_rule_has_a_check():
    """The reference model applies it, or a test outside the model's own names it."""
    paths = [path for path in ROOT.glob("tests/**/test_*.py") if path.parent.name != "spec"]
    assert documented_rules()
    assert documented_rules().difference(CHECKED_RULES, *map(rules_named_by_tests, paths)) == set()


def test_each_rule_that_the_code_names_is_documented():
    groups = {rule.partition("-")[0] for rule in documented_rules()} | {"HAZ", "WEAK"}
    named = rules_named_in("codex_trio", "tests", "property_tests")
    assert {rule for rule in named if rule.partition("-")[0] in groups} <= documented_rules()
