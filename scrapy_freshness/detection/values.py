"""Tells a machine's values by their shape, and parts a URL's target from the values it carries."""

import re
from functools import lru_cache
from html import unescape
from typing import NamedTuple
from urllib.parse import unquote

from scrapy_freshness.detection.content import Zone

_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\S*|1\d{9}(?:\d{3})?(?:\.\d+)?|0\.\d{6,}")
_UNBROKEN = re.compile(r"[A-Za-z0-9_+/=%.~:|*,$-]{16,}")
_RANDOM = re.compile(r"[0-9a-fA-F]{16}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}|[A-Za-z0-9]{40}")
_SWITCH = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")
_EXPIRY = re.compile(r"\d{4}-?\d\d-?\d\dT\d\d.*|1\d{9}\d*|[0-9A-F]{8}")
_CODE = re.compile(r"(?=.*(?:\d[A-Za-z]+\d|\d{5}|[A-Za-z]\d+[A-Za-z]))[\w:-]{6,}")

# Their values have any shape, so only their names tell.
_TRACKING = re.compile(
    r"(?:utm_\w+|[a-z]{1,4}clid|gad_\w+|mc_[ce]id|_\w*|(?:mtm|pk|at)_(?!id)\w+|spm\w*|campaign|trk\w*"
    r"|ref_\w*|referr?er|cmpid|icid|xtor|wt[._]\w+|widgetid|p[df]_rd_\w+|x-(?:amz|goog)-[\w-]+|itok"
    r"|(?:click|search|query|request|impression|visitor|anonymous|device|correlation)[_-]?id|cb"
    r"|\w+sess(?:ion)?_?id\w*|\w*[cx]srf\w*|(?:\w*_|wp)?nonce|form_?(?:key|hash)|expires|signature"
    r"|cache_?bust(?:er)?|nocache|rand|random|rnd)=.*|(?:s|sid|si|auth|sig|hmac)=.{16,}"
    r"|(?:sess(?:ion)?(?:_?id)?|\w*token|qid|tracking_?id)=(?!\d{1,5}$|[a-z]{1,5}$).*"
    r"|(?:pos|position|rank)=\d+|source=[a-z][\w-]*|ref=(?![a-z]{0,3}\d{4,7}$|v?\d+\.\d).*"
    r"|(?:(?:t|ts|time|timestamp|v|ver|r|exp)=)?(?:1\d{9}(?:\d{3})?|0\.\d{6,})",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(
    r"(?:[ug]?u?id|v|list|\w*(?:doc|file|item|product|article|video|asset|attach|form|map)\w*)=",
    re.I,
)
_VERSION = re.compile(r"(?:v|ver|version|t|rev|hash|build|cache|s)=|[^=]*$")
_NESTED = re.compile(r"[^=]*=(?:https?(?::|%3A)|/|%2F)", re.IGNORECASE)
_IMAGE = re.compile(r"\.(?:png|jpe?g|gif|webp|avif|svg|ico)$", re.IGNORECASE)
_DOCUMENT = re.compile(  # a file, a slug, or another site's front page
    r"\.(?:pdf|zip|docx?|xlsx?|csv|mp[34])$|/\w+(?:-\w+){2,}(?:/|\.html?)?$|^//[^/]+/?$"
)
# These lead to a tool, and carry the way back or the state of the session.
_TOOL = re.compile(r"/(?:log-?in|sign-?(?:in|up)|cdn-cgi/content|sharer?|intent)(?:[/.]|$)", re.I)
_EDITOR = re.compile(r"^[^?]*/(?:wp-admin|admin|editor|edit)[/.]\w|[?&](?:ve)?action=edit")
_PATH_NOISE = re.compile(
    r"^https?:|;(?:jsessionid|sid|phpsessid)=[^/?]*|/\(S\(\w+\)\)|/ref=[^/?]*$"
    r"|/(?:version|v)1\d{9}(?=/)",
    re.IGNORECASE,
)
_MIRROR = re.compile(r"^//(?:[a-z-]+\d+|\d+|[a-z]+-[a-z])\.")
_CAPTCHA = re.compile(r"captcha|(?:verify|check|sec|valid\w*)_?code|/verify\.", re.IGNORECASE)
_PROTECTED_EMAIL = re.compile(rb"/email-protection#((?:[0-9a-f]{2})+)")
_LONGEST_URL = 4000
_PLAIN = re.compile(r"[^?;#(=&\s:\d]+")


class LinkTarget(NamedTuple):
    lasting: str  # what says which document it is
    values: tuple[tuple[str, Zone, str], ...] = ()  # the rest, each with a name and a zone


def is_token(text: str) -> bool:
    """Whether a text is a long, unbroken string that spells no words."""
    if not _UNBROKEN.fullmatch(text):
        return False
    return bool(_RANDOM.search(text)) or len(_SWITCH.findall(text)) >= max(4, len(text) // 6)


def is_code(text: str) -> bool:
    """Whether a text may be generated, though it is too short to be sure."""
    return len(text) < 100 and bool(_CODE.fullmatch(text))


def is_time(text: str) -> bool:
    """Whether a text is a time to the second, as programs write it."""
    return bool(_TIME.fullmatch(text))


def target(url: str, origin: str = "") -> LinkTarget:
    """`origin` is left out, so that relative and absolute links are equal."""
    if origin and url.startswith(origin):
        url = url[len(origin) :] or "/"
    return LinkTarget(url) if len(url) > _LONGEST_URL or _PLAIN.fullmatch(url) else _target(url)


def image(url: str, origin: str) -> LinkTarget:
    """Like `target`, whichever of a site's numbered mirrors serves it."""
    if url.startswith(("data:", "blob:")) or _CAPTCHA.search(url):
        return LinkTarget(url if len(url) > 2000 else "")  # small ones are placeholders
    lasting, values = target(url, origin)
    return LinkTarget(_MIRROR.sub("//", lasting), values)


def reveal_emails(data: bytes) -> bytes:
    """Undo Cloudflare's scrambling of addresses, an XOR with a first byte that always differs."""

    def reveal(found: re.Match[bytes]) -> bytes:
        key, *codes = bytes.fromhex(found[1].decode())
        return b"/email/" + unescape("".join([chr(code ^ key) for code in codes])).encode()

    return _PROTECTED_EMAIL.sub(reveal, data) if b"/email-protection#" in data else data


@lru_cache(4096)
def _target(url: str) -> LinkTarget:
    url = url.strip()
    if url.startswith(("mailto:", "tel:")):
        return LinkTarget(unquote(unescape(url)))
    if url.startswith("javascript:") and "/" not in url:
        return LinkTarget("", (("scripts in links", Zone.TOKEN, url),))
    if _EDITOR.search(url):
        return LinkTarget("", (("links for editors", Zone.NOISE, url),))
    url, _, fragment = url.partition("#")
    path, _, query = url.partition("?")
    path = _PATH_NOISE.sub("", path)
    segments, values = path.split("/"), []
    for index, segment in enumerate(segments):
        # A file's name is its identity, however it is spelled.
        if len(segment) >= 16 and "." not in segment[-5:] and is_token(unquote(segment)):
            values.append(("token in a path", Zone.VALUE, segment))
            segments[index] = "*"
    lasting = "/".join(segments)
    if kept := _parameters(path, query.split("&"), values):
        lasting += "?" + "&".join(sorted(kept))
    if path and (is_code(fragment) or is_token(fragment)):
        values.append(("codes in fragments", Zone.TOKEN, fragment))
    elif fragment.startswith(("/", "!", "page=")) or (fragment and path and "=" not in fragment):
        lasting += f"#{fragment}"
    return LinkTarget(lasting, tuple(values))


def _parameters(path: str, pairs: list[str], values: list[tuple[str, Zone, str]]) -> list[str]:
    """The parameters that say which document is meant. The others are added to `values`."""
    is_image, is_tool = _IMAGE.search(path), _TOOL.search(path)
    # Where something else names the document, a token beside it can only sign or track the link.
    is_named = is_image or _DOCUMENT.search(path) or any("=http" in pair for pair in pairs)
    is_signed = is_named and any(is_token(pair.partition("=")[2]) for pair in pairs)
    kept = []
    for pair in filter(None, pairs):
        name, _, value = pair.rpartition("=") if "=" not in pair else pair.partition("=")
        if is_tool or _TRACKING.fullmatch(pair) or (is_image and _VERSION.match(pair)):
            values.append(("tracking in links", Zone.NOISE, pair))
        elif _NESTED.match(pair):
            inner = target(unquote(value))
            kept.append(f"{name}={inner.lasting}")
            values += inner.values
        elif _IDENTIFIER.match(pair):
            kept.append(pair)
        elif is_token(value) or (is_signed and _EXPIRY.fullmatch(value)):
            kind, zone = ("signature", Zone.NOISE) if is_named else ("token", Zone.TOKEN)
            values.append((f"{kind} {name[:20]} in links", zone, value))
        elif is_code(value) and (is_named or not value.isdigit()):
            kind, zone = ("token", Zone.TOKEN) if is_named else ("code", Zone.VALUE)
            values.append((f"{kind} {name[:20]} in links", zone, value))
        else:
            kept.append(pair)
    return kept
