import re

from scrapy_freshness.detection import Detector, Document, Selectors, Site

SLOT = re.compile(r"\[\[([-+?])(.*?)\|(.*?)\]\]", re.DOTALL)
STORY = (
    "<p>The footbridge will reopen in April, the district engineer said on Tuesday, after"
    " inspectors found that the piers had come through the winter floods without damage.</p>"
    "<p>Crews still have to replace forty deck boards and repaint the railings. Until then,"
    " walkers can follow the signed diversion along the towpath.</p>"
)


def page(content=STORY, title="Footbridge", before="", after=""):
    return (
        f"<!doctype html><title>{title} | Courier</title><body>"
        f'<nav><a href="/">Home</a> <a href="/news">News</a></nav>{before}'
        f"<main><h1>{title}</h1>{content}</main>{after}<footer>© Courier</footer>"
    )


def document(body, content_type="text/html; charset=utf-8", url="https://site.example/page"):
    return Document(url, body.encode() if isinstance(body, str) else body, content_type)


class Visitor:
    """Visits one site as a crawl does, keeping each page's last usable version."""

    def __init__(self, stores=True, **selectors):
        self.stores = stores
        self.previous = {}
        self.detector = Detector(Selectors(**selectors))
        self.site = Site()
        self.stored = {}

    def visit(self, body, path="page", content_type="text/html; charset=utf-8"):
        fetched = document(body, content_type, f"https://site.example/{path}")
        verdict = self.detector.judge(
            fetched, self.stored.get(path), self.site, self.previous.get(path)
        )
        self.site = Site.load(self.site.dump())
        if verdict.status not in ("unavailable", "gone"):
            if self.stores:
                self.stored[path], self.previous[path] = verdict.fingerprint, fetched.bare()
            else:
                self.stored[path] = self.detector.standalone(fetched, verdict.fingerprint)
        return verdict

    def statuses(self, *bodies, **options):
        return [self.visit(body, **options).status for body in bodies]


def second(old, new, **options):
    """The status of a page's second version."""
    return Visitor().statuses(old, new, **options)[1]


def versions(source):
    """A source with the first, and with the second, wording of each slot."""
    return SLOT.sub(r"\2", source), SLOT.sub(r"\3", source)


def card(number, price, age=1):
    return (
        f"<div class=card><a href=/p/{number}><img src=/{number}.jpg></a><h3>"
        f"<a href=/p/{number}>Tea {number}</a></h3><p>${price}</p><i>{age} days ago</i>"
        "<a href=/brand>Leafwise</a></div>"
    )


def in_threes(cards):
    rows = (cards[start : start + 3] for start in range(0, len(cards), 3))
    return "".join(f"<div class=row>{''.join(row)}</div>" for row in rows)
