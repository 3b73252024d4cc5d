"""What makes a page matter: links, traffic, and its place in search results.

`weights` combines them. scipy.sparse is imported where it is used, so that a crawl without weights
never waits for it.
"""
