from decimal import Decimal
from urllib.parse import urlsplit

import scrapy

from example.items import Product


class ShopSpider(scrapy.Spider):
    """The products of the shop that `python shop_server.py` serves."""

    name = "shop"

    def __init__(self, url="http://127.0.0.1:8000/", **kwargs):
        super().__init__(**kwargs)
        self.start_urls = [url]
        self.allowed_domains = [urlsplit(url).hostname]

    def parse(self, response):
        yield from response.follow_all(css="main a.category", callback=self.parse_list)

    def parse_list(self, response):
        yield from response.follow_all(css="li.product a", callback=self.parse_product)
        yield from response.follow_all(css="a[rel=next]", callback=self.parse_list)

    def parse_product(self, response):
        product = response.css("main")
        yield Product(
            url=response.url,
            name=product.css("h1::text").get(),
            category=product.css(".category::text").get(),
            price=Decimal(product.css(".price::text").re_first(r"[\d.]+")),
            in_stock=product.css(".stock::text").get() == "In stock",
            description=product.css(".description::text").get(),
        )
