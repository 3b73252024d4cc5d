"""The spiders that benchmarks/applications.py runs on each recording, with made-up credentials."""

from urllib.parse import quote

from scrapy import FormRequest, Request, Spider

TOKEN = "Bearer 7c1e5a90d3b84f26a1c07e9b5d2f4863"


class Shop(Spider):
    """django-oscar's catalogue, by category."""

    name = "shop"
    allowed_domains = ["shop.example"]
    start_urls = ["https://shop.example/catalogue/"]

    def parse(self, response):
        for link in response.css(".side_categories a[href*='/category/']"):
            passed = {"category": link.xpath("normalize-space()").get()}
            yield response.follow(link, self.parse_list, cb_kwargs=passed)

    def parse_list(self, response, **passed):
        for link in response.css(".product_pod h3 a"):
            yield response.follow(link, self.parse_product, cb_kwargs=passed)
        for link in response.css("a.page-link:contains(next)"):
            yield response.follow(link, self.parse_list, cb_kwargs=passed)

    def parse_product(self, response, category):
        main = response.css(".product_main")
        yield {
            "url": response.url,
            "category": category,
            "name": main.css("h1::text").get(),
            "price": main.css(".price_color::text").get(),
            "in_stock": bool(main.css(".instock")),
            "description": response.css(".product_page > p::text").getall(),
        }


class Blog(Spider):
    """WordPress's posts, from the front page on."""

    name = "blog"
    allowed_domains = ["blog.example"]
    start_urls = ["https://blog.example/"]

    def parse(self, response):
        for link in response.css("h2.entry-title a, h2.wp-block-post-title a"):
            yield response.follow(link, self.parse_post)
        yield from response.follow_all(css="a.next, a.wp-block-query-pagination-next")

    def parse_post(self, response):
        yield {
            "url": response.url,
            "title": response.css("h1::text").get(),
            "paragraphs": response.css(".entry-content p::text").getall(),
        }


class Tracker(Spider):
    """Gitea's issues, behind a login form. Every page repeats the session's CSRF token."""

    name = "issues"
    allowed_domains = ["tracker.example"]
    login = "https://tracker.example/user/login"
    start_urls = [f"{login}?redirect_to={quote('/acme/tracker/issues?state=all', safe='')}"]

    def parse(self, response):
        account = {"user_name": "crawler", "password": "Invented-Phrase-7"}
        account["_csrf"] = response.css("[name=_csrf]::attr(value)").get()
        yield FormRequest(self.login, self.parse_list, formdata=account)

    def parse_list(self, response):
        for link in response.css("a.issue-title"):
            yield response.follow(link, self.parse_issue)
        for link in response.css(".pagination a[href]:contains(Next)"):
            yield response.follow(link, self.parse_list)

    def parse_issue(self, response):
        def texts(css):
            return response.css(css).xpath("normalize-space()").getall()

        yield {
            "url": response.url,
            "title": texts("#issue-title-display h1"),
            "state": texts(".issue-state-label"),
            "labels": texts(".labels-list a"),
            "comments": texts(".comment .render-content"),
        }


class Rows(Spider):
    """Django REST framework's products behind a token, 20 to a page, the last updated first."""

    name = "rows by update"
    allowed_domains = ["catalog.example"]
    path = "/api/products/?ordering=-updated_at"

    async def start(self):
        yield self.request(f"https://catalog.example{self.path}", self.parse)

    def request(self, url, callback):
        return Request(url, callback, headers={"Authorization": TOKEN})

    def parse(self, response):
        page = response.json()
        yield from self.read(page["results"])
        if page["next"]:
            yield self.request(page["next"], self.parse)

    def read(self, rows):
        return rows


class RowsByName(Rows):
    name = "rows by name"
    path = "/api/products/?ordering=name"


class RowsByCursor(Rows):
    name = "rows by cursor"
    path = "/api/stream/?ordering=-updated_at"


class Details(Rows):
    """A short row for each product, which leads to the whole record."""

    name = "details"
    path = "/api/index/?ordering=-id"

    def read(self, rows):
        return (self.request(row["url"], self.parse_record) for row in rows)

    def parse_record(self, response):
        yield response.json()


class OnePage(Rows):
    name = "one request"

    def parse(self, response):
        yield from response.json()["results"]


SPIDERS = {
    "shop": [Shop],
    "blog": [Blog],
    "tracker": [Tracker],
    "catalog": [Details, Rows, RowsByName, RowsByCursor, OnePage],
}
"""By the name of their recording."""
