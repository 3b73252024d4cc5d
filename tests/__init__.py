import os

# Scrapy's cookie middleware would otherwise download the public suffix list. It reads the variable
# on import, and tests.fixtures imports it before pytest gets to conftest.py.
os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""
