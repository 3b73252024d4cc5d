import os

# Scrapy's cookie middleware would otherwise download the public suffix list.
os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""
os.environ.pop("FRESHNESS_STORE", None)
