"""`scrapy freshness changes`: the items that were lately added, changed or removed."""

import argparse
import math

from scrapy.settings import Settings

from scrapy_freshness.changes import log
from scrapy_freshness.commands import target
from scrapy_freshness.commands.arguments import checked
from scrapy_freshness.errors import InputError
from scrapy_freshness.report import changes, words
from scrapy_freshness.units import format_duration, parse_duration

_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target.add_arguments(parser)
    parser.add_argument(
        "--since",
        type=checked(parse_duration, 'a duration, such as "12h" or "7d"'),
        metavar="AGE",
        help="such as 12h or 7d (default: the whole log)",
    )
    parser.add_argument(
        "--limit",
        type=checked(int, "a whole number of 1 or more", lambda limit: limit > 0),
        metavar="N",
        help=f"the latest N of each kind of change (default: {_SHOWN}, and all with --json)",
    )
    parser.add_argument("--json", action="store_true", help="print the change feed's records")


def run(options: argparse.Namespace, settings: Settings) -> None:
    limit = options.limit or (None if options.json else _SHOWN)
    with target.opened(options, settings) as source:
        since = -math.inf if options.since is None else source.config.clock() - options.since
        found = log.recent(source.store, since, limit)
        if not (found.counts or source.config.keeps_items):
            raise InputError(
                'with FRESHNESS_REPLAY = "lists", no items are kept to compare: set '
                "FRESHNESS_ITEM_KEY or FRESHNESS_CHANGES"
            )
    if options.json:
        print(words.as_json(list(map(changes.record, found.changes))))
    else:
        span = "" if options.since is None else f" in the last {format_duration(options.since)}"
        print(changes.describe(found, f"{source.namespace}{span}"))
