"""Finding rows, cutting them out, and telling which link is from which."""

import json

import pytest

from scrapy_freshness.detection import Document
from scrapy_freshness.lists import rows
from scrapy_freshness.lists.row_hints import row_digests
from tests.detection.helpers import card, in_threes
from tests.website import html

SITE = "https://site.example"
MENU = "".join(f"<li><a href=/c/{n}>A category with a long name {n}</a></li>" for n in range(40))


def page(main):
    return Document(SITE, html(main, nav=f"<ul>{MENU}</ul>").encode(), "text/html")


def data(value, **options):
    return Document(SITE, json.dumps(value, **options).encode(), "application/json")


def cut_out(document, outputs):
    found = rows.read(document, rows.locate(document, outputs))
    return [document.body[slice(*row.span)].decode() for row in found]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda found: found,
        lambda found: {"tags": list(range(99)), "results": found, "next": None},
        lambda found: {"data": {"shop": {"edges": found}}},
        lambda found: {"results": [{"hits": found}]},
    ],
)
def test_rows_of_json(wrap, indent):
    found = [{"id": n, "name": f"Tée [{n}]", "sizes": [1, 2, 3]} for n in range(3)] * 2
    assert list(map(json.loads, cut_out(data(wrap(found), indent=indent), 6))) == found


@pytest.mark.parametrize(
    ("around", "row"),
    [
        (
            "<table><tr><th>No.<th>Name</tr>{}</table>",
            "<tr class=row><td>{n}</td><td>Tea</td></tr>",
        ),
        ("<ul>{}</ul>", "<li><a href=/p/{n}>Tea {n}</a><ul><li>green</li></ul></li>"),
        ("<ol>{}</ol>", "<li><a href=/p/{n}>Tea {n}</a>"),
        ("<div>{}</div>", "<DIV class='card n{n}'><div>Tea {n}</div><!-- </div> --></DIV>"),
        ("<script>'<article>'</script><div>{}</div>", "<article><h2>Tea {n}</h2></article>"),
    ],
)
def test_rows_of_html(around, row):
    found = [row.format(n=n) for n in range(7)]
    document = page(around.format("".join(found)))
    document = Document(SITE, document.body.replace(b"<li>Menu ", b"<li></li>"), "text/html")
    if not found[0].endswith("</a>"):
        assert cut_out(document, 7) == found
    else:  # without end tags
        assert (
            cut_out(Document(SITE, around.format("".join(found)).encode(), "text/html"), 7) == found
        )


def test_ads_and_the_lines_of_a_grid_stay_where_they_are():
    card, ad = (
        "<div class=card><b class=name>{}</b><i class=price>1</i></div>",
        "<div class=ad></div>",
    )

    def grid(names):
        cards = [card.format(name) for name in names]
        return page(
            f"<div class=line>{cards[0]}{ad}{cards[1]}</div><div class=line>{cards[2]}</div>"
        )

    old, locator = grid("abc"), rows.locate(grid("abc"), 3)
    pieces = [card.format(name).encode() for name in ("a longer name", "a", "b")]
    body, spans = rows.splice(old.body, [row.span for row in rows.read(old, locator)], pieces)
    assert body == grid(["a longer name", "a", "b"]).body
    assert [body[slice(*span)] for span in spans] == pieces


def test_a_field_that_differs_is_named_alike_in_every_row():
    def read(price):
        document = data([{"id": n, "offer": {"price": price + n}} for n in range(2)])
        return rows.read(document, rows.Locator(()))

    fields = list(map(rows.differing_fields, read(1), read(5)))
    assert fields[0] == fields[1] != set()
    assert len(fields[0]) == 1


@pytest.mark.parametrize("body", [b"", b"{", b'{"results": null}', b"\xff\xfe", b"[" * 100_000])
def test_a_body_of_another_build_has_no_rows(body):
    document = Document(SITE, body, "application/json")
    assert rows.read(document, rows.Locator(("results",))) == []
    assert rows.locate(document, 5) is None


