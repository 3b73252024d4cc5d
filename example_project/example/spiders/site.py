import re
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

MAIN = "(//main | //*[@role='main'])[1]"
TEXT = ".//text()[not(ancestor::script | ancestor::style | ancestor::nav)]"


class SiteSpider(CrawlSpider):
    """The text of every HTML page on one host: `scrapy crawl site -a url=https://example.com/`."""

    name = "site"

    def __init__(self, url="", **kwargs):
        start = urlsplit(url)
        if start.scheme not in ("http", "https") or not start.hostname:
            raise ValueError("Give the site's address, as in: -a url=https://example.com/")
        self.url = url
        self.allowed_domains = [start.hostname]
        # allowed_domains alone would let in subdomains and other ports.
        host = re.escape(start.netloc.rpartition("@")[2].lower())
        links = LinkExtractor(allow=rf"^https?://{host}(/|\?|$)")
        self.rules = [Rule(links, callback="parse_page", follow=True)]
        super().__init__(**kwargs)

    async def start(self):
        # Unlike start_urls, this passes the duplicate filter, so a link back gives no second item.
        yield Request(self.url)

    def parse_start_url(self, response):
        return self.parse_page(response)

    def parse_page(self, response):
        if isinstance(response, HtmlResponse):
            content = response.xpath(MAIN) or response.xpath("//body")
            yield {
                "url": response.url,
                "title": response.xpath("normalize-space(//title)").get(),
                "text": " ".join(" ".join(content.xpath(TEXT).getall()).split()),
            }
