"""Hunt each planted fault, and print the table: `make mutants`."""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from . import load

LARGEST_REDUCTION = 25


def score(result):
    if result["rule"] is None:
        return f"missed in {result['schedules']:,}"
    return f"{result['schedules']:,} ({result['seconds']:.1f} s)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only faults whose name has one of these")
    parser.add_argument("--seconds", type=float, default=60, help="of CPU, for each search")
    parser.add_argument("--no-baseline", action="store_true", help="skip Trio's own order")
    args = parser.parse_args()
    mutants = [m for m in load() if any(word in m.name for word in args.words or [""])]

    def hunt(mutant):
        baseline = None if args.no_baseline else mutant.hunt("trio", args.seconds)
        return mutant, mutant.hunt("ours", args.seconds), baseline

    print("| Fault | Breaks | Schedules to find it | Reduced to | In Trio's order |")
    print("|---|---|---|---|---|")
    passed = by_trio = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for mutant, ours, trio in pool.map(hunt, mutants):
            passed += ours["rule"] is not None and ours["size"] <= LARGEST_REDUCTION
            by_trio += trio is not None and trio["rule"] is not None
            cells = mutant.name, ours["rule"], score(ours), ours.get("size"), trio and score(trio)
            row = " | ".join("-" if cell is None else str(cell) for cell in cells)
            print(f"| {row} |", flush=True)
    print(f"\nFound and reduced: {passed} of {len(mutants)}. In Trio's order: {by_trio} found.")
    return passed != len(mutants)


sys.exit(main())
