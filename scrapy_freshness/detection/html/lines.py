"""Turns the lines of a laid-out page into blocks, and sets aside the values that may not count.

All lines are hashed in bulk, at the speed of C. Python visits only the few that hold a link, a
state, or a word that hints at something volatile.
"""

import re
from itertools import compress, groupby
from operator import attrgetter

from xxhash import xxh3_64_intdigest

from scrapy_freshness.detection import values
from scrapy_freshness.detection.content import Block, Region, Regions, Zone, combine, digest
from scrapy_freshness.detection.html import cards, labels, phrases
from scrapy_freshness.detection.html.outline import Mark
from scrapy_freshness.detection.html.zones import Layout
from scrapy_freshness.detection.moving_parts import FIGURE, MOVED
from scrapy_freshness.detection.volatile import DIGIT, cued, is_count, steady, without_doubts

_SPECIAL = labels.TIME | labels.PREFORMATTED | labels.HIDDEN | labels.COUNTER | labels.TALLY
_ORIGIN = re.compile(r"[^/]*//[^/?#]*")
_TRAILING_SPACE = re.compile(r"(?<![ \t\r])[ \t\r]+\n")
_SHORT_AGE = re.compile(r"\b\d+(?:[smhdwy]|mo)$")
_WORD = re.compile(r"[^\W\d]{3,}")
_LONGEST_LABEL = 60


