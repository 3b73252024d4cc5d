"""Recognises what a server sends with status 200 in place of a page.

A notice is short, and its wording is about the site or the visitor. Whether it really stands in
for the page is for the detector to say, which knows what was there before.
"""

import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

from scrapy_freshness.detection.content import Content, Zone, digest
from scrapy_freshness.detection.words import lower_case

Kind = Literal[
    "", "an error message", "a bot check", "an outage notice", "a not-found page", "a login form"
]

LONGEST_NOTICE = 900
_SITE = r"(?:site|website|service|server|shop|store|page|system|portal|platform)"

# A whole title or heading, or its part before or after the site's name.
_HEADLINES: dict[Kind, re.Pattern[str]] = {
    "a bot check": lower_case(
        r"just a moment|one moment,? please|one more step|attention required|access denied",
        r"(?:security|browser|bot|robot|human) (?:check|verification)"
        r"|are you (?:a )?(?:robot|human)",
        r"pardon our interruption|request (?:rejected|blocked)|too many requests|captcha"
        r"|403 forbidden",
        r"nur einen moment|einen moment bitte|sicherheits(?:über)?prüfung|zugriff verweigert",
        r"un instant|vérification de sécurité|accès refusé|(?:安全|人机|访问)验证|请稍候|访问受限",
    ),
    "an outage notice": lower_case(
        rf"(?:{_SITE} )?(?:is )?(?:under |down for |scheduled )?maintenance(?: mode| in progress)?",
        r"(?:50\d )?(?:service (?:temporarily )?unavailable|internal server error|bad gateway)",
        r"we(?:'ll| will) be (?:right )?back(?: soon| shortly)?|be right back|database error",
        r"(?:oops\W+)?something went wrong|an error (?:has )?occurred"
        r"|(?:server |application )?error",
        r"wartung(?:sarbeiten|smodus)?|(?:site )?en maintenance|maintenance en cours|erreur|fehler",
        r"(?:en )?mantenimiento|(?:系统|网站|站点)?(?:维护|升级)中?|系统繁忙|メンテナンス中",
    ),
    "a not-found page": lower_case(
        r"(?:(?:error|fehler|erreur) )?(?:404|410)(?: error)?(?:\W+(?:page |file )?not found)?",
        r"(?:(?:oops|sorry)\W+)?(?:(?:page|product|article|item|job|listing|post|file) )?not found",
        r"(?:404\W+)?(?:(?:seite|artikel|produkt) )?nicht gefunden",
        r"(?:404\W+)?(?:page|produit|article) (?:introuvable|non trouvée?)|página no encontrada",
        r"(?:404\W*)?(?:页面|网页|文章|商品)(?:不存在|未找到|找不到了?)|找不到(?:页面|网页)",
    ),
    "a login form": lower_case(
        r"(?:please )?(?:log|sign)[ -]?(?:in|on)(?: to .{1,30}| required)?|session expired",
        r"anmeld(?:en|ung)|einloggen|connexion|se connecter|iniciar sesión|(?:用户|请)?登录",
    ),
}
_SENTENCES: dict[Kind, re.Pattern[str]] = {
    "a bot check": lower_case(
        r"(?:verify|verifying|confirm|prove|checking|make sure) (?:that )?you(?: are|'re) "
        r"(?:not )?(?:an? )?(?:real )?(?:human|person|robot|bot)",
        r"checking (?:your browser|if the site connection)|unusual (?:traffic|activity) from",
        r"enable (?:javascript|js) and (?:cookies|disable)|complete the (?:security check|captcha)",
        r"you have been blocked|incapsula incident|requested url was rejected|press (?:&|and) hold",
        r"rate limit exceeded|too many requests|you don't have permission to access",
        r"dass sie (?:ein mensch|kein (?:ro)?bot)|browser wird (?:über|ge)prüft",
        r"que vous (?:êtes (?:bien )?(?:un )?humain|n'êtes pas un robot)",
        r"请完成.{0,6}验证|(?:访问|请求|操作)(?:过于|太)频繁|[拖滑]动.{0,4}滑块|是否是真人"
        r"|异常(?:流量|访问)",
    ),
    "an outage notice": lower_case(
        rf"(?:{_SITE} is|we are|we're) (?:currently |temporarily |briefly )*(?:down|offline"
        r"|unavailable"
        r"|(?:under|undergoing|performing|doing|closed for) (?:\w+ ){0,2}maintenance)",
        r"unavailable for scheduled maintenance|service (?:temporarily )?unavailable",
        r"error establishing a database|experiencing technical (?:difficulties|problems)",
        r"try again (?:later|in a few|shortly)|we(?:'ll| will) be (?:right )?back",
        r"(?:seite|website|shop|dienst) .{0,30}(?:nicht (?:erreichbar|verfügbar)|gewartet)",
        r"versuchen sie es .{0,25}(?:erneut|noch einmal|wieder)|führen .{0,20}wartungsarbeiten",
        r"(?:site|service|boutique) .{0,30}(?:en maintenance|indisponible)"
        r"|réessayer (?:plus tard|ult)",
        r"(?:系统|网站|服务器)(?:正在)?(?:升级|维护|繁忙)|请稍[后候]再?(?:试|访问|重试)",
    ),
    "a not-found page": lower_case(
        r"page (?:that )?(?:you(?:'re| are| were)? (?:looking for|requested) )?(?:was |is )?"
        r"(?:(?:could not|couldn't|cannot|can't|not) (?:be )?found|(?:does not|doesn't) exist"
        r"|no longer exists)",
        r"(?:couldn't|could not|can't|cannot) find (?:that|the|this) page",
        r"seite .{0,30}(?:nicht gefunden|existiert (?:leider )?nicht)",
        r"page .{0,30}(?:introuvable|n'existe (?:pas|plus))|页面.{0,4}(?:不存在|已被?删除|未找到)",
    ),
}
# The scripts of the common bot walls. Ordinary pages load them too, so only a bare page counts.
_CHALLENGE = re.compile(
    rb"_cf_chl_opt|captcha-delivery\.com|px-captcha|_Incapsula_Resource\?(?!SWJIYLWA)|gokuProps"
    rb"|anubis_challenge|/_sec/cp_challenge|sucuri_cloudproxy_js|ddos-guard/js-challenge"
)
_TITLE_PARTS = re.compile(r" [|·•–—-] |[|_]|: ")
_VARIABLE = re.compile(r"/[!-~]*|[0-9a-f-]{8,}|\d+")


