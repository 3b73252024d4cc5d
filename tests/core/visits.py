"""Pages and visits as the frontier would make them, without a crawl."""

from scrapy import Request

from scrapy_freshness.crawl.records import Caller, CrawlVisit, Fetch
from scrapy_freshness.detection import Site
from scrapy_freshness.frontier.callbacks import Edition, digest_fields
from scrapy_freshness.frontier.conclusion import conclude
from scrapy_freshness.frontier.decision import Demand
from scrapy_freshness.frontier.hosts import Host, Trust
from scrapy_freshness.frontier.sketches import sketch
from scrapy_freshness.frontier.visit import Download, ItemDigests, Link, State
from scrapy_freshness.pages.page import Flag, Record, Summary, pack_keys
from scrapy_freshness.pages.reasons import FetchReason
from scrapy_freshness.stores.protocol import Leased

URL = "https://shop.example/p/1"
NOW = 1_900_000_000.0
EDITION = Edition(3, 7)


def page(flags=0, **fields):
    """A page that has been seen, and can be replayed unless an obstacle is given."""
    return Summary(**{"flags": Flag.SEEN | flags, "obstacle": 0, **fields})


def item(**fields):
    digests = {name: hash((name, value)) & 0xFFFFFFFF for name, value in fields.items()}
    empty = frozenset(name for name, value in fields.items() if value is None)
    return ItemDigests(sum(digests.values()), digests, b"", digests, sketch(digests), empty)


def visit(
    summary=None,
    record=None,
    *,
    reason=FetchReason.PLANNED,
    status=None,
    url=URL,
    links_before=(),
    caller=None,
    **fields,
):
    """An admitted visit. With a `status`, it has been downloaded."""
    summary, record = summary or Summary(), record or Record(url, "parse")
    made = CrawlVisit(
        1,
        summary,
        Demand(),
        Link(url, "parse"),
        request=Request(url),
        caller=caller or Caller(),
        callback_name="parse",
    )
    made.load(Leased(1, summary.dump(), record.dump(), pack_keys(links_before)), State.ANSWERING)
    made.host = Host(Site.load(None), Trust(), b"")
    made.begin_attempt(reason)
    made.download = status and Download(NOW, status)
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def fetch(url=URL, *, items=0, requests=0, **options):
    """A fetch whose callback has yielded so many items and requests so far."""
    made = Fetch(Request(url, **options), visit(url=url), Caller(), "parse")
    made.callee = Caller(items=items, requests=requests)
    return made


def concluded(ended, *, changed=False):
    """Conclude a visit, and return the status that is news."""
    return conclude(ended, digest_fields(ended), EDITION, changed=changed, yielding={"parse"})


def after(earlier, status=None, *, days=1, **fields):
    """The next visit to the page of one that is concluded."""
    later = visit(earlier.page, earlier.record, status=status, links_before=earlier.links, **fields)
    if status:
        later.download.time = earlier.page.attempted + days * 86_400
    return later
