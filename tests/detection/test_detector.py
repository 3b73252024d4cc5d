import random
from dataclasses import replace

import pytest
from lxml import etree
from parsel import Selector

from scrapy_freshness.detection import Detector, Selectors, Site
from tests.detection.helpers import STORY, Visitor, document, page, second


def test_a_change_has_a_size_and_names_its_regions_without_quoting_them():
    visitor = Visitor()
    visitor.visit(page(f"{STORY}<p class=price>$10</p>"))
    small = visitor.visit(page(f"{STORY}<p class=price>$7351</p>"))
    assert small.regions == ("p.price",)
    assert 0 < small.size < 0.03
    assert "7351" not in small.reason
    assert b"7351" not in small.fingerprint
    assert visitor.visit(page("<p>Something else entirely</p>")).size > 0.85


def test_a_long_page_has_a_small_fingerprint_and_still_a_fair_size():
    def table(edited):
        return page("".join(f"<p>Row {n} is {n < edited}</p>" for n in range(20_000)))

    visitor = Visitor()
    assert len(visitor.visit(table(0)).fingerprint) < 1500
    assert 0 < visitor.visit(table(1)).size < 0.03
    assert visitor.visit(table(5000)).size == pytest.approx(0.25, abs=0.05)


def test_identical_bytes_are_not_parsed():
    detector, site = Detector(Selectors()), Site()
    first = detector.judge(document(page()), None, site)
    unparsable = replace(document(page()), tree=pytest.fail, text=pytest.fail)
    again = Detector(Selectors()).judge(unparsable, first.fingerprint, site)
    assert (again.status, again.identical) == ("unchanged", True)
    assert (again.content, again.template) == (first.content, first.template)


def test_the_spiders_tree_is_left_as_it_was():
    source = page(f"{STORY} <p class=x> <b>Fee</b> </p>")
    root = Selector(source).root
    before = etree.tostring(root)
    for selectors in Selectors(), Selectors({"": ["main"]}, {"": [".x", "h1::text"]}):
        Detector(selectors).judge(replace(document(source), tree=lambda: root), None, Site())
    assert etree.tostring(root) == before


def test_pages_share_a_content_digest_by_what_they_show_and_a_template_by_their_build():
    visitor = Visitor()
    first, copy = (visitor.visit(page(), path=path) for path in "ab")
    sibling = visitor.visit(page("<ul><li>Other</ul>", "Ferry"), path="c")
    stranger = visitor.visit(f"<div class=shop><h1>Lamp</h1>{STORY}</div>", path="d")
    assert first.content == copy.content != sibling.content
    assert first.template == sibling.template != stranger.template


def test_an_upgrade_makes_no_page_look_changed():
    visitor = Visitor()
    stored = visitor.visit(page()).fingerprint
    visitor.stored["page"] = bytes([stored[0] + 1]) + stored[1:23] + b"another layout"
    assert visitor.statuses(page(), page("Closed")) == ["unchanged", "changed"]


def test_a_damaged_fingerprint_hides_no_change():
    stored = Visitor().visit(page()).fingerprint
    for length in range(1, len(stored)):
        visitor = Visitor()
        visitor.stored["page"] = stored[:length]
        assert visitor.visit(page("Closed")).status == "changed"


