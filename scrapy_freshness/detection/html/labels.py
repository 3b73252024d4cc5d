"""What an element's tag, role and class names suggest about it.

These are only suspicions. `zones` acts on one when the element's shape and position agree.
"""

import re
from functools import lru_cache

from msgspec import Struct

from scrapy_freshness.detection.words import word_set

# Traits are bits of a plain int, because enum.Flag costs ten times as much for each operation.
_BITS = [1 << bit for bit in range(31)]
# What may be noise. A widget is a row of share buttons, or a newsletter or search form.
NAVIGATION, FOOTER, HEADER, SIDEBAR, AD, CONSENT, DIALOG, RELATED, WIDGET = _BITS[:9]
SUSPECT = sum(_BITS[:9])
# How well that is known: by tag or role, or by a name with one meaning, unlike "menu" and "ad".
LANDMARK, SURE, PRUNED = _BITS[9:12]
# Signs of content. A fact is a price, a stock level or a review. The user's selectors select.
MAIN, ARTICLE, H1, FACT, TABULAR, PROSE, SELECTED, ALERT = _BITS[12:20]
BUTTON, FIELD, PASSWORD, IMAGE, TIME, LOGO, PREFORMATTED, HIDDEN, SPONSORED = _BITS[20:29]
COUNTER, TALLY = _BITS[29:]  # a tally is named like a counter or a clock, but may be none

BLOCK, INLINE, LINK, MEDIA, ANCHOR = range(5)  # kinds of elements, and of their marks
_INLINE = word_set(
    """span i small big mark cite q kbd samp var tt dfn bdi bdo time data del s strike ins label
    input meta progress meter nobr acronym"""
)
_KINDS = {"a": LINK, "img": MEDIA, "svg": MEDIA} | dict.fromkeys(_INLINE, INLINE)


def _table(words: dict[int, str]) -> dict[str, int]:
    return {word: traits for traits, text in words.items() for word in text.split()}


