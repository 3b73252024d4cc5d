"""Scrapy's side: one crawl's requests, responses and output, and the course of its run."""