def test_the_text_is_that_of_the_content():
    source = page("<p>Toll <b>free</b></p><div class=ad-slot>Pizza</div><script>x()</script>")
    assert (
        Detector(Selectors()).text(document(source)) == "Footbridge Toll free Footbridge | Courier"
    )


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("/f?utm_source=a&id=1&gclid=1", "https://site.example/f?id=1&gclid=2", "unchanged"),
        ("/f;jsessionid=A1?b=1&a=2", "/f;jsessionid=B2?a=2&b=1", "unchanged"),
        ("/f.pdf?t=1930000000", "/f.pdf?t=1930000500", "unchanged"),
        ("/f.pdf?v=1", "/f.pdf?v=2", "changed"),
        ("/watch?v=a1B2c3D4e5F", "/watch?v=z9Y8x7W6v5U", "changed"),
        ("/story?sid=41", "/story?sid=42", "changed"),
        ("#/plans/1", "#/plans/2", "changed"),
        ("/cdn-cgi/l/email-protection#016041", "/cdn-cgi/l/email-protection#026342", "unchanged"),
        ("/cdn-cgi/l/email-protection#016041", "/cdn-cgi/l/email-protection#016341", "changed"),
    ],
)
def test_link_targets(old, new, status):
    assert second(*(page(f'<p><a href="{url}">Here</a></p>') for url in (old, new))) == status


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("Posted 5 mins ago", "Posted an hour ago", "unchanged"),
        ("Aktualisiert vor 3 Tagen", "Aktualisiert gestern", "unchanged"),
        ("hace 2 días", "hace 3 semanas", "unchanged"),
        ("Views: 999", "Views: 1,002", "unchanged"),
        ("<dl><dt>Views<dd>41</dl>", "<dl><dt>Views<dd>58</dl>", "unchanged"),
        ("Sale ends in 02:11:09", "Sale ends in 01:59:30", "unchanged"),
        ("Generated at 2031-03-01 09:00:01", "Generated at 2031-03-02 10:00:07", "unchanged"),
        (
            "<span>$45</span><span>2 hours ago</span>",
            "<span>$46</span><span>2 hours ago</span>",
            "changed",
        ),
        ("Open · 812 views", "Shut · 812 views", "changed"),
        ("3 replies", "4 replies", "changed"),
        ("Room 12 views of the sea", "Room 14 views of the sea", "changed"),
        ("Today, 19:30", "Today, 20:30", "changed"),
        ("Starts at 19:30 local time, 3 May", "Starts at 19:30 local time, 4 May", "changed"),
        ("Delivery in 3 days", "Delivery in 5 days", "changed"),
        (
            "The mill shut its doors 40 years ago.",
            "The mill shut its doors 50 years ago.",
            "changed",
        ),
        ("Lap processed in 1.5 s, Team 4", "Lap processed in 1.5 s, Team 5", "changed"),
        ("14 users online, tickets $5", "14 users online, tickets $6", "changed"),
    ],
)
def test_moving_parts_of_a_line(old, new, status):
    assert second(page(f"<div>{old}</div>"), page(f"<div>{new}</div>")) == status


def card(number, price, age=1):
    return (
        f"<div class=card><a href=/p/{number}><img src=/{number}.jpg></a><h3>"
        f"<a href=/p/{number}>Tea {number}</a></h3><p>${price}</p><i>{age} days ago</i>"
        "<a href=/brand>Leafwise</a></div>"
    )


def grid(cards):
    rows = (cards[start : start + 3] for start in range(0, len(cards), 3))
    return page("".join(f"<div class=row>{''.join(row)}</div>" for row in rows))


def test_shuffled_cards_are_no_change_but_swapped_prices_are():
    cards = [card(number, number + 10) for number in range(7)]
    for seed in range(10):
        assert second(grid(cards), grid(random.Random(seed).sample(cards, 7))) == "unchanged"
    assert second(grid(cards), grid([card(0, 11), card(1, 10), *cards[2:]])) == "changed"


def test_a_cards_digest_follows_its_content_and_not_its_position_or_age():
    detector = Detector(Selectors())
    before = detector.cards(document(grid([card(n, 10) for n in range(7)])))
    after = detector.cards(document(grid([card(n, 10 + (n == 2), 5) for n in range(7)][::-1])))
    assert set(before) == set(after) == {f"https://site.example/p/{n}" for n in range(7)}
    assert [url for url in before if before[url] != after[url]] == ["https://site.example/p/2"]
    assert all(0 <= digest < 2**32 for digest in before.values())


@pytest.mark.parametrize(
    "row",
    [
        "<tr><td>{rank}</td><td><a href=t/{n}>Topic {n}</a></td><td>{replies}</td></tr>",
        "<li>{rank}. <a href=t/{n}>Topic {n}</a> ({replies} replies)</li>",
        "<li><a href=t/{n}><b>Topic {n}</b> <span>${replies}</span></a></li>",
        "<a href=t/{n}><div>Topic {n}</div><div>{replies} replies</div></a>",
    ],
)
def test_rows_of_every_build_are_cards(row):
    def cards(*topics):
        rows = [row.format(rank=rank, n=n, replies=r) for rank, (n, r) in enumerate(topics, 1)]
        tag = "table" if row.startswith("<tr") else "ul"
        source = "<base href=/forum/>" + page(f"<{tag}>{''.join(rows)}</{tag}>")
        return Detector(Selectors()).cards(document(source))

    before, after = cards((1, 5), (2, 5), (3, 5)), cards((3, 6), (1, 5), (2, 5))
    assert len(before) == 3
    assert [url for url in before if before[url] != after[url]] == [
        "https://site.example/forum/t/3"
    ]


def test_bare_links_menus_and_other_formats_have_no_cards():
    detector = Detector(Selectors())
    links = "".join(f"<li><a href=/{n}>Page {n}</a>" for n in range(5))
    related = f"{STORY}<div class=related>{card(1, 1)}{card(2, 2)}</div>"
    assert detector.cards(document(page(f"<ul>{links}</ul>"))) == {}
    assert detector.cards(document(page(related))) == {}
    assert detector.cards(document('[{"url": "/1"}]', "application/json")) == {}
