"""The wording of what moves by itself: relative times, counters, countdowns and render stamps.

All patterns are for text in lower case.
"""

import re

from scrapy_freshness.detection.words import lower_case

MOVED = "\ufdd2"  # a noncharacter, so no text holds it


class Rule:
    """A pattern that is tried only when one of its cue words is there."""

    def __init__(self, cues: str, *patterns: str, in_sentences: bool = False) -> None:
        self.cues = frozenset(cue.encode() for cue in cues.split())
        self.pattern = lower_case(*patterns)
        self.in_sentences = in_sentences


NUMBER = r"(?:\d{1,3}(?:[.,' ]\d{3})+|\d+[.,]\d{1,2} ?[km万]|\d+ ?[km万]\b|\d+)\+?(?![.,]?\d)"
_UNIT = (
    r"(?:(?:sec|second|min|minute|hr|hour|day|week|wk|month|mo|year|yr|moment)s?|[smhdwy]"
    r"|sek|std|(?:sekunde|minute|stunde|woche)n?|(?:tag|monat|jahr)(?:en?)?"
    r"|(?:seconde|heure|jour|semaine|an|instant)s?|mois|j"
    r"|(?:segundo|minuto|hora|d[ií]a|semana|a[ñn]o)s?|m[eê]s(?:es)?"
    r"|second[oi]|minut[oi]|or[ae]|giorn[oi]|settiman[ae]|mes[ei]|ann[oi]"
    r"|minuut|uur|dag(?:en)?|weken|maand(?:en)?|jaar)\b\.?"
)
_SOME = (
    r"(?:(?<![\d$€£.,])\d{1,3}\+?|\b(?:half an?|a couple of|(?:a )?few|several|an?"
    r"|one|two|three|four|five|six|seven|eight|nine|ten"
    r"|eine[mr](?: halben)?|wenigen|einigen|zwei|drei|vier|fünf|sechs|sieben|acht|neun|zehn"
    r"|une?|quelques|deux|trois|quatre|cinq|sept|huit|neuf|dix|un[ao]s?|uma?|een))"
)
_SPAN = rf"(?:{_SOME}\s?{_UNIT},?\s?(?:and |und |et )?){{1,4}}"
_TIME_LEFT = rf"(?:(?:\d+ ?{_UNIT}[,:]? ?(?:and |und |et )?){{2,4}}|\d+:\d\d:\d\d)"
_CLOCK = r"(?:,? ?(?:at|um|à)? ?\d\d?[:h]\d\d(?::\d\d)?(?: ?[ap]m| uhr)?)"
_EVENT = (
    "(?:posted|updated|replied|reply|edited|modified|published|added|asked|answered|active|seen"
    "|commented|listed|joined|created|reviewed|uploaded|submitted|opened"
    "|aktualisiert|veröffentlicht|bearbeitet|publiée?|postée?|modifiée?|à jour)"
)
_NEAR_DAY = (
    r"(?:today|heute|(?:avant-)?hier|aujourd['’]hui|last (?:week|month|year)"
    r"|letzte[ns]? (?:woche|monat|jahr)|la semaine dernière|le mois dernier)"
)
COUNTED = (
    "(?:page ?)?views?|hits|reads|likes?|followers|watchers|(?:seiten)?aufrufe|ansichten|zugriffe"
    "|klicks|vues?|j['’]aime|visitas|vistas|visualizaciones|visualizações"
    "|visualizzazioni|weergaven|wyświetle(?:nia|ń)"
)
_PEOPLE = (
    "(?:other )?(?:people|persons?|users?|guests?|members?|visitors?|customers?|shoppers?|others"
    "|besucher|personen|gäste|mitglieder|benutzer|nutzer|personnes?|visiteurs?|utilisateurs?)"
)
_QUERIES = r"(?:(?:\(s)?\W+(?:with |using |mit |avec )?\d+ (?:\w+ )?(?:queries|abfragen|requêtes))?"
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
# A counter is a phrase of its own. In "10,000 page views a month" the number is a term.
_STARTS_PHRASE = r"(?<![\d.,:/$€£-])(?<!\bto )(?<!with )(?<!includes )(?<!\bmit )(?<!avec )"
_ENDS_PHRASE = r"(?! ?[:/]| (?:of|at|for|per|a|each|every|included|from|de|par|pour|sur|pro|im)\b)"