def test_a_page_with_too_many_rows_is_not_read():
    many = range(50_000)
    assert rows.read(data(list(many)), rows.Locator(())) is None
    assert rows.locate(page(f"<ul>{'<li>x</li>' * len(many)}</ul>"), len(many)) is None


def grid(cards):
    return page(in_threes(cards))


@pytest.mark.parametrize(
    "request_for",
    [
        SITE + "/p/{}",
        SITE + "/shop/52/p/{}",
        "https://proxy.example/?key=7&url=https%3A%2F%2Fsite.example%2Fp%2F{}",
        SITE + '/api/products\n{{"id": {}}}',
    ],
)
def test_a_rows_digest_follows_its_content_and_not_its_position_or_age(request_for):
    numbers = range(50, 57)
    requests = [request_for.format(n) for n in numbers]
    before = row_digests(grid([card(n, 10) for n in numbers]), requests)
    after = row_digests(grid([card(n, 10 + (n == 52), 5) for n in numbers][::-1]), requests)
    assert sorted(before) == sorted(after) == list(range(7))
    assert [at for at in before if before[at] != after[at]] == [2]


@pytest.mark.parametrize(
    "row",
    [
        "<tr><td>{rank}</td><td><a href=t/{n}>Topic {n}</a></td><td>{replies}</td></tr>",
        "<li>{rank}. <a href=t/{n}>Topic {n}</a> ({replies} replies)</li>",
        "<li><a href=t/{n}><b>Topic {n}</b> <span>${replies}</span></a></li>",
        "<li><div class=a><a href=t/{n}>Topic {n}</a> ${replies}</div><p><a href=t/{n}>#{n}</a>"
        " opened <relative-time>in May</relative-time> by <a href=/ann>Ann</a></p></li>",
        "<a href=t/{n}><div>Topic {n}</div><div>{replies} replies</div></a>",
        "<li><a href='t/{n}?from=list&at={rank}0'>Topic {n}</a> {replies} replies</li>",
        "<li><a href=t/{n}>Topic</a> {replies}<i class=view-count>{rank}</i><!-- {rank} --></li>",
        "<li><a href=t/{n}>Topic</a> <button {disabled}>Buy</button></li>",
        "<tr><th>Topic<th>Views<th>Posts|<tr><td><a href=t/{n}>T</a><td>{rank}0<td>{replies}",
    ],
)
def test_rows_of_every_build_are_hints(row):
    head, _, row = row.rpartition("|")

    def digests(*topics):
        found = [
            row.format(rank=rank, n=n, replies=replies, disabled="disabled" * (replies > 5))
            for rank, (n, replies) in enumerate(topics, 1)
        ]
        tag = "table" if row.startswith("<tr") else "ul"
        requests = [f"{SITE}/forum/t/{n}" for n in (71, 72, 73)]
        return row_digests(page(f"<{tag}>{head}{''.join(found)}</{tag}>"), requests)

    before, after = digests((71, 5), (72, 5), (73, 5)), digests((73, 6), (71, 5), (72, 5))
    assert len(before) == 3
    assert [at for at in before if before[at] != after[at]] == [2]


@pytest.mark.parametrize("request_for", [SITE + "/api/products/{}/", SITE + "/p?sku={}"])
def test_rows_of_json_are_hints(request_for):
    def digests(day):
        found = [
            {"id": n, "stock": 9 - n, "price": 5 + (n == 3) * day, "views": n * day}
            for n in range(6)
        ]
        return row_digests(data({"results": found}), [request_for.format(n) for n in range(6)])

    before, after = digests(0), digests(1)
    assert [at for at in range(6) if before[at] != after[at]] == [3]


def test_bare_links_are_no_hints():
    requests = [f"{SITE}/c/{n}" for n in range(5)]
    assert row_digests(page("<p>Welcome.</p>"), requests) == {}
    assert row_digests(data([{"url": url} for url in requests]), requests) == {}
