import random
from dataclasses import replace

import pytest
from lxml import etree
from parsel import Selector

from scrapy_freshness.detection import Detector, Document, Selectors, Site
from tests.detection.helpers import STORY, Visitor, card, document, in_threes, page, second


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
    visitor.visit(table(0))
    verdict = visitor.visit(table(1))
    assert len(verdict.fingerprint) < 1500
    assert 0 < verdict.size < 0.03
    assert visitor.visit(table(5000)).size == pytest.approx(0.25, abs=0.05)


def test_identical_bytes_are_not_parsed():
    detector, site = Detector(Selectors()), Site()
    first = detector.judge(document(page()), None, site)
    unparsable = replace(document(page()), tree=pytest.fail, text=pytest.fail)
    again = Detector(Selectors()).judge(unparsable, first.fingerprint, site)
    assert (again.status, again.identical) == ("unchanged", True)
    assert again.content == first.content


def test_the_spiders_tree_is_left_as_it_was():
    source = page(f"{STORY} <p class=x> <b>Fee</b> </p>")
    root = Selector(source).root
    before = etree.tostring(root)
    for selectors in Selectors(), Selectors({"": ["main"]}, {"": [".x", "h1::text"]}):
        Detector(selectors).judge(replace(document(source), tree=lambda: root), None, Site())
    assert etree.tostring(root) == before


def test_pages_share_a_content_digest_by_what_they_show():
    visitor = Visitor()
    first, copy = (visitor.visit(page(), path=path) for path in "ab")
    sibling = visitor.visit(page("<ul><li>Other</ul>", "Ferry"), path="c")
    assert first.content == copy.content != sibling.content


def test_a_first_visit_is_read_only_when_the_response_is_not_stored():
    stored, alone = Visitor(), Visitor(stores=False)
    for visitor in stored, alone:
        visitor.visit(page())
    assert len(stored.stored["page"]) < 30 < len(alone.stored["page"])


def test_a_large_page_is_read_at_once_so_that_its_revisit_needs_no_second_version():
    visitor, padding = Visitor(), f"<p>{'Long words. ' * 90_000}</p>"
    visitor.visit(page(padding + STORY))
    visitor.previous.clear()
    assert visitor.visit(page(padding + STORY + "<!-- new bytes -->")).status == "unchanged"


def test_a_response_that_was_lost_hides_no_change():
    visitor = Visitor()
    visitor.visit(page())
    visitor.previous.clear()
    assert visitor.statuses(page(), page(STORY + "!")) == ["unchanged", "changed"]


def test_neither_noise_nor_a_plain_edit_needs_the_stored_response(monkeypatch):
    visitor = Visitor()
    visitor.statuses(page("<p>Fee 1</p>" + STORY), page("<p>Fee 2</p>" + STORY))
    parsed, parse = [], Document.parsed
    monkeypatch.setattr(Document, "parsed", lambda self: parsed.append(self.body) or parse(self))
    bodies = page(f"<p>Fee 2</p>{STORY}<div class=ad-slot>Pie</div>"), page("<p>Fee 3</p>" + STORY)
    assert visitor.statuses(*bodies) == ["unchanged", "changed"]
    assert parsed == [body.encode() for body in bodies]


@pytest.mark.parametrize(("body", "status"), [(" ", "unchanged"), ("<p>Shut</p>", "changed")])
def test_after_an_upgrade_the_stored_response_is_read_again(body, status):
    visitor = Visitor()
    stored = visitor.visit(page()).fingerprint
    visitor.stored["page"] = bytes([stored[0] + 1]) + stored[1:23] + b"another layout"
    assert visitor.visit(page(STORY + body)).status == status


# Written by the detector of version 2, for `page()` and after a 404 page headed "Ojej".
OLD_FINGERPRINT = bytes.fromhex(
    "028af8e1aeac32ab5a010ab682262f9c262b35b81500009a9296ce64e5f21400cf5016c2e48864c4bd00c2c296ce"
    "71c86b9400cf12379eb35724dea700c2c2929090cf7e67cd20eaa2fa5ccf269c2f2682b60a01ce762a0f12ced944"
    "4d3aa0cd015000c4089ef44079be13db5b"
)
OLD_SITE = bytes.fromhex(
    "9401808292a6666f6f746572aa74686520666f6f7465720192a36e6176aa6e617669676174696f6e0191cf00007e"
    "921423d110"
)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (page(), "unchanged"),
        (page(f"{STORY}<div class=ad-slot>Pizza</div>"), "unchanged"),
        (page(STORY.replace("April", "June")), "changed"),
        (page(STORY[: STORY.index("<p>Crews")]), "changed"),
        (page("<p>We'll be back shortly.</p>", "Down for maintenance"), "unavailable"),
        (page("<p>Nic tu nie ma</p>", "Ojej"), "gone"),
    ],
)
def test_what_an_earlier_release_stored_is_still_compared(body, status):
    visitor = Visitor(stores=False)
    visitor.stored["page"], visitor.site = OLD_FINGERPRINT, Site.load(OLD_SITE)
    assert "nav" in [entry.region for entry in visitor.site.noise()]
    assert visitor.visit(body).status == status
    assert visitor.visit(page(STORY + "<p>Closed</p>")).status == "changed"


