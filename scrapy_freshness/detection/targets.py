"""Where a link or an image points, less tracking, sessions, signatures and cache busters."""

import re
from functools import lru_cache
from html import unescape

_TRACKING = re.compile(
    r"utm_\w+|[a-z]{1,4}clid|[gw]braid|mc_[ce]id|_ga|_gl|_hs\w+|igshid|mkt_tok|pk_\w+|mtm_\w+|spm|scm"
    r"|ref_?|ref_?src|referr?er|trk\w*|tracking_?id|click_?id|cmpid|icid|xtor|at_\w+|wt[._]\w+"
    r"|srsltid|p[df]_rd_\w+|qid|_pos|_sid|_ss|_psq|search_?id|query_?id|request_?id|impression_?id"
    r"|(?:php|j|asp)?sess(?:ion)?_?id\w*|session|oscsid|zenid|cfid|cftoken|\w*[cx]srf\w*|\w*nonce"
    r"|form_key|formhash|\w*token|position|rank|sesskey|x-amz-[\w-]+|x-goog-[\w-]+|signature|expires|key-pair-id"
    r"|awsaccesskeyid|itok|_|cb|cache_?bust(?:er)?|nocache|rand|random|rnd|uenc"
)
# These can also name the thing linked to, so their value must look like a token or a time.
_MAYBE_SESSION = frozenset(["sid", "s", "auth", "sig", "hmac", "policy", "exp", "rid"])
_TOKEN = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w%=~.-]{16,}|1\d{9}")
_MAYBE_CLOCK = frozenset(["t", "ts", "time", "timestamp", "v", "ver", "r", "_t"])
_CLOCK = re.compile(r"[12]\d{9}(?:\d{3})?|0\.\d{6,}")
_IMAGE_VERSIONS = _MAYBE_CLOCK | {
    "version",
    "rev",
    "hash",
    "build",
    "s",
    "sig",
    "token",
    "se",
    "st",
}
_IMAGE_FILE = re.compile(r"\.(?:png|jpe?g|gif|webp|avif|svg|ico|css|js)$", re.IGNORECASE)
_PATH_SESSION = re.compile(r";(?:jsessionid|sid|phpsessid)=[^/?]*|/\(S\(\w+\)\)|/ref=[^/?]*$", re.I)
_SHARD = re.compile(r"^(?:https?:)?//(?:[a-z-]+\d+|\d+)\.")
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
    return "" if "captcha" in url else _SHARD.sub("//", target(url, origin))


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
        return unescape(url)
    url, _, fragment = url.partition("#")
    path, _, query = url.partition("?")
    path = _PATH_SESSION.sub("", path).removeprefix("https:").removeprefix("http:")
    if query:
        is_image = bool(_IMAGE_FILE.search(path))
        kept = sorted(pair for pair in query.split("&") if not _is_noise(pair, is_image))
        path += "?" + "&".join(kept) if kept else ""
    is_route = fragment.startswith(("/", "!"))
    return f"{path}#{fragment}" if fragment and (path or is_route) and "=" not in fragment else path


def _is_noise(pair: str, is_image: bool) -> bool:
    name, equals, value = pair.partition("=")
    name = name.lower()
    if not equals:
        return is_image or not name or bool(_CLOCK.fullmatch(name))
    return bool(
        _TRACKING.fullmatch(name)
        or (is_image and name in _IMAGE_VERSIONS)
        or (name in _MAYBE_SESSION and _TOKEN.fullmatch(value))
        or (name in _MAYBE_CLOCK and _CLOCK.fullmatch(value))
    )
