"""`scrapy freshness changes`: the items that were lately added, changed or removed."""

import argparse
import math

from scrapy.settings import Settings

from scrapy_freshness.changes import log
from scrapy_freshness.commands import target
from scrapy_freshness.errors import InputError
from scrapy_freshness.report import changes, words
from scrapy_freshness.units import format_duration, parse_duration

_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target.add_arguments(parser)
    parser.add_argument(
        "--since", type=_duration, metavar="AGE", help="such as 12h or 7d (default: the whole log)"
    )
    parser.add_argument(
        "--limit",
        type=_number,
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


def _duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _number(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError("write a whole number, 1 or more")
    return int(text)
