"""Finds a page's heading and the box that holds its main content."""

from scrapy_freshness.detection.html import labels
from scrapy_freshness.detection.html.outline import Box, Outline
from scrapy_freshness.detection.words import word_set

_MENU_LABEL = 11  # characters
_FRAME_TEXT = 40  # what a header or a footer says beside its links
_RUNNING_TEXT = word_set("p h1 h2 h3 h4 pre blockquote dl li")


def find_heading(outline: Outline) -> Box | None:
    """The h1 that names the page rather than the site."""
    headings = [
        box
        for box in outline.notable
        if box.label.traits & labels.H1
        and box.size
        and (box.around & labels.MAIN or not _is_furniture(box))
    ]
    return min(
        headings,
        key=lambda box: (not box.around & labels.MAIN, bool(box.around & labels.SUSPECT)),
        default=None,
    )


def _is_furniture(heading: Box) -> bool:
    """Whether an h1 is the site's logo or the title of a dialog."""
    if heading.holds & labels.LOGO or heading.around & labels.DIALOG:
        return True
    in_masthead = heading.around & (labels.HEADER | labels.LOGO)
    is_link = heading.linked >= heading.size - 2
    return bool(is_link and in_masthead and not heading.around & labels.ARTICLE)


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
        return _path_to(outline.root, main)
    while child := _bulk(path[-1], heading):
        path.append(child)
    return path


def _path_to(root: Box, box: Box) -> list[Box]:
    path = [root]
    while path[-1] is not box:
        path.append(next(child for child in path[-1].children if child.contains(box)))
    return path


def _bulk(box: Box, heading: Box | None) -> Box | None:
    """The child that holds nearly all of a box's content, if the rest looks like its frame."""
    bulk = max(box.children, key=lambda child: child.weight, default=None)
    if (
        box.label.traits & labels.ARTICLE
        or not bulk
        or not bulk.children
        or bulk.label.tag in _RUNNING_TEXT
    ):
        return None
    if heading and not bulk.contains(heading):
        return None
    if len(box.children) == 1:
        return bulk
    rivals = [
        child
        for child in box.children
        if child is not bulk and child.size and not child.is_furniture()
    ]
    plain = [rival for rival in rivals if rival.linked * 2 < rival.size]
    if bulk.label.traits & labels.HEADER or len(plain) > 3:
        return None
    if any(rival.start < bulk.start and _is_content(rival) for rival in plain):
        return None
    weight = sum(map(_rivalry, rivals))
    return bulk if bulk.weight >= (1.5 if heading else 2) * weight else None


def _rivalry(box: Box) -> float:
    if box.linked > _MENU_LABEL * box.links:
        return box.size  # headlines, which may be what the page is for
    return max(box.weight - _FRAME_TEXT, 0) if box.links else box.weight


def _is_content(box: Box) -> bool:
    """Whether a box of plain text above the bulk is more likely its beginning than a masthead."""
    return box.label.tag in _RUNNING_TEXT or not box.label.tag or (box.start > 0 and not box.links)
