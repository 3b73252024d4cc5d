"""The spider's requests, items and code, turned into data and back."""

from scrapy_freshness.serialization.code import code_digest
from scrapy_freshness.serialization.credentials import redact
from scrapy_freshness.serialization.errors import UnstorableError
from scrapy_freshness.serialization.items import Captured, ItemCodec
from scrapy_freshness.serialization.requests import Description, RequestCodec
from scrapy_freshness.serialization.secrets import Secrets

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
