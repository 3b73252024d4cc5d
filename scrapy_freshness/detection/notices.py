"""Recognises what a server sends with status 200 in place of a page.

A notice is short, and its wording is about the site or the visitor. Whether it really stands in
for the page depends on what was there before.
"""

import re
from typing import NamedTuple
from urllib.parse import unquote

from scrapy_freshness.detection import notice_wording
from scrapy_freshness.detection.content import Content, Zone, digest
from scrapy_freshness.detection.fingerprint import Fingerprint
from scrapy_freshness.detection.html.phrases import PRICE
from scrapy_freshness.detection.notice_wording import HEADLINES, HINTS, SENTENCES, TROUBLE, Kind

_LONGEST = 900
_TITLE_PARTS = re.compile(r" [|·•–—-] |[|_]")
_ANY_HEADLINE = re.compile("|".join(pattern.pattern for pattern in HEADLINES.values()))
_LOGIN_TALK = re.compile(r"(?:log|sign)\w* ?(?:in|on|up)|account|subscri|member|melde|connect|登录")
_VARIABLE = re.compile(r"/[!-~]*|[0-9a-f-]{8,}|\d+")


class Notice(NamedTuple):
    kind: Kind = ""
    is_certain: bool = False  # two signs agree, so it is one even where no page is known


def recognise(content: Content, body: bytes) -> Notice:
    if content.is_error:
        return Notice("an error message")
    size = sum(map(len, content.shown[:_LONGEST])) + len(content.title)
    if size > _LONGEST:
        return Notice()
    lines = content.shown
    text = _simple(" ".join(lines))
    if PRICE.search(text):
        return Notice()
    if size < 300 and notice_wording.CHALLENGE.search(body, 0, 100_000):
        return Notice("a bot check", is_certain=True)
    headline = content.heading or (lines[0] if lines else "")
    headlines = _headlines([content.title, headline])
    found = Notice()
    for kind, pattern in HEADLINES.items():
        if any(map(pattern.fullmatch, headlines)):
            names = content.heading, content.title
            rest = _simple(" ".join([line for line in lines if line not in names]))
            if SENTENCES[kind].search(rest) or HINTS.search(rest):
                return Notice(kind, is_certain=True)
        elif not SENTENCES[kind].search(text):
            continue
        if not found.kind:
            found = Notice(kind)
    return found


def may_head_a_notice(names: list[str]) -> bool:
    """Whether a page with this title and these headings is worth reading on a first visit."""
    return any(map(_ANY_HEADLINE.fullmatch, _headlines(names))) or any(
        SENTENCES["a not-found page"].search(_simple(name)) for name in names
    )


def _headlines(names: list[str]) -> set[str]:
    return {part.strip(" .!?…。！") for part in _TITLE_PARTS.split(_simple("|".join(names)))}


def stand_in(
    content: Content,
    notice: Notice,
    now: Fingerprint,
    old: Fingerprint,
    kept: float,
    had_login: bool,
) -> str:
    """What has taken the place of a known page, of whose content the share `kept` is left."""
    if content.is_empty and old.notice != "blank" and (content.is_blank or old.heading):
        return "a blank page"
    if content.is_error:
        return notice.kind if not old.notice and now.title != old.title else ""
    keeps_name = now.is_named_like(old)
    if content.login_form and not had_login and kept < 0.5 and now.size < 3 * _LONGEST:
        says_more = (
            len(line) > 80 and not _LOGIN_TALK.search(line.lower()) for line in content.shown
        )
        if not (keeps_name and old.heading and any(says_more)):
            return "a login form"
    # Proxies and interpreters replace a whole page, menus and all, with a few words.
    if not notice.kind and now.size < min(old.size / 2, 300) and kept < 0.5 and not keeps_name:
        is_bare = all(block.line < 0 for block in content.blocks(Zone.NOISE))
        text = _simple(" ".join([content.title, *content.shown]))
        return "an error message" if is_bare and TROUBLE.search(text) else ""
    # A page that keeps most of its text, or its name and its length, has only been edited.
    is_edited = kept >= 0.5 or (keeps_name and now.size * 3 > old.size)
    if notice.kind == old.notice or (is_edited and (keeps_name or not notice.is_certain)):
        return ""
    return notice.kind


def signature(content: Content, url: str) -> int:
    """A digest of what a page says, less any echo of its own URL, to know a 404 page again."""
    text = " ".join([block.text for block in content.blocks(Zone.MAIN)])
    name = unquote(url.partition("?")[0].rstrip("/").rpartition("/")[2])
    words = _VARIABLE.sub("", text[:4000]).split()
    return digest(" ".join([word for word in words if word.strip("\"'“”.,") != name])) >> 15


def _simple(text: str) -> str:
    return " ".join(text.lower().replace("’", "'").split())