def test_a_damaged_fingerprint_hides_no_change():
    visitor = Visitor(stores=False)
    visitor.visit(page())
    stored = visitor.stored["page"]
    for length in range(1, len(stored)):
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


def links(*urls):
    return page(STORY + "".join(f'<p><a href="{url}">Link {n}</a>' for n, url in enumerate(urls)))


A, B, C, D = "Ab3dEf6hIj9kLm2nQ", "Zy8xWv5uTs2rQp9oN", "k4Lm7nOp1qRs5tUv8", "h2Gf6eDc9bAz3yXw7"


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ([f"/out?to=https://a.example&zq={A}"], [f"/out?to=https://a.example&zq={B}"], "unchanged"),
        ([f"/out?to=https://a.example&zq={A}"], [f"/out?to=https://b.example&zq={B}"], "changed"),
        ([f"/a?zq={A}", f"/b?zq={B}"], [f"/a?zq={C}", f"/b?zq={D}"], "unchanged"),
        ([f"/a?zq={A}", f"/b?zq={B}"], [f"/a?zq={A}", f"/b?zq={D}"], "changed"),
        ([f"/a?zq={A}", f"/a?zq={B}"], [f"/a?zq={B}", f"/a?zq={A}"], "changed"),
        ([f"/get?id={A}", f"/get?id={B}"], [f"/get?id={C}", f"/get?id={D}"], "changed"),
        ([f"/d/{A}/edit", f"/d/{B}/edit"], [f"/d/{C}/edit", f"/d/{D}/edit"], "changed"),
        ([f"/{A}/{n}.pdf" for n in "abc"], [f"/{B}/{n}.pdf" for n in "abc"], "unchanged"),
        ([f"https://a.example/?zq={A}"], [f"https://a.example/?zq={B}"], "unchanged"),
        ([f"https://a.example/?form={A}"], [f"https://a.example/?form={B}"], "changed"),
        (["/wp-admin/post.php?post=1"], ["/wp-admin/post.php?post=2"], "unchanged"),
        (["http://a.example/terms"], ["https://a.example/terms"], "unchanged"),
    ],
)
def test_tokens_in_links_are_judged_by_what_else_names_the_document(old, new, status):
    assert second(links(*old), links(*new)) == status


def test_text_that_only_crosses_the_border_of_the_noise_is_no_change_unless_it_was_hidden():
    box = "<div {}><a href=/a>Ash</a> <a href=/b>Elm</a></div>"
    named, unnamed = (page(STORY + box.format(name)) for name in ("class=nav", ""))
    assert Visitor().statuses(named, unnamed, named) == ["new", "unchanged", "unchanged"]
    hidden, shown = (page(before=f"<div {how}>Flood warning</div>") for how in ("hidden", ""))
    assert Visitor().statuses(hidden, shown, hidden) == ["new", "changed", "changed"]


@pytest.mark.parametrize(
    ("margin", "status"),
    [
        ("<div>Back to top</div>", "unchanged"),
        ("<div><img src=/seal.png></div>", "unchanged"),
        ("<div>In force from 4 May</div>", "changed"),
        ("<div>Status: withdrawn</div>", "changed"),
        ("<div role=alert>Superseded</div>", "changed"),
    ],
)
def test_beside_a_long_text_a_margin_has_to_state_something(margin, status):
    assert second(page(STORY * 12), page(STORY * 12, after=margin)) == status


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


def grid(cards):
    return page(in_threes(cards))


def test_shuffled_cards_are_no_change_but_swapped_prices_are():
    cards = [card(number, number + 10) for number in range(7)]
    for seed in range(10):
        assert second(grid(cards), grid(random.Random(seed).sample(cards, 7))) == "unchanged"
    assert second(grid(cards), grid([card(0, 11), card(1, 10), *cards[2:]])) == "changed"
