"""Runs `scrapy freshness` on the store of a test's crawls."""

import json
from contextlib import closing

from scrapy_freshness.stores import open_store
from scrapy_freshness.stores.protocol import PARTS


def output(crawls, *arguments, code=0, **settings):
    """What a verb prints, on one line."""
    result = crawls.command("freshness", *map(str, arguments), **settings)
    assert result.exit_code == code, result.log
    assert "Traceback" not in result.log, result.log
    return " ".join(result.log.split())


def status(crawls, **settings):
    return json.loads(output(crawls, "status", "shop", "--json", **settings))


def explain(crawls, path, *arguments):
    return output(crawls, "explain", "shop", crawls.site.url(path), *arguments)


def opened(crawls):
    return closing(open_store(crawls.settings["FRESHNESS_STORE"], "scrapybot/shop", create=False))


def contents(crawls):
    with opened(crawls) as store:
        pages = {part: dict(row for rows in store.scan(part) for row in rows) for part in PARTS}
        return (
            pages,
            {table: dict(store.entries(table)) for table in store.tables()},
            store.queued(),
        )
