import pytest

from tests.detection.helpers import STORY, Visitor, document, page, second

LOGIN = "<form><input name=user><input type=password name=pw><button>Go</button></form>"
OUTAGES = [
    "",
    " \n",
    "<html><head></head><body></body></html>",
    "<title>Just a moment...</title><body><p>Verify you are human by completing the action below.",
    "<html><body><script src='https://ct.captcha-delivery.com/c.js'></script>",
    "<title>Access Denied</title><h1>Access Denied</h1>You don't have permission to access this.",
    "<title>安全验证</title><body><div>请完成安全验证后继续访问</div>",
    page("<p>We'll be back shortly.</p>", "Down for maintenance"),
    page("<p>Bitte versuchen Sie es später erneut.</p>", "Wartungsarbeiten"),
    page("<p>Merci de réessayer plus tard.</p>", "Site en maintenance"),
    page("<p>系统正在升级，请稍后再试。</p>", "系统维护中"),
]


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_is_unavailable_and_leaves_the_last_version_in_force(outage):
    statuses = Visitor().statuses(outage, page(), outage, outage, page() + " ")
    assert statuses == ["unavailable", "new", "unavailable", "unavailable", "unchanged"]


@pytest.mark.parametrize(
    "stand_in",
    [
        page(LOGIN, "Members"),
        page(LOGIN),
        page("<form><input type=email><button>Next</button></form>", "Sign in"),
        page("<p>Our site is temporarily down. We are sorry.</p>", "Back soon"),
        "<title>Courier</title><nav><a href=/>Home</a></nav><main></main><footer>©</footer>",
        "Error establishing a database connection",
    ],
)
def test_doubtful_pages_are_unavailable_only_in_place_of_a_known_one(stand_in):
    assert second(page(), stand_in) == "unavailable"
    assert Visitor().statuses(stand_in, stand_in + " ") == ["new", "unchanged"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (page("<ul><li><a href=/1>One</a></ul>"), page("<ul></ul>")),
        ("<main><ul><li><a href=/1>One</a></ul></main>", "<main><ul></ul></main>"),
        (page(), page("Closed.")),
        ("OK", "ERROR"),
        ('{"status": "ok"}', '{"status": "error"}'),
        (page("<p>Retry.</p>", "Too Many Requests"), page("<p>Wait.</p>", "Too Many Requests")),
        (page(), page(f"<p>The site is down for maintenance on Sunday.</p>{STORY}")),
        (page(), page(STORY + LOGIN)),
        (page("<p>Running</p>", "Lift"), page("<p>Under maintenance</p>", "Lift")),
        (page("<p>$4. In stock</p>"), page("<p>Sold out. Please try again later.</p>")),
        (page("<p>All well</p>", "Status"), page("<p>Service unavailable</p>", "Status")),
        (page("<p>$40 a year</p>", "Maintenance"), page("<p>$45 a year</p>", "Maintenance")),
        (page("<p>3 results</p>", "Search"), page("<p>No results found</p>", "Search")),
        (page(), page("<p>This job is no longer available.</p>")),
        (page(LOGIN, "Sign in"), page(f"<p>Now with passkeys</p>{LOGIN}", "Sign in")),
    ],
)
def test_a_real_page_is_never_taken_for_an_outage(old, new):
    assert Visitor().statuses(old, new) == ["new", "changed"]


def test_only_a_password_form_in_the_content_makes_a_login_page():
    assert Visitor().visit(page(LOGIN)).login_form
    assert not Visitor().visit(page(before=f"<header>{LOGIN}</header>")).login_form


@pytest.mark.parametrize(
    "title",
    ["404 Not Found", "Page not found", "Seite nicht gefunden", "Page introuvable", "页面不存在"],
)
def test_a_soft_404_in_place_of_a_known_page_is_gone(title):
    assert second(page(), page("<a href=/>Home</a>", title)) == "gone"


def test_the_sites_own_not_found_page_is_learned():
    def missing(path):
        return page(f"<p>Nic tu nie ma: /{path}</p>", "Ojej")

    assert second(page(), missing("page")) == "changed"
    visitor = Visitor()
    visitor.detector.learn_not_found(document(missing("old-story")), visitor.site)
    assert visitor.statuses(page(), missing("page")) == ["new", "gone"]


def test_a_home_page_that_is_also_served_with_404_is_not_gone():
    visitor = Visitor()
    today = page("<p>Today's news</p>", "Courier")
    visitor.visit(page(STORY, "Courier"))
    visitor.detector.learn_not_found(document(today), visitor.site)
    assert visitor.visit(today).status == "changed"


def test_an_error_or_a_challenge_in_place_of_json_is_unavailable():
    bodies = '{"items": [1]}', '{"error": "rate limit"}', OUTAGES[3], "[]"
    statuses = Visitor().statuses(*bodies, content_type="application/json")
    assert statuses == ["new", "unavailable", "unavailable", "changed"]
