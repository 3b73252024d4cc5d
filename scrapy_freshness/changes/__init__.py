"""The change feed: which items were added, changed or removed, with their old and new values."""
