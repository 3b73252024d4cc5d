"""Which keys of `Request.meta` are stored, which are compared, and which are the spider's data."""

from collections.abc import Mapping
from typing import Any

# These describe one download: neither stored nor compared.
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
# These say how to download, or where the link was: stored, but not compared.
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
# These, and the keys of plugins, can alter what the downloader answers.
_CONTROL = frozenset({"dont_merge_cookies", "ftp_local_filename", "download_handler"})
_PLUGINS = ("playwright", "zyte_api", "zyte_smartproxy", "splash", "impersonate", "pyppeteer")
_NOT_COMPARED = _BOOKKEEPING | _TRANSPORT
_NOT_DATA, _PREFIXES = _NOT_COMPARED | _CONTROL, ("_freshness", "freshness_", *_PLUGINS)


def stored_meta(meta: Mapping[Any, Any]) -> dict[Any, Any]:
    """The entries that are stored with a request."""
    return {
        key: value
        for key, value in meta.items()
        if not _is_among(key, _BOOKKEEPING, ("_freshness",))
    }


def control_meta(meta: Mapping[Any, Any]) -> dict[Any, Any]:
    """The entries that can alter what the downloader answers."""
    return {
        key: value
        for key, value in meta.items()
        if key not in _NOT_COMPARED and _is_among(key, _CONTROL, _PLUGINS)
    }


def data_meta(meta: Mapping[Any, Any]) -> dict[Any, Any]:
    """The entries that are the spider's own, which it passes on to its callback."""
    return {key: value for key, value in meta.items() if not _is_among(key, _NOT_DATA, _PREFIXES)}


def _is_among(key: object, names: frozenset[str], prefixes: tuple[str, ...]) -> bool:
    return isinstance(key, str) and (key in names or key.startswith(prefixes))
