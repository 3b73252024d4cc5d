"""Wording that tells what a box on a page is for, in the most common languages of the web."""

from scrapy_freshness.detection.words import any_of

_RELATED = any_of(
    r"related(?: (?:articles?|posts?|stories|products|items|content|news|jobs|videos|topics"
    r"|threads|questions|recipes|listings|searches))?\W*$",
    r".{0,30}\byou (?:may|might|could) (?:also )?(?:like|enjoy|be interested)",
    r"recommended(?: for you| (?:articles|products|stories|jobs|videos))?\W*$|we also recommend",
    r"(?:customers|people|others|shoppers) (?:who .{0,30})?also (?:bought|viewed|liked|read)",
    r"similar (?!to\b)\w+|\w+ (?:related|similar) to this",
    r"most (?:read|popular|viewed|shared)\W*$|trending(?: now| stories)?\W*$"
    r"|.{0,20}recently viewed",
    r"popular (?:posts|articles|stories|now)|more (?:stories|like this|from )|read next",
    r"frequently bought together|around the web|(?:members|users|who(?:'s| is)) online",
    r"ähnliche \w+|meistgelesen",
    r"das könnte (?:sie|dich|ihnen|dir) auch|kunden,? .{0,40}auch|mehr zum thema|lesen sie auch",
    r"zuletzt angesehen|wird oft zusammen|auch interessant",
    r"[àa] lire (?:aussi|également)|lire aussi|sur le même (?:sujet|thème)|les plus lus",
    r"vous (?:aimerez|pourriez) (?:aussi|également|peut-être|aimer)",
    r"\w+ similaires|(?:articles|produits) (?:associés|liés|connexes)",
    r"(?:artículos|productos|noticias) relacionad|te puede interesar|lo más leído",
    r"(?:articoli|prodotti) correlati|potrebbe interessarti|похожие |читайте также",
    r"相[关關](?:推荐|推薦|文章|阅读|新闻|商品|产品|职位)|猜你喜欢|为[你您]推荐|推荐阅读|看了又看",
    r"热门(?:推荐|文章|新闻|排行)|(?:点击|阅读)排行|関連(?:記事|商品)|おすすめ",
)
AD_NOTICE = any_of(
    r"(?:advertisement|sponsored(?: content| links?)?|ads? by \w+|paid content|promoted|anzeige"
    r"|werbung|gesponsert|publicité|sponsorisé|publicidad|pubblicità|реклама|广告|廣告|広告)"
    r"(?:$|\s*[:：|·–-])"
)
CAPTION = any_of(f"(?P<ad>{AD_NOTICE.pattern})", _RELATED.pattern)
COOKIES = any_of(
    "cookie|traceurs|tracking|consent|einwillig|privacy|datenschutz|confidentialité|隐私"
)
ACCEPT = any_of(
    r"\b(?:accept|agree|allow|got it|ok\b|akzeptier|zustimm|einverstanden|acept|accett)|同意|接受"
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
    r"agotado|esaurito|[有无缺现]货|售罄|库存|购物车|购买|在庫|наличи",
)
FACT = any_of(
    PRICE.pattern,
    r"\b(?:(?:in|out of) stock|sold out|(?:un)?available$|add to (?:cart|basket|bag)|auf lager"
    r"|lieferbar|ausverkauft|in den warenkorb|en stock|épuisé|rupture|au panier|agotado)",
    r"[有无缺现]货|售罄|库存|加入购物车",
)
DOWNLOAD = any_of(r"\.(?:pdf|docx?|xlsx?|csv|zip|gz|xz|exe|dmg|msi|iso)(?:$|[?#])")
