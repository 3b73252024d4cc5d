"""Learns which of a spider's POST requests are queries, and so are pages like any other."""

import re
import zlib
from collections.abc import Sequence
from urllib.parse import unquote_to_bytes

import msgspec
from scrapy import Request
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from scrapy_freshness.serialization.sent import logs_in, sent_cookies
from scrapy_freshness.stores import values
from scrapy_freshness.stores.protocol import Store

_TABLE = "queries"
_MUTATION = re.compile(rb"(?<![^\W_])mutation\b|\\nmutation\b")
_NUMBER = re.compile(r"\d+")
_FEWEST, _MOST_ANSWERS, _MOST_OUTPUTS, _MOST_ENDPOINTS = 3, 16, 16, 1000


class _Result(msgspec.Struct, array_like=True):
    body: int
    outputs: list[int]  # digests of the first few
    is_repeated: bool = False  # a later run has got some of those for the same request


class _Endpoint(msgspec.Struct):
    """What has come of the POSTs to one path for one callback."""

    answers: dict[int, _Result] = {}  # by a digest of the request

    @property
    def is_query(self) -> bool:
        """An order or a vote gets the same answer as its siblings, or a new one each time."""
        repeated = [answer.body for answer in self.answers.values() if answer.is_repeated]
        return len(set(repeated)) >= max(_FEWEST, len(self.answers) / 2)


class PostQueries:
    """What a run learns counts from the next `load`, so that no request changes sides midway."""

    def __init__(self, store: Store) -> None:
        self._store, self._proven = store, frozenset[str]()
        self._earlier: dict[str, _Endpoint] = {}
        self._learned: dict[str, _Endpoint] = {}

    def load(self) -> None:
        """Store what has been learned, and take in what all workers have. It blocks."""
        learned, self._learned = self._learned, {}
        if learned:
            self._store.put(_TABLE, {name: values.encode(each) for name, each in learned.items()})
        self._earlier = dict(values.load_all(self._store, _TABLE, _Endpoint))
        self._proven = frozenset(name for name, each in self._earlier.items() if each.is_query)

    def is_query(self, request: Request, callback_name: str) -> bool:
        return _name(request, callback_name) in self._proven and _may_be_query(request)

    def note(
        self,
        request: Request,
        callback_name: str,
        key: int,
        response: Response,
        outputs: Sequence[int],
    ) -> None:
        """Take in a downloaded response to the POST `key`, with digests of its items and links."""
        name, cookies = _name(request, callback_name), response.headers.getlist(b"Set-Cookie")
        new_cookies = {each.partition(b";")[0].strip() for each in cookies}
        new_cookies.difference_update(sent_cookies(request))
        is_fit = outputs and response.status == 200 and not new_cookies and _may_be_query(request)
        known = self._earlier.keys() | self._learned.keys()
        if name in self._proven or not (is_fit and (name in known or len(known) < _MOST_ENDPOINTS)):
            return
        answers = self._learned.setdefault(name, _Endpoint()).answers
        earlier = self._earlier.get(name, _Endpoint()).answers.get(key)
        is_repeated = bool(earlier and not set(earlier.outputs).isdisjoint(outputs))
        answers[key] = _Result(
            zlib.crc32(response.body), sorted(outputs)[:_MOST_OUTPUTS], is_repeated
        )
        if len(answers) > _MOST_ANSWERS:  # each run keeps the same ones, whatever their order
            del answers[max(answers)]


def _name(request: Request, callback_name: str) -> str:
    url = urlparse_cached(request)
    return str(zlib.crc32(ascii((callback_name, url.netloc, _NUMBER.sub("", url.path))).encode()))


def _may_be_query(request: Request) -> bool:
    is_mutation = _MUTATION.search(unquote_to_bytes(request.body))
    return request.method == "POST" and not (is_mutation or logs_in(request))
