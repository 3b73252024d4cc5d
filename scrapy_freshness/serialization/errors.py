"""The refusal to store or restore something."""

from scrapy_freshness.errors import FreshnessError


class UnstorableError(FreshnessError):
    """A request or a response cannot be stored, or can no longer be restored.

    `reason` is a slug fit for a stat's name. The message never holds a value, which may be secret.
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
