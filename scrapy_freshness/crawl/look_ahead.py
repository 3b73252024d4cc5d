"""Downloads a list's page before the spider asks for it, and keeps the answer until it does."""

from contextlib import suppress

import msgspec
from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.http import Response

from scrapy_freshness import urls
from scrapy_freshness.crawl import compat
from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.records import KEY, OWN, Early
from scrapy_freshness.frontier.pauses import Pauses
from scrapy_freshness.lists import positions
from scrapy_freshness.pages.page import Record
from scrapy_freshness.serialization.meta import control_meta, stored_meta


class LookAhead:
    def __init__(self, engine: ExecutionEngine, pauses: Pauses, links: LinkReader) -> None:
        self._engine, self._pauses, self._links = engine, pauses, links
        self._raw: dict[Request, Response | None] = {}

    def request(self, model: Request, marker: str, key: int, page: Record) -> Request | None:
        """The spider's request for the page `key`, made of its request for a sibling.

        None if it cannot be made, or if a plugin would leave its results in the sibling's objects.
        """
        text, meta = f"{model.url}\n{model.body.decode('latin-1')}", stored_meta(model.meta)
        try:
            msgspec.msgpack.encode(control_meta(meta))
        except (TypeError, OverflowError, RecursionError):
            return None
        texts = [*positions.with_marker(text, marker, page.marker), f"{page.url}\n"]
        for url, _, body in (each.partition("\n") for each in texts if KEY not in meta):
            with suppress(ValueError):
                request = model.replace(url=url, body=body.encode("latin-1"), meta=meta)
                if self._links.key(request) == key:
                    return request
        return None

    def may_send(self, request: Request) -> bool:
        return not (compat.is_closing(self._engine) or self._pauses.left(urls.host(request.url)))

    async def download(self, request: Request) -> tuple[Early, Response] | None:
        """Returns the answer to keep, and the response as a callback would get it. Else None."""
        variant, self._raw[request] = self._links.codec.variant(request), None
        request.meta.update({OWN: True, "dont_redirect": True, "dont_retry": True})
        before = set(request.meta)
        try:
            response = await compat.download_unheard(self._engine, request)
        except Exception:  # the spider's own request will meet it, and report it
            return None
        finally:
            raw = self._raw.pop(request)
        if not (raw and isinstance(response, Response) and response.status in (200, 404, 410)):
            return None
        added = {key: value for key, value in request.meta.items() if key not in before}
        return Early(raw, added, variant), response

    def note_response(self, request: Request, response: Response) -> None:
        """Call before any other middleware sees a response."""
        if request in self._raw:
            self._raw[request] = response.replace(flags=list(response.flags))
