import pytest

from scrapy_freshness.detection import Detector, Selectors
from tests.detection.helpers import STORY, Visitor, page


def shop(price=1, tip="a", menu="x", views=1):
    return page(
        f"{STORY}<p>Now <b class=price data-cents={price}>${price}</b>, <i id=tip>{tip}</i> ok</p>",
        after=f"<nav id=menu>{menu} <span>{views} views</span></nav>",
    )


@pytest.mark.parametrize(
    "selector",
    [".price", "//b[@class='price']", "b.price::text", "b::attr(data-cents)", "//b/text()"],
)
def test_only_selected_content_counts(selector):
    statuses = Visitor(content={"": [selector]}).statuses(shop(), shop(tip="b"), shop(price=2))
    assert statuses == ["new", "unchanged", "changed"]


@pytest.mark.parametrize("selector", ["#menu", "body", "html"])
def test_selected_content_overrules_every_rule(selector):
    statuses = Visitor(content={"": [selector]}).statuses(
        shop(), shop(menu="y"), shop(1, "a", "y", 2)
    )
    assert statuses == ["new", "changed", "changed"]


@pytest.mark.parametrize("selector", ["#tip", "//i", "#tip::text"])
def test_ignored_elements_do_not_count(selector):
    statuses = Visitor(ignore={"": [selector]}).statuses(shop(), shop(tip="b"), shop(price=2))
    assert statuses == ["new", "unchanged", "changed"]


def test_where_a_content_selector_matches_nothing_the_detector_decides():
    visitor = Visitor(content={"": [".price"]})
    assert visitor.statuses(shop(), page(), page("Closed")) == ["new", "changed", "changed"]


def test_selectors_apply_by_url_pattern():
    visitor = Visitor(ignore={"/shop/*": ["#tip"]})
    assert visitor.statuses(shop(), shop(tip="b"), path="shop/1")[1] == "unchanged"
    assert visitor.statuses(shop(), shop(tip="b"), path="blog/1")[1] == "changed"


def test_selectors_apply_to_xml():
    bodies = [f"<r><at>{at}</at><v>{value}</v></r>" for at, value in ("11", "21", "22")]
    for selectors in {"ignore": {"": ["at"]}}, {"content": {"": ["//v"]}}:
        statuses = Visitor(**selectors).statuses(*bodies, content_type="text/xml")
        assert statuses == ["new", "unchanged", "changed"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"ignore": {"": ["#tip"]}}),
        ({}, {"content": {"": [".price"]}}),
        ({"content": {"": [".price"]}}, {}),
        ({"ignore": {"": ["#tip"]}}, {"content": {"": ["main"]}}),
    ],
)
@pytest.mark.parametrize(
    ("edit", "status"), [({"menu": "y"}, "unchanged"), ({"price": 2}, "changed")]
)
@pytest.mark.parametrize("stores", [True, False])
def test_a_change_of_selectors_neither_makes_nor_hides_a_change(
    stores, before, after, edit, status
):
    visitor = Visitor(stores, **before)
    visitor.visit(shop())
    visitor.detector = Detector(Selectors(**after))
    assert visitor.statuses(shop(**edit), shop(**edit) + " ") == [status, "unchanged"]


def test_an_edit_that_only_the_new_selectors_count_is_found():
    visitor = Visitor(content={"": [".price"]})
    visitor.statuses(shop(), shop(menu="y"))
    visitor.detector = Detector(Selectors())
    assert visitor.visit(shop(tip="b")).status == "changed"


def test_a_new_ignore_selector_takes_effect_at_once():
    def tipped(tip):
        return page(f"{STORY}<p id=tip>{tip}</p>")

    visitor = Visitor()
    visitor.visit(tipped("a"))
    visitor.detector = Detector(Selectors(ignore={"": ["#tip"]}))
    assert visitor.visit(tipped("b")).status == "unchanged"


@pytest.mark.parametrize("selector", ["div >", "//div[", "", "p:nonsense", "(1 + 1)", "//x:a"])
def test_a_bad_selector_is_named(selector):
    with pytest.raises(ValueError, match="is not a valid CSS or XPath selector") as error:
        Selectors(ignore={"": [selector]})
    assert repr(selector) in str(error.value)
