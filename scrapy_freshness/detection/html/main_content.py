"""Finds a page's heading and the box that holds its main content."""

from scrapy_freshness.detection.html import labels
from scrapy_freshness.detection.html.outline import Box, Outline

_RUNNING_TEXT = frozenset("p h1 h2 h3 h4 pre blockquote dl li".split())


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
        return path_to(outline.root, main)
    while child := _bulk(path[-1], heading):
        path.append(child)
    return path


def path_to(root: Box, box: Box) -> list[Box]:
    path = [root]
    while path[-1] is not box:
        path.append(next(child for child in path[-1].children if child.contains(box)))
    return path


def _bulk(box: Box, heading: Box | None) -> Box | None:
    """The child that holds nearly all of a box's content, if there is one."""
    if not box.children:
        return None
    bulk = max(box.children, key=lambda child: child.weight)
    if bulk.end - bulk.start < 2 or bulk.label.tag in _RUNNING_TEXT:
        return None
    if heading and not bulk.contains(heading):
        return None
    others = [child for child in box.children if child is not bulk]
    if bulk.weight < (1.5 if heading else 2.5) * sum(other.weight for other in others):
        return None
    # What stands beside the heading's own box, or among paragraphs, belongs with it.
    if others and bulk.label.traits & labels.HEADER:
        return None
    if any(other.label.tag in _RUNNING_TEXT and other.start < bulk.start for other in others):
        return None
    return bulk