AGES = Rule(
    "ago now seit yesterday today last vor gerade soeben gestern vorgestern heute letzte letzten "
    "letztes ilya instant hier hui dernier dernière hace ayer fa há atrás geleden temu önce sedan "
    "siden sitten před",
    rf"(?:(?:about|over|almost|less than) )?{_SPAN}(?:ago|fa|atrás|geleden)\b",
    r"\b(?:vor|online seit|il y a|hace|há) (?:etwa |environ |moins d['’e] ?"
    rf"|plus d['’e] ?)?(?>{_SPAN})(?!d(?:e|er|es|u)\b|d['’])",
    r"\b\d{1,3} \w+ (?:temu|önce|sedan|siden|sitten)\b|\bpřed \d{1,3} \w+",
    r"\b(?:just now|(?:moments|seconds) ago|gerade eben|soeben|à l['’]instant)",
    r"\b(?:yesterday|(?:vor)?gestern|ayer)\b",
    rf"(?:^|(?<=[·|•,] )){_NEAR_DAY}(?=$| [·|•]|{_CLOCK})",
)
DATED_EVENT = re.compile(rf"\b({_EVENT}:? ){_NEAR_DAY}\b")
# Even as a sentence, this is a page's own dateline.
DATELINE = re.compile(rf"(?:\S+ ){{0,6}}{_EVENT} (?:\S+ ){{0,4}}(?:{AGES.pattern.pattern})\.")
# An age that is a term of an offer, or history.
CONDITION = lower_case(
    r"\b(?:more than|at least|at most|up to|no (?:later|earlier)|less than (?!a minute|1 min))",
    r"\b(?:höchstens|mindestens|mehr als|weniger als (?!eine))",
    r"\bago (?:or|are|is|will|can|may|must|qualif\w+)\b",
    r"\bd['’]il y a|(?:\S+ ){4}il y a (?:moins|plus) de \d",
    rf"\b(?!{_EVENT})(?:[a-z]{{4,}}ed|bought|built|made|born) \d+ years ago",
)
_COUNTERS = Rule(
    "view views pageviews hits reads like likes followers watchers aufrufe ansichten zugriffe "
    "seitenaufrufe "
    "klicks vue vues aime visitas vistas visualizaciones visualizações visualizzazioni weergaven "
    "wyświetlenia wyświetleń viewed read gelesen angesehen aufgerufen fois",
    rf"\b(?:{COUNTED}) ?(?:: ?{NUMBER}|\({NUMBER}\)|{NUMBER}(?=$| ?[·|•]))",
    rf"{_STARTS_PHRASE}{NUMBER} ?(?:{COUNTED})\b{_ENDS_PHRASE}(?:\W+{NUMBER} shares?\b)?",
    rf"\b(?:viewed|read|vue?|lu|consultée?):? {NUMBER} (?:times?|fois)",
    rf"{NUMBER}[ -]?(?:mal|x) (?:gelesen|angesehen|aufgerufen)",
)
_AUDIENCE = Rule(
    "online viewing looking watching viewed browsing visitor accessed read cart carts basket "
    "baskets besucher abgerufen aufgerufen visiteur sehen schauen regardent consultent ligne fois",
    rf"{NUMBER} (?:{_PEOPLE} )?(?:(?:are|is|currently|now|have|sind|gerade) )*"
    r"(?:viewing|looking at|watching|viewed|browsing|this in their|sehen sich|schauen|regardent"
    r"|consultent)\b",
    rf"{NUMBER} {_PEOPLE} (?:(?:are|is|currently|sind) )*(?:online|en ligne)\b(?! [a-z]+s\b)"
    r"(?:\W+(?:and )?\d+ (?:registered|hidden|guests?|members?|bots?))*",
    rf"\b(?:{_PEOPLE} (?:online|browsing this \w+)|online now|visitor (?:number|no\.?|count|#)"
    rf"|you are visitor|besucher (?:nr\.?|nummer)|visiteur (?:n°|numéro)) ?:? ?#?{NUMBER}",
    rf"^this \w+ has been (?:accessed|viewed|read) {NUMBER} times?",
    rf"^diese[rs]? \w+ wurde (?:\w+ )?{NUMBER}[ -]?mal (?:abgerufen|aufgerufen)",
    rf"^ce(?:t|tte)? \w+ a été (?:consulté|vu|lu)e? {NUMBER} fois",
    in_sentences=True,
)
_STAMPS = Rule(
    "generated rendered served cached processed loaded created executed took queries time "
    "today currently generiert erzeugt erstellt ladezeit serverzeit heute jetzt uhrzeit générée "
    "généré sommes id copyright © seconds sekunden secondes retrieved printed dtstamp",
    r"(?:\d{4}-\d\d?-\d\d? [\d:]{5,8}\W+)?"
    r"(?:(?<![a-z] )|(?<=page )|(?<=page was )|(?<=seite )|(?<=search )|(?<=query ))"
    r"\b(?:generated|rendered|served|processed|loaded|created|executed|took|generiert|erzeugt"
    r"|erstellt|ladezeit|générée?|(?:load|execution|render|query|generation) time)(?: by \S+)?"
    r"(?: in| en|:)? \d+(?:[.,]\d+ ?(?:s|secs?|seconds?|sekunden|secondes?)| ?ms|[.,]\d+ ?ms)\b"
    + _QUERIES,
    r"\bseite (?:wurde )?in [\d.,]+ (?:sekunden|ms) (?:erstellt|generiert|erzeugt)",
    r"(?:\bpage (?:was )?(?:generated|rendered|cached|served|retrieved|printed|générée)"
    r"|^\W*(?:generated|rendered|cached|généré)(?= (?:at|on|le)|:)|\bseite (?:generiert|erzeugt)"
    rf"|^generiert(?= am)|^dtstamp){_MOMENT}(?:(?:in|en) [\d.,]+ ?[a-z]+{_QUERIES})?",
    r"\b(?:today is|today['’]s date|(?:server|current) time|the time (?:now is|is now)"
    r"|it is currently|heute ist|es ist jetzt|serverzeit|aktuelle (?:uhr)?zeit|nous sommes)"
    rf"(?=\D{{0,24}}\d){_MOMENT}",
    r"\b\d+ (?:sql |db |database )queries|\(\d+[.,]\d+ (?:seconds|sekunden|secondes)\)",
    r"\b(?:request|trace|ray|correlation)[ -]id:? ?[\w-]{8,}|\bsession[ -]id:? ?\w{16,}",
    r"\bserved by [a-z.-]*\d[\w.-]*",
    r"(?:©|copyright(?: ©| \(c\))?) ?\d{4}(?: ?[-–] ?\d{4})?(?! (?:is|was)\b)",
    in_sentences=True,
)
_COUNTDOWNS = Rule(
    "ends expires closes left remaining endet noch restzeit termine restant within innerhalb",
    r"\b(?:(?:ends|expires|closes|endet) in|time (?:left|remaining)|noch|restzeit|temps restant ?"
    rf"|se termine dans|order within|innerhalb von):? {_TIME_LEFT}",
    rf"\b{_TIME_LEFT} ?(?:left|remaining)$",
    in_sentences=True,
)
RULES = AGES, _COUNTERS, _AUDIENCE, _STAMPS, _COUNTDOWNS

