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
        page("<p>Our site is temporarily down. We are sorry.</p>", "Sorry"),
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
        (page("<p>$4</p>", "Kettle"), page("<p>Out of stock</p>", "Kettle")),
        (
            page(STORY, "Kettle"),
            page("<p>This product is currently unavailable. Please try again later.</p>", "Kettle"),
        ),
        (page(STORY, "Pool"), page("<p>We are closed for maintenance until 4 May.</p>", "Pool")),
        (
            page(STORY, "Pool"),
            page("<p>The pool is closed for maintenance until 4 May.</p>", "Pool closed"),
        ),
        (page(STORY, "Bakery"), page("<p>On holiday. We'll be back on 4 May.</p>", "Bakery")),
        (
            page(STORY, "Dog missing"),
            page("<p>The search for Rex was called off on Tuesday.</p>", "Missing dog: not found"),
        ),
        (
            page(STORY, "Line 4: Running"),
            page(
                "<p>Buses replace trams between Quay and Mill until 4 May.</p>",
                "Line 4: Maintenance",
            ),
        ),
        (
            page("<p>All systems operational</p>", "All good"),
            page(
                "<p>The API service is down. Engineers are investigating since 10:04.</p>",
                "Major outage",
            ),
        ),
        (page("<p>Tides: 04:10</p>" + LOGIN), page("<p>Tides: 05:00</p>" + LOGIN)),
        (page("<p>Tides: 04:10</p>"), page("<p>Tides: 05:00</p>" + LOGIN)),
        (
            page(STORY),
            page(
                "<p>The bridge has now reopened to walkers and cyclists, two weeks ahead of the "
                "plan, and the towpath diversion has been lifted.</p><h2>Log in to comment</h2>"
                + LOGIN
            ),
        ),
        (page("<p>Open</p>"), page("<p>Shut</p>", after=f"<aside>{LOGIN}</aside>")),
        (
            page("<p>Means the server is busy.</p>", "503 Service Unavailable"),
            page("<p>Means the server is busy or down.</p>", "503 Service Unavailable"),
        ),
        (
            page("<p>If you see 'verify you are human', tick the box.</p>", "Captcha"),
            page("<p>If you see 'verify you are human', wait.</p>", "Captcha"),
        ),
        (
            page(
                "<p>The service is down on 4 May from 02:00 to 04:00.</p>", "Scheduled maintenance"
            ),
            page(
                "<p>The service is down on 5 May from 02:00 to 04:00.</p>", "Scheduled maintenance"
            ),
        ),
        ("<p>403</p>", "<p>404</p>"),
        ("<h1>409</h1><p>signatures</p>", "<h1>410</h1><p>signatures</p>"),
        (
            page("<p>A novel by Ann Reed. $9</p>", "Sign On"),
            page("<p>A novel by Ann Reed. $9</p>", "Access Denied"),
        ),
        (
            page("<p>2 jobs</p><ul><li><a href=/1>Nurse</a><li><a href=/2>Porter</a></ul>", "Jobs"),
            page("<p>No vacancies. Please try again later.</p>", "Jobs"),
        ),
        ("<title>Cam</title><img src=/1.jpg>", "<title>Cam</title><img src=/2.jpg>"),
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


