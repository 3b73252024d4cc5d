import hashlib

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
    noise = {entry.reason: (entry.region, entry.count) for entry in visitor.site.noise()}
    assert noise["different on every visit"] == ("div > div.c4", 2)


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


def test_an_edit_of_the_template_changes_only_the_first_few_pages():
    visitor = Visitor()
    for _ in range(2):
        crawl(visitor, ["Run by volunteers"] * 8)
    assert crawl(visitor, ["Run by the parish"] * 8) == ["changed"] * 3 + ["unchanged"] * 5
    assert set(crawl(visitor, ["Run by the parish"] * 8)) == {"unchanged"}


def test_margins_that_stood_still_count_when_each_gets_an_edit_of_its_own():
    visitor = Visitor()
    for _ in range(2):
        crawl(visitor, ["Path is dry"] * 8)
    assert set(crawl(visitor, [f"Ask {name}" for name in "ABCDEFGH"])) == {"changed"}


def test_the_same_edit_on_a_minority_of_pages_or_of_availability_always_counts():
    visitor = Visitor()
    crawl(visitor, ["Path is dry"] * 18)
    statuses = crawl(visitor, ["Path is flooded", "Path is dry", "Path is dry"] * 6)
    assert statuses == ["changed", "unchanged", "unchanged"] * 6
    assert set(crawl(visitor, ["Applications are closed"] * 18)) == {"changed"}


def token(n):
    return hashlib.sha256(str(n).encode()).hexdigest()[:24]


UNSEEN = [
    "<p><a href='/go?k={token}'>Our partner</a></p>",
    "<p><a href='/go/{token}/map'>The map</a></p>",
    "<p><img src=/b.jpg alt='Ask me about the {word} in this photograph'></p>",
    "<p><time datetime='2031-03-01T09:00:{n:02}'>March</time></p>",
    "<meta name=description content='About the {word}'>",
    '<script type=application/ld+json>{{"@type":"Event","name":"{word}"}}</script>',
]


def unseen(markup, n, story=STORY):
    return page(story + markup.format(n=n, token=token(n), word="weir" + "s" * n))


@pytest.mark.parametrize("stores", [True, False])
@pytest.mark.parametrize("markup", UNSEEN)
def test_an_unseen_value_counts_until_it_differs_on_every_download(markup, stores):
    statuses = Visitor(stores).statuses(*(unseen(markup, n) for n in (1, 2, 3, 4, 5, 5, 6)))
    assert statuses[1:] == ["changed"] * 2 + ["unchanged"] * 3 + ["changed"]


@pytest.mark.parametrize("markup", UNSEEN)
def test_an_unseen_value_that_differs_on_most_pages_at_once_is_noise(markup):
    visitor = Visitor()
    for edition in 1, 1, 2:
        statuses = [visitor.visit(unseen(markup, edition), path=n).status for n in range(8)]
    assert statuses == ["changed"] * 3 + ["unchanged"] * 5


@pytest.mark.parametrize("markup", UNSEEN)
def test_a_value_that_changes_along_with_the_text_is_not_learned_away(markup):
    visitor = Visitor()
    visitor.statuses(*(unseen(markup, n, f"{STORY}<p>Part {n}</p>") for n in range(6)))
    assert visitor.visit(unseen(markup, 7, f"{STORY}<p>Part 5</p>")).status == "changed"


@pytest.mark.parametrize(
    "markup",
    [
        "<p>Code {token}</p>",
        "<p><a href='/get?id={token}'>Latest</a></p>",
        "<p><a href='/files/{token}.pdf'>Latest</a></p>",
        "<p><a href='/report?week={n}'>Latest</a></p>",
        "<p><img src='/{token}.jpg'></p>",
        "<div><button>Download {word}</button></div>",
    ],
)
def test_shown_text_and_named_documents_are_never_learned_away(markup):
    assert set(Visitor().statuses(*(unseen(markup, n) for n in range(9)))[1:]) == {"changed"}


def confirmed(visitor, *visits):
    statuses = []
    for body, items_differ in visits:
        verdict = visitor.visit(body)
        visitor.detector.confirm(verdict, visitor.site, items_differ)
        statuses.append(verdict.status)
    return statuses


