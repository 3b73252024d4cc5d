"""Takes out of a text what moves by itself: relative times, counters and render stamps.

Only short lines that are not sentences are touched. In prose, "5 years ago" is content.
"""

import re
import string
import unicodedata

from scrapy_freshness.detection import moving_parts
from scrapy_freshness.detection.moving_parts import (
    AGES,
    CONDITION,
    DOUBTFUL,
    FIGURE,
    MOVED,
    OTHER_CUES,
    RULES,
)

_LONGEST_LINE = 200
_LONGEST_SOURCE = 320  # before its white space is collapsed
_LOOKALIKES = dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
_LOOKALIKES |= dict.fromkeys("\u00a0\u2009\u202f\u3000", " ")
_CUES = frozenset().union(*(rule.cues for rule in (*RULES, *DOUBTFUL.values())))
_NOT_LETTERS = string.punctuation + string.digits + string.whitespace
_CUE_WORDS = bytes.maketrans(
    (string.ascii_uppercase + _NOT_LETTERS).encode(),
    (string.ascii_lowercase + " " * len(_NOT_LETTERS)).encode(),
)
_OTHER_LEAD_BYTES = 0xD0, *range(0xE4, 0xED)  # of Cyrillic, Chinese, Japanese and Korean, in UTF-8
_DIGIT = re.compile(r"\d")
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


def cued(lines: list[str]) -> list[int]:
    """The indexes of the lines that may have moving parts. It takes far less than `steady`."""
    indexes = [
        index
        for index, line in enumerate(lines)
        if line and (len(line) <= 120 or (len(line) <= _LONGEST_SOURCE and line[-1] not in ".;:"))
    ]
    indexes += [index for index in range(len(lines))[-3:] if len(lines[index]) > 120]  # stamps
    words = _words("\x7f".join([lines[index] for index in indexes]))
    has_other_script = any(byte in words for byte in _OTHER_LEAD_BYTES)
    return [
        index
        for index, line in zip(indexes, words.split(b"\x7f"), strict=False)
        if not _CUES.isdisjoint(line.split())
        or (has_other_script and OTHER_CUES.search(lines[index]))
    ]


def _words(text: str) -> bytes:
    """Lower case, with spaces in place of digits and punctuation."""
    return text.encode(errors="replace").translate(_CUE_WORDS).replace(b"il y a", b"ilya")


def steady(text: str, is_time: bool = False) -> str:
    """A line with `MOVED` in place of its moving parts.

    `is_time` says that the markup holds a time, so that an age counts as one even in prose.
    """
    cues = _CUES.intersection(_words(text).split())
    other_script = not text.isascii() and OTHER_CUES.search(text)
    has_digit = bool(cues) and _DIGIT.search(text)
    is_aged = not AGES.cues.isdisjoint(cues)
    if not other_script and not has_digit and not is_aged:
        return text
    line = lowered = " ".join(text.lower().split())
    if len(line) > _LONGEST_LINE * (10 if is_time else 1):
        return text
    is_prose = not is_time and (_is_prose(line) or (is_aged and CONDITION.search(line)))
    if is_aged and not is_prose:
        line = moving_parts.DATED_EVENT.sub(rf"\1{MOVED}", line)
    for rule in RULES:
        applies = (rule.in_sentences or not is_prose) and (has_digit or rule is AGES)
        if applies and not rule.cues.isdisjoint(cues):
            line = rule.pattern.sub(MOVED, line)
    if other_script and not is_prose:
        line = moving_parts.OTHER_PARTS.sub(MOVED, line)
    return text if line == lowered else line


def doubtful(text: str) -> tuple[str, str]:
    """A line without what else may move by itself, and what that is, such as "a counter"."""
    if len(text) <= _LONGEST_SOURCE and _DIGIT.search(text):
        cues = _CUES.intersection(_words(text).split())
        other_script = not text.isascii() and OTHER_CUES.search(text)
        line = " ".join(text.lower().split())
        for kind, rule in DOUBTFUL.items():
            if other_script or not rule.cues.isdisjoint(cues):
                rest = rule.pattern.sub(lambda found: FIGURE.sub(MOVED, found[0]), line)
                if rest != line and not CONDITION.search(line):
                    return rest, kind
    return text, ""


def _is_prose(line: str) -> bool:
    if line.endswith(("。", "！", "？", "；")):
        return True
    if line.endswith((".", "!", "?", ";")) and line.count(" ") >= 5:
        return not moving_parts.DATELINE.fullmatch(line)
    return line.count(" ") >= (12 if ". " in line else 20)


def is_count(text: str, name: str) -> bool:
    """Whether `text` is the number of a counter that is named apart from it, as in a table."""
    return bool(_BARE_NUMBER.fullmatch(text) and _COUNTER_NAME.fullmatch(name.lower()))
