"""`scrapy freshness simulate`: recrawl policies side by side, and the budget for a target."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from scrapy.settings import BaseSettings

from scrapy_freshness.commands.arguments import checked, list_of, whole_number
from scrapy_freshness.config import Config
from scrapy_freshness.errors import InputError
from scrapy_freshness.report import progress
from scrapy_freshness.simulation import summary
from scrapy_freshness.simulation.comparison import compare, most_replays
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
    target = checked(_share, "a share above 0 and below 1, such as 0.95", lambda s: 0 < s < 1)
    budget = checked(_budget, "a percentage up to 100%, as in 1%,5%,20%", lambda s: 0 < s <= 1)
    gap = checked(parse_duration, 'a duration of a second or more, such as "12h"', lambda s: s >= 1)
    option("--target", target, "0.95", "the mean freshness to find a budget for")
    option("--budgets", list_of(budget), "5%,10%,25%", "shares of the pages to revisit a run")
    option("--every", gap, "1d", "the time between runs")
    option("--days", whole_number(1, 3650), "90", "how many of the trace's last days to replay")
    option(
        "--pages", whole_number(1, 100_000), "500", "the size of the sample, or the synthetic site"
    )
    option("--seed", whole_number(0, 2**32 - 1), "0", "of the sample and the synthetic site")
    parser.add_argument("--sitemap", choices=get_args(Sitemap), help="give the site a sitemap")
    parser.add_argument("-o", "--plot", type=Path, metavar="FILE", help="write a plot, as SVG")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace, settings: BaseSettings) -> None:
    config = Config.from_settings(settings)
    if options.plot and (options.plot.suffix.lower() != ".svg" or not options.plot.parent.is_dir()):
        raise InputError(f"the plot {options.plot} must end in .svg, and its folder must exist")
    timeline, shares = _timeline(options), sorted(set(options.budgets))
    with progress.bar("Simulating", most_replays(shares) * timeline.runs, "runs") as bar:
        comparison = compare(timeline, config, shares, options.target, options.sitemap, bar.update)
    print(json.dumps(summary.as_data(comparison)) if options.json else summary.as_text(comparison))
    if options.plot:
        try:
            options.plot.write_text(summary.as_svg(comparison), "utf-8")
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


def _share(text: str) -> float:
    """Read "0.95" or "95%"."""
    return round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)


def _budget(text: str) -> float:
    """Read "5%" or "5%/run" as a share of the pages."""
    if not text.endswith(("%", "%/run")):
        raise ValueError(text)
    return _share(text.removesuffix("/run"))
