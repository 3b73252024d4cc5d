"""Takes out of a text what moves by itself: relative times, counters and render stamps.

Only short lines that are not sentences are touched. In prose, "5 years ago" is content.
"""

import re
import string
import unicodedata

from scrapy_freshness.detection.words import word_set

MOVED = "\ufdd2"  # a noncharacter, so no text holds it

_LONGEST_LINE = 200
_LONGEST_SOURCE = 320  # before its white space is collapsed
_LOOKALIKES = dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
_LOOKALIKES |= dict.fromkeys("\u00a0\u2009\u202f\u3000", " ")
_NUMBER = r"(?:\d{1,3}(?:[.,' ]\d{3})+|\d+[.,]\d{1,2} ?[km万]|\d+ ?[km万]\b|\d+)\+?(?![.,]?\d)"
_UNIT = (
    r"(?:(?:sec|second|min|minute|hr|hour|day|week|wk|month|mo|year|yr|moment)s?|[smhdwy]"
    r"|sek|std|(?:sekunde|minute|stunde|woche)n?|(?:tag|monat|jahr)(?:en)?"
    r"|(?:seconde|heure|jour|semaine|an|instant)s?|mois|j"
    r"|(?:segundo|minuto|hora|d[ií]a|semana|a[ñn]o)s?|m[eê]s(?:es)?"
    r"|second[oi]|minut[oi]|or[ae]|giorn[oi]|settiman[ae]|mes[ei]|ann[oi]"
    r"|minuut|uur|dag(?:en)?|weken|maand(?:en)?|jaar)\b\.?"
)
_SOME = (
    r"(?:(?<![\d$€£.,])\d{1,3}\+?"
    r"|\b(?:an?|one|a few|few|eine[mr]|wenigen|une?|quelques|un[ao]s?|uma?|een))"
)
_SPAN = rf"(?:{_SOME}\s?{_UNIT},?\s?(?:and )?){{1,4}}"
_CLOCK = r"(?:,? ?(?:at|um|à)? ?\d\d?[:h]\d\d(?::\d\d)?(?: ?[ap]m| uhr)?)"
_EVENTS = word_set(
    """posted updated replied edited published added asked answered active seen commented listed
    aktualisiert veröffentlicht publié posté jour"""
)
_COUNTED = (
    "(?:page ?)?views?|hits|reads|likes?|followers|watchers|aufrufe|ansichten|zugriffe"
    "|klicks|vues?|j['’]aime|visitas|vistas|visualizaciones"
    "|visualizzazioni|weergaven"
)
_PEOPLE = (
    "(?:other )?(?:people|persons?|users?|guests?|members?|visitors?|customers?|shoppers?|others"
    "|besucher|personen|gäste|mitglieder|benutzer|nutzer|personnes?|visiteurs?|utilisateurs?)"
)
_QUERIES = r"(?:(?:\(s)?\W+(?:with |using |mit |avec )?\d+ (?:\w+ )?(?:queries|abfragen|requêtes))?"
_MOMENT = (
    r"(?:[\s,:：/.+年月日时分秒-]|\d|\b(?:at|on|um|am|le|à|is|now|ist|der|den|uhr|[ap]m"
    r"|utc|gmt|[a-z]{1,2}[sd]?t)\b"
    r"|(?<=\d)(?:[tzh]|st|nd|rd|th|m?s\b)|(?:星期|周)."
    r"|\b(?:mon|tue|wed|thu|fri|sat|sun|die|mit|don|fre"
    r"|sam|son|lun|mer|jeu|ven|dim|jan|f[eé][bv]|m[aä]r|a[pv]r|ma[iy]|ju[nli]|aug|aoû|sep"
    r"|o[ck]t|nov"
    r"|d[eé][cz])[a-zéû]*)+"
)


class _Rule:
    """A pattern for lower-case text, tried only when one of its cue words is there."""

    def __init__(self, cues: str, *patterns: str, in_sentences: bool = False) -> None:
        self.cues = frozenset(cue.encode() for cue in cues.split())
        self.pattern = re.compile("|".join(patterns))
        self.in_sentences = in_sentences


