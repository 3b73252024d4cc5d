"""The wording of what moves by itself: relative times, counters, countdowns and render stamps.

All patterns are for text in lower case.
"""

from scrapy_freshness.detection.words import lower_case, word_set

MOVED = "\ufdd2"  # a noncharacter, so no text holds it

NUMBER = r"(?:\d{1,3}(?:[.,' ]\d{3})+|\d+[.,]\d{1,2} ?[km万]|\d+ ?[km万]\b|\d+)\+?(?![.,]?\d)"
_UNIT = (
    r"(?:(?:sec|second|min|minute|hr|hour|day|week|wk|month|mo|year|yr|moment)s?|[smhdwyj]|sek|std"
    r"|(?:sekunde|minute|stunde|woche)n?|(?:tag|monat|jahr)(?:en?)?|mois|m[eê]s(?:es)?"
    r"|(?:seconde|heure|jour|semaine|an|instant|segundo|minuto|hora|d[ií]a|semana|a[ñn]o)s?)\b\.?"
)
_SOME = (
    r"(?:(?<![\d$€£.,])\d{1,3}\+?|\b(?:half an?|a couple of|(?:a )?few|an?|one|two|three|four|five"
    r"|eine[mr](?: halben)?|wenigen|zwei|drei|une?|quelques|deux|trois|un[ao]s?|uma?))"
)
_SPAN = rf"(?:{_SOME}\s?{_UNIT},?\s?(?:and |und |et )?){{1,4}}"
_TIME_LEFT = rf"(?:(?:\d+ ?{_UNIT}[,:]? ?(?:and |und |et )?){{2,4}}|\d+:\d\d:\d\d)"
_EVENT = (
    "(?:posted|updated|replied|reply|edited|modified|published|added|asked|answered|active|seen"
    "|commented|listed|joined|created|reviewed|uploaded|submitted|opened"
    "|aktualisiert|veröffentlicht|bearbeitet|publiée?|postée?|modifiée?|à jour)"
)
_NEAR_DAY = r"(?:today|heute|(?:avant-)?hier|aujourd['’]hui|last (?:week|month|year))"
_COUNTED = (
    "views view pageviews hits reads likes like followers watchers aufrufe seitenaufrufe ansichten "
    "zugriffe klicks vues vue visitas vistas visualizaciones visualizações wyświetlenia wyświetleń"
)
COUNTED = _COUNTED.replace(" ", "|") + "|page views"
_PEOPLE = (
    "(?:other )?(?:people|persons?|users?|guests?|members?|visitors?|customers?|shoppers?|others"
    "|besucher|personen|gäste|benutzer|personnes?|visiteurs?|utilisateurs?)"
)
_CALENDAR = (
    r"(?:星期|周).|\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?"
    r"|(?:mon|diens|donners|frei|sams|sonn)tag|mittwoch|(?:lun|mar|mercre|jeu|vendre|same)di|dimanche"
    r"|jan(?:uary?|vier)?|feb(?:ruary?)?|février|mar(?:ch|s)?|märz|a[pv]r(?:il)?|ma[iy]|jun[ei]?|juin"
    r"|jul[iy]?|juillet|aug(?:ust)?|août|(?:sept?|o[ck]t|nov|d[eé][cz])(?:(?:em|o)b(?:er|re))?|[ap]m)\b"
)
_MOMENT = (
    r"(?:[\s,:：/.+年月日时分秒-]|\d|\b(?:at|on|um|am|le|à|is|now|ist|der|den|uhr"
    rf"|utc|gmt|[a-z]{{1,2}}[sd]?t)\b|(?<=\d)(?:[tzh]|st|nd|rd|th|m?s\b)|{_CALENDAR})+"
)
FIGURE = lower_case(r"\d+(?:[.,' ]\d+)*(?:[km万]|st|nd|rd|th)?", _CALENDAR)

