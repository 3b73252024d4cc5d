"""Files as spreadsheets and analytics tools save them."""

import random

import pytest

from scrapy_freshness.errors import InputError
from scrapy_freshness.importance.sheets import contents, read_file
from scrapy_freshness.importance.sheets.columns import as_url

A, B = "https://shop.example/a", "https://shop.example/b"
CONSOLE = f"Top pages,Clicks,Impressions,CTR,Position\n{A},1520,48210,3.15%,2.4\n{B},0,310,0%,54\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "file.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        f"url,weight\n{A},1250.5\n{B},0.25\n",
        f"{A},1250.5\n{B},0.25",
        f"{A};1250,5\n{B};0,25",
        f"shop.example, 2026\nurl,weight\n{A},1250.5\n{B},0.25\n",
        f"\ufeffURL;Weight\r\n{A};1.250,5\r\n;\r\n{B};0,25\r\n",
        f"Weight\tNote\tURL\r1\xa0250,5\tx\t{A}\r25 %\t\t{B}\r",
        f'Top pages, by weight\n\nurl , weight,\n {A} ,"1,250.5",\n\n{B},25%,\nTotal,"1,250.75",\n',
        f"sep=;\nurl;weight\n{A};1'250.5\nurl;weight\n{B};2.5E-01\nExported on Monday\n",
        f"url\tweight\n{A}\t1250.5\n{B}\t.25\n".encode("utf-16"),
    ],
)
def test_weights(read, content):
    rows = read(content)
    assert (rows.kind, rows.urls, rows.weights.tolist()) == ("weights", [A, B], [1250.5, 0.25])


@pytest.mark.parametrize(
    "content",
    [
        f"Die häufigsten Seiten;Klicks;Impressionen;CTR;Position\n{A};1.520;48.210;3,15 %;2,4\n"
        f"{B};;310;0 %;54\n",
        f"排名靠前的网页,点击次数,展示,点击率,排名\n{A},1520,48210,3.15%,2.4\n{B},0,310,0%,54\n",
        f'Landing Page,Url Clicks,Impressions,Avg position\n{A},"1,520","48,210",2.4\n{B},-,310,54',
    ],
)
def test_search_console_in_any_locale(read, content):
    assert read(content).weights.tolist() == read(CONSOLE).weights.tolist()


def test_google_analytics(read):
    rows = read(
        "# ------\n# Pages and screens: Page path, by views\n# ------\n\n"
        "Page path and screen class,Views per user,Active users,Views\n"
        ',1.5,900,"1,400",Grand total\n/,1.2,800,"1,300"\n(not set),1,5,5\n/a?b=1,2.1,40,95\n\n'
        "Day Index,Views\n3/1/26,700\n3/2/26,700\n"
    )
    assert (rows.kind, rows.urls, rows.weights.tolist()) == ("traffic", ["/", "/a?b=1"], [1300, 95])


def test_urls_without_a_scheme_or_a_host(read):
    rows = read("url,weight\nshop.example/a,1\n127.0.0.1:80/a,1\n/a,1\nnews/a,1\nindex.html,1\n")
    assert rows.urls == ["//shop.example/a", "//127.0.0.1:80/a", "/a", "/news/a", "/index.html"]


@pytest.mark.parametrize("cell", ["1.234", "3/1/26", "01.02.2026", "Total", "red shoes", ""])
def test_numbers_dates_and_words_are_no_pages(cell):
    assert as_url(cell) is None


@pytest.mark.parametrize(
    ("header", "kind", "weight"),
    [
        ("url,clicks,weight", "weights", 3),
        ("url,count,clicks", "traffic", 3),
        ("url,count,note", "traffic", 2),
    ],
)
def test_the_best_column_of_figures_counts(read, header, kind, weight):
    rows = read(f"{header}\n/a,2,3\n")
    assert (rows.kind, rows.weights.tolist()) == (kind, [weight])


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("query,count\n北京 天气,1200\n#1 fan,2\n(not set),9\ntotal,3\n\nThe end\n", "utf-8"),
        ("QUERY;COUNT\n北京\xa0天气;1.200\n#1 fan;2\ntotal;3\nTotal;1.205\n", "utf-8"),
        ("热门查询,点击次数,展示\n北京 天气,5,1200\n#1 fan,0,2\ntotal,1,3\n", "gb18030"),
    ],
)
def test_query_logs(read, content, encoding):
    log = read(content.encode(encoding), encoding=encoding)
    assert log.counts == {"北京 天气": 1200, "#1 fan": 2, "total": 3}


@pytest.mark.parametrize("seed", range(20))
def test_numbers_survive_any_locale(read, seed):
    rng = random.Random(seed)
    group, mark = rng.choice([",.", ".,", " ,", "\u202f,", "'."])
    delimiter = rng.choice(",;\t")
    weights = [0.5, *(round(10 ** rng.uniform(-2, 8), rng.choice([0, 1, 3])) for _ in range(30))]
    cells = [f"{w:,}".removesuffix(".0").translate({44: group, 46: mark}) for w in weights]
    lines = [f'/{number}{delimiter}"{cell}"' for number, cell in enumerate(cells)]
    assert read("\n".join([f"url{delimiter}weight", *lines])).weights.tolist() == weights


def test_a_number_with_two_readings_needs_the_option(read):
    content = "url;weight\n/a;12\n/b;1.234\n"
    with pytest.raises(InputError, match=r"line 3: '1\.234' under 'weight' .* --decimal"):
        read(content)
    assert [read(content, decimal=mark).weights[1] for mark in ".,"] == [1.234, 1234]
    assert read(content.replace(";", ",")).weights[1] == 1.234


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("url,weight\n", "no rows"),
        ("name,colour\nx,y\n", "line 1: no header"),
        ("url,weight,Weight\n/a,1,2\n", "line 1: two columns"),
        ("url,weight\n/a,1\n\n/b,-2\n", "line 4: '-2' under 'weight' is not a number"),
        ("url,weight\n/a,\n", "line 2: '' under 'weight'"),
        ("url,weight\n/a,nan\n", "line 2: 'nan'"),
        ("url,weight\n/a,1e99\n", "line 2: '1e99' under 'weight' is larger"),
        ("url;weight\n/a;01.02.2026\n", "line 2: '01.02.2026'"),
        ("url,weight\n/a,1,5\n", "line 2 has more fields"),
        ("url,weight\nOur best shoes,3\n", "line 2: 'Our best shoes' is not a URL"),
        ('query,count\n"shoes,3\nboots,4\n', "line 2 has a stray quote"),
        ("query,count\nshoes,1\n\nboots,many\n", "line 4: 'many' under 'count'"),
        ("query,count\nshoes,0\n", "every number in it is 0"),
        ("query,count\ncafé,3\n".encode("cp1252"), "line 2 is not in utf-8.* --encoding"),
        (b"PK\x03\x04sheet", "workbook"),
    ],
)
def test_refusals_name_the_line_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=rf"file\.csv: .*{message}"):
        read(content)


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(contents, "MOST_MEGABYTES", 1)
    with pytest.raises(InputError, match="larger than 1 MB"):
        read("url,weight\n" + f"/{'a' * 1024},1\n" * 1024)
