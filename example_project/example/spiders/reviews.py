import os
from urllib.parse import urljoin, urlsplit

import scrapy
from scrapy.http import JsonRequest


class ReviewsSpider(scrapy.Spider):
    """The shop's reviews, from a paginated JSON API that hands out a new token for each crawl."""

    name = "reviews"
    custom_settings = {"FRESHNESS_ITEM_KEY": "id"}

    def __init__(self, url="http://127.0.0.1:8000/", **kwargs):
        super().__init__(**kwargs)
        self.url = url
        self.allowed_domains = [urlsplit(url).hostname]

    async def start(self):
        login = {"client_id": "example", "client_secret": os.getenv("SHOP_SECRET", "open-sesame")}
        yield JsonRequest(urljoin(self.url, "/api/token"), data=login, callback=self.parse_token)

    def parse_token(self, response):
        self.headers = {"Authorization": f"Bearer {response.json()['access_token']}"}
        yield response.follow("/api/reviews?page=1", headers=self.headers)

    def parse(self, response):
        page = response.json()
        yield from page["reviews"]
        if page["next"]:
            yield response.follow(page["next"], headers=self.headers)
