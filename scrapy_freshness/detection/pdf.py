"""A PDF by its pages' text, images, links and form values, not by its dates and ids."""

from collections.abc import Iterator
from io import BytesIO
from time import thread_time
from typing import Any

from pypdf import PageObject, PdfReader
from xxhash import xxh3_64_hexdigest

from scrapy_freshness.detection.content import Block, Content, Region, Zone, digest
from scrapy_freshness.detection.document import UnreadableError

MAX_PAGES = 2000
# Extracting text takes seconds for each megabyte of drawing instructions, and blocks the crawl.
# Once this many bytes have been run, pages are compared by the instructions themselves.
_TEXT_BUDGET = 200_000
_SECONDS = 3  # of CPU, for the work that no count foresees, such as a font's tables


class _OverBudget(BaseException):
    """Stops pypdf, which swallows any `Exception` that is raised inside a form."""


def read_pdf(body: bytes) -> Content:
    try:
        blocks = list(_PdfPages(PdfReader(BytesIO(body))))
    except UnreadableError:
        raise
    except Exception:  # on a damaged file, pypdf raises errors of every type
        raise UnreadableError("it is a damaged or encrypted PDF") from None
    shown = [block.text for block in blocks]
    return Content([Region("pages", Zone.MAIN, "", blocks).seal()], shown=shown)


class _PdfPages:
    """One block for each page of a PDF, read within a budget of bytes and of CPU time."""

    def __init__(self, reader: PdfReader) -> None:
        self._reader, self._budget, self._deadline = reader, _TEXT_BUDGET, thread_time() + _SECONDS

    def __iter__(self) -> Iterator[Block]:
        if not 0 < len(self._reader.pages) <= MAX_PAGES:
            raise UnreadableError(f"it has no pages, or more than {MAX_PAGES}")
        if self._reader.attachments or self._reader.xfa:
            raise UnreadableError("its content is attached to it")
        for number, page in enumerate(self._reader.pages, 1):
            contents = page.get_contents()
            drawing = contents.get_data() if contents is not None else b""
            objects = list(self._objects(page, set()))
            text = self._text(page, len(drawing), max([0, *(size for size, _ in objects)]))
            self._check_time()
            parts = [text or xxh3_64_hexdigest(drawing), *_annotations(page)]
            parts += sorted(value for size, value in objects if not size or not text)
            yield Block(text, digest("\0".join(parts)), f"page {number}")

    def _text(self, page: PageObject, size: int, largest_form: int) -> str:
        def charge(operator: bytes, *_: object) -> None:
            if operator == b"Do":  # a form is run again each time that it is drawn
                self._budget -= largest_form
                if self._budget < 0 or thread_time() > self._deadline:
                    raise _OverBudget

        self._budget -= size
        try:
            text = page.extract_text(visitor_operand_before=charge) if self._budget > 0 else ""
        except _OverBudget:
            return ""
        return " ".join(text.split())

    def _objects(self, holder: Any, seen: set[int]) -> Iterator[tuple[int, str]]:
        """The digests of a page's images and nested drawings ("forms"), with each form's size."""
        if "/Resources" not in holder or "/XObject" not in holder["/Resources"]:
            return
        for reference in holder["/Resources"]["/XObject"].values():
            stream = reference.get_object()
            if id(stream) in seen:
                continue
            seen.add(id(stream))
            self._check_time()
            if stream.get("/Subtype") == "/Form":
                yield len(stream.get_data()), xxh3_64_hexdigest(stream.get_data())
                yield from self._objects(stream, seen)
            else:
                yield 0, xxh3_64_hexdigest(stream._data)  # decoding it is slow and adds nothing

    def _check_time(self) -> None:
        if thread_time() > self._deadline:
            raise UnreadableError("it takes too long to read")


def _annotations(page: PageObject) -> Iterator[str]:
    for reference in page.annotations or ():
        note = reference.get_object()
        action, parent = (note.get(key, note).get_object() for key in ("/A", "/Parent"))
        for holder, key in (note, "/Contents"), (note, "/V"), (parent, "/V"), (action, "/URI"):
            if key in holder and isinstance(holder[key], str | bytes):
                yield str(holder[key])
