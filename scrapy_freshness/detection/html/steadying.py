"""Takes the moving parts out of a page's lines, with the help of what their markup says."""

import re

from scrapy_freshness.detection.content import Region, Zone, block
from scrapy_freshness.detection.html import labels, phrases
from scrapy_freshness.detection.html.outline import Box
from scrapy_freshness.detection.html.zones import Layout
from scrapy_freshness.detection.moving_parts import FIGURE, MOVED
from scrapy_freshness.detection.volatile import cued, doubtful, is_count, steady

_SPECIAL = labels.TIME | labels.PREFORMATTED | labels.HIDDEN | labels.COUNTER | labels.TALLY
_TRAILING_SPACE = re.compile(r"(?<![ \t\r])[ \t\r]+\n")
_SHORT_AGE = re.compile(r"\b\d+(?:[smhdwy]|mo)$")
_TOKEN = re.compile(r"(?=.*\d)[\w+/=-]{16,}")
_WORD = re.compile(r"[^\W\d]{3,}")
_LONGEST_COUNTER = 60
_SHORTEST_PAGE = 150  # on a shorter one, a figure is what the page is for
_MOST_DOUBTS = 8


def steady_lines(said: list[str], layout: Layout) -> None:
    """Remove what is sure to move. Doubtful figures get regions of their own, to be learned."""
    outline = layout.outline
    lines, leaves = outline.lines, outline.leaves
    doubts: dict[int, tuple[str, str]] = {}
    for line in cued(said):
        said[line] = steady(lines[line])
        if (doubt := doubtful(said[line]))[0]:
            doubts[line] = doubt
        after = line + 1
        if after == len(lines) or not said[after] or not is_count(lines[after], lines[line]):
            continue
        # The last heading of a table's columns is followed by the first cell of the next row.
        if not (line and leaves[line - 1].label.tag == "th"):
            said[after] = MOVED
    if outline.root.holds & _SPECIAL:
        counters = outline.counter_lines()
        for line, leaf in enumerate(leaves):
            if not (leaf.holds | leaf.around) & _SPECIAL or not said[line]:
                continue
            if (line in counters or _is_tally(leaf)) and not phrases.OFFER.search(said[line]):
                rest = FIGURE.sub(MOVED, said[line].lower())
                if line in counters and len(_WORD.findall(rest)) <= 2:
                    said[line] = rest
                elif MOVED in rest:
                    doubts[line] = "a counter or a clock", rest
            elif (special := _special(lines[line], leaf, said[line])) != said[line]:
                said[line] = special
                doubts.pop(line, None)
    if doubts and layout.main.size >= _SHORTEST_PAGE:
        _set_aside(doubts, said, layout)


def _is_tally(leaf: Box) -> bool:
    return bool((leaf.holds | leaf.label.traits) & labels.TALLY) and leaf.size < _LONGEST_COUNTER


def _special(text: str, leaf: Box, said: str) -> str:
    """A line whose markup says that it is code, a time, or hidden."""
    traits = leaf.holds | leaf.around
    if leaf.around & labels.PREFORMATTED:
        return _TRAILING_SPACE.sub("\n", text).replace(" ", "·").replace("\n", "¶")
    if leaf.holds & labels.TIME:
        said = steady(text, is_time=True)
        # "3h" is an age where it stands by a link, and a duration in a recipe.
        said = _SHORT_AGE.sub(MOVED, said) if leaf.links else said
    if traits & labels.HIDDEN:
        # Templates often carry "Sold out" or "Cancelled" all along, and only reveal it.
        return "" if _TOKEN.fullmatch(said) and not traits & labels.FACT else f"{said}\0hidden"
    return said


def _set_aside(doubts: dict[int, tuple[str, str]], said: list[str], layout: Layout) -> None:
    """The words of each line stay in the main content, so churning figures cannot silence them."""
    regions: dict[str, Region] = {}
    for line, (kind, rest) in doubts.items():
        place = layout.outline.leaves[line].place
        name = f"{place} ({kind})"
        if layout.owners[line] is not layout.content:
            continue
        if name not in regions and len(regions) < _MOST_DOUBTS:
            regions[name] = Region(name, Zone.MARGIN, f"perhaps {kind}", is_shown=False)
        if name in regions:
            figures = " ".join(FIGURE.findall(said[line].lower()))
            regions[name].blocks.append(block(figures, place))
            said[line] = rest
    layout.regions += [region.seal() for region in regions.values()]
