"""Tables and a chart from a folder's `peers.json` and `codex.json`, as the docs show them."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from matplotlib import pyplot, ticker

PEERS = {"agents": "openai-agents", "pydantic": "pydantic-ai", "langgraph": "LangGraph"}


class Workload(NamedTuple):
    """Its row in each file, with the ratio that is its goal there."""

    name: str
    in_codex: str
    codex_goal: float
    in_peers: str
    peers_goal: float | None


WORKLOADS = [
    Workload("A short turn", "turn of 20 deltas", 10, "1 short turn", 3),
    Workload("Ten tool calls", "turn with 10 tool calls", 12, "2 ten tools", 4),
    Workload("20,000 deltas", "20000 deltas", 3, "3 text 20000", 3),
    Workload("CPU for 500 paced deltas", "CPU for 500 paced deltas", 1.3, "3 paced 500, CPU", 1),
    Workload("An interrupt", "interrupt, p50", 3, "4 interrupt", 0.5),
    Workload("A turn at 1,000 turns", "turn at 1000 turns", 10, "5 history 1000", 50),
    Workload("KiB per idle thread", "memory per idle thread", 10, "6 KiB per idle thread", None),
    Workload("200 streams at once", "200 threads x 100 deltas at once", 6, "7 crowd", 4),
    Workload("Resume, then a turn", "resume 1000 turns, then a turn", 3, "9 resume + turn", 4),
    Workload("Start to first turn", "start to first completed turn", 0.25, "8 cold start", 3),
]


class Row(NamedTuple):
    name: str
    ours: float
    theirs: list[float]
    goal: float | None

    @property
    def ratio(self):
        return min(self.theirs) / self.ours

    @property
    def misses(self):
        return self.goal is not None and self.ratio < self.goal


def against_codex(report):
    rows = {row["name"]: row for row in report["rows"]}
    for workload in WORKLOADS:
        ours, theirs = (rows[workload.in_codex][side]["value"] for side in ("ours", "baseline"))
        yield Row(workload.name, ours, [theirs], workload.codex_goal)


def against_peers(figures):
    for workload in WORKLOADS:
        row = figures[workload.in_peers]
        yield Row(workload.name, row["codex_trio"], [row[p] for p in PEERS], workload.peers_goal)


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(rows, others):
    head = ["Workload", "codex-trio", *others, "Ratio", "Goal"]
    print(f"\n| {' | '.join(head)} |\n|{'---|' * len(head)}")
    for row in rows:
        ratio = f"{number(row.ratio)}x"
        cells = [row.name, *map(number, [row.ours, *row.theirs])]
        cells += [f"**{ratio}**" if row.misses else ratio, f"{row.goal:g}x" if row.goal else ""]
        print(f"| {' | '.join(cells)} |")


def draw(panels, path):
    figure, axes = pyplot.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for plot, (title, rows) in zip(axes, panels.items(), strict=True):
        names, ratios = [row.name for row in rows], [row.ratio for row in rows]
        colours = ["#2b7a78" if ratio >= 1 else "#c8553d" for ratio in ratios]
        bars = plot.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
        plot.bar_label(bars, [f"{number(ratio)}x" for ratio in ratios], padding=3)
        plot.axvline(1, color="black", linewidth=0.8)
        plot.set(title=title, xscale="log", xlim=(0.03, 200), xlabel="theirs / ours")
        plot.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}x"))
        plot.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.savefig(path, dpi=110)


def main(folder):
    codex = list(against_codex(json.loads((folder / "codex.json").read_text())))
    peers = list(against_peers(json.loads((folder / "peers.json").read_text())))
    print_table(codex, ["Codex"])
    print_table(peers, PEERS.values())
    panels = {"The app-server against Codex": codex, "The library against the best peer": peers}
    draw(panels, folder / "performance.png")
    print(f"\nA ratio in bold misses its goal. The chart is {folder / 'performance.png'}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
