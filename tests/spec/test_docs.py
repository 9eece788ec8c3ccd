"""docs/semantics.md and docs/traces.md against the code."""

import io
import re
from pathlib import Path

from codex_trio import spec
from codex_trio.spec import litmus, verify_trace
from codex_trio.spec.diagram import state_diagram
from codex_trio.spec.rules import CHECKED_RULES, OTHER_RULES

DOCS = Path(__file__).parents[2] / "docs"
SEMANTICS = (DOCS / "semantics.md").read_text(encoding="utf-8")
RULE = r"G\d+|[A-Z]{4,}-\d+"


def test_the_diagram_is_current():
    assert f"```text\n{state_diagram()}```" in SEMANTICS


def test_the_tables_say_which_rules_the_model_checks():
    rows = re.findall(rf"^\| ({RULE}) \| .+ \| (\w+) \|$", SEMANTICS, re.MULTILINE)
    expected = [(rule, "model") for rule in CHECKED_RULES] + [(r, "tests") for r in OTHER_RULES]
    assert sorted(rows) == sorted(expected)


def test_each_rule_said_to_be_checked_is_applied_somewhere():
    root = Path(spec.__file__).parent
    files = [*root.glob("model/*.py"), root / "follower.py", root / "settings_watch.py"]
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    assert set(re.findall(rf'"({RULE})"', source)) == CHECKED_RULES


def test_the_count_of_litmus_tests_is_current():
    assert f"The {len(litmus.builtin())} tests that ship" in (DOCS / "litmus.md").read_text("utf-8")


def test_the_example_trace_passes():
    page = (DOCS / "traces.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```jsonl\n(.*?)```", page, re.DOTALL)
    assert verify_trace(io.BytesIO(example.encode()))["violation"] is None