_AGES = _Rule(
    "ago now seit yesterday today vor gerade soeben gestern heute ilya instant hier hui hace "
    "ayer fa há geleden",
    rf"(?:(?:about|over|almost|less than) )?{_SPAN}(?:ago|fa|geleden)\b",
    r"\b(?:vor|online seit|il y a|hace|há) (?:etwa |environ |moins d['’e] ?"
    rf"|plus d['’e] ?)?{_SPAN}",
    r"\b(?:just now|(?:moments|seconds) ago|gerade eben|soeben|à l['’]instant)",
    r"\b(?:yesterday|gestern|ayer)\b",
    rf"(?:^|(?<=[·|•,] ))(?:today|heute|hier|aujourd['’]hui)(?=$| [·|•]|{_CLOCK})",
    *(rf"(?<={event} )(?:today|heute|hier|aujourd['’]hui)\b" for event in sorted(_EVENTS)),
)
_COUNTERS = _Rule(
    "view views pageviews hits reads like likes followers watchers aufrufe ansichten "
    "zugriffe klicks vue vues aime visitas vistas visualizaciones "
    "visualizzazioni weergaven viewed read gelesen angesehen aufgerufen fois",
    rf"\b(?:{_COUNTED}) ?(?:: ?{_NUMBER}|\({_NUMBER}\)|{_NUMBER}(?=$| ?[·|•]))",
    rf"(?<![\d.,:/$€£-]){_NUMBER} ?(?:{_COUNTED})\b(?! ?:| of| at| de)",
    rf"\b(?:viewed|read|vue?|lu|consultée?):? {_NUMBER} (?:times?|fois)",
    rf"{_NUMBER}[ -]?(?:mal|x) (?:gelesen|angesehen|aufgerufen)",
)
_AUDIENCE = _Rule(
    "online viewing looking watching viewed browsing visitor besucher visiteur sehen schauen "
    "regardent consultent ligne",
    rf"{_NUMBER} (?:{_PEOPLE} )?(?:(?:are|is|currently|now|have|sind|gerade) )*"
    r"(?:viewing|looking at|watching|viewed|browsing|sehen sich|schauen|regardent|consultent)\b",
    rf"{_NUMBER} {_PEOPLE} (?:(?:are|is|currently|sind) )*(?:online|en ligne)\b"
    r"(?:\W+(?:and )?\d+ (?:registered|hidden|guests?|members?|bots?))*",
    rf"\b(?:{_PEOPLE} online|online now|visitor (?:number|no\.?|count|#)|you are visitor"
    rf"|besucher (?:nr\.?|nummer)|visiteur (?:n°|numéro)) ?:? ?#?{_NUMBER}",
    in_sentences=True,
)
_STAMPS = _Rule(
    "generated rendered served cached processed loaded created executed took queries time "
    "today currently generiert erzeugt erstellt ladezeit serverzeit heute uhrzeit générée "
    "généré sommes id copyright © seconds sekunden secondes retrieved printed",
    r"(?:\d{4}-\d\d?-\d\d? [\d:]{5,8}\W+)?"
    r"\b(?:generated|rendered|served|processed|loaded|created|executed|took|generiert|erzeugt"
    r"|erstellt|ladezeit|générée?|(?:load|execution|render|query|generation) time)"
    r"(?: in| en|:)? \d+(?:[.,]\d+ ?(?:s|secs?|seconds?|sekunden|secondes?)| ?ms|[.,]\d+ ?ms)\b"
    + _QUERIES,
    r"\b(?:page (?:was )?(?:generated|rendered|cached|served|retrieved|printed|générée)"
    r"|^(?:generated|rendered|cached|généré)(?= (?:at|on|le)|:)|seite (?:generiert|erzeugt)"
    rf"|^generiert(?= am)){_MOMENT}(?:(?:in|en) [\d.,]+ ?[a-z]+{_QUERIES})?",
    r"\b(?:today is|(?:server|current) time|^local time|the time is|it is currently"
    r"|heute ist|serverzeit"
    rf"|aktuelle (?:uhr)?zeit|nous sommes)(?=\D{{0,24}}\d){_MOMENT}",
    r"\b\d+ (?:sql |db |database )queries|\(\d+[.,]\d+ (?:seconds|sekunden|secondes)\)",
    r"\b(?:request|trace|ray|session|correlation)[ -]id:? ?[\w-]{8,}",
    r"\bserved by [a-z.-]*\d[\w.-]*",
    r"(?:©|copyright)(?: ?©| \(c\))? ?\d{4}(?: ?[-–] ?\d{4})?",
    in_sentences=True,
)
_COUNTDOWNS = _Rule(
    "ends expires closes endet termine within innerhalb",
    r"\b(?:(?:ends|expires|closes|endet) in|se termine dans|order within|innerhalb von):? "
    rf"(?:(?:\d+ ?{_UNIT},? ?(?:and |und |et )?){{2,4}}|\d+:\d\d:\d\d)",
    in_sentences=True,
)
_RULES = _AGES, _COUNTERS, _AUDIENCE, _STAMPS, _COUNTDOWNS
_CUES = frozenset().union(*(rule.cues for rule in _RULES))
_NOT_LETTERS = string.punctuation + string.digits + string.whitespace
_CUE_WORDS = bytes.maketrans(
    (string.ascii_uppercase + _NOT_LETTERS).encode(),
    (string.ascii_lowercase + " " * len(_NOT_LETTERS)).encode(),
)