# Chinese, Japanese, Korean and Russian, whose cues are parts of words.
OTHER_CUES = re.compile(
    "[前刚剛昨今浏瀏阅閱点點访查播气閲조线看时现距载热]|назад|только|вчера|росмотр"
)
OTHER_PARTS = lower_case(
    r"(?<!截止：)(?:\d+|[半几两一二三四五六七八九十]+) ?(?:秒钟?|分钟?|个?小时|小時|時間|天"
    r"|日(?<!\d\d日)|周|週間|个月|[かヶ]月|年(?<!\d{4}年))前(?![\u4e00-\u9fff](?<![发更回来]))",
    r"刚刚|剛剛|たった今|昨天|前天|今天(?=$| ?\d\d?:)",
    r"\d+ ?(?:초|분|시간|일|주|개월|년) 전",
    r"(?:\d+ )?(?:секунд|минут|час|дн|день|недел|месяц|год|лет)\w* назад|только что|вчера",
    r"(?:浏览|瀏覽|阅读|閱讀|点击|點擊|访问|查看|播放|点赞|人气|热度|閲覧|조회|просмотр\w*)"
    rf"(?:次数|次數|人数|[量数數率수])? ?[:：(（]? ?{NUMBER}(?![\d年月分小])",
    rf"(?<![\d:：/.,¥￥$-]){NUMBER} ?(?:[次人]?(?:浏览|阅读|播放|点击|看过|点赞)(?![:：量数次])"
    r"|人(?:正在|在线|在看)|位访[客问]|просмотр\w*)",
    r"在线人数[:：]? ?\d+|距离?结束\D{0,4}\d[\d:天小时分秒 ]{5,}",
    rf"(?:今天是|当前(?:时间|日期)|现在是|服务器时间|页面生成时间|页面执行时间|耗时){_MOMENT}",
)

