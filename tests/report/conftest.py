from importlib import import_module

# Imported once, here, and not by every forked command.
for verb in "status", "explain", "forget", "report", "changes", "refetch":
    import_module(f"scrapy_freshness.commands.{verb}")