# By tag, by attribute, and by attribute with its value.
_MARKUP = _table(
    {
        NAVIGATION | LANDMARK: "nav role=navigation role=menubar",
        NAVIGATION: "role=menu",
        FOOTER | LANDMARK: "footer role=contentinfo",
        HEADER: "header role=banner",
        SIDEBAR: "aside role=complementary",
        DIALOG: "dialog role=dialog role=alertdialog aria-modal=",
        WIDGET: "role=search",
        MAIN: "main role=main",
        ARTICLE: "article",
        H1: "h1",
        TABULAR: "th dt caption",
        BUTTON: "button role=button type=submit type=button",
        FIELD: "select type=",
        PASSWORD: "type=password",
        IMAGE: "img",
        TIME: "time relative-time time-ago",
        COUNTER: "role=timer",
        AD: "amp-ad data-ad=",
        AD | SURE: "data-ad-slot= data-ad-unit=",
        FACT: "itemprop=price itemprop=offers itemprop=availability",
        ALERT: "role=alert role=status",
        SPONSORED: "sponsored=",
        PREFORMATTED: "pre",
        HIDDEN: "hidden=",
        PRUNED: "pruned=",
        SELECTED: "data-freshness=",
    }
)
_NAMING = {"class": ".", "id": "#", "data-testid": ".", "data-component": "."}
# Single words, and two neighbouring words joined: `view-count` and `viewCount` are "viewcount".
_WORDS = _table(
    {
        NAVIGATION: "menu",
        NAVIGATION | SURE: """nav navbar navi navigation menubar mainmenu submenu megamenu topnav
            subnav sidenav mainnav breadcrumb breadcrumbs crumbs pagination pager toc skiplink
            tagcloud ariane brotkrumen daohang prevnext""",
        FOOTER: "footer foot colophon copyright fusszeile pied dibu bottombar",
        HEADER: """header masthead topbar banner announcement promo promobar ticker kopfzeile
            entete bandeau sitenotice minicart""",
        SIDEBAR: "sidebar aside rail rightrail sidecolumn seitenleiste widgetarea",
        AD: "ad ads adv advert adverts advertising anzeige",
        AD | SURE: """advertisement adcontainer adwrapper adsbygoogle adslot adunit adbox
            adsense adbanner dfp gptad sponsored taboola outbrain werbung publicite publicidad
            guanggao""",
        CONSENT: """cookie cookies consent gdpr rgpd cmp onetrust cookiebot didomi usercentrics
            tarteaucitron axeptio privacybanner""",
        CONSENT | SURE: "cookiebar cookiebanner cookienotice cookieconsent cookiehinweis",
        DIALOG: "modal popup popin overlay lightbox toast offcanvas drawer",
        RELATED: "recommended recommend similar trending popular suggested suggestions",
        RELATED | SURE: """related relatedposts recommendation recommendations recs reco upsell
            upsells crosssell crosssells mostread mostviewed recentlyviewed alsobought alsolike
            alsoviewed morestories readnext recirculation recentposts randomposts
            empfehlungen aehnliche similaires tuijian""",
        WIDGET: "share sharing sharebar social addthis newsletter subscribe captcha",
        COUNTER: """viewcount viewscount viewcounter pageviews postviews hitcount hitcounter
            visitcount visitorcount readcount likecount likescount sharecount countdown""",
        TALLY: "counter clock eye currentdate currenttime servertime todaysdate zaehler compteur",
        FACT: """price prices preis prix precio prezzo stock availability buybox addtocart salary
            comments reviews infobox""",
        ALERT: "alert warning",
        BUTTON: "btn button cta",
        TIME: "timeago ago age timestamp reltime relativetime",
        LOGO: "logo brand sitetitle sitename",
    }
)
_WHOLE_NAMES = _table(
    {COUNTER: "views hits likes", HEADER: "top head", HIDDEN: "hidden hide d-none is-hidden"}
)
# `has-sidebar` and `tag-cookies` describe something other than the element that bears them.
_MODIFIERS = word_set(
    """has with without no not is show hide enabled open closed below above after before tag
    category"""
)
# On a classifieds site, `ad-price` is a part of the content.
_AD_PARTS = word_set("price title description details detail listing item list body job hoc")
_STATES = word_set(
    """disabled unavailable available soldout outofstock instock oos nostock lowstock expired
    cancelled canceled booked reserved sold strikethrough linethrough notallowed ausverkauft
    epuise free busy occupied frei belegt check checkmark tick cross xmark"""
)
_INDICATOR = re.compile(r"\b(?:dot|badge|status|indicator|ampel)\b")
_COLOUR = re.compile(r"green|\bred|yellow|amber|orange|success|danger|warning")
_RESPONSIVE = re.compile(r":|\bd-(?:sm|md|lg|xl|print)")  # hidden at some widths only
_HIDING = re.compile(r"display: ?none")
_BACKGROUND = re.compile(r"url\(['\" ]*(?!data:)([^'\")?]+)")
_SCRIPTED_LINK = re.compile(r"(?:location(?:\.href)? ?= ?|\bopen\()['\"]([^'\"]+)")
_RATED = re.compile(r"(?<![a-z])rating|Rating|stars")
_RATING = re.compile(r"\b(?:one|two|three|four|five)\b|(?<=[a-z][-_])\d[\d_-]{0,2}(?!\S)")
# Every other attribute that the outline passes on is a state.
_NO_STATE = word_set("role itemprop style onclick box")
_VOLATILE = re.compile(r"itemprop=(?:dateModified|priceValidUntil|\w*nteractionCount|position)")
_PIECE = re.compile(r"(?<![^\W_])[a-zA-Z]{2,}(?=\d{0,3}(?![^\W_]))")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_STABLE_NAME = re.compile(r"(?!css-|sc-|jsx-)[a-zA-Z][a-zA-Z_-]{0,30}\d{0,2}")


