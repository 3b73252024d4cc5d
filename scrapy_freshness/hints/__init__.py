"""Hints of change from sitemaps, feeds and list pages: finding, reading and storing them."""
