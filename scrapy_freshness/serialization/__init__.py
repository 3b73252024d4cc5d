"""Responses, requests and items as data, and the secrets that are kept out of it."""

from scrapy_freshness.serialization.credentials import redact
from scrapy_freshness.serialization.errors import UnstorableError
from scrapy_freshness.serialization.items import Captured, ItemReader
from scrapy_freshness.serialization.requests import RequestCodec
from scrapy_freshness.serialization.secrets import Secrets

__all__ = ["Captured", "ItemReader", "RequestCodec", "Secrets", "UnstorableError", "redact"]