TAKEN_FOR_NOISE = [
    page(before="<div class=promo-bar>Code @@</div>"),
    page().replace("© Courier", "Tide @@"),
    page(f"{STORY}<p>@@ views</p>"),
    page(f"{STORY}<p data-level=@@>Weir</p>"),
    page(f"{STORY}<script>var level = @@;</script>"),
]


@pytest.mark.parametrize("source", TAKEN_FOR_NOISE)
def test_noise_that_the_items_follow_counts_from_then_on(source):
    visitor, versions = Visitor(), [source.replace("@@", str(n)) for n in range(8)]
    statuses = confirmed(visitor, *((version, True) for version in versions))
    assert statuses == ["new", "unchanged"] + ["changed"] * 6
    assert visitor.statuses(*versions[:2], path="other") == ["new", "changed"]


@pytest.mark.parametrize("source", TAKEN_FOR_NOISE)
def test_without_stored_responses_that_takes_two_more_visits(source):
    visits = [(source.replace("@@", str(n)), True) for n in range(6)]
    assert confirmed(Visitor(stores=False), *visits)[-2:] == ["changed"] * 2


def test_noise_that_only_coincided_with_the_items_is_soon_noise_again():
    def version(code, ad):
        banner = f"<div class=promo-bar>Code {code}</div>"
        return page(f"{STORY}<div class=ad-slot>Pizza {ad}</div>", before=banner)

    visits = [(0, 0, False), (1, 1, True), (1, 2, False), (1, 3, False), (2, 4, True)]
    statuses = confirmed(Visitor(), *((version(*shown), differ) for *shown, differ in visits))
    assert statuses == ["new", "unchanged", "changed", "unchanged", "changed"]


def test_a_margin_that_the_items_follow_is_never_learned_away():
    visits = [(soup(teasers(n)), True) for n in range(8)]
    assert set(confirmed(Visitor(), *visits)[1:]) == {"changed"}


def test_an_edit_of_the_content_explains_the_items_and_selectors_overrule_them():
    def version(text, ad):
        return page(f"{STORY}<p>{text}</p><div class=ad-slot>Pizza {ad}</div>")

    visits = [(version(0, 0), False), (version(1, 1), True), (version(1, 2), False)]
    assert confirmed(Visitor(), *visits)[-1] == "unchanged"
    visitor = Visitor(ignore={"": [".ad-slot"]})
    assert set(confirmed(visitor, *((version(0, n), True) for n in range(5)))[1:]) == {"unchanged"}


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
    banners = [page(before=f"<div class=promo-bar>Code {n}</div>") for n in range(2)]
    confirmed(teacher, *((banner, True) for banner in banners))
    pupil.visit(banners[0])
    pupil.site.merge(teacher.site)
    once = pupil.site.dump()
    pupil.site.merge(teacher.site)
    pupil.site.merge(Site.load(once))
    assert pupil.site.dump() == once
    assert pupil.visit(banners[1]).status == "changed"


def test_a_stale_copy_does_not_keep_a_difference_widespread():
    visitor = Visitor()
    for edition in 1, 1, 2, 2:
        stale = Site.load(visitor.site.dump())
        for n in range(8):
            visitor.visit(unseen(UNSEEN[0], edition), path=n)
    visitor.site.merge(stale)
    assert visitor.visit(unseen(UNSEEN[0], 3), path=0).status == "changed"


def test_a_site_is_bounded():
    site = Site()
    for n in range(2000):
        site.note_items([n << 20], differ=n % 2, unnoticed=False)
        site.note_revisit([(n << 20) + kind for kind in range(50)])
        site.count_ignored(f"div.{'x' * 200}{n}"[-200:], "navigation")
        site.count_ignored(f"div.n{n}", "navigation")
        site.add_not_found(n << 30)
    assert site.dirty
    assert len(site.dump()) < 10_000
    assert not site.dirty


def test_damaged_data_gives_an_empty_site():
    visitor = Visitor()
    visitor.visit(page())
    data = visitor.site.dump()
    for damaged in None, b"", b"\xc1", data[:-3], b"\x94\x63" + data[2:]:
        assert Site.load(damaged).dump() == Site().dump()