# What follows may move by itself, or may be content. Only a site's history can tell.
_TALLIED = (
    "views pageviews visits visitors reads read viewed accessed downloads downloaded followers "
    "subscribers likes clicks plays impressions besucher besuche aufrufe abrufe zugriffe gelesen "
    "abgerufen aufgerufen angesehen heruntergeladen visites visiteurs lectures vues consultations "
    "consulté consultée "
    "téléchargements partages abonnés visitantes descargas lecturas odsłon bezoekers"
)
_TALLY = rf"(?:\b(?:{_TALLIED.replace(' ', '|')})\b|👁\ufe0f?)"
_WORDS = r"(?:[^\W\d]+[ '’])"
_TIMED = "generated rendered served processed executed loaded queries memory abfragen requêtes"
DOUBTFUL = {
    "a counter": Rule(
        f"{_TALLIED} 👁 👁\ufe0f sold",
        rf"(?<![\d.,:/$€£-]){NUMBER}\.?[ -]?{_WORDS}{{0,2}}{_TALLY}",
        rf"{_TALLY} ?(?:{_WORDS}?[^\W\d]+ ?[:：]|[:：(])? ?{NUMBER}(?! ?[$€£%])",
        rf"{NUMBER} sold in (?:the )?last",
        r"(?:访客|访问|浏览|阅读|点击|下载|围观)[^\d，。]{0,4}\d[\d,]*(?![\d年月日元])",
    ),
    "an age": Rule("ago vor ilya", AGES.pattern.pattern),
    "a timing": Rule(
        _TIMED,
        rf"^(?=.*\b(?:{_TIMED.replace(' ', '|')})\b)"
        r"(?=.*\d ?(?:m?s|sec\w*|sek\w*)\b)[^$€£]{,100}$",
    ),
    "a clock": Rule(
        "time today heute hui accessed retrieved printed abgerufen consulté updated stand jour",
        rf"(?:\blocal time|\bthe time is|\bortszeit){_MOMENT}",
        r"(?:\b(?:today|heute|aujourd['’]hui|accessed|retrieved|printed|abgerufen|consulté)|今[日天])"
        rf"(?=.{{,30}}20\d\d){_MOMENT}",
        rf"(?:\b(?:updated|stand|à jour)|更新时间)(?=.{{,40}}\d:\d\d:\d\d){_MOMENT}",
    ),
}
FIGURE = re.compile(rf"\d+(?:[.,' ]\d+)*(?:[km万]|st|nd|rd|th)?|{_CALENDAR}")
