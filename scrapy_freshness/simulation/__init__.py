"""Recrawl policies side by side on a record of changes, without Scrapy or a network."""
