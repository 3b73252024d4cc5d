"""Finds a page's heading and the box that holds its main content."""

from scrapy_freshness.detection.html import labels
from scrapy_freshness.detection.html.outline import Box, Outline
from scrapy_freshness.detection.words import word_set

_MENU_LABEL = 11  # characters
_FRAME_TEXT = 40  # what a header or a footer says beside its links
_RUNNING_TEXT = word_set("p h1 h2 h3 h4 pre blockquote dl li")


def find_heading(outline: Outline) -> Box | None:
    """The h1 that names the page, rather than the site or a dialog."""
    headings = []
    for box in outline.notable:
        in_masthead = box.around & (labels.HEADER | labels.LOGO) and not box.around & labels.ARTICLE
        is_logo = box.holds & labels.LOGO or (in_masthead and box.linked >= box.size - 2)
        is_own = box.around & labels.MAIN or not (is_logo or box.around & labels.DIALOG)
        if box.label.traits & labels.H1 and box.size and is_own:
            headings.append((not box.around & labels.MAIN, bool(box.around & labels.SUSPECT), box))
    return min(headings, key=lambda entry: entry[:2])[2] if headings else None


def path_to_main(outline: Outline, heading: Box | None) -> list[Box]:
    """The boxes from the body down to the main content.

    A `main` landmark is believed if it holds the heading or a fair share of the text. Otherwise
    the path follows the bulk of the text, and stops early when in doubt: too large a main content
    costs a false alarm, and too small a one could cost a change.
    """
    path = [outline.root]
    landmarks = [box for box in outline.notable if box.label.traits & labels.MAIN]
    main = max(landmarks, key=lambda box: box.weight, default=None)
    if main and (main.weight * 3 >= outline.root.weight or (heading and main.contains(heading))):
        return outline.root.path_to(main)
    while child := _bulk(path[-1], heading):
        path.append(child)
    return path


def _bulk(box: Box, heading: Box | None) -> Box | None:
    """The child that holds nearly all of a box's content, if the rest looks like its frame."""
    bulk = max(box.children, key=lambda child: child.weight, default=None)
    if not bulk or not bulk.children or bulk.label.tag in _RUNNING_TEXT:
        return None
    if box.label.traits & labels.ARTICLE or (heading and not bulk.contains(heading)):
        return None
    rivals = [each for each in box.children if each is not bulk and not each.is_furniture()]
    plain = [rival for rival in rivals if rival.linked * 2 < rival.size]
    if bulk.label.name != bulk.label.tag and any(each.label is bulk.label for each in plain):
        return None  # one of several like boxes
    if len(plain) > 3 or (bulk.label.traits & labels.HEADER and len(box.children) > 1):
        return None
    # Plain text above the bulk is more likely its beginning than a masthead.
    for rival in plain:
        is_text = rival.label.tag in _RUNNING_TEXT or not rival.label.tag
        if rival.start < bulk.start and (is_text or (rival.start and not rival.links)):
            return None
    return bulk if bulk.weight >= (1.5 if heading else 2) * sum(map(_rivalry, rivals)) else None


def _rivalry(box: Box) -> float:
    if box.linked > _MENU_LABEL * box.links:
        return box.size  # headlines, which may be what the page is for
    return max(box.weight - _FRAME_TEXT, 0) if box.links else box.weight
