"""`scrapy freshness changes`: the items that were lately added, changed or removed."""

import argparse
import math

from scrapy.settings import Settings

from scrapy_freshness.changes import log
from scrapy_freshness.changes.held import held_back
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
    parser.add_argument("--held", action="store_true", help="only the records that are held back")


def run(options: argparse.Namespace, settings: Settings) -> None:
    limit = options.limit or (None if options.json else _SHOWN)
    with target.opened(options, settings) as source:
        since = -math.inf if options.since is None else source.config.clock() - options.since
        found = log.recent(source.store, since, limit)
        held = list(held_back(source.store)) if options.held or not options.json else []
        if not (found.counts or source.config.keeps_items):
            raise InputError(
                'with FRESHNESS_REPLAY = "lists", no items are kept to compare: set '
                "FRESHNESS_ITEM_KEY or FRESHNESS_CHANGES"
            )
    if options.json and options.held:
        records = [changes.record(change) | {"held": cause} for change, cause in held[:limit]]
        print(words.as_json(records))
    elif options.json:
        print(words.as_json(list(map(changes.record, found.changes))))
    elif options.held:
        print(changes.describe_held(held, limit) or "No record is held back.")
    else:
        span = "" if options.since is None else f" in the last {format_duration(options.since)}"
        told = changes.describe(found, f"{source.namespace}{span}")
        print(words.join("\n\n", told, changes.describe_held(held, limit)))
