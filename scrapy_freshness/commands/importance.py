"""`scrapy freshness importance`: import page weights, traffic or a query log."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scrapy.settings import Settings

from scrapy_freshness.commands import target
from scrapy_freshness.commands.arguments import checked
from scrapy_freshness.errors import InputError
from scrapy_freshness.importance import imported
from scrapy_freshness.importance.by_url import ByUrl
from scrapy_freshness.importance.imported import ImportedWeights
from scrapy_freshness.importance.index import SearchIndex
from scrapy_freshness.importance.sheets import PageWeights, Queries, read_file
from scrapy_freshness.importance.sheets.numbers import parse_number
from scrapy_freshness.importance.storage import record_batches
from scrapy_freshness.importance.terms import query_terms
from scrapy_freshness.pages.table import PageTable
from scrapy_freshness.report import words
from scrapy_freshness.stores.protocol import Store
from scrapy_freshness.terminal import printable

_Report = tuple[dict[str, Any], list[str]]  # for --json, and for people


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target.add_arguments(parser)
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a CSV file: url,weight; query,count; or a Search Console or analytics export",
    )
    parser.add_argument("--host", help="the host of the paths in FILE, such as shop.example")
    parser.add_argument(
        "--others",
        type=checked(lambda text: parse_number(text, "."), "a number from 0 to 1e12"),
        metavar="WEIGHT",
        help="the weight of pages that FILE leaves out",
    )
    parser.add_argument("--encoding", default="utf-8", help="of FILE, unless it has a BOM")
    parser.add_argument(
        "--decimal", choices=".,", metavar="MARK", help=". or , for numbers such as 1.234"
    )
    parser.add_argument(
        "--remove", choices=["weights", "queries"], help="drop an earlier import; takes no FILE"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.epilog = "Weights and traffic replace each other. A query log replaces the last one."


def run(options: argparse.Namespace, settings: Settings) -> None:
    if options.file is None and not options.remove:
        options.spider, options.file = None, options.spider
    if (options.file is None) != bool(options.remove):
        raise InputError("give either a FILE or --remove")
    # Read first: a file that is refused must not even create the namespace.
    contents = None if options.remove else _read(options)
    with target.opened(options, settings, create=contents is not None) as opened:
        if isinstance(contents, PageWeights):
            data, lines = _import_weights(opened, contents, options.others)
        elif contents:
            data, lines = _import_queries(opened.store, contents)
        else:
            data, lines = _remove(opened.store, options.remove)
    if contents:
        data["skipped"] = contents.skipped
        lines += words.more(contents.skipped, "Skipped {} rows of totals, notes or further tables.")
    if options.json:
        print(json.dumps({"namespace": opened.namespace, **data}))
    else:
        print(printable(f"{opened.namespace}: " + "\n".join(lines)))


def _read(options: argparse.Namespace) -> PageWeights | Queries:
    contents = read_file(Path(options.file), options.encoding, options.decimal)
    if isinstance(contents, Queries):
        if not any(count and query_terms(query) for query, count in contents.counts.items()):
            raise InputError(f"{options.file}: no query with a count above 0 holds a word")
    elif options.host:
        site = imported.site(options.host)
        urls = [url if imported.site(url) else f"//{site}{url}" for url in contents.urls]
        return replace(contents, urls=urls)
    return contents


def _import_weights(opened: target.Target, rows: PageWeights, others: float | None) -> _Report:
    names = np.fromiter(map(imported.name, rows.urls), np.uint64)
    weights = ImportedWeights.merge(names, rows.weights, traffic=rows.kind == "traffic")
    if others is not None:
        weights = replace(weights, others=others)
    store, table = opened.store, _pages(opened.store)
    matched, example = _match(store, table, rows, names.tolist())
    ImportedWeights.shared(store).publish(weights)
    # Commands that only read would otherwise weigh every URL anew, until the next run ends.
    by_url = ByUrl(store, opened.config.url_weights)
    by_url.factors(table)
    by_url.save()
    total, waiting = len(names), len(names) - matched
    lines = [
        f"imported {total:,} rows of {rows.kind}. {matched:,} matched known pages, and "
        f"{waiting:,} are kept for when theirs are found.",
        f"Its pages weigh {weights.weights.min():,.6g} to {weights.weights.max():,.6g}, "
        f"and all others {weights.others:,.6g}.",
    ]
    if example and not matched:
        lines.append(f"Check the URLs: the spider's look like {example}")
    counts = {"rows": total, "matched": matched, "unmatched": waiting}
    return {"kind": rows.kind, **counts, "others": weights.others}, lines


def _match(store: Store, table: PageTable, rows: PageWeights, names: list[int]) -> tuple[int, str]:
    """Count the rows that name a known page, and return the URL of some known page too."""
    paths = {name: row for row, name in enumerate(names) if not imported.site(rows.urls[row])}
    known, url = set[int](), ""
    sites: dict[int, str] = {}
    for url in (r.url for some in record_batches(store, table.sorted_keys) for r in some.values()):
        known.add(imported.name(url))
        name = imported.path_name(url) if paths else 0
        if name in paths and sites.setdefault(name, site := imported.site(url)) != site:
            row, hosts = paths[name], " and ".join(sorted([site, sites[name]]))
            raise InputError(
                f"line {rows.lines[row]}: {rows.urls[row][:60]!r} is a page on {hosts}. "
                "Say which the file is about with --host."
            )
    return sum(name in known or name in sites for name in names), url


def _import_queries(store: Store, queries: Queries) -> _Report:
    index, table = SearchIndex(store), _pages(store)
    log = index.import_log(queries.counts)
    index.rank(table)
    kept, share, waiting = len(log.shares), float(log.shares.sum()), len(index.uncounted)
    lines = [
        f"imported a log of {queries.rows:,} rows. It keeps {kept:,} queries with "
        f"{len(log.terms):,} terms, which make {share:.0%} of the searches."
    ]
    if waiting:
        lines.append(
            f"{waiting:,} known pages are ranked once they are next downloaded. "
            "A run with -s FRESHNESS_MODE=full downloads them all."
        )
    counts = {"rows": queries.rows, "queries": kept, "terms": len(log.terms)}
    return {"kind": "queries", **counts, "share": round(share, 4), "unranked": waiting}, lines


def _remove(store: Store, what: str) -> _Report:
    if what == "queries":
        SearchIndex(store).remove_log()
    else:
        ImportedWeights.shared(store).publish(None)
    return {"removed": what}, [f"no imported {what} are in use now."]


def _pages(store: Store) -> PageTable:
    table = PageTable(store)
    table.refresh()
    return table
