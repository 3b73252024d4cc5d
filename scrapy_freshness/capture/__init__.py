"""The spider's requests, items and code, turned into data and back."""

from scrapy_freshness.capture.code import code_digest
from scrapy_freshness.capture.credentials import redact
from scrapy_freshness.capture.errors import UnstorableError
from scrapy_freshness.capture.items import Captured, ItemCodec
from scrapy_freshness.capture.requests import Description, RequestCodec
from scrapy_freshness.capture.secrets import Secrets

__all__ = [
    "Captured",
    "Description",
    "ItemCodec",
    "RequestCodec",
    "Secrets",
    "UnstorableError",
    "code_digest",
    "redact",
]
