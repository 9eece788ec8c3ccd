"""The plugin, in pytest processes of its own."""

import os
import re
import shlex
import subprocess
import sys
import textwrap

import pytest

from codex_trio.testing.scheduling import encode_replay

IMPORTS = "import pytest, trio\nfrom codex_trio.testing import *\n"


@pytest.fixture
def run(tmp_path):
    def run(source, *arguments, plugins=()):
        (tmp_path / "test_it.py").write_text(textwrap.dedent(source).replace("# imports", IMPORTS))
        loaded = [f"-p{name}" for name in ("codex_trio", *plugins)]
        return subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-Werror", *loaded, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CI": "", "BUILD_NUMBER": ""},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return run


def replay_command(output):
    return shlex.split(re.search(r"^Replay: pytest (.*)", output, re.MULTILINE)[1])


def timeline(output):
    return re.search(r"^ *step  .*?^Replay", output, re.MULTILINE | re.DOTALL)[0]


def test_a_machine_is_replayed_in_a_new_process(run):
    source = """
        # imports
        from hypothesis import strategies as st
        from hypothesis.stateful import rule

        class Mine(ThreadMachine):
            @rule(text=st.just("Hi"))
            async def greet(self, text):
                await self.thread.start_or_steer(text)
                assert False, "rude"

        TestMine = Mine.TestCase
        def test_other(): pass
    """
    found = run(source, "--schedule-seed=1").stdout
    assert "AssertionError: rude" in found
    assert "Minimal actions:\n    greet(text='Hi')\n" in found
    assert "site-packages" not in found
    replayed = run(source, *replay_command(found)).stdout
    assert "1 failed, 1 deselected" in replayed
    assert timeline(replayed) == timeline(found)
    fixed = run(source.replace("assert False", "assert True"), *replay_command(found)).stdout
    assert "runTest: The replay passed." in fixed


def test_options_beat_the_decorator_and_the_machine(run):
    source = """
        # imports
        runs, ends, seeds = [], [], []

        def spy(seed):
            seeds.append(seed)
            return Uniform(seed)

        @explore(schedules=9, seed=1, strategy=spy)
        async def test_explored():
            runs.append(None)

        class Mine(ThreadMachine):
            def at_end(self): ends.append(None)
        TestMine = Mine.TestCase

        def test_counts():
            assert (len(runs), len(ends)) == (3, 3)
            with_option = seeds[-1]
            explore(schedules=3, seed=7, strategy=spy)(test_explored.__wrapped__)()
            assert seeds[-1] == with_option
    """
    assert "3 passed" in run(source, "--schedules=3", "--schedule-seed=7").stdout


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--replay=", "not a replay string"),
        ("--replay=r1.AAAA", "the replay string is damaged"),
        (f"--replay={encode_replay([], {'test': 'gone'})}", "for 'gone', which is not selected"),
        (f"--replay={encode_replay([])}", "not from @explore or a ThreadMachine"),
        ("--schedules=0", "at least 1"),
    ],
)
def test_a_bad_option_is_a_usage_error(run, option, message):
    done = run("def test_plain(): pass", option)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert message in done.stdout


def test_only_function_scoped_fixtures_are_refused(run):
    source = """
        # imports
        @pytest.fixture(autouse=True)
        def automatic(monkeypatch): pass

        @pytest.fixture(scope="module")
        def wide(): return 5

        @pytest.fixture(params=[1])
        def narrow(): raise SystemExit

        class TestMethods:
            @pytest.mark.parametrize("n", [1, 2])
            @explore(strategy=Exhaustive())
            async def test_allowed(self, n, sim, wide, automatic):
                assert wide == 5 and isinstance(sim, Sim)

        @explore
        async def test_skipped(): pytest.skip("not today")

        @explore
        async def test_argument(narrow): pass

        @pytest.mark.usefixtures("tmp_path")
        @explore
        async def test_mark(): pass
    """
    output = run(source).stdout
    assert "2 passed, 1 skipped, 2 errors" in output
    assert "'narrow' is a function-scoped fixture" in output
    assert "'tmp_path' is a function-scoped fixture" in output
    assert "test_allowed[2]: No failure in 1 schedule, all that the bound allows." in output


@pytest.mark.parametrize(("mode", "marks"), [("true", "[]"), ("false", "pytest.mark.trio")])
def test_it_coexists_with_pytest_trio(run, mode, marks):
    source = f"""
        # imports
        pytestmark = {marks}

        async def test_ordinary(nursery):
            await trio.sleep(0)

        @explore
        async def test_explored(sim):
            assert not await sim.fault("flood")
    """
    output = run(source, f"-otrio_mode={mode}", plugins=["trio"]).stdout
    assert "1 failed, 1 passed" in output
    assert "chosen: flood" in output


def test_a_run_that_does_not_use_it_imports_nothing_more(run):
    source = """
        import sys

        def test_light():
            ours = sorted(name for name in sys.modules if name.startswith("codex_trio."))
            assert ours == [
                "codex_trio._lazy", "codex_trio.testing", "codex_trio.testing.pytest_plugin"
            ]
            assert not {"trio", "attrs", "hypothesis"} & sys.modules.keys()
    """
    assert "1 passed" in run(source).stdout


def test_a_time_limit_ends_a_search_as_itself(run):
    source = """
        # imports
        import signal
        from hypothesis.stateful import invariant

        def ring():
            signal.raise_signal(signal.SIGALRM)

        @explore
        async def test_in_a_task():
            ring()

        class Mine(ThreadMachine):
            @invariant()
            def between_steps(self):
                if not hasattr(Mine, "has_rung"):
                    Mine.has_rung = True
                    ring()

        TestMine = Mine.TestCase

        @explore(schedules=2)
        async def test_the_next_one_runs(): pass
    """
    found = run(source, "--timeout=100", plugins=["timeout"]).stdout
    assert "2 failed, 1 passed" in found
    assert len(re.findall(r"^E +Failed: Timeout", found, re.MULTILINE)) == 2
    assert "in test_in_a_task" in found
    assert "deterministic" not in found
    assert "Replay" not in found
