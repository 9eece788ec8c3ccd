"""Run the workloads on Codex's app-server and on ours, as black boxes, and print the ratios.

The two take turns against one loopback model. Each workload starts new processes with new homes,
whose `versus.toml` keeps them on loopback. Every reply is checked, and a failure gives status 1.
Codex is installed with npm under `.cache/`. This needs Linux.
"""

import argparse
import contextlib
import dataclasses
import json
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mock_model
from versus_client import Failure, Server
from versus_workloads import FULL, QUICK, WORKLOADS

CODEX_VERSION = "0.150.0"
CACHE = Path(__file__).resolve().parents[2] / ".cache" / f"codex-{CODEX_VERSION}"
OURS = [str(Path(sys.executable).with_name("codex-trio")), "app-server"]
LIMIT_SECONDS = 3600


def codex():
    """The binary itself, so that Node's launcher adds nothing to its figures."""
    if not (marker := CACHE / "installed").exists():
        install = ["npm", "install", "--no-audit", "--no-fund", "--prefix", CACHE]
        try:
            subprocess.run([*install, f"@openai/codex@{CODEX_VERSION}"], stdout=2, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"Codex could not be installed with npm: {error}")
        marker.touch()
    [binary] = CACHE.glob("node_modules/@openai/codex-linux-*/vendor/*/bin/codex")
    return [str(binary), "app-server"]


def measure(workload, sizes, commands, port, deadline):
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="versus-")))
        pair = tuple(
            Server(name, command, root / name, port, deadline) for name, command in commands.items()
        )
        for server in pair:
            stack.callback(server.stop, graceful=False)
        try:
            yield from workload(pair, sizes)
        except (KeyError, TypeError) as error:
            raise Failure(f"a message does not follow the protocol: {error!r}") from error


def run(commands, sizes, only):
    """The rows, and what failed."""
    rows, failures = [], []
    deadline = time.monotonic() + LIMIT_SECONDS
    with mock_model.running() as port:
        for numbers, workload in WORKLOADS.items():
            if only.isdisjoint(numbers):
                continue
            try:
                for row in measure(workload, sizes, commands, port, deadline):
                    rows.append(row)
            except Failure as failure:
                failures.append(f"workload {'/'.join(map(str, numbers))}: {failure}")
                print(f"FAILED {failures[-1]}", file=sys.stderr)
    return sorted(rows, key=lambda row: row.workload), failures


def number(value):
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"


def print_table(rows, baseline):
    layout = "{:<38}{:>7}{:>5}{:>10}{:>10}{:>7}{:>12}{:>10}"
    print(layout.format("", "unit", "n", baseline, "ours", "ratio", "CPU: theirs", "ours"))
    for row in rows:
        theirs, ours = row.baseline, row.ours
        figures = map(number, (theirs.value, ours.value, row.ratio, theirs.cpu_ms, ours.cpu_ms))
        print(layout.format(f"{row.workload} {row.name}", row.unit, row.samples, *figures))
    print("A ratio above 1 means that ours is better. CPU is in ms, for the whole process tree.")


def digits(text):
    if not (numbers := set(map(int, text))) or 0 in numbers:
        raise ValueError(text)
    return numbers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, as a smoke test")
    parser.add_argument(
        "--only", nargs="+", type=digits, default=[range(10)], help="the workloads, a digit each"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows there")
    parser.add_argument(
        "--baseline",
        type=shlex.split,
        metavar="COMMAND",
        help="a server in place of Codex: another version of ours, or the same to see the noise",
    )
    args = parser.parse_args()
    name = "baseline" if args.baseline else "Codex"
    commands = {name: args.baseline or codex(), "codex-trio": OURS}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    rows, failures = run(commands, QUICK if args.quick else FULL, set().union(*args.only))
    print_table(rows, name)
    if args.json:
        report = {
            "baseline": shlex.join(args.baseline) if args.baseline else f"Codex {CODEX_VERSION}",
            "quick": args.quick,
            "rows": [dataclasses.asdict(row) | {"ratio": row.ratio} for row in rows],
            "failures": failures,
        }
        args.json.write_text(json.dumps(report, indent=2) + "\n")
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
