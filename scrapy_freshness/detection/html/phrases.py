"""Wording that tells what a box on a page is for, in the most common languages of the web."""

from scrapy_freshness.detection.words import any_of

_PAGES = (
    "(?:articles?|posts?|stories|products|items|content|news|jobs|videos|topics|threads|questions"
    "|recipes|listings|searches|homes|properties|books|events|ads)"
)
_RELATED = any_of(
    rf"related(?: {_PAGES})?\W*$",
    r".{0,30}\byou (?:may|might|could) (?:also )?(?:like|enjoy|be interested)",
    r"recommended(?: for you| (?:articles|products|stories|jobs|videos))?\W*$|we also recommend",
    r"(?:other )?(?:customers|people|others|shoppers|readers) (?:who .{0,30})?also \w+",
    rf"(?:similar|suggested) {_PAGES}",
    r"\w+ (?:related|similar) to this",
    r"don['’]t miss|complete the look|goes well with|you might have missed|up next",
    r"most (?:read|popular|viewed|shared)\W*$|trending(?: now| stories)?\W*$"
    r"|.{0,20}recently viewed",
    r"popular (?:posts|articles|stories|now)|more (?:stories|like this|from )|read next",
    r"recent comments",
    r"frequently bought together|around the web|(?:members|users|who(?:'s| is)) online",
    r"ähnliche \w+|meistgelesen|(?:unsere )?empfehlungen\W*$|weitere artikel",
    r"passend dazu|inspired by your",
    r"(?:les )?clients .{0,30}(?:aussi|également)",
    r".{0,30}(?:pourrai|peu)\w+ (?:aussi )?vous intéresser",
    r"das könnte (?:sie|dich|ihnen|dir) auch|kunden,? .{0,40}auch|mehr zum thema|lesen sie auch",
    r"zuletzt angesehen|wird oft zusammen|auch interessant",
    r"[àa] lire (?:aussi|également)|lire aussi|sur le même (?:sujet|thème)|les plus lus",
    r"vous (?:aimerez|pourriez) (?:aussi|également|peut-être|aimer)",
    r"\w+ similaires|(?:articles|produits) (?:associés|liés|connexes)",
    r"(?:artículos|productos|noticias) relacionad|te puede interesar|lo más leído",
    r"(?:articoli|prodotti) correlati|potrebbe interessarti|похожие |читайте также",
    r"相[关關](?:推荐|推薦|文章|阅读|新闻|商品|产品|职位)|猜你喜欢|为[你您]推荐|推荐阅读|看了又看",
    r"大家都在[看买]|热销推荐|人气推荐|延伸阅读",
    r"热门(?:推荐|文章|新闻|排行)|(?:点击|阅读)排行|関連(?:記事|商品)|おすすめ",
)
AD_NOTICE = any_of(
    r"[-–—\s]*(?:(?:\w+ continues (?:below|after) (?:this )?)?advertisement|ad(?=$)|promoted(?=$)"
    r"|sponsored(?: content| links?)?|ads? by \w+|paid content|anzeige|werbung|gesponsert"
    r"|publicité|sponsorisé|publicidad|pubblicità|реклама|广告|廣告|広告)(?:$|\s*[:：|·–—-])"
)
AD_SERVER = any_of(r"//(?:[\w-]+\.)*(?:doubleclick|googlesyndication|googleadservices|adservice)\.")
CAPTION = any_of(f"(?P<ad>{AD_NOTICE.pattern})", _RELATED.pattern)
FILLER = any_of(
    r"(?:quote|tip|word|joke|thought|fact) of the day|did you know",
    r"(?:spruch|zitat|witz|tipp) des tages",
    r"(?:dicton|citation|blague|pensée|astuce) du jour|每日一[句言]|^(?:weather|wetter|météo|天气)",
)
USES_COOKIES = any_of(
    r"(?:\bus(?:es?|ing)|verwende[nt]|nutz(?:t|en)|setz(?:t|en)|utilis\w+|utiliz\w+|使用).{0,30}cookie",
    r"value your privacy|ihre privatsphäre|votre vie privée",
)
ACCEPT = any_of(
    r"\b(?:accept|agree|allow|got it|ok\b|akzeptier|zustimm|einverstanden|verstanden|acept|accett)",
    r"j['’]ai compris|同意|接受|知道了",
)
COPYRIGHT = any_of(
    r"©|\bcopyright\b|all rights reserved|alle rechte vorbehalten|tous droits réservés"
    r"|todos los derechos|版权所有|版權所有|ICP备|^powered by "
)
# It begins with the digit and looks back, which lets a search skip the text between numbers.
PRICE = any_of(
    r"[0-9](?:(?<=[$€£¥￥₹₽₩].)|(?<=[$€£¥￥₹₽₩] .)"
    r"| ?(?:[$€£₽元円원]|(?:usd|eur|gbp|chf|kr|zł|kč)\b|,[-–])"
    r"|(?<=\b(?:usd|eur|gbp|chf|rs\.).)|(?<=\b(?:usd|eur|gbp|chf|rs\.) .)|(?<=\brs .))"
)
AVAILABILITY = any_of(
    r"stock|sold|availab|\bleft\b|cart|basket|\bbag\b|order|\bbuy|\bbook|wait|notify|closed|\bfull",
    r"\bopen|apply|soon|ended|lager|verfügbar|lieferbar|ausverkauft|ausgebucht|warenkorb|kaufen",
    r"geschlossen|geöffnet|warte|disponib|épuisé|rupture|panier|acheter|complet|fermé|ouvert",
    r"cancel|regist|reserv|réserv|ticket|enrol|abgesagt|buchen|anmeld|bestell|annul|command|inscri",
    r"预[约订]|报名|已满|截止|结束|取消|下架",
    r"agotado|esaurito|[有无缺现]货|售罄|库存|购物车|购买|在庫|наличи",
)
FACT = any_of(
    PRICE.pattern,
    r"\b(?:(?:in|out of) stock|sold out|(?:un)?available$|add to (?:cart|basket|bag)|auf lager"
    r"|lieferbar|ausverkauft|in den warenkorb|en stock|épuisé|rupture|au panier|agotado)",
    r"[有无缺现]货|售罄|库存|加入购物车",
)
OFFER = any_of(PRICE.pattern, AVAILABILITY.pattern)
STATEMENT = any_of(r"[\d:!.：。！]", AVAILABILITY.pattern)
DOWNLOAD = any_of(r"\.(?:pdf|docx?|xlsx?|csv|zip|gz|xz|exe|dmg|msi|iso)(?:$|[?#])")
