"""All pages at once: which of them a run downloads."""
