"""A response as the detector and the readers of rows take it."""

from scrapy.http import HtmlResponse, Response, TextResponse

from scrapy_freshness.detection import Document


def document_of(response: Response) -> Document:
    """It shares the response's text and tree with the spider."""
    if 300 <= response.status < 400:
        # The spider handles redirects itself, so where this one leads is the page's content.
        text = b"Redirect %d to %b" % (response.status, response.headers.get(b"Location") or b"")
        return Document(response.url, text, "text/plain")
    return Document(
        response.url,
        response.body,
        (response.headers.get(b"Content-Type") or b"").decode("latin-1"),
        text=(lambda: response.text) if isinstance(response, TextResponse) else None,
        tree=(lambda: response.selector.root) if isinstance(response, HtmlResponse) else None,
    )
