"""URLs that work only until a time that they name, such as those of S3, CloudFront and Azure."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import unquote

from scrapy_freshness.serialization.tree import Tree, map_leaves

_END = r"exp|expires?|expiry|expiration|valid_?to|until|deadline|e|se|oe"
_PROOF = r"sig|sign|signature|token|hmac|hash|md5|st|oh|hdnts|hdnea|policy"
_PREFIX = r"(?:x-[a-z]+-|__?)?"
MAY_HOLD_ONE = re.compile(rf"[?&;=]{_PREFIX}(?:{_END})=".encode(), re.IGNORECASE)
"""Quickly tells the packed values that need no closer look."""

_URL = re.compile(r"(?P<address>[^\s\"'<>?]*\?)(?P<query>[^\s\"'<>#]+)")
_ENDS = re.compile(rf"(?:^|[&;=~]){_PREFIX}({_END})=([^&~]+)", re.IGNORECASE)
_BEGINS = re.compile(r"(?:^|[&;])x-[a-z]+-date=([^&]+)", re.IGNORECASE)
_PROOFS = re.compile(rf"(?:^|[&;]){_PREFIX}(?:{_PROOF})_*=[^&]{{8}}", re.IGNORECASE)
_OF_THE_SIGNATURE = re.compile(
    rf"(?:amp;)?(?:{_PREFIX}(?:{_END}|{_PROOF})_*|x-[\w-]+|_nc_\w+|sk(?:[ot]id|[tesv])|[\w-]*key[\w-]*id)=",
    re.IGNORECASE,
)


def unsigned(tree: Tree, expiries: list[float]) -> Tree:
    """The tree without the signatures of its URLs. When each expires is added to `expiries`."""

    def strip(url: re.Match[str]) -> str:
        query = url["query"]
        if not (_PROOFS.search(query) and (expiry := _expiry(query))):
            return url[0]
        expiries.append(expiry)
        lasting = (each for each in query.split("&") if not _OF_THE_SIGNATURE.match(each))
        return url["address"] + "&".join(lasting)

    def strip_all(value: Tree) -> Tree:
        if isinstance(value, str) and "?" in value:
            return " ".join(_URL.sub(strip, w) if "?" in w else w for w in value.split(" "))
        return value

    return map_leaves(tree, strip_all)


def _expiry(query: str) -> float | None:
    """The Unix time at which a query says that it ends."""
    for name, text in _ENDS.findall(query):
        with suppress(ValueError, OverflowError):
            if begins := _BEGINS.search(query):
                return _time(begins[1]) + int(text)
            moment = int(text, 16) if name == "oe" else _time(text)
            if 1e9 < moment < math.inf:
                return moment
    return None


def _time(text: str) -> float:
    if text.isdigit():
        return int(text) / (1000 if len(text) == 13 else 1)
    moment = datetime.fromisoformat(unquote(text))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
