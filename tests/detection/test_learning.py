import pytest

from scrapy_freshness.detection import Site
from tests.detection.helpers import STORY, Visitor, page


def soup(margin, story=STORY, title="Footbridge"):
    return f"<body><div><div class=c8><h1>{title}</h1>{story}</div><div class=c4>{margin}</div>"


def teasers(n):
    return "".join(
        f"<div><a href=/s/{n}-{i}>Otters are seen below weir {n}{i} at dusk</a></div>"
        for i in range(3)
    )


def test_a_margin_that_churns_becomes_noise_and_new_pages_gain_at_once():
    visitor = Visitor()
    statuses = visitor.statuses(*(soup(teasers(n)) for n in range(5)))
    assert statuses == ["new", "changed", "changed", "unchanged", "unchanged"]
    other = [soup(teasers(n), title="Ferry") for n in (7, 8)]
    assert visitor.statuses(*other, path="ferry") == ["new", "unchanged"]
    (noise,) = visitor.site.noise()
    assert (noise.region, noise.reason) == ("div > div.c4", "different on every visit")
    assert noise.count == 3


def test_a_margin_that_has_come_to_rest_counts_again():
    visitor = Visitor()
    visitor.statuses(*(soup(teasers(n)) for n in (1, 2, 3, 4, 4)))
    assert visitor.visit(soup(teasers(5))).status == "changed"


def test_churning_digits_do_not_silence_the_words_around_them():
    lines = [f"<p>Weir open</p><p>Licznik {n}</p>" for n in range(5)]
    visitor = Visitor()
    assert visitor.statuses(*map(soup, lines))[-1] == "unchanged"
    assert visitor.visit(soup("<p>Weir shut</p><p>Licznik 5</p>")).status == "changed"


def test_a_price_in_a_margin_is_never_learned_away():
    offers = [
        f"<p>Members can walk the towpath with a guide for ${n}.50 a head</p>" for n in range(9)
    ]
    assert set(Visitor().statuses(*map(soup, offers))[1:]) == {"changed"}


def test_a_list_that_is_replaced_on_every_visit_stays_a_change():
    assert set(Visitor().statuses(*(page(teasers(n)) for n in range(9)))[1:]) == {"changed"}


def crawl(visitor, margins):
    return [
        visitor.visit(soup(f"<p>{margin}</p>", title=f"Story {n}"), path=str(n)).status
        for n, margin in enumerate(margins)
    ]


def test_an_edit_of_the_template_changes_no_page():
    visitor = Visitor()
    crawl(visitor, ["Run by volunteers"] * 8)
    for _ in range(2):
        assert crawl(visitor, ["Run by the parish"] * 8) == ["unchanged"] * 8


def test_an_edit_that_only_looked_like_template_is_reported_on_the_next_visit():
    visitor = Visitor()
    margins = ["Path is dry"] * 8
    crawl(visitor, margins)
    margins[2] = "Path is flooded"
    assert set(crawl(visitor, margins)) == {"unchanged"}
    assert crawl(visitor, margins) == ["unchanged"] * 2 + ["changed"] + ["unchanged"] * 5
    assert set(crawl(visitor, margins)) == {"unchanged"}
    assert crawl(visitor, ["Path is dry"] * 8)[2] == "changed"


def test_a_description_counts_once_it_proves_to_belong_to_its_page():
    def visit(name, keeper):
        meta = f'<meta name=description content="Kept by {keeper}"><body>'
        return visitor.visit(page(title=name).replace("<body>", meta), path=name).status

    visitor = Visitor()
    visit("Ash", "nobody")
    assert visit("Ash", "the Ash family") == "unchanged"
    visitor = Visitor()
    for _ in range(2):
        for name in "Ash", "Elm", "Oak", "Yew":
            visit(name, f"the {name} family")
    assert visit("Elm", "the parish") == "changed"


def test_a_menu_never_counts_even_if_each_page_has_its_own():
    def visit(name, link):
        contents = f"<a href=#a>About the {name} and its uses</a><br><a href=/x>{link}</a>"
        return visitor.visit(page(title=name, after=f"<aside>{contents}</aside>"), path=name).status

    visitor = Visitor()
    for link in "Help", "Help", "Contact":
        statuses = {visit(name, link) for name in ("Ash", "Elm", "Oak", "Yew")}
    assert statuses == {"unchanged"}


@pytest.mark.parametrize("markup", ["<a class=btn href=/go>{}</a>", "<button>{}</button>"])
def test_a_split_test_is_learned_but_a_flip_of_availability_is_not(markup):
    def button(label):
        return page(f"{STORY}<div>{markup.format(label)}</div>")

    wordings = [button("Join us"), button("Become a member")] * 4
    assert Visitor().statuses(*wordings)[-3:] == ["unchanged"] * 3
    states = [button("Book a seat"), button("Join the waiting list")] * 4
    assert set(Visitor().statuses(*states)[1:]) == {"changed"}


def test_forgetting_makes_no_page_look_changed():
    visitor = Visitor()
    visitor.statuses(*(soup(teasers(n)) for n in range(5)))
    visitor.site = Site()
    assert visitor.visit(soup(teasers(4)) + "<!-- -->").status == "unchanged"


def test_merging_shares_what_was_learned_and_can_be_repeated():
    teacher, pupil = Visitor(), Visitor()
    teacher.statuses(*(soup(teasers(n)) for n in range(5)))
    pupil.visit(soup(teasers(0)))
    pupil.site.merge(teacher.site)
    once = pupil.site.dump()
    pupil.site.merge(teacher.site)
    pupil.site.merge(Site.load(once))
    assert pupil.site.dump() == once
    assert pupil.visit(soup(teasers(1))).status == "unchanged"


def test_a_site_is_bounded():
    site = Site()
    for n in range(2000):
        for value in range(6):
            site.habits(n << 20).observe(value << 28, n + value, n + value)
        site.count_ignored(f"div.{'x' * 200}{n}"[-200:], "navigation")
        site.count_ignored(f"div.n{n}", "navigation")
        site.add_not_found(n << 30)
    assert site.dirty
    assert len(site.dump()) < 24_000
    assert not site.dirty


def test_damaged_data_gives_an_empty_site():
    visitor = Visitor()
    visitor.visit(page())
    data = visitor.site.dump()
    for damaged in None, b"", b"\xc1", data[:-3], b"\x94\x63" + data[2:]:
        assert Site.load(damaged).dump() == Site().dump()
