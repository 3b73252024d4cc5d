"""Judges a fetched body against the fingerprint of its last usable version."""

import struct
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urljoin

from xxhash import xxh3_64_intdigest, xxh32_intdigest

from scrapy_freshness.detection.document import Document
from scrapy_freshness.detection.selectors import Selectors
from scrapy_freshness.detection.site import Site

Status = Literal["new", "changed", "unchanged", "unavailable", "gone"]
_LAYOUT = struct.Struct("<QQI?")
_TEXT = (
    "//body//text()[not(ancestor::nav|ancestor::script|ancestor::style|ancestor::footer"
    "|ancestor::aside)]"
)


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Status
    fingerprint: bytes
    reason: str
    size: float = 0.0
    regions: tuple[str, ...] = ()
    content: int = 0
    template: int = 0
    login_form: bool = False
    identical: bool = False


class Detector:
    def __init__(self, selectors: Selectors) -> None:
        self._selectors = selectors

    def judge(self, document: Document, previous: bytes | None, site: Site) -> Verdict:
        body = xxh3_64_intdigest(document.body)
        old = _LAYOUT.unpack(previous) if previous else None
        if previous and old and old[0] == body:
            return Verdict("unchanged", previous, "Same bytes.", 0, (), *old[1:], identical=True)
        text = self.text(document)
        content, template, login = xxh3_64_intdigest(text.encode()), 0, False
        if "html" in document.content_type:
            root = document.parsed()
            template = xxh32_intdigest(" ".join(e.tag for e in root.xpath("//body/*")).encode())
            login = bool(root.xpath("//input[@type='password']"))
        status: Status = "new" if not old else "unchanged" if old[1] == content else "changed"
        if not text or (login and old and not old[3]):
            status = "unavailable"
        elif old and content in site.not_found:
            status = "gone"
        packed = _LAYOUT.pack(body, content, template, login)
        size = float(status == "changed")
        return Verdict(status, packed, f"The page is {status}.", size, (), content, template, login)

    def learn_not_found(self, document: Document, site: Site) -> None:
        site.not_found.add(xxh3_64_intdigest(self.text(document).encode()))
        site.dirty = True

    def cards(self, document: Document) -> dict[str, int]:
        if "html" not in document.content_type:
            return {}
        return {
            urljoin(document.url, href): xxh32_intdigest(card.xpath("normalize-space()").encode())
            for card in document.parsed().xpath("//li|//tr")
            for href in card.xpath(".//a/@href")
        }

    def text(self, document: Document) -> str:
        if "html" not in document.content_type:
            return document.decoded()
        return " ".join(" ".join(document.parsed().xpath(_TEXT)).split())
