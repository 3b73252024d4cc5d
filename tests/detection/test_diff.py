import json
from argparse import Namespace

import pytest
from scrapy.settings import Settings

from scrapy_freshness.commands import Command
from scrapy_freshness.detection import Selectors, explain
from tests.detection.helpers import STORY, document, page
from tests.detection.test_pages import PAGES, render, slots


@pytest.fixture
def diff(tmp_path, monkeypatch, capsys):
    for name, price, ad, age in ("old", 10, "Pizza", 2), ("new", 12, "Sheds\x1b[2J", 3):
        content = f"<p class=price>${price}</p><div class=ad-slot>{ad}</div><p>{age} hours ago</p>"
        (tmp_path / name).write_text(page(STORY + content), "utf-8")

    def run(*arguments):
        command = Command()
        command.settings = Settings()
        command.run(["diff", *arguments], Namespace(help=False))
        out, err = capsys.readouterr()
        return Namespace(stdout=out, stderr=err, returncode=command.exitcode)

    monkeypatch.chdir(tmp_path)
    return run


def test_it_shows_what_counted_and_what_was_ignored_and_why(diff):
    shown = diff("old", "new").stdout
    counted, ignored = shown.split("Ignored")
    assert counted.startswith("changed: ")
    assert "  p.price\n    - $10\n    + $12\n" in counted
    assert "div.ad-slot (an ad)\n    - Pizza\n    + Sheds" in ignored
    assert "- 2 hours ago\n    + 3 hours ago" in ignored
    assert "\x1b" not in shown


def test_it_follows_the_selector_settings(diff):
    result = json.loads(
        diff("old", "new", "--json", "-s", "FRESHNESS_IGNORE_SELECTORS=.price").stdout
    )
    assert (result["status"], result["counted"]) == ("unchanged", [])
    ignored = {entry["reason"]: entry["added"] for entry in result["ignored"]}
    assert ignored["your selectors"] == ["$12"]


def test_a_missing_file_is_named(diff):
    result = diff("old", "newer")
    assert result.returncode == 1
    assert "cannot read newer: No such file" in result.stderr


@pytest.mark.parametrize("name", sorted(PAGES))
def test_something_is_shown_as_counted_exactly_when_the_page_has_changed(name):
    for slot in slots(name, "+") + slots(name, "-") + slots(name, "?"):
        old, new = document(render(name)), document(render(name, [slot]))
        verdict, differences = explain(old, new, Selectors())
        counted = [each for each in differences if not each.reason]
        assert bool(counted) == (verdict.status == "changed"), slot[0]
        assert all(each.removed != each.added for each in counted), slot[0]


def test_a_line_that_only_moved_is_shown_with_its_places():
    def cards(holder):
        badge = {holder: "<div class=badge>Seller online</div>"}
        rows = [f"<li><a href=/{n}>Car {n}</a><p>${n}</p>{badge.get(n, '')}" for n in range(4)]
        return document(page(f"<ul>{''.join(rows)}</ul>"))

    _, (difference,) = explain(cards(0), cards(2), Selectors())
    assert difference.removed == ["Seller online [after $0]"]
    assert difference.added == ["Seller online [after $2]"]
