"""A PDF by its pages' text, images, links and form values, not by its dates and ids."""

from collections.abc import Iterator
from io import BytesIO
from typing import Any

from pypdf import PageObject, PdfReader
from xxhash import xxh3_64_hexdigest

from scrapy_freshness.detection.content import Block, Content, Region, Zone, digest
from scrapy_freshness.detection.document import UnreadableError

MAX_PAGES = 2000
# Extracting text takes seconds for each megabyte of drawing instructions, and blocks the crawl.
# Past this many bytes, pages are compared by the instructions themselves.
_TEXT_BUDGET = 200_000


def read_pdf(body: bytes) -> Content:
    try:
        blocks = list(_pages(PdfReader(BytesIO(body))))
    except UnreadableError:
        raise
    except Exception:  # on a damaged file, pypdf raises errors of every type
        raise UnreadableError("it is a damaged or encrypted PDF") from None
    return Content([Region("pages", Zone.MAIN, "", blocks).seal()])


def _pages(reader: PdfReader) -> Iterator[Block]:
    if not 0 < len(reader.pages) <= MAX_PAGES:
        raise UnreadableError(f"it has no pages, or more than {MAX_PAGES}")
    if reader.attachments or reader.xfa:
        raise UnreadableError("its content is attached to it")
    budget = _TEXT_BUDGET
    for number, page in enumerate(reader.pages, 1):
        contents = page.get_contents()
        drawing = contents.get_data() if contents is not None else b""
        objects = list(_objects(page, set()))
        budget -= len(drawing) + sum(len(data) for is_form, data in objects if is_form)
        text = " ".join(page.extract_text().split()) if budget > 0 else ""
        parts = [text or xxh3_64_hexdigest(drawing), *_annotations(page)]
        parts += sorted(
            xxh3_64_hexdigest(data) for is_form, data in objects if not is_form or not text
        )
        yield Block(text, digest("\0".join(parts)), f"page {number}")


def _objects(holder: Any, seen: set[int]) -> Iterator[tuple[bool, bytes]]:
    """The images and the nested drawings ("forms") of a page."""
    if "/Resources" not in holder or "/XObject" not in holder["/Resources"]:
        return
    for reference in holder["/Resources"]["/XObject"].values():
        stream = reference.get_object()
        if id(stream) in seen:
            continue
        seen.add(id(stream))
        if stream.get("/Subtype") == "/Form":
            yield True, stream.get_data()
            yield from _objects(stream, seen)
        else:
            yield False, stream._data  # as stored: decoding an image is slow and adds nothing


def _annotations(page: PageObject) -> Iterator[str]:
    for reference in page.annotations or ():
        note = reference.get_object()
        action, parent = (note.get(key, note).get_object() for key in ("/A", "/Parent"))
        for holder, key in (note, "/Contents"), (note, "/V"), (parent, "/V"), (action, "/URI"):
            if key in holder and isinstance(holder[key], str | bytes):
                yield str(holder[key])