AGE_CUES = word_set(
    """ago now seit yesterday today last vor gerade soeben gestern vorgestern heute ilya instant
    hier hui hace ayer fa há atrás geleden temu önce sedan siden sitten před"""
)
AGES = lower_case(
    rf"(?:(?:about|over|almost|less than) )?{_SPAN}(?:ago|atrás)\b",
    r"\b(?:vor|online seit|il y a|hace|há) (?:etwa |environ |(?:moins|plus) d['’e] ?)?"
    rf"(?>{_SPAN})(?!d(?:e|er|es|u)\b|d['’])",
    r"\b\d{1,3} \w+ (?:fa|geleden|temu|önce|sedan|siden|sitten)\b|\bpřed \d{1,3} \w+",
    r"\b(?:just now|(?:moments|seconds) ago|gerade eben|soeben|à l['’]instant)",
    r"\b(?:yesterday|(?:vor)?gestern|ayer)\b",
    rf"(?:^|(?<=[·|•,] )){_NEAR_DAY}(?=$| [·|•]|,? ?(?:at|um|à)? ?\d\d?[:h]\d\d)",
)
DATED_EVENT = lower_case(rf"\b({_EVENT}:? ){_NEAR_DAY}\b")
# Even as a sentence, this is a page's own dateline.
DATELINE = lower_case(rf"(?:\S+ ){{0,6}}{_EVENT} (?:\S+ ){{0,4}}(?:{AGES.pattern})\.")
# An age that is a term of an offer, or history.
CONDITION = lower_case(
    r"\b(?:more than|at least|at most|up to|no (?:later|earlier)|less than (?!a minute|1 min))",
    r"\bago (?:or|are|is|will|can|may|must|qualif\w+)\b|\bd['’]il y a",
    rf"\b(?!{_EVENT})(?:[a-z]{{4,}}ed|bought|built|made|born) \d+ years ago",
)

COUNTER_CUES = word_set(f"{_COUNTED} viewed read gelesen angesehen aufgerufen fois")
# A counter is a phrase of its own. In "10,000 page views a month" the number is a term.
COUNTERS = lower_case(
    rf"\b(?:{COUNTED}) ?(?:: ?{NUMBER}|\({NUMBER}\)|{NUMBER}(?=$| ?[·|•]))",
    rf"(?<![\d.,:/$€£-])(?<!\bto )(?<!with )(?<!includes ){NUMBER} ?(?:{COUNTED})\b(?! ?[:/]| (?:of"
    rf"|at|for|per|a|each|every|included|from|de|par|pour|sur|pro|im)\b)(?:\W+{NUMBER} shares?\b)?",
    rf"\b(?:viewed|read|vue?|lu|consultée?):? {NUMBER} (?:times?|fois)",
    rf"{NUMBER}[ -]?(?:mal|x) (?:gelesen|angesehen|aufgerufen)",
)

STAMP_CUES = word_set(
    """online viewing looking watching viewed browsing visitor accessed read cart abgerufen fois id
    generated rendered processed created erstellt generiert générée queries seconds time today jetzt
    currently copyright © dtstamp ends expires left remaining noch within"""
)
# These move even in a sentence.
STAMPS = lower_case(
    rf"{NUMBER} (?:{_PEOPLE} )?(?:(?:are|is|currently|now|have) )*"
    r"(?:viewing|looking at|watching|viewed|browsing|this in their)\b",
    rf"{NUMBER} {_PEOPLE} (?:(?:are|is|currently|sind) )*online\b(?! [a-z]+s\b)"
    r"(?:\W+(?:and )?\d+ (?:registered|hidden|guests?|members?|bots?))*",
    rf"\b(?:{_PEOPLE} (?:online|browsing this \w+)|visitor (?:number|no\.?|#)) ?:? ?#?{NUMBER}",
    r"^(?:this \w+ has been (?:accessed|viewed|read)|diese seite wurde \w+|cette page a été \w+)"
    rf" {NUMBER}[ -](?:times?|mal abgerufen|fois)",
    r"(?:\d{4}-\d\d?-\d\d? [\d:]{5,8}\W+)?(?:(?<![a-z] )|(?<=page )|(?<=page was ))"
    r"\b(?:generated|rendered|processed|created|générée|generiert|seite)(?: by \S+)? [ie]n"
    r" \d+(?:[.,]\d+ ?s\w*|(?:[.,]\d+)? ?ms)\b(?:(?:\(s)?\W+(?:with )?\d+ (?:\w+ )?queries)?",
    r"(?:\bpage (?:was )?(?:generated|rendered)|^\W*(?:generated|rendered)(?= at| on|:)|^dtstamp"
    r"|\b(?:today is|today['’]s date|server time|the time now is|it is currently|es ist jetzt))"
    rf"(?=\D{{0,24}}\d){_MOMENT}(?:in [\d.,]+ ?[a-z]+(?: with \d+ queries)?)?",
    r"\(\d+[.,]\d+ seconds\)|\b(?:request|trace|ray|correlation)[ -]id:? ?[\w-]{8,}",
    r"(?:©|copyright(?: ©| \(c\))?) ?\d{4}(?: ?[-–] ?\d{4})?(?! (?:is|was)\b)",
    rf"\b(?:(?:ends|expires) in|time (?:left|remaining)|noch|order within):? {_TIME_LEFT}",
    rf"\b{_TIME_LEFT} ?(?:left|remaining)$",
)

