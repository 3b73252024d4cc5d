"""Where a link or an image points, less tracking, sessions, signatures and cache busters."""

import re
from functools import lru_cache
from html import unescape
from urllib.parse import unquote

from scrapy_freshness.detection.words import word_set

_TRACKING = re.compile(
    r"utm_\w+|[a-z]{1,4}clid|[gw]braid|gad_\w+|mc_[ce]id|_ga|_gl|_hs\w+|igshid|mkt_tok|mtm_\w+"
    r"|(?:pk|at)_(?:campaign|kwd|source|medium|content|vid|custom\d|link\w*)|spm\w*|scm|campaign"
    r"|ref_|ref_?src|referr?er|trk\w*|click_?id|cmpid|icid|xtor|wt[._]\w+|widgetid|srsltid"
    r"|p[df]_rd_\w+|_pos|_sid|_ss|_psq|search_?id|query_?id|request_?id|impression_?id"
    r"|(?:php|j|asp)sess(?:ion)?_?id\w*|oscsid|zenid|cfid|cftoken|\w*[cx]srf\w*|(?:\w*_|_?wp)?nonce"
    r"|form_key|formhash|sesskey|x-amz-[\w-]+|x-goog-[\w-]+|signature|expires|key-pair-id"
    r"|awsaccesskeyid|itok|_|cb|cache_?bust(?:er)?|nocache|rand|random|rnd|uenc"
)
# These can also name the thing linked to, so their values have a say.
_AMBIGUOUS = re.compile(
    r"(?:sid|s|si|auth|sig|hmac|policy|exp|rid)=(?:(?=.*\d)(?=.*[a-z])[\w%=~.-]{16,}|1\d{9})"
    r"|(?:sess(?:ion)?(?:_?id)?|\w*token|qid|tracking_?id)=(?!\d{1,5}$|[a-z]{1,5}$).*"
    r"|(?:pos|position|rank)=\d+|source=[a-z][\w-]*|ref=(?![a-z]{0,3}\d{4,7}$|v?\d+\.\d).*",
    re.IGNORECASE,
)
_SIGNED = re.compile(r"(?:^|&)(?:sig|signature|oh)=[^&]{16}", re.IGNORECASE)
_FILE = re.compile(r"\.(?:pdf|zip|docx?|xlsx?|csv|mp[34]|png|jpe?g|gif|webp|avif)$", re.IGNORECASE)
# Links that carry the way back, or a trap for robots.
_DETOUR = re.compile(r"/(?:log-?in|sign-?in|cdn-cgi/content)\b", re.IGNORECASE)
_MAYBE_CLOCK = frozenset(["t", "ts", "time", "timestamp", "v", "ver", "r", "_t"])
_CLOCK = re.compile(r"[12]\d{9}(?:\d{3})?|0\.\d{6,}")
_IMAGE_VERSIONS = _MAYBE_CLOCK | word_set("version rev hash build cache s sig token se st")
_IMAGE_FILE = re.compile(r"\.(?:png|jpe?g|gif|webp|avif|svg|ico|css|js)$", re.IGNORECASE)
_PATH_SESSION = re.compile(r";(?:jsessionid|sid|phpsessid)=[^/?]*|/\(S\(\w+\)\)|/ref=[^/?]*$", re.I)
_SHARD = re.compile(r"^(?:https?:)?//(?:[a-z-]+\d+|\d+|[a-z]+-[a-z])\.")
_DEPLOYMENT = re.compile(r"/(?:version|v)1\d{9}(?=/)")
_CAPTCHA = re.compile(r"captcha|(?:verify|check|sec|valid\w*)_?code|/verify\.", re.IGNORECASE)
_PROTECTED_EMAIL = re.compile(rb"/email-protection#((?:[0-9a-f]{2})+)")
_PLAIN = re.compile(r"[^?;#(=&\s:]+")


def target(url: str, origin: str = "") -> str:
    """The lasting part of a URL. `origin` is left out, so relative and absolute links are equal."""
    if origin and url.startswith(origin):
        url = url[len(origin) :] or "/"
    if _PLAIN.fullmatch(url):
        return url
    return _lasting(url) if len(url) < 2000 else _lasting.__wrapped__(url)


def image(url: str, origin: str) -> str:
    """Like `target`, whichever of a site's numbered mirrors serves it."""
    if url.startswith("data:"):
        return url if len(url) > 2000 else ""  # small ones are placeholders
    if _CAPTCHA.search(url):
        return ""
    return _DEPLOYMENT.sub("", _SHARD.sub("//", target(url, origin)))


def reveal_emails(data: bytes) -> bytes:
    """Undo Cloudflare's scrambling of addresses, an XOR with a first byte that always differs."""

    def reveal(found: re.Match[bytes]) -> bytes:
        key, *codes = bytes.fromhex(found[1].decode())
        address = unescape("".join([chr(code ^ key) for code in codes]))
        return b"/email/" + address.encode().hex().encode()

    return _PROTECTED_EMAIL.sub(reveal, data) if b"/email-protection#" in data else data


@lru_cache(8192)
def _lasting(url: str) -> str:
    url = url.strip()
    if "/email-protection#" in url:
        url = reveal_emails(url.encode(errors="replace")).decode(errors="replace")
    if url.startswith("mailto:"):
        return unquote(unescape(url))
    url, _, fragment = url.partition("#")
    path, _, query = url.partition("?")
    path = _PATH_SESSION.sub("", path).removeprefix("https:").removeprefix("http:")
    if query and not _DETOUR.search(path) and not (_SIGNED.search(query) and _FILE.search(path)):
        is_image = bool(_IMAGE_FILE.search(path))
        kept = sorted(pair for pair in query.split("&") if not _is_noise(pair, is_image))
        path += "?" + "&".join(kept) if kept else ""
    is_place = path and "=" not in fragment
    is_kept = fragment.startswith(("/", "!", "page=")) or (fragment and is_place)
    return f"{path}#{fragment}" if is_kept else path


def _is_noise(pair: str, is_image: bool) -> bool:
    name, equals, value = pair.partition("=")
    name = name.lower()
    if not equals:
        return is_image or not name or bool(_CLOCK.fullmatch(name))
    return bool(
        _TRACKING.fullmatch(name)
        or (is_image and name in _IMAGE_VERSIONS)
        or _AMBIGUOUS.fullmatch(pair)
        or (name in _MAYBE_CLOCK and _CLOCK.fullmatch(value))
    )
