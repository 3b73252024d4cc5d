"""The last line of a run's summary: why little was saved, and what can be done about it."""

from collections.abc import Mapping

from scrapy_freshness.config import Config
from scrapy_freshness.pages.reasons import FetchReason

_LITTLE = 0.5  # of a run's requests that were saved
_FEWEST_PAIRS = 3
_NOTHING = "No setting saves these."
_HINTS = (
    "A sitemap with true dates in FRESHNESS_SITEMAPS, or a row's date in the meta key "
    "freshness_version, saves most of these. So does a lower FRESHNESS_TARGET or a "
    "FRESHNESS_BUDGET, at a cost in freshness."
)
_BUDGET = (
    "A budget is used in full. Lower FRESHNESS_BUDGET, or drop it to make only the revisits that "
    "FRESHNESS_TARGET needs."
)
_LISTS = (
    "Lists are downloaded so that no new row is missed. `scrapy freshness status` says why a "
    "paginated one is downloaded whole, and a FRESHNESS_BUDGET has the others take turns."
)
_R = FetchReason
_REMEDIES = {
    _R.NEW: "If these are known pages whose URLs vary, name them with the meta key freshness_key.",
    _R.ENTRY: (
        "Start pages and logins are downloaded in every run. FRESHNESS_CHANGES gives a feed of "
        "what has changed on them."
    ),
    _R.FORCED: "Take freshness_force off the requests that can do without it.",
    _R.NOT_STORED: "The next run can replay those that this one has stored.",
    _R.SECRET: "Keep credentials out of the items, and take a token from one page, not from each.",
    _R.COOKIE: "If the site works without its cookies, set COOKIES_ENABLED = False.",
    _R.REPEATED: "Drop dont_filter, or tell the requests apart with the meta key freshness_key.",
    _R.LIVE_OBJECT: "Have the callback read the response, and no browser page or download meta.",
    _R.OTHER_REQUEST: (
        "A token or an agent that rotates is learned within two runs. Give each account its own "
        "FRESHNESS_NAMESPACE."
    ),
    _R.REPLAY_FAILED: "The callback or its follow-up requests have to work on a stored response.",
    _R.ERROR_HANDLED: "They are downloaded until the site answers them.",
    _R.UNTRUE: 'Work out dates from response.meta["freshness_fetched"], and not from the clock.',
    _R.LAPSING: "Leave signed URLs out of the items, or name them in FRESHNESS_IGNORE_FIELDS.",
    _R.PAGINATION: _LISTS,
    _R.LIST: _LISTS,
    _R.OVERDUE: "Raise FRESHNESS_MAX_INTERVAL, if the pages may go unchecked for longer.",
    _R.SAMPLE: "The sample checks the replays. It is a smaller share of a larger crawl.",
    _R.HINTED: "The site says that they have changed, so they are needed.",
    _R.PLANNED: _HINTS,
}
_BUDGETED = {reason.stat for reason in (_R.PLANNED, _R.PAGINATION, _R.LIST)}
_CAUSES = {
    reason.stat: (reason.label, _REMEDIES.get(reason, _NOTHING))
    for reason in FetchReason
    if reason.is_download and reason is not _R.UNTRACKED
} | {
    "follow_ups": ("follow-up requests", "They are downloaded with their pages."),
    "untracked/method": (
        "that are not GET",
        "A POST that is a query is replayed once two runs have shown that. The meta key "
        "freshness_track=True says so at once.",
    ),
    "untracked/dont_filter": ("repeats of a URL", _REMEDIES[_R.REPEATED]),
    "untracked/opted_out": (
        "with freshness_track=False",
        "Take that key off the requests that only read.",
    ),
    "untracked/direct": (
        "that bypass the scheduler, as files do",
        "A media pipeline downloads a file again after FILES_EXPIRES or IMAGES_EXPIRES days.",
    ),
}
"""The name and the remedy for each stat under `freshness/requests/` that counts downloads."""


def advice(counts: Mapping[str, int], config: Config, *, is_first: bool, is_heard: bool) -> str:
    """One line of advice, or none. `is_heard` says that something reads the change feed."""
    made = {stat: counts.get(f"requests/{stat}", 0) for stat in _CAUSES}
    total, saved = sum(made.values()), counts.get("requests/skipped", 0)
    if is_first:
        return "A first run downloads every page. The savings begin with the next one."
    # An edited row without a key looks like one that has gone and one that has come.
    added = counts.get("items/added", 0) - counts.get("pages/new", 0)
    removed = counts.get("items/removed", 0) - counts.get("pages/gone", 0)
    if (
        is_heard
        and not config.item_key
        and max(added, removed, 2 * _FEWEST_PAIRS) <= 2 * min(added, removed)
    ):
        return (
            f"Known pages have gained {added:,} items and lost {removed:,}. If those are edits, "
            "name the fields that identify an item in FRESHNESS_ITEM_KEY."
        )
    if config.mode == "full" or not total or saved >= _LITTLE * (total + saved):
        return ""
    name, remedy = _CAUSES[largest := max(made, key=made.__getitem__)]
    if config.budget and largest in _BUDGETED:
        remedy = _BUDGET
    return (
        f"{saved / (total + saved):.0%} of the requests were saved. The largest share of the "
        f"{total:,} that were made: {made[largest]:,} {name}. {remedy}"
    )