class Lines:
    """Gives each region of a layout its blocks and its digest."""

    def __init__(self, layout: Layout, url: str, thorough: bool) -> None:
        self._layout, self._thorough = layout, thorough
        self._origin = found[0] if (found := _ORIGIN.match(url)) else ""
        self._lines, self._leaves = layout.outline.lines, layout.outline.leaves
        self._said = said = self._lines.copy()  # what is compared of each line
        self._marks = [""] * len(said)
        self.aside = Regions()
        self.shown: list[str] = []
        spans, start = [], 0
        for region, members in groupby(layout.owners):
            end = start + len([*members])
            spans.append((region, start, end))
            if region.zone < Zone.NOISE:
                self.shown += self._lines[start:end]
            else:
                said[start:end] = [""] * (end - start)
            start = end
        if not layout.outline.root.holds & labels.SELECTED:
            for line in cued(said):
                self._steady(line)
            self._read_markup()
        for line, marks in layout.outline.marks.items():
            if thorough or layout.owners[line].zone < Zone.NOISE:
                self._marks[line] = self._spell(line, marks)
        self.in_order = self._fill(spans)

    def _fill(self, spans: list[tuple[Region, int, int]]) -> int:
        said, marks = self._said, self._marks
        for region, start, end in spans if self._thorough else ():
            if region.zone >= Zone.NOISE:
                said[start:end] = self._lines[start:end]
        # White space is dropped, not collapsed: formatters add it around inline elements.
        text = "\x7f".join(map(str.__add__, said, marks))
        compact = text.encode().translate(None, b" \t\n\r\f").split(b"\x7f")
        digests = [xxh3_64_intdigest(line) >> 1 if line else 0 for line in compact]
        places = map(attrgetter("place"), self._leaves)
        blocks = [*map(Block, self._lines, digests, places, marks, range(len(said)))]
        folded = cards.shuffled_digests(self._layout, digests.copy())
        by_region: dict[Region, list[int]] = {}
        in_order: list[int] = []
        for region, start, end in spans:
            by_region.setdefault(region, []).extend(filter(None, folded[start:end]))
            if region.zone < Zone.NOISE:
                region.blocks += compress(blocks[start:end], digests[start:end])
                in_order += filter(None, digests[start:end])
            else:
                region.blocks += blocks[start:end]
        for region, own in by_region.items():
            region.digest = cards.in_any_order(own)
        return combine(in_order)

    def _set_aside(self, line: int, name: str, zone: Zone, text: str, about: str = "") -> None:
        """A value stays bound to the words of its line. Outside the content it is dropped."""
        if zone < Zone.NOISE and self._layout.owners[line].zone != Zone.MAIN:
            zone, name = Zone.NOISE, "values beside the content"
        if zone < Zone.NOISE or self._thorough:
            bound = digest("".join((self._said[line] + about + text).split()))
            self.aside.add(name, zone, Block(text, bound, self._leaves[line].place, about))

    def _move(self, line: int, rest: str, is_sure: bool = True) -> None:
        """Take the moving parts out of a line. A margin keeps those that are in doubt."""
        text, place = self._said[line], self._leaves[line].place
        if rest != text and (is_sure or self._layout.owners[line].zone == Zone.MAIN):
            self._said[line] = rest
            name, zone = ("times and counters", Zone.NOISE) if is_sure else ("figures", Zone.VALUE)
            self._set_aside(line, f"{name} in {place}", zone, text)

    def _steady(self, line: int) -> None:
        lines, said, leaves, after = self._lines, self._said, self._leaves, line + 1
        if not leaves[line].around & labels.PREFORMATTED:
            self._move(line, steady(said[line], is_time=bool(leaves[line].holds & labels.TIME)))
            self._move(line, without_doubts(said[line]), is_sure=False)
        # The last heading of a table's columns is followed by the first cell of the next row.
        is_column = line and leaves[line - 1].label.tag == "th"
        if after < len(lines) and not is_column and is_count(said[after], lines[line]):
            self._move(after, MOVED)

    def _read_markup(self) -> None:
        """Deal with the lines whose markup says that they are code, times, hidden or buttons."""
        layout, said = self._layout, self._said
        counters = layout.outline.counter_lines()
        for line, leaf in enumerate(self._leaves):
            traits = leaf.holds | leaf.around
            if not traits & (_SPECIAL | labels.BUTTON) or layout.owners[line].zone >= Zone.NOISE:
                continue
            text = said[line]
            is_label = len(text) < _LONGEST_LABEL and not phrases.OFFER.search(text)
            if leaf.around & labels.PREFORMATTED:
                said[line] = _TRAILING_SPACE.sub("\n", text).replace(" ", "·").replace("\n", "¶")
            elif is_label and (line in counters or (leaf.holds | leaf.label.traits) & labels.TALLY):
                if DIGIT.search(text):
                    rest = FIGURE.sub(MOVED, text.lower())
                    is_sure = line in counters and len(_WORD.findall(rest)) <= 2
                    self._move(line, rest, is_sure)
            elif traits & labels.HIDDEN:
                # Templates often carry "Sold out" or "Cancelled" all along, and only reveal it.
                is_content = (text or leaf.holds & labels.IMAGE) and not values.is_token(text)
                said[line] = f"{text}\0hidden" if is_content else ""
            elif leaf.holds & labels.TIME and leaf.links:
                # "3h" is an age where it stands by a link, and a duration in a recipe.
                self._move(line, _SHORT_AGE.sub(MOVED, text))
            elif is_label and self._is_call_to_action(line):
                said[line] = "\0button"  # it still counts that there is one
                self._set_aside(line, "buttons", Zone.WORDING, text)

    def _is_call_to_action(self, line: int) -> bool:
        leaf = self._leaves[line]
        return (
            bool(leaf.holds & labels.BUTTON)
            and 4 <= leaf.size <= 40
            and (leaf.label.tag == "button" or (leaf.links == 1 and leaf.size <= leaf.linked))
            and self._layout.owners[line] is self._layout.content
            and not DIGIT.search(self._said[line])
        )

    def _spell(self, line: int, marks: list[Mark]) -> str:
        """A line's link targets, images and states."""
        leaf, said, parts = self._leaves[line], self._said[line], []
        if not said and (leaf.holds | leaf.around) & labels.HIDDEN:
            return ""
        for kind, value in marks:
            if kind == labels.LINK:
                if not leaf.holds & labels.SPONSORED:
                    parts.append(self._lasting(line, values.target(value, self._origin)))
            elif kind == labels.MEDIA:
                about, *urls = value.split("\ufdd1")
                found = [self._lasting(line, values.image(url, self._origin)) for url in urls]
                if any(found) or not urls:  # a lazy loader keeps several addresses
                    parts += [self._state(line, about), *dict.fromkeys(found)]
            elif MOVED not in said or not (kind == labels.ANCHOR or value.startswith("datetime=")):
                parts.append(value if kind == labels.ANCHOR else self._state(line, value))
        spelled = "\0".join(filter(None, parts)).replace("\x7f", "\1")
        return f"\0{spelled}" if spelled else ""

    def _lasting(self, line: int, target: values.LinkTarget) -> str:
        lasting = target.lasting
        for name, zone, value in target.values:
            if zone == Zone.VALUE and self._layout.owners[line].zone != Zone.MAIN:
                lasting += f" {value}"  # it may name the document, and a margin is learned whole
            else:
                self._set_aside(line, name, zone, value, target.lasting)
        return lasting

    def _state(self, line: int, state: str) -> str:
        """What an attribute says, unless that is a machine's value or a long description."""
        name, _, value = state.partition("=")
        if self._leaves[line].around & labels.SELECTED:
            return state
        if values.is_token(value or name) and "/" not in state[:12]:
            self._set_aside(line, "tokens in attributes", Zone.NOISE, state)
        elif values.is_time(value) or values.is_code(state):
            self._set_aside(line, f"{name if value else 'generated'} attributes", Zone.TOKEN, state)
        elif state.count(" ") > 4 and not DIGIT.search(state):
            self._set_aside(line, "descriptions of images", Zone.VALUE, state)
        else:
            return state
        return ""