class Notice(NamedTuple):
    kind: Kind = ""
    is_certain: bool = False  # two signs agree, so it is one even where no page is known


def recognise(content: Content, body: bytes, size: int) -> Notice:
    if content.is_error:
        return Notice("an error message")
    if size > LONGEST_NOTICE:
        return Notice()
    lines = [
        block.text
        for region in content.regions
        if region.zone < Zone.SIDE and region.is_shown and region.name not in ("head", "data")
        for block in region.blocks
    ]
    text = _simple(" ".join(lines))
    if size < 300 and _CHALLENGE.search(body, 0, 100_000):
        return Notice("a bot check", is_certain=True)
    names = content.heading, content.title
    headline = content.heading or (lines[0] if lines else "")
    body_text = _simple(" ".join([line for line in lines if line not in names]))
    headlines = {
        part.strip(" .!?…。！")
        for line in (content.title, headline)
        for part in _TITLE_PARTS.split(_simple(line))
    }
    found = Notice()
    for kind, pattern in _HEADLINES.items():
        by_headline = any(map(pattern.fullmatch, headlines))
        sentence = kind in _SENTENCES and _SENTENCES[kind].search(text)
        if by_headline and sentence and _SENTENCES[kind].search(body_text):
            return Notice(kind, is_certain=True)
        if by_headline or (sentence and not found.kind):
            found = Notice(kind)
    return found


def signature(content: Content, url: str) -> int:
    """A digest of what a page says, less any echo of its own URL, to know a 404 page again."""
    text = " ".join(
        [
            block.text
            for region in content.regions
            if region.zone == Zone.MAIN
            for block in region.blocks
        ]
    )
    name = unquote(url.partition("?")[0].rstrip("/").rpartition("/")[2])
    words = _VARIABLE.sub("", text[:4000]).split()
    return digest(" ".join([word for word in words if word.strip("\"'“”.,") != name])) >> 15


def _simple(text: str) -> str:
    return " ".join(text.lower().replace("’", "'").split())
