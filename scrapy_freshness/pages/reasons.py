"""Why a page is downloaded. The plan, the stats, the summary and `explain` all use these."""

from enum import IntEnum


class FetchReason(IntEnum):
    """The numbers are stored. Each range of them shares a `group`."""

    # No download
    PENDING = -2  # the plan has yet to pick the page or pass it over
    SKIP = -1  # it has no stored response, and nothing to give without a download
    REPLAY = 0

    NEW = 1
    ENTRY = 2
    FORCED = 3
    UNTRACKED = 4

    # Obstacles to a replay
    NOT_STORED = 20
    DAMAGED = 21
    SECRET = 22
    COOKIE = 23
    REPEATED = 24
    CUT_SHORT = 25
    TOO_LARGE = 26
    LIVE_OBJECT = 27
    OTHER_REQUEST = 28
    REPLAY_FAILED = 29
    ERROR_HANDLED = 30
    REFUSED = 31
    UNTRUE = 32
    LAPSING = 33

    # Revisits, which count against the budget
    FULL = 60
    UNDELIVERED = 61
    PAGINATION = 62
    INTERRUPTED = 63
    LIST = 64
    RETRY = 65
    OVERDUE = 66
    SAMPLE = 67
    HINTED = 68
    PLANNED = 69
    REQUESTED = 70
    UNLINKED = 71
    UNVERIFIED = 72
    MISDATED = 73
    LIST_END = 74
    LIST_SAMPLE = 75
    OUTDATED = 76
    RECHECK = 77

    @classmethod
    def _missing_(cls, value: object) -> "FetchReason":
        """A number that names no reason can only come from a damaged summary."""
        return cls.DAMAGED

    @property
    def is_download(self) -> bool:
        return self > FetchReason.REPLAY

    @property
    def is_revisit(self) -> bool:
        """Whether it is the download of a page that could have been replayed."""
        return self >= FetchReason.FULL

    @property
    def group(self) -> str:
        """Names the stat that counts it: `freshness/requests/<group>`."""
        if self.is_revisit:
            return "revisited"
        return "unstored" if self >= FetchReason.NOT_STORED else self.slug

    @property
    def slug(self) -> str:
        return self.name.lower()

    @property
    def stat(self) -> str:
        """Names the stat that counts it alone: `freshness/requests/<stat>`."""
        return self.slug if self.group == self.slug else f"{self.group}/{self.slug}"

    @property
    def label(self) -> str:
        """The words that follow a number of pages, as in "3 sampled"."""
        return _WORDS[self][0]

    @property
    def cause(self) -> str:
        """The clause that completes "downloaded because"."""
        return _WORDS[self][1]


MOST_RESPONSE_BYTES = 8 << 20
"""Of a page's bodies together, beyond which they are not stored."""

_R = FetchReason
_WORDS = {
    _R.REPLAY: ("replayed", "its stored response will do"),
    _R.NEW: ("new", "it has no usable version yet"),
    _R.ENTRY: ("in the entry chain", "it is part of the entry chain"),
    _R.FORCED: ("forced", "its request has freshness_force"),
    _R.UNTRACKED: ("untracked", "its request is not tracked"),
    _R.NOT_STORED: ("without a stored response", "no response is stored for it"),
    _R.DAMAGED: ("with a damaged stored response", "its stored response is damaged"),
    _R.SECRET: (
        "holding a password, key or token of this crawl",
        "its response holds a password, key or token of this crawl",
    ),
    _R.COOKIE: ("giving the run a cookie", "it gives the run a cookie that later requests send"),
    _R.REPEATED: ("asked for more than once", "a run asks for it more than once"),
    _R.CUT_SHORT: ("cut short", "its last response was cut short"),
    _R.TOO_LARGE: (
        f"larger than {MOST_RESPONSE_BYTES >> 20} MiB",
        f"its response is larger than {MOST_RESPONSE_BYTES >> 20} MiB",
    ),
    _R.LIVE_OBJECT: (
        "coming with a live object",
        "its callback uses something that only a download brings, such as a browser page",
    ),
    _R.OTHER_REQUEST: (
        "asked for in another way than before",
        "its account, headers, cookies, proxy or redirects differ from its stored response's",
    ),
    _R.REPLAY_FAILED: (
        "whose callback failed on a replay",
        "its callback or a follow-up failed on the stored response",
    ),
    _R.ERROR_HANDLED: (
        "whose error the spider turns into output",
        "its last download failed, and the spider made output of that",
    ),
    _R.REFUSED: ("refused by Scrapy", "robots.txt or a middleware refused its last request"),
    _R.UNTRUE: ("whose replay may be untrue", "its replay gave other items than a download does"),
    _R.LAPSING: ("with a link that expires", "its items hold a signed URL that is soon to expire"),
    _R.FULL: ("in full mode", "FRESHNESS_MODE is full"),
    _R.UNDELIVERED: (
        "with output that was not delivered",
        "its last output may not have been delivered, and it has no response to replay",
    ),
    _R.PAGINATION: ("in paginated lists", "its paginated list could not do without it"),
    _R.LIST_END: ("at the end of a list", "it is at an end of a list or a series, where rows come"),
    _R.LIST_SAMPLE: ("sampled in a list", "it fell into the sample that checks its list's rows"),
    _R.OUTDATED: (
        "with a new version",
        "its freshness_version, or the row it is joined with, is new",
    ),
    _R.INTERRUPTED: ("interrupted", "its last download was interrupted"),
    _R.LIST: ("listing others", "it lists other pages, and no new link is to be missed"),
    _R.RETRY: ("tried again", "its last download failed or found it gone"),
    _R.OVERDUE: ("overdue", "its last download is longer ago than FRESHNESS_MAX_INTERVAL"),
    _R.SAMPLE: ("sampled", "it fell into the blind sample that checks the plan"),
    _R.HINTED: ("hinted at", "a sitemap, a feed or a list page says that it has changed"),
    _R.PLANNED: ("picked by the plan", "a download of it is among those worth most"),
    _R.REQUESTED: (
        "on request",
        "`scrapy freshness refetch` named it, or a change was held back for it",
    ),
    _R.RECHECK: ("to bear out a change", "the change feed holds a record back for it"),
    _R.UNLINKED: ("no longer linked", "it has lost its links, so it may have been deleted"),
    _R.MISDATED: ("dated in the future", "its last download is dated in the future"),
    _R.UNVERIFIED: (
        "with a doubtful 304",
        "its host called it unmodified, and has since been found to say so of changed pages",
    ),
}
