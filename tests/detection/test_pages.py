"""Pages of many kinds, written for these tests and model-labelled.

In a page, `[[+old|new]]` is an edit and `[[-old|new]]` is noise. `[[?old|new]]` could be either.
"""

import re
from pathlib import Path

import pytest

from tests.detection.helpers import SLOT, Visitor, second

PAGES = {path.stem: path.read_text("utf-8") for path in Path(__file__).parent.glob("pages/*.html")}


def slots(name, sign):
    return [slot for slot in SLOT.finditer(PAGES[name]) if slot[1] == sign]


def render(name, switched=()):
    starts = {slot.start() for slot in switched}
    return SLOT.sub(lambda slot: slot[3 if slot.start() in starts else 2], PAGES[name])


@pytest.mark.parametrize("stores", [True, False])
@pytest.mark.parametrize("name", sorted(PAGES))
def test_every_edit_is_caught(name, stores):
    missed = [
        slot[0]
        for slot in slots(name, "+")
        if Visitor(stores).statuses(render(name), render(name, [slot]), render(name))
        != ["new", "changed", "changed"]
    ]
    assert not missed


@pytest.mark.parametrize("name", sorted(PAGES))
def test_no_noise_raises_an_alarm(name):
    noise = slots(name, "-")
    alarms = [
        slot[0] for slot in noise if second(render(name), render(name, [slot])) != "unchanged"
    ]
    assert not alarms
    assert second(render(name), render(name, noise)) == "unchanged"


@pytest.mark.parametrize("name", sorted(PAGES))
def test_an_edit_is_caught_after_the_site_has_learned_its_noise(name):
    noise = slots(name, "-")
    visitor = Visitor()
    visitor.statuses(*[render(name), render(name, noise)] * 4)
    missed = []
    for slot in slots(name, "+") * 2:
        visitor.visit(render(name, noise))
        if visitor.visit(render(name, [slot])).status != "changed":
            missed.append(slot[0])
    assert not missed


@pytest.mark.parametrize("name", sorted(PAGES))
def test_reformatting_is_no_change(name):
    source = render(name)
    spread = re.sub(r"(<(?:div|p|li|td|a|b|h\d)\b[^>]*>)", "\r\n  \\1\r\n\t", source)
    assert second(source, spread) == "unchanged"