# Chinese, Japanese, Korean and Russian, whose cues are parts of words.
OTHER_CUES = lower_case("[前刚剛昨今浏瀏阅閱点點访查播气閲조线看时距载]|назад|только|вчера|росмотр")
OTHER_PARTS = lower_case(
    r"(?<!截止：)(?:\d+|[半几两一二三四五六七八九十]+) ?(?:秒钟?|分钟?|个?小时|小時|時間|天"
    r"|日(?<!\d\d日)|周|週間|个月|[かヶ]月|年(?<!\d{4}年))前(?![\u4e00-\u9fff](?<![发更回来]))",
    r"刚刚|剛剛|たった今|昨天|前天|今天(?=$| ?\d\d?:)|\d+ ?(?:초|분|시간|일|주|개월|년) 전",
    r"(?:\d+ )?(?:секунд|минут|час|дн|день|недел|месяц|год|лет)\w* назад|только что|вчера",
    r"(?:浏览|瀏覽|阅读|閱讀|点击|點擊|访问|查看|播放|点赞|人气|在线|閲覧|조회|просмотр\w*)"
    rf"(?:次数|次數|人数|[量数數率수])? ?[:：(（]? ?{NUMBER}(?![\d年月分小])",
    rf"(?<![\d:：/.,¥￥$-]){NUMBER} ?(?:[次人]?(?:浏览|阅读|播放|点击|看过|点赞)(?![:：量数次])"
    r"|人(?:正在|在线|在看)|位访[客问]|просмотр\w*)",
    rf"距离?结束\D{{0,4}}\d[\d:天小时分秒 ]{{5,}}|(?:今天是|当前时间|服务器时间){_MOMENT}",
)

# A figure beside these may move by itself, or may be content. Only a page's history can tell.
_TALLIED = (
    "views pageviews visits visitors reads read viewed accessed downloads downloaded followers "
    "subscribers likes clicks plays besucher besuche aufrufe abrufe zugriffe gelesen abgerufen "
    "visites visiteurs lectures vues téléchargements visitantes descargas lecturas odsłon bezoekers"
)
_TIMED = "generated rendered served processed executed loaded queries memory abfragen requêtes"
_TALLY = rf"(?:\b(?:{_TALLIED.replace(' ', '|')})\b|👁\ufe0f?)"
_WORD = r"(?:[^\W\d]+[ '’])"
DOUBT_CUES = word_set(
    f"{_TALLIED} {_TIMED} 👁 👁\ufe0f sold ago vor ilya time today heute hui retrieved updated stand"
)
DOUBTS = lower_case(
    rf"(?<![\d.,:/$€£-]){NUMBER}\.?[ -]?{_WORD}{{0,2}}{_TALLY}|{NUMBER} sold in (?:the )?last",
    rf"{_TALLY} ?(?:{_WORD}?[^\W\d]+ ?[:：]|[:：(])? ?{NUMBER}(?! ?[$€£%])(?! (?:{_CALENDAR}))",
    r"(?:访客|访问|浏览|阅读|点击|下载)[^\d，。]{0,4}\d[\d,]*(?![\d年月日元])",
    rf"^(?=.*\b(?:{_TIMED.replace(' ', '|')})\b)(?=.*\d ?(?:m?s|se[ck]\w*)\b)[^$€£]{{,100}}$",
    r"(?:\b(?:today|heute|aujourd['’]hui|accessed|retrieved|abgerufen)|今[日天])(?=.{,30}20\d\d)"
    rf"{_MOMENT}|(?:\b(?:updated|stand|time)|更新时间)(?=.{{,40}}\d:\d\d:\d\d){_MOMENT}",
    AGES.pattern,
)