class Label(Struct, frozen=True, gc=False):
    tag: str
    name: str  # such as `div.price`, without generated class names
    kind: int
    traits: int
    marks: tuple[tuple[int, str], ...] = ()  # what the element says through its attributes


TEXT = Label("", "", BLOCK, 0)


def label_of(source: str) -> Label:
    """The label of a tag with its attributes. A site repeats a few hundred on all its pages."""
    return _describe(source) if len(source) < 600 else _describe.__wrapped__(source)


@lru_cache(10_000)
def _describe(source: str) -> Label:
    tag, *fields = source.split("\ufdd1")
    attributes = {name: value for name, _, value in (field.partition("=") for field in fields)}
    classes, style = attributes.get("class", ""), attributes.get("style", "")
    traits, name = _MARKUP.get(tag, 0), ""
    states = ["struck"] * (tag in ("del", "s", "strike") or "line-through" in style)
    for attribute, value in sorted(attributes.items()):
        own = _MARKUP.get(f"{attribute}=", 0)
        traits |= own | _MARKUP.get(f"{attribute}={value.lower()}", 0)
        if attribute in ("disabled", "checked"):
            states.append(attribute)
        elif attribute not in _NAMING:
            is_state = value not in ("", "false") and not own and attribute not in _NO_STATE
            states += [f"{attribute}={value}"] * (is_state and not _VOLATILE.search(source))
        # The ids of headings are made from their text, and say nothing of their role.
        elif attribute != "id" or not traits & (H1 | TABULAR):
            for token in value.split():
                token_traits, state, stable = _read_name(token[:100])
                traits |= token_traits
                states += [state] if state and attribute != "id" else []
                name = name or (_NAMING[attribute] + token if stable else "")
    if _RATED.search(classes):
        states += _RATING.findall(classes.lower())
    if _INDICATOR.search(classes):
        states += _COLOUR.findall(classes)
    if traits & HIDDEN and _RESPONSIVE.search(classes):
        traits &= ~HIDDEN
    if traits & (FACT | ALERT):
        traits &= ~(AD | WIDGET | HEADER | COUNTER | TALLY)
    traits |= HIDDEN if _HIDING.search(style) else 0
    is_box = traits & (AD | COUNTER | HIDDEN | SELECTED)
    kind = BLOCK if is_box and tag not in ("a", "img") else _KINDS.get(tag, BLOCK)
    marks = [(INLINE, state) for state in sorted(set(states))]
    marks += [(MEDIA, f"\ufdd1{url}") for url in _BACKGROUND.findall(style)]
    marks += [(LINK, url) for url in _SCRIPTED_LINK.findall(attributes.get("onclick", ""))]
    return Label(tag, tag + name, BLOCK if "box" in attributes else kind, traits, tuple(marks))


@lru_cache(10_000)
def _read_name(token: str) -> tuple[int, str, bool]:
    """The traits and the state in one class name, and whether it would outlast a deploy."""
    if ":" in token or "[" in token:  # a utility class such as `disabled:opacity-50`
        return 0, "", False
    stable = bool(_STABLE_NAME.fullmatch(token))
    # The words in `top-ad`, `topAd` or `ad300`. A generated name such as `kAdXy` has none.
    parts = map(_WORD.findall, _PIECE.findall(_UUID.sub("", token)))
    words = [word.lower() for part in parts if min(map(len, part)) > 1 for word in part]
    terms = [*words, *map(str.__add__, words, words[1:]), "".join(words[-3:])]
    state, traits = "", _WHOLE_NAMES.get(token, 0)
    for term in terms:
        traits |= _WORDS.get(term, 0)
    if not _MODIFIERS.isdisjoint(words):
        traits &= ~SUSPECT
    if traits & AD and not _AD_PARTS.isdisjoint(words) and "sponsored" not in words:
        traits &= ~AD
    if not _STATES.isdisjoint(terms):
        state = "+".join(sorted(_STATES.intersection(terms) | {"not", "no"}.intersection(words)))
    elif words[:1] == ["status"]:
        state = "+".join(words)
    return traits, state, stable and not state