# Chinese, Japanese, Korean and Russian, whose cues are parts of words.
_OTHER_LEAD_BYTES = 0xD0, *range(0xE4, 0xED)  # in UTF-8
_OTHER_CUES = re.compile(
    "[前刚剛昨今전浏瀏阅閱点點访查播气閲조线看时现]|назад|только|вчера|росмотр"
)
_OTHER_AGES = re.compile(
    r"(?:\d+|半|几) ?(?:秒钟?|分钟?|个?小时|小時|時間|天|日(?<!\d\d日)|周|週間|个月"
    r"|[かヶ]月|年(?<!\d{4}年))前"
    r"(?![\u4e00-\u9fff](?<![发更回来]))"
    r"|刚刚|剛剛|たった今|昨天|前天|今天(?=$| ?\d\d?:)"
    r"|\d+ ?(?:초|분|시간|일|주|개월|년) 전"
    r"|(?:\d+ )?(?:секунд|минут|час|дн|день|недел|месяц|год|лет)\w* назад"
    r"|только что|вчера"
)
_OTHER_COUNTERS = re.compile(
    r"(?:浏览|瀏覽|阅读|閱讀|点击|點擊|访问|查看|播放|点赞|人气|閲覧|조회|просмотр\w*)"
    rf"(?:次数|次數|人数|[量数數率수])? ?[:：(（]? ?{_NUMBER}(?![\d年月分小])"
    rf"|(?<![\d:/.-]){_NUMBER} ?(?:[次人]?(?:浏览|阅读|播放|点击|看过|点赞)(?![:：量数次])"
    r"|人(?:正在|在线|在看)|位访[客问]|просмотр\w*)"
    r"|在线人数[:：]? ?\d+"
    rf"|(?:今天是|当前时间|现在是|服务器时间|页面生成时间|页面执行时间|耗时){_MOMENT}"
)
_DIGIT = re.compile(r"\d")
_CONDITION = re.compile(r"\b(?:more than|at least|up to|no later|less than (?!a minute|1 min))")
_COUNTER_NAME = re.compile(
    rf"(?:{_COUNTED}|viewed|浏览(?:次数|量)?|阅读量?|点击[量数]?|查看) ?[:：]?"
)
_BARE_NUMBER = re.compile(_NUMBER, re.IGNORECASE)


def plain(text: str) -> str:
    """Text as a reader sees it: composed, with ordinary spaces and no invisible characters."""
    if text.isascii():
        return text
    for character, replacement in _LOOKALIKES.items():
        if character in text:  # much faster than a replacement that finds nothing
            text = text.replace(character, replacement)
    return unicodedata.normalize("NFC", text)


def cued(lines: list[str]) -> list[int]:
    """The indexes of the lines that may have moving parts. It takes far less than `steady`."""
    indexes = [
        index
        for index, line in enumerate(lines)
        if line and (len(line) <= 120 or (len(line) <= _LONGEST_SOURCE and line[-1] not in ".;:"))
    ]
    indexes += [index for index in range(len(lines))[-3:] if len(lines[index]) > 120]  # stamps
    words = _words("\x7f".join([lines[index] for index in indexes]))
    has_other_script = any(byte in words for byte in _OTHER_LEAD_BYTES)
    return [
        index
        for index, line in zip(indexes, words.split(b"\x7f"), strict=False)
        if not _CUES.isdisjoint(line.split())
        or (has_other_script and _OTHER_CUES.search(lines[index]))
    ]


def _words(text: str) -> bytes:
    """Lower case, with spaces in place of digits and punctuation."""
    return text.encode(errors="replace").translate(_CUE_WORDS).replace(b"il y a", b"ilya")


def steady(text: str, is_time: bool = False) -> str:
    """A line with `MOVED` in place of its moving parts.

    `is_time` says that the markup holds a time, so that an age counts as one even in prose.
    """
    cues = _CUES.intersection(_words(text).split())
    other_script = not text.isascii() and _OTHER_CUES.search(text)
    has_digit = bool(cues) and _DIGIT.search(text)
    if not other_script and not has_digit and _AGES.cues.isdisjoint(cues):
        return text
    line = lowered = " ".join(text.lower().split())
    if len(line) > _LONGEST_LINE * (10 if is_time else 1):
        return text
    is_prose = not is_time and _is_prose(line)
    for rule in _RULES:
        applies = (rule.in_sentences or not is_prose) and (has_digit or rule is _AGES)
        if applies and not rule.cues.isdisjoint(cues):
            line = rule.pattern.sub(MOVED, line)
    if other_script and not is_prose:
        line = _OTHER_COUNTERS.sub(MOVED, _OTHER_AGES.sub(MOVED, line))
    return text if line == lowered else line


def _is_prose(line: str) -> bool:
    if line.endswith(("。", "！", "？", "；")):
        return True
    if line.endswith((".", "!", "?", ";")) and line.count(" ") >= 5:
        return True
    return line.count(" ") >= (12 if ". " in line else 20) or bool(_CONDITION.search(line))


def is_count(text: str, name: str) -> bool:
    """Whether `text` is the number of a counter that is named apart from it, as in a table."""
    return bool(_BARE_NUMBER.fullmatch(text) and _COUNTER_NAME.fullmatch(name.lower()))
