"""What bot checks, outage notices, not-found pages and login walls say, in lower case."""

import re
from typing import Literal

from scrapy_freshness.detection.words import lower_case

Kind = Literal[
    "", "an error message", "a bot check", "an outage notice", "a not-found page", "a login form"
]

_SITE = r"(?:site|website|service|server|shop|store|page|system|portal|platform)"

# A whole heading, or a title's part before or after the site's name.
HEADLINES: dict[Kind, re.Pattern[str]] = {
    "a bot check": lower_case(
        r"just a moment|one moment,? please|one more step|attention required|access denied",
        r"(?:\w+ )?(?:security|browser|bot|robot|human) (?:check(?:point)?|verification)",
        r"are you (?:a )?(?:robot|human)|pardon our interruption|request (?:rejected|blocked)",
        r"(?:429\W+)?too many requests|captcha|403\W+forbidden",
        r"you are (?:now )?in (?:line|the queue)",
        r"nur einen moment|einen moment bitte|sicherheits(?:(?:über)?prüfung|abfrage)",
        r"zugriff verweigert|sind sie ein mensch|êtes-vous (?:un robot|humain)",
        r"un instant|vérification de sécurité|accès refusé",
        r"(?:安全|人机|访问)验证|验证码|请稍候|访问受限",
    ),
    "a not-found page": lower_case(
        r"(?:(?:error|fehler|erreur) )?(?:404|410)(?: error)?(?:\W+(?:page |file )?not found)?",
        r"(?:(?:oops|sorry)\W+)?(?:(?:page|product|article|item|job|listing|post|file) )?not found",
        r"(?:404\W+)?(?:(?:seite|artikel|produkt) )?nicht gefunden",
        r"(?:404\W+)?(?:page|produit|article) (?:introuvable|non trouvée?)|página no encontrada",
        r"(?:404\W*)?(?:页面|网页|文章|商品)(?:不存在|未找到|找不到了?)|找不到(?:页面|网页)",
    ),
    "an outage notice": lower_case(
        rf"(?:{_SITE} )?(?:is )?(?:under |down for |scheduled )?maintenance(?: mode| in progress)?",
        r"(?:50\d\W+)?(?:(?:service )?temporarily unavailable|service unavailable"
        r"|internal server error|bad gateway|gateway time-?out)",
        r"(?:we(?:'ll| will) be |be )(?:right )?back(?: soon| shortly)?|back (?:soon|in a bit)",
        r"(?:oops\W+)?something went wrong|an error (?:has )?occurred",
        r"(?:server |application |database )?error|welcome to nginx|account suspended",
        r"wartung(?:sarbeiten|smodus)?|wir sind (?:gleich|bald) (?:zurück|wieder da)|fehler",
        r"(?:(?:site )?en |opération de )maintenance|maintenance en cours|erreur",
        r"(?:(?:sitio )?en )?mantenimiento|(?:sito in )?manutenzione|onderhoud|технические работы",
        r"(?:系统|网站|站点)?(?:维护|升级)中?|系统繁忙|メンテナンス中",
    ),
    "a login form": lower_case(
        r"(?:please )?(?:log|sign)[ -]?(?:in|on)(?: to .{1,30}| required)?|session expired",
        r"anmeld(?:en|ung)|einloggen|connexion|se connecter|iniciar sesión|(?:用户|请)?登录",
    ),
}
# These speak of the site or of the visitor, and so cannot be about the page's subject.
SENTENCES: dict[Kind, re.Pattern[str]] = {
    "a bot check": lower_case(
        r"(?:verify|verifying|confirm|prove|checking|mak(?:e|ing) sure) (?:that )?you(?: are|'re) "
        r"(?:not )?(?:an? )?(?:real )?(?:human|person|robot|bot)(?![\"'”])",
        r"(?:check|verify)(?:ing)? (?:your (?:browser|connection)|if the site connection)",
        r"(?:unusual|automated) (?:traffic|activity|requests) from|rate limit exceeded",
        r"enable (?:javascript|js) and (?:cookies|disable)|complete the (?:security check|captcha)",
        r"you have been blocked|incapsula incident|requested url was rejected|press (?:&|and) hold",
        r"too many requests|you don't have permission to access",
        r"dass sie (?:ein mensch|kein (?:ro)?bot)|browser wird (?:über|ge)prüft",
        r"que vous (?:êtes (?:bien )?(?:un )?humain|n'êtes pas un robot)",
        r"请完成.{0,6}验证|验证码.{0,4}继续|(?:访问|请求|操作)(?:过于|太)频繁|[拖滑]动.{0,4}滑块",
        r"是否是真人|异常(?:流量|访问)",
    ),
    "a not-found page": lower_case(
        r"page (?:that )?(?:you(?:'re| are| were)? (?:looking for|requested) )?(?:was |is )?"
        r"(?:(?:could not|couldn't|cannot|can't|not) (?:be )?found|(?:does not|doesn't) exist"
        r"|no longer exists)",
        r"(?:couldn't|could not|can't|cannot) (?:seem to )?find (?:that|the|this) page",
        r"seite .{0,30}(?:nicht gefunden|(?:existiert|gibt es) (?:leider )?nicht)",
        r"page .{0,30}(?:introuvable|n'existe (?:pas|plus))|页面.{0,4}(?:不存在|已被?删除|未找到)",
    ),
    "an outage notice": lower_case(
        rf"(?:(?:^|this |our |the ){_SITE} is|we are|we're) (?:currently |temporarily |briefly )*"
        r"(?:down|offline|unavailable|(?:under|undergoing|performing|doing) (?:\w+ ){0,2}"
        r"maintenance)\b(?! (?:on|from|every) )",
        r"unavailable for scheduled maintenance|service (?:temporarily )?unavailable",
        r"error establishing a database|experiencing technical (?:difficulties|problems)",
        r"went wrong on our (?:end|side)|(?:wegen|führen) .{0,20}wartungsarbeiten .{0,30}"
        r"(?:durch|nicht (?:zur verfügung|erreichbar))",
        r"(?:seite|website|shop|dienst) .{0,30}(?:nicht (?:erreichbar|verfügbar)|gewartet)",
        r"(?:site|service|boutique) .{0,30}(?:en maintenance|indisponible|inaccessible)",
        r"(?:系统|网站|服务器)(?:正在)?(?:进行)?(?:升级|维护|繁忙)",
    ),
    "a login form": lower_case(
        r"your session has (?:expired|timed out)|sitzung ist abgelaufen|votre session a expiré",
        r"(?:logged|log|signed|sign) in to (?:view|see|access) this page|请先?登录后(?:查看|访问)",
    ),
}
# A baker on holiday says these too, so they only confirm a headline.
HINTS = lower_case(
    r"try again (?:later|in a few|shortly)|we(?:'ll| will) be (?:right )?back|check back soon",
    r"versuchen sie es .{0,25}(?:erneut|noch einmal|wieder)|in kürze wieder",
    r"réessayer (?:plus tard|ult)|请稍[后候]再?(?:试|访问|重试)",
)
# Enough where a few bare words have replaced a whole page, menus and all.
TROUBLE = lower_case(
    r"\b(?:errors?|exception|fatal|warning|upstream|timed? ?out|denied|blocked|forbidden|captcha"
    r"|robot|too many|slow down|loading|please wait|maintenance|fehler|erreur)\b|错误|验证|维护",
)
# The scripts of the common bot walls. Ordinary pages load them too, so only a bare page counts.
CHALLENGE = re.compile(
    rb"_cf_chl_opt|captcha-delivery\.com|px-captcha|_Incapsula_Resource\?(?!SWJIYLWA)|gokuProps"
    rb"|anubis_challenge|/_sec/cp_challenge|sucuri_cloudproxy_js|ddos-guard/js-challenge"
)
