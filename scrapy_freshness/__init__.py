"""A recrawl scheduler for Scrapy."""
