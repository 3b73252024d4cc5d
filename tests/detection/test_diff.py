import json
from argparse import Namespace

import pytest
from scrapy.settings import Settings

from scrapy_freshness.commands import Command
from tests.detection.helpers import STORY, page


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
