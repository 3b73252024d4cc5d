"""Takes out of a text what moves by itself: relative times, counters and render stamps.

Only short lines that are not sentences are touched. In prose, "5 years ago" is content.
"""

import re
import string
import unicodedata

from scrapy_freshness.detection import moving_parts
from scrapy_freshness.detection.moving_parts import AGE_CUES, CONDITION, FIGURE, MOVED, OTHER_CUES

_LONGEST_LINE = 320
_LOOKALIKES = dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
_LOOKALIKES |= dict.fromkeys("\u00a0\u2009\u202f\u3000", " ")
_CUES = AGE_CUES | moving_parts.COUNTER_CUES | moving_parts.STAMP_CUES | moving_parts.DOUBT_CUES
_CUE_BYTES = frozenset(map(str.encode, _CUES))
_NOT_LETTERS = string.punctuation + string.digits + string.whitespace
_CUE_WORDS = bytes.maketrans(
    (string.ascii_uppercase + _NOT_LETTERS).encode(),
    (string.ascii_lowercase + " " * len(_NOT_LETTERS)).encode(),
)
_OTHER_LEAD_BYTES = 0xD0, *range(0xE4, 0xED)  # of Cyrillic, Chinese, Japanese and Korean, in UTF-8
DIGIT = re.compile(r"\d")
_COUNTER_NAME = re.compile(
    rf"(?:{moving_parts.COUNTED}|viewed|浏览(?:次数|量)?|阅读量?|点击[量数]?|查看) ?[:：]?"
)
_BARE_NUMBER = re.compile(moving_parts.NUMBER, re.IGNORECASE)


def plain(text: str) -> str:
    """Text as a reader sees it: composed, with ordinary spaces and no invisible characters."""
    if text.isascii():
        return text
    for character, replacement in _LOOKALIKES.items():
        if character in text:  # much faster than a replacement that finds nothing
            text = text.replace(character, replacement)
    return unicodedata.normalize("NFC", text)


def words(text: str | None) -> str:
    """The words of a text as `plain` gives it, with one space between each two."""
    return " ".join(plain(text).split()) if text else ""


def cued(lines: list[str]) -> list[int]:
    """The indexes of the lines that may have moving parts. It takes far less than `steady`."""
    indexes = [
        index
        for index, line in enumerate(lines)
        if line and (len(line) <= 120 or (len(line) <= _LONGEST_LINE and line[-1] not in ".;:"))
    ]
    indexes += [index for index in range(len(lines))[-3:] if len(lines[index]) > 120]  # stamps
    spaced = _spaced("\x7f".join([lines[index] for index in indexes]))
    has_other_script = any(byte in spaced for byte in _OTHER_LEAD_BYTES)
    return [
        index
        for index, line in zip(indexes, spaced.split(b"\x7f"), strict=False)
        if not _CUE_BYTES.isdisjoint(line.split())
        or (has_other_script and OTHER_CUES.search(lines[index]))
    ]


def _spaced(text: str) -> bytes:
    """Lower case, with spaces in place of digits and punctuation."""
    return text.encode(errors="replace").translate(_CUE_WORDS).replace(b"il y a", b"ilya")


def steady(text: str, is_time: bool = False) -> str:
    """A line with `MOVED` in place of its moving parts.

    `is_time` says that the markup holds a time, so that an age counts as one even in prose.
    """
    line = lowered = " ".join(text.lower().split())
    cues = _CUES.intersection(_spaced(text).decode().split())
    has_figure = cues and DIGIT.search(line)
    is_aged, is_other = cues & AGE_CUES, not text.isascii() and OTHER_CUES.search(text)
    if not (has_figure or is_aged or is_other) or len(line) > _LONGEST_LINE:
        return text
    if is_time or not (_is_prose(line) or (is_aged and CONDITION.search(line))):
        if is_aged:
            line = moving_parts.AGES.sub(MOVED, moving_parts.DATED_EVENT.sub(rf"\1{MOVED}", line))
        if has_figure and cues & moving_parts.COUNTER_CUES:
            line = moving_parts.COUNTERS.sub(MOVED, line)
        if is_other:
            line = moving_parts.OTHER_PARTS.sub(MOVED, line)
    if has_figure and cues & moving_parts.STAMP_CUES:
        line = moving_parts.STAMPS.sub(MOVED, line)
    return text if line == lowered else line


def ages_in(body: bytes) -> list[str]:
    """The ages that a page names anywhere, such as "3 days ago"."""
    return [age[0] for age in moving_parts.AGES.finditer(body.decode(errors="replace").lower())]


def without_doubts(text: str) -> str:
    """A line without the figures that may be counters or clocks."""
    if len(text) > _LONGEST_LINE or not DIGIT.search(text):
        return text
    if text.isascii() and moving_parts.DOUBT_CUES.isdisjoint(_spaced(text).decode().split()):
        return text
    line = " ".join(text.lower().split())
    rest = moving_parts.DOUBTS.sub(lambda found: FIGURE.sub(MOVED, found[0]), line)
    return text if rest == line or CONDITION.search(line) else rest


def _is_prose(line: str) -> bool:
    if line.endswith(("。", "！", "？", "；")):
        return True
    if line.endswith((".", "!", "?", ";")) and line.count(" ") >= 5:
        return not moving_parts.DATELINE.fullmatch(line)
    return line.count(" ") >= (12 if ". " in line else 20)


def is_count(text: str, name: str) -> bool:
    """Whether `text` is the number of a counter that is named apart from it, as in a table."""
    return bool(_BARE_NUMBER.fullmatch(text) and _COUNTER_NAME.fullmatch(name.lower()))
