"""Single edits and single kinds of noise, each inside several layouts. All are model-labelled.

A line of a file in `snippets` is a piece of a page, with slots as in `test_pages`.
"""

from pathlib import Path

import pytest

from tests.detection.helpers import STORY, Visitor, page, second, versions

MENU = "<a href=/>Home</a> <a href=/news>News</a> <a href=/about>About</a>"
LAYOUTS = {
    "landmarks": page(f"{STORY}@@<p>Letters are welcome.</p>"),
    "div soup": f"<body><div><div>{MENU}</div><div><div class=c8><h1>Footbridge</h1>{STORY}@@</div>"
    "</div><div>Courier, 14 Tanner Row</div></div>",
    "table": f"<body><table><tr><td>{MENU}<td><b>Footbridge</b>{STORY}@@<p>Write to us.</table>",
}


def snippets(name):
    lines = (Path(__file__).parent / "snippets" / name).read_text("utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


def statuses(snippet):
    old, new = versions(snippet)
    return {
        name: second(layout.replace("@@", old), layout.replace("@@", new))
        for name, layout in LAYOUTS.items()
    }


@pytest.mark.parametrize("snippet", snippets("edits.txt"))
def test_an_edit_is_caught(snippet):
    assert statuses(snippet) == dict.fromkeys(LAYOUTS, "changed")


@pytest.mark.parametrize("snippet", snippets("noise.txt"))
def test_noise_raises_no_alarm(snippet):
    assert statuses(snippet) == dict.fromkeys(LAYOUTS, "unchanged")


@pytest.mark.parametrize("snippet", snippets("doubts.txt"))
def test_a_figure_that_may_be_a_counter_counts_until_it_churns(snippet):
    old, new = (page(STORY + version) for version in versions(snippet))
    seen = Visitor().statuses(old, new, old, new, old)
    assert seen == ["new", "changed", "changed", "unchanged", "unchanged"]


def test_a_churning_counter_does_not_silence_the_rest_of_its_line():
    def line(state, lanes, visits):
        return page(f"{STORY}<p>Bridge {state}, {lanes} lanes, {visits} visits</p>")

    visitor = Visitor()
    assert visitor.statuses(*(line("shut", 2, n) for n in range(5)))[-1] == "unchanged"
    assert visitor.statuses(line("open", 2, 5), line("open", 3, 6)) == ["changed", "changed"]


def test_a_counter_that_is_all_a_page_says_is_never_learned_away():
    counts = [page(f"<p>Visitors: {n}</p>", "Pool") for n in range(6)]
    assert set(Visitor().statuses(*counts)[1:]) == {"changed"}


@pytest.mark.parametrize(
    "source",
    [
        page(after="<aside><h2>Contact</h2><p>Ask for [[+Ann|Bob]] at the desk</p></aside>"),
        page(after="<div class=sidebar><p>Status: [[+open|closed]]</p></div>"),
        page(before="<div role=alert>Flood warning [[+issued|lifted]]</div>"),
        page(before="<div><p>Applications are [[+open|closed]]</p></div>"),
        page(after="<section id=comments><p>Ann: [[+good|bad]] news</p></section>"),
        page(after="<aside><dl><dt>Contract</dt><dd>[[+Full|Part]] time</dd></dl></aside>"),
        page(after="<aside><a class=btn href=/apply>[[+Apply now|Position filled]]</a></aside>"),
        f"<body><header><h1>Kettle</h1><p>[[+In stock|Sold out]]</p></header><main>{STORY}</main>",
        f"<body><header><h2>Kettle</h2><p>$[[+4|5]]</p></header><main>{STORY}</main>",
        f"<body><div class=header><h1>Fair</h1><p>[[+Saturday|Sunday]]</p></div><div>{STORY}</div>",
        f"<body><main><h1>Fair</h1>{STORY}</main><div class=sticky-footer>"
        "<span>$[[+4|5]]</span><button>Buy</button></div>",
        "<body><h1>Mirrors</h1><nav><a href=/a>v1.[[+2|3]]</a> <a href=/b>v1.1</a> <a "
        "href=/c>v1.0</a></nav>",
        "<body><main><h1>Docs</h1><nav>"
        + "".join(f"<a href=/{i}>Part {i}</a>" for i in range(15))
        + "<a href=/x>[[+New|Old]]</a></nav></main>",
        "<body><h1>Most popular</h1><ul class=popular><li><a href=/a>[[+Ash|Elm]] wins "
        "prize</a><li><a href=/b>Oak falls down</a></ul>",
        "<body><h1>Manual</h1><p>"
        + "A guide. " * 25
        + "<div class=toc><a href=/1>[[+Intro|Basics]]</a>"
        + "<br><a href=/2>Writing a new tool</a>" * 20,
        "<frameset><frame src=/[[+a|b]].html></frameset>",
        f"<body><div><h1>Terms</h1>{STORY * 12}</div><div hidden><p>{'Tab. ' * 40}[[+1|2]]</div>",
        f"<body><div><h1>Terms</h1>{STORY * 12}</div><div id=cookies><p>We keep [[+3|4]].</div>",
        page(after="<aside><p>Read <a href=/d/[[+Ab3dEf6h|Zy8xWv5u]]Ij9kLm2nQ/view>it</a> first."),
        "<title>Shop</title><div id=app></div>"
        "<script>window.__D={a:{name:'[[+Ash|Elm]]'}}</script>",
        "<title>Shop</title><div id=app data-product='{\"n\":[[+1|2]]}'></div><script "
        "src=/a.js></script>",
    ],
)
def test_an_edit_outside_the_main_content_is_caught(source):
    assert second(*versions(source)) == "changed"


@pytest.mark.parametrize(
    "source",
    [
        page(before="<div class=topbar>[[-Monday 3|Tuesday 4]] March · [[-12|14]]°C</div>"),
        page(
            after="<aside><h2>Quote of the day</h2><p>[[-Haste makes waste|Look before you "
            "leap]]</p></aside>"
        ),
        page(before="<div class=promo-bar>[[-Free shipping over $50|20% off boots]]</div>"),
        page(before="<header><a href=/cart>Cart ([[-0|1]])</a></header>"),
        page(before="[[-|<div><p>We use cookies.</p><a href=#>OK</a></div>]]"),
        page(
            after="[[-|<div><h2>Wir schätzen Ihre Privatsphäre</h2><p>Wir und unsere 812 Partner "
            "verarbeiten Daten.</p><button>Zustimmen</button></div>]]"
        ),
    ],
)
def test_noise_outside_the_main_content_raises_no_alarm(source):
    assert second(*versions(source)) == "unchanged"


@pytest.mark.parametrize("stores", [True, False])
def test_a_line_that_crosses_from_the_content_to_a_margin_is_no_change(stores):
    note = "<div><p>Letters are welcome at the desk.</p></div>"
    seen = Visitor(stores).statuses(page(STORY + note), page(after=note))
    assert seen == ["new", "unchanged"]


@pytest.mark.parametrize(
    "link",
    [
        '<a href="/login?next=/news/[[-weir|mill]]">Log in</a>',
        '<a href="/go[[-|?k=Ab3dEf6hIj9kLm2nQ]]">the plan</a>',
    ],
)
def test_a_way_back_or_a_token_that_is_added_to_a_link_is_no_change(link):
    assert statuses(f"<p>See {link}</p>") == dict.fromkeys(LAYOUTS, "unchanged")


def test_the_comments_in_a_sidebar_can_be_learned_and_those_on_the_page_cannot():
    def last_status(tag):
        box = "<{0}><p>Latest comments</p><p class=comments>Ann gives {1} stars</p></{0}>"
        return Visitor().statuses(*(page(after=box.format(tag, n)) for n in range(5)))[-1]

    assert [last_status("aside"), last_status("div")] == ["unchanged", "changed"]
