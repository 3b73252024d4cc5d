"""A stand-in for Zyte API on loopback, which answers from the pages of a test's site."""

import json
from base64 import b64encode
from datetime import UTC, datetime

from parsel import Selector

from tests.website import Answer, Hit, Site

KEY = "0123456789abcdef0123456789abcdef"


class ZyteApi:
    """The site sees its requests with the header `via: zyte`."""

    def __init__(self, site):
        self.calls = []  # the parameters of each
        self.cookie = None  # a function that gives the name and value of a cookie for each answer
        self._site, self._server = site, Site()
        self._server.pages["/extract"] = self._extract

    @property
    def settings(self):
        return {"ZYTE_API_URL": self._server.url("/"), "ZYTE_API_KEY": KEY}

    def close(self):
        self._server.close()

    def _extract(self, hit):
        self.calls.append(asked := json.loads(hit.body))
        sent = {h["name"].lower(): h["value"] for h in asked.get("customHttpRequestHeaders", ())}
        path = asked["url"].removeprefix(self._site.url(""))
        page = self._site.answer(Hit("GET", path, sent | {"via": "zyte"}, b""))
        headers = {"Content-Type": "text/html; charset=utf-8", **page.headers}
        cookies = []
        if self.cookie:
            name, value = self.cookie()
            headers["Set-Cookie"] = f"{name}={value}; Path=/; HttpOnly"
            cookies = [{"name": name, "value": value, "domain": "127.0.0.1", "path": "/"}]
        outputs = {
            "browserHtml": page.body,
            "httpResponseBody": b64encode(page.body.encode()).decode(),
            "httpResponseHeaders": [{"name": n, "value": v} for n, v in headers.items()],
            "responseCookies": cookies,
            "product": _product(asked["url"], Selector(page.body)),
        }
        answer = {"url": asked["url"], "statusCode": page.status}
        answer |= {name: output for name, output in outputs.items() if asked.get(name)}
        if asked.get("experimental", {}).get("responseCookies"):
            answer["experimental"] = {"responseCookies": cookies}
        return Answer(json.dumps(answer), headers={"Content-Type": "application/json"})


def _product(url, page):
    return {
        "url": url,
        "name": page.css("h1::text").get(),
        "price": page.css(".price::text").get(),
        "metadata": {"probability": 0.99, "dateDownloaded": datetime.now(UTC).isoformat()},
    }
