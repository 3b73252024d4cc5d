"""The errors that users see. Each message names the cause and the remedy."""


class FreshnessError(Exception):
    """Base of every error that the add-on raises on purpose."""


class SettingError(FreshnessError):
    """A setting is unknown, has a bad value or conflicts with another."""


class InputError(FreshnessError):
    """A file or an argument that the user gave cannot be used."""


class StoreError(FreshnessError):
    """The store cannot be used, and trying again will not help."""


class StoreUnavailableError(StoreError):
    """The store is unreachable, read-only or full for now. The call is safe to repeat."""
