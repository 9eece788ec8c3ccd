"""Run the workloads on codex-trio and on its peers, and print the ratios.

Each peer gets a pinned environment of its own under `.cache/`. The runtimes take turns at each
workload, so that they meet the machine in the same state. A figure is the median over the rounds.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import venv
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "peers"

COMMON = ["trio==0.35.0", "uvloop==0.24.0", "openai[aiohttp]==3.77.0"]
PEERS = {
    "agents": ["openai-agents==0.30.0"],
    "pydantic": ["pydantic-ai-slim[openai]==2.85.0"],
    "langgraph": [
        "langgraph==1.3.6",
        "langchain==1.7.1",
        "langchain-openai==1.8.11",
        "langgraph-checkpoint-sqlite==3.2.0",
    ],
}


def python_for(peer):
    home = CACHE / peer
    python, marker = home / "bin" / "python", home / "installed"
    if not marker.exists():
        venv.create(home, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *COMMON, *PEERS[peer]], check=True)
        marker.touch()
    return python


def measure(pythons, workloads, rounds):
    samples = defaultdict(lambda: defaultdict(list))
    for workload, _ in itertools.product(workloads, range(rounds)):
        for name, python in pythons.items():
            command = [python, HERE / f"peer_{name}.py", "--only", workload]
            output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
            for row in map(json.loads, output.splitlines()):
                figure = row["figure"]
                if "kib_per_thread" in row:
                    samples["6 KiB per idle thread"][name].append(row["kib_per_thread"])
                elif "paced" in figure:
                    samples[f"{figure}, CPU"][name].append(row["cpu_ms"])
                else:
                    samples[figure][name].append(row["wall_ms"])
    return {
        figure: {name: statistics.median(values) for name, values in by_name.items()}
        for figure, by_name in sorted(samples.items())
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--only", default="123456789", help="the workloads, a digit each")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    args = parser.parse_args()
    pythons = {"codex_trio": sys.executable} | {peer: python_for(peer) for peer in args.peers}

    figures = measure(pythons, args.only, args.rounds)
    if args.json:
        args.json.write_text(json.dumps(figures, indent=2) + "\n")
    print(f"{'ms, unless marked':24}", *(f"{name:>11}" for name in pythons), " fastest peer / ours")
    for figure, by_name in figures.items():
        ratio = min(by_name[peer] for peer in args.peers) / by_name["codex_trio"]
        print(f"{figure:24}", *(f"{by_name[name]:11.2f}" for name in pythons), f"{ratio:10.2f}x")


if __name__ == "__main__":
    main()
