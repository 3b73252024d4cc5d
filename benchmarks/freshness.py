"""Claimed against true freshness, over seeded histories of edits, outages, lies and clock jumps.

    python -m benchmarks.freshness [--histories 100] [--first 0] [--budget 20%/run] [--verbose]

The claim is the stat `freshness/expected_freshness`. The truth is the share of the shop's products
whose item is in the run's output and up to date. A gap is the claim less the truth, in points.
"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import mean, stdev

from tests.crawling import Crawls
from tests.histories import History, Step, longest_boast
from tests.website import Site


def play(seed: int, settings: dict[str, str], verbose: bool) -> list[Step]:
    """Its runs but for the first, which downloads everything."""
    with tempfile.TemporaryDirectory() as name, closing(Site()) as site:
        folder = Path(name)
        with closing(Crawls(site, folder, folder / "store")) as crawls:
            history = History(seed, site, crawls)
            steps = list(history.steps(**settings))[1:]
    if verbose:
        print(f"Seed {seed}: {history}", *steps, sep="\n  ", flush=True)
    return steps


def row(name: str, histories: list[list[Step]]) -> str:
    steps = [step for history in histories for step in history]
    if not steps:
        return f"| {name} | 0 | | | | | |"
    gap = mean(step.gap for step in steps)
    # The runs of one history are not independent, so the error is taken over histories.
    residuals = [sum(step.gap - gap for step in history) for history in histories]
    error = stdev(residuals) * len(residuals) ** 0.5 / len(steps) if len(residuals) > 1 else 0
    cells = (
        name,
        len(steps),
        f"{mean(step.run.claim for step in steps):.2%}",
        f"{mean(step.run.truth for step in steps):.2%}",
        f"{100 * gap:+.2f} ± {100 * error:.2f}",
        f"{100 * mean(abs(step.gap) for step in steps):.2f}",
        f"{mean(step.gap > 0.05 for step in steps):.1%}",
    )
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--budget", help="FRESHNESS_BUDGET; none by default")
    parser.add_argument("--verbose", action="store_true", help="print every run")
    args = parser.parse_args()
    settings = {"FRESHNESS_BUDGET": args.budget} if args.budget else {}
    seeds = range(args.first, args.first + args.histories)
    histories = [play(seed, settings, args.verbose) for seed in seeds]

    print(
        "| Runs | Count | Claimed | True | Mean gap | Mean absolute gap | Over 5 points too high |"
    )
    print("| --- " * 7 + "|")
    for name, healthy in ("Healthy", {True}), ("In an outage", {False}), ("All", {True, False}):
        print(row(name, [[s for s in steps if s.is_healthy in healthy] for steps in histories]))
    boasts = [
        seed for seed, steps in zip(seeds, histories, strict=True) if longest_boast(steps) > 2
    ]
    print(f"\nSeeds with three runs in a row over 5 points too high: {boasts or 'none'}")
    healthy = [step.run for steps in histories for step in steps if step.is_healthy]
    requests, items = (
        sum(len(getattr(run, name)) for run in healthy) for name in ("hits", "items")
    )
    print(f"Healthy runs made {requests / items:.2f} requests for each item.")


if __name__ == "__main__":
    main()