@pytest.mark.parametrize(
    "wall",
    [
        "<title>Vercel Security Checkpoint</title><p>We're verifying your browser</p>",
        "<title>Amazon</title><h4>Enter the characters you see below</h4><p>Sorry, we "
        "just need to make sure you're not a robot.</p>",
        "<title>Bot Verification</title><div class=g-recaptcha data-sitekey=x></div>",
        "<title>Courier</title><div class=cf-turnstile data-sitekey=x></div><p>Please "
        "wait while we check your connection.</p>",
        "<title>Making sure you're not a bot!</title><h1>Making sure you're not a "
        "bot!</h1><p>Loading...</p>",
        "<title>Hold on</title><h1>Hold on</h1><p>We have detected automated requests "
        "from your network. Solve the puzzle to continue.</p>",
        "<title>Sicherheitsabfrage</title><h1>Sind Sie ein Mensch?</h1><p>Bitte lösen "
        "Sie das Captcha, um fortzufahren.</p>",
        "<title>Vérification</title><h1>Êtes-vous un robot ?</h1><p>Merci de compléter "
        "le captcha pour continuer.</p>",
        "<title>验证码</title><p>请输入验证码以继续访问</p>",
        "<title>Queue-it</title><h1>You are now in line</h1><p>Your estimated wait time "
        "is 5 minutes.</p>",
        "<title>Courier</title><noscript>Please enable JavaScript to "
        "continue.</noscript><script>document.cookie='a=1';location.reload()</script>",
        "<title>Loading…</title><p>Loading…</p><script src=/a.js></script>",
        "<h1>429</h1><p>Slow down. You are sending requests too quickly.</p>",
        "<h1>504 Gateway Time-out</h1><hr>nginx",
        "upstream connect error or disconnect/reset before headers",
        "no healthy upstream",
        "<b>Fatal error</b>: Uncaught PDOException: SQLSTATE[HY000] [2002] Connection "
        "refused in /var/www/db.php:4",
        "<b>Warning</b>: mysqli_connect(): Too many connections in /var/www/db.php on line 4",
        "<title>Welcome to nginx!</title><h1>Welcome to nginx!</h1><p>If you see this "
        "page, the nginx web server is successfully installed.</p>",
        page("<p>We are updating the shop and expect to return at 14:00.</p>", "Back in a bit"),
        page(
            "<p>We're making some improvements. Please check back soon.</p>",
            "Temporarily unavailable",
        ),
        page("<p>Planned work is under way.</p>", "Scheduled Maintenance in Progress"),
        page("<p>Wir sind in Kürze wieder für Sie da.</p>", "Wir sind gleich zurück"),
        page(
            "<p>Wegen Wartungsarbeiten steht das Angebot derzeit nicht zur Verfügung.</p>",
            "Hinweis",
        ),
        page("<p>Nous revenons très vite.</p>", "Opération de maintenance"),
        page("<p>Le site est momentanément inaccessible.</p>", "Désolé"),
        page("<p>网站正在进行升级改造，暂停访问，给您带来不便敬请谅解。</p>", "公告"),
        page(
            "<p>Estamos realizando tareas de mantenimiento. Vuelva más tarde.</p>",
            "Sitio en mantenimiento",
        ),
        page("<p>Il sito è in manutenzione.</p>", "Manutenzione"),
        page("<p>На сайте ведутся технические работы.</p>", "Технические работы"),
        page("<p>Your session has expired. Please sign in again.</p>", "Signed out"),
        page("<p>You must be logged in to view this page.</p>", "Members only"),
        page().replace(
            "<h1>Footbridge</h1>" + STORY, "<p>Sorry, something went wrong on our end.</p>"
        ),
        page().replace(STORY, "<p>Our site is down for maintenance. Please try again later.</p>"),
    ],
)
def test_walls_and_errors_of_many_wordings_are_unavailable(wall):
    assert second(page(), wall) == "unavailable"


@pytest.mark.parametrize(
    ("heading", "text"),
    [
        ("Oops! That page can’t be found.", "It looks like nothing was found at this location."),
        ("Nothing here", "We can't seem to find the page you're looking for."),
        ("Error 404 - Page Not Found", "x"),
        ("Seite nicht verfügbar", "Die gesuchte Seite gibt es leider nicht mehr."),
        ("Oups", "Cette page n'existe pas."),
        ("出错了", "您访问的页面不存在"),
    ],
)
def test_not_found_pages_of_many_wordings_are_gone(heading, text):
    assert second(page(), page(f"<p>{text}</p>", heading)) == "gone"
