"""A first revisit that differs only in comments, scripts and the like is judged by those alone."""

import pytest

from scrapy_freshness.detection.html import fragments
from scrapy_freshness.detection.reading import Reading
from scrapy_freshness.detection.selectors import Selection
from tests.detection.helpers import STORY, Visitor, document, page, second, versions
from tests.detection.test_properties import RandomPage

NOISE = [
    "<!-- made in 0.[[-12|31]] s -->",
    "<script nonce=[[-a1|b2]]>var started = [[-17|18]];</script>",
    "<style>#[[-a1|b2]] { color: red }</style>",
    "<link rel=stylesheet href=/main.css?v=[[-1|2]]>",
    "<meta name=csrf-token content=[[-a1|b2]]>",
    "<input type=hidden name=token value=[[-a1|b2]]>",
]
CONTENT = [
    '<script>var offer = {"price": [[+12|13]]};</script>',
    '<script type=application/ld+json>{"@type": "Event", "name": "[[+Fair|Gala]]"}</script>',
    "<meta name=robots content=[[+index|noindex]]>",
    "<input type=hidden name=price value=[[+12|13]]>",
    "<input type=submit value='Buy' [[+|disabled]]>",
    "<input type=submit value='Pay $[[+12|13]] >'>",
    "<textarea><script src=/widget-[[+a|b]].js></script></textarea>",
    "<img src=/a.png alt='<!--'><p>It opens in [[+April|May]].</p><!-- end -->",
    '<img src=/a.png alt="a -> b <!--"><p>It opens in [[+April|May]].</p><!-- end -->',
    "<div data-product='<b>Tea</b><input type=hidden><input type=hidden value=[[+1|2]]>'>Tea</div>",
    "<p>S[[+<input type=submit value=Buy>|<!---->]]<p>L[[+<!---->|<input type=submit value=Buy>]]",
    "<!--><p>It opens in [[+April|May]].</p><!-- end -->",
]


def is_plainly_alike(old, new):
    return Reading(document(new), Selection()).is_plainly_like(document(old))


@pytest.mark.parametrize("part", NOISE)
def test_noise_in_a_fragment_needs_no_reading(part, monkeypatch):
    monkeypatch.delattr(Reading, "content")
    old, new = versions(page(STORY + part))
    assert Visitor().statuses(old, new, old) == ["new", "unchanged", "unchanged"]


@pytest.mark.parametrize("part", CONTENT)
def test_content_in_a_fragment_or_in_what_looks_like_one_is_a_change(part):
    assert second(*versions(page(STORY + part))) == "changed"


def test_a_tag_in_the_title_hides_nothing():
    source = page(STORY + "<p>[[+April|May]]</p><script></script>")
    assert second(*versions(source.replace("<title>", "<title>The <script> tag, "))) == "changed"


def test_the_data_of_a_page_that_shows_little_is_a_change():
    assert (
        second(*versions(page('<script>app = {"opens": "[[+April|May]]"}</script>'))) == "changed"
    )


def test_a_selected_fragment_is_a_change():
    old, new = versions(page(STORY + "<input type=hidden name=left value=[[+1|2]]>"))
    visitor = Visitor(content={"*": ["input::attr(value)"]}, ignore={})
    assert visitor.statuses(old, new) == ["new", "changed"]


def test_an_edit_after_revisits_without_a_reading_is_a_change():
    old, new = versions(page(STORY + NOISE[0]))
    statuses = Visitor().statuses(old, new, new.replace("April", "May"))
    assert statuses == ["new", "unchanged", "changed"]


@pytest.mark.parametrize("start", ["<!-- ", "<script ", "<meta "])
def test_an_unclosed_fragment_takes_the_rest_of_the_page(start):
    old, new = (start * 3 + end for end in "ab")
    assert fragments.differing(old, new) == (f"<p>1</p>{old}", f"<p>1</p>{new}")


def test_pages_that_are_alike_by_their_fragments_are_so_when_read_whole():
    alike = 0
    for seed in range(400):
        source = (made := RandomPage(seed)).html()
        places = [at + 1 for at, each in enumerate(source) if each in "> "]
        for at in sorted(made.rng.sample(places, 2), reverse=True):
            source = source[:at] + made.rng.choice(NOISE * 3 + CONTENT) + source[at:]
        old, new = versions(source)
        if is_plainly_alike(old, new):
            alike += 1
            assert Visitor(stores=False).statuses(old, new)[1] == "unchanged", seed
    assert 100 < alike < 300
