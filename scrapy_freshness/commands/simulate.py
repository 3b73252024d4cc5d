"""`scrapy freshness simulate`: recrawl policies side by side, and the budget for a target."""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from scrapy.settings import BaseSettings
from tqdm import tqdm

from scrapy_freshness.config import Config
from scrapy_freshness.errors import InputError
from scrapy_freshness.simulation import summary
from scrapy_freshness.simulation.comparison import compare, most_replays
from scrapy_freshness.simulation.plot import plot
from scrapy_freshness.simulation.replay import Sitemap
from scrapy_freshness.simulation.synthetic import synthetic_trace
from scrapy_freshness.simulation.timeline import Timeline
from scrapy_freshness.simulation.trace import read_trace
from scrapy_freshness.units import DAY, parse_duration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def option(name: str, parse: Callable[[str], object], default: str, help: str) -> None:
        parser.add_argument(name, type=parse, default=default, help=f"{help} (%(default)s)")

    parser.add_argument(
        "trace",
        nargs="?",
        type=Path,
        metavar="TRACE",
        help="a CSV file of url,time,event, plain or .gz; without one, a synthetic site",
    )
    option("--target", _target, "0.95", "the mean freshness to find a budget for")
    option("--budgets", _percentages, "5%,10%,25%", "shares of the pages to revisit a run")
    option("--every", _gap, "1d", "the time between runs")
    option("--days", _whole(1, 3650), "90", "how many of the trace's last days to replay")
    option("--pages", _whole(1, 100_000), "500", "the size of the sample, or the synthetic site")
    option("--seed", _whole(0, 2**32 - 1), "0", "of the sample and the synthetic site")
    parser.add_argument("--sitemap", choices=get_args(Sitemap), help="give the site a sitemap")
    parser.add_argument("-o", "--plot", type=Path, metavar="FILE", help="write a plot, as SVG")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace, settings: BaseSettings) -> None:
    config = Config.from_settings(settings)
    if options.plot and (options.plot.suffix.lower() != ".svg" or not options.plot.parent.is_dir()):
        raise InputError(f"the plot {options.plot} must end in .svg, and its folder must exist")
    timeline = _timeline(options)
    runs = most_replays(options.budgets) * timeline.runs
    with tqdm(total=runs, unit=" runs", leave=False, disable=None) as bar:
        comparison = compare(
            timeline, config, options.budgets, options.target, options.sitemap, bar.update
        )
    print(json.dumps(summary.as_data(comparison)) if options.json else summary.as_text(comparison))
    if options.plot:
        try:
            options.plot.write_text(plot(comparison), "utf-8")
        except OSError as error:
            raise InputError(f"{options.plot} cannot be written: {error.strerror}") from None


def _timeline(options: argparse.Namespace) -> Timeline:
    seconds, seed = options.days * DAY, options.seed
    if options.trace:
        trace, pages = read_trace(options.trace), options.pages
    else:
        trace = synthetic_trace(options.pages, seconds, seed)
        pages = len(trace.pages)
    return Timeline(trace, seconds=seconds, gap=options.every, pages=pages, seed=seed)


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"write a whole number from {least:,} to {most:,}")
        return int(text)

    return parse


def _gap(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if seconds < 1:
        raise argparse.ArgumentTypeError("runs are at least a second apart")
    return seconds


def _target(text: str) -> float:
    if not 0 < (share := _share(text)) < 1:
        raise argparse.ArgumentTypeError("write a share above 0 and below 1, such as 0.95")
    return share


def _percentages(text: str) -> list[float]:
    parts = text.replace("/run", "").replace(",", " ").split()
    if not parts or not all(part.endswith("%") and 0 < _share(part) <= 1 for part in parts):
        raise argparse.ArgumentTypeError("write percentages up to 100%, such as 1%,5%,20%")
    return sorted(set(map(_share, parts)))


def _share(text: str) -> float:
    try:
        return round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)
    except ValueError:
        return math.nan
