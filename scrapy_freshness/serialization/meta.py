"""Who owns each key of `Request.meta`."""

from enum import Enum, auto
from functools import lru_cache


class Role(Enum):
    BOOKKEEPING = auto()
    """Describes one fetch: neither stored nor compared."""
    TRANSPORT = auto()
    """Says how to fetch, or where the link was: stored, but not compared."""
    CONTROL = auto()
    """Can alter what the downloader answers: stored and compared."""
    DATA = auto()
    """The spider's own: stored, compared and passed on to the callback."""


_BOOKKEEPING = frozenset(
    {
        *("_auth_proxy", "_scheme_proxy", "_dont_cache", "_depth", "_ban", "_rotating_proxy"),
        *("_splash_processed", "cache_timestamp", "cached_response", "download_latency"),
        *("redirect_reasons", "redirect_times", "redirect_ttl", "redirect_urls"),
        *("retry_times", "proxy_retry_times", "is_start_request"),
        *("freshness_status", "freshness_fetched", "_download_slot_stamp"),
        *("_auth_origin", "_httpcache_downloading", "_delay_deadline", "delayed"),
        *("_hsid", "_hsparent"),  # Scrapy Cloud's
        *("skip_dupefilter_once", "playwright_security_details", "playwright_suggested_filename"),
    }
)
_TRANSPORT = frozenset(
    {
        *("depth", "depth_reset", "link_text", "cookiejar", "proxy", "bindaddress", "is_secure"),
        *("download_slot", "download_timeout", "download_warnsize", "download_maxsize"),
        *("download_fail_on_dataloss", "autothrottle_dont_adjust_delay", "allow_offsite"),
        *("dont_cache", "dont_obey_robotstxt", "dont_retry", "max_retry_times", "priority_adjust"),
        *("give_up_log_level", "referrer_policy", "verbatim_url", "playwright_page"),
        *("http_user", "http_pass", "http_auth_domain", "ftp_user", "ftp_password", "ftp_passive"),
        *("delay", "proxy_headers", "rule_name", "dont_redirect", "redirect_http_codes"),
        *("handle_httpstatus_list", "handle_httpstatus_all"),
        *("deltafetch_key", "deltafetch_enabled", "crawl_once", "crawl_once_key", "dont_proxy"),
    }
)
_CONTROL = frozenset({"dont_merge_cookies", "ftp_local_filename", "download_handler"})
_PLUGINS = ("playwright", "zyte_api", "zyte_smartproxy", "splash", "impersonate", "pyppeteer")


@lru_cache(maxsize=1024)
def role(key: object) -> Role:
    if not isinstance(key, str):
        return Role.DATA
    if key in _BOOKKEEPING or key.startswith("_freshness"):
        return Role.BOOKKEEPING
    if key in _TRANSPORT or key.startswith("freshness_"):
        return Role.TRANSPORT
    if key in _CONTROL or key.startswith(_PLUGINS):
        return Role.CONTROL
    return Role.DATA
