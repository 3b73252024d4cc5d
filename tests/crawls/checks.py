"""What every kind of spider is owed."""

MOST_RUNS = 12


def assert_works_unchanged(crawls, spider, edit, budget="40%/run", **options):
    """The first run is plain Scrapy's, the next is cheaper, and in time edits come through."""
    options["FRESHNESS_BUDGET"] = budget
    plain = crawls.plain(spider, **options)
    assert plain.items
    assert crawls.run(spider, **options).data == plain.data
    second = crawls.run(spider, **options)
    assert second.data == plain.data, second.log
    assert len(second.paths) < len(plain.paths)
    edit()
    assert assert_catches_up(crawls, spider, **options).data != plain.data


def assert_catches_up(crawls, spider, **options):
    """Returns the first run whose output is plain Scrapy's."""
    expected = crawls.plain(spider, **options).data
    for _ in range(MOST_RUNS):
        run = crawls.run(spider, days=8, **options)
        if run.data == expected:
            break
    assert run.data == expected, run.log
    return run
