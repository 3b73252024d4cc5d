import random
from base64 import b64encode
from contextlib import closing
from ipaddress import ip_address
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec import msgpack
from msgspec.structs import replace
from scrapy import Request
from scrapy.http import HtmlResponse, JsonResponse, Response, TextResponse, XmlResponse

from scrapy_freshness.pages.responses import ResponseArchive
from scrapy_freshness.serialization import UnstorableError
from scrapy_freshness.serialization.responses import (
    edit,
    freeze,
    revalidated,
    thaw,
    without_credentials,
)
from scrapy_freshness.stores import open_store

URL = "https://shop.test/p/1"
REQUEST = Request(URL)


class ApiResponse(TextResponse):
    attributes = (*TextResponse.attributes, "raw")

    def __init__(self, *args, raw=None, **kwargs):
        super().__init__(*args, **kwargs)
        self.raw = raw


@pytest.fixture
def store(tmp_path):
    with closing(open_store(str(tmp_path), "shop")) as store:
        yield store


@pytest.mark.parametrize(
    "response",
    [
        Response(URL, body=bytes(range(256)), status=404, headers={"Link": ["a", "b"]}),
        Response(URL + "/moved", ip_address=ip_address("::1"), protocol="h2", flags=["browser"]),
        HtmlResponse(URL, body="<p>é".encode("cp1252"), encoding="cp1252"),
        HtmlResponse(URL, body="<meta charset=gbk><p>价".encode("gbk")),
        XmlResponse(URL, body=b"<a/>"),
        JsonResponse(URL, body=b"[1]"),
        ApiResponse(URL, body=b"a", raw={"actions": [1, None]}),
    ],
)
def test_a_response_comes_back(response, store):
    data, _ = ResponseArchive(store).pack([freeze(response, REQUEST, 7)], "shop")
    (exchange,) = ResponseArchive(store).unpack(data)
    thawed = thaw(exchange, REQUEST)
    assert (type(thawed), thawed.flags) == (type(response), [*response.flags, "stored"])
    for name in set(response.attributes) - {"flags"}:
        assert getattr(thawed, name) == getattr(response, name)


def test_cookies_the_requests_url_and_the_cache_flag_are_left_out():
    request = Request(URL + "?token=first")
    response = Response(request.url, headers={"Set-Cookie": "id=first"}, flags=["cached"])
    exchange = freeze(response, request, 7)
    assert "first" not in repr(exchange)
    thawed = thaw(exchange, Request(URL + "?token=second"))
    assert (thawed.url, thawed.headers, thawed.flags) == (URL + "?token=second", {}, ["stored"])


@pytest.mark.parametrize(
    ("name", "spell"),
    [("browserHtml", bytes.decode), ("httpResponseBody", lambda body: b64encode(body).decode())],
)
def test_an_attributes_copy_of_the_body_is_not_stored_but_comes_back(name, spell, store):
    body = "<p>Café, at the old price.</p>".encode() * 100
    exchange = freeze(ApiResponse(URL, body=body, raw={name: spell(body), "a": "b"}), REQUEST, 7)
    assert len(msgpack.encode(exchange)) < len(body) + 200
    (exchange,) = ResponseArchive(store).unpack(ResponseArchive(store).pack([exchange], "")[0])
    assert thaw(exchange, REQUEST).raw == {name: spell(body), "a": "b"}
    edited = thaw(edit(exchange, lambda data: data.replace(b"old", b"new")), REQUEST)
    assert edited.raw[name] == spell(body.replace(b"old", b"new"))


def test_cookies_are_left_out_of_attributes_and_biscuits_are_not():
    cookie, server = {"name": "__cf_bm", "value": "first"}, {"name": "server", "value": "cdn"}
    product = {"properties": [{"name": "Cookie", "value": "Oat"}], "cookies": ["Oat", "Rye"]}
    raw = {
        "httpResponseHeaders": [server, {"name": "set-cookie", "value": "__cf_bm=first"}],
        "responseCookies": [cookie],
        "experimental": {"responseCookies": [cookie]},
        "networkCapture": [{"headers": {"Set-Cookie": "__cf_bm=first", "Age": "1"}}],
        "product": product,
    }
    response = ApiResponse(URL, raw=raw)
    assert thaw(freeze(response, REQUEST, 7), REQUEST).raw == {
        "httpResponseHeaders": [server],
        "experimental": {},
        "networkCapture": [{"headers": {"Age": "1"}}],
        "product": product,
    }
    assert response.raw["responseCookies"] == [cookie]


@pytest.mark.parametrize(
    ("name", "value", "is_kept"),
    [
        ("Authorization", "Bearer first", False),
        ("X-Auth-Token", "first", False),
        ("X-Api-Key", "first", False),
        ("X-Session", "first9f8e7d6c5b4a39281706", False),
        ("Surrogate-Key", "product9f8e7d6c5b4a39281706", True),
        ("X-Next-Page-Token", "9f8e7d6c5b4a39281706f5e4", True),
        ("Access-Control-Allow-Credentials", "true", True),
        ("WWW-Authenticate", "Bearer realm=shop", True),
    ],
)
def test_credential_headers_give_way_to_stand_ins(name, value, is_kept):
    raw = {"httpResponseHeaders": [{"name": name, "value": value}]}
    exchange = freeze(ApiResponse(URL, headers={name: value}, raw=raw), REQUEST, 7)
    kept = without_credentials(exchange)
    assert (kept == exchange, repr(kept).count(value)) == (is_kept, 2 * is_kept)
    assert name in thaw(kept, REQUEST).headers


def test_a_response_with_a_live_object_is_refused():
    with pytest.raises(UnstorableError):
        freeze(ApiResponse(URL, raw=object()), REQUEST, 7)


@pytest.mark.parametrize(
    "change",
    [
        {"cls": "subprocess:Popen"},
        {"cls": "this:Response"},
        {"attributes": {"renamed": 1}},
        {"attributes": {"ip_address": "none"}},
    ],
)
def test_stored_data_can_name_only_a_response_class_and_its_arguments(change):
    with pytest.raises(UnstorableError):
        thaw(replace(freeze(Response(URL), REQUEST, 7), **change), REQUEST)


def pages(count, template=0):
    """Each has 100 bytes of its own in 8,000 that do not compress alone."""
    frame = random.Random(template).randbytes(8000)
    bodies = (
        frame[:4000] + random.Random(-n - 9).randbytes(100) + frame[4000:] for n in range(count)
    )
    return [[freeze(Response(URL, body=body), REQUEST, 7)] for body in bodies]


def test_pages_are_compressed_against_a_sibling_and_open_in_another_process(store):
    archive, originals = ResponseArchive(store), pages(10)
    packed = [archive.pack(page, "shop") for page in originals]
    assert [bool(number) for _, number in packed] == [False] * 2 + [True] * 8
    assert max(len(data) for data, _ in packed[2:]) < 200
    later = ResponseArchive(store)
    assert [later.unpack(data) for data, _ in packed] == originals
    assert later.pack(originals[0], "shop")[1] == packed[-1][1]
    assert later.pack(originals[0], "blog")[1] == 0


def table_using(*dictionaries):
    return SimpleNamespace(refresh=lambda: None, details={"dictionary": np.array(dictionaries)})


def test_a_new_template_gets_a_new_dictionary_and_the_unused_one_goes(store):
    archive = ResponseArchive(store)
    old, old_number = [archive.pack(page, "shop") for page in pages(5)][-1]
    new, new_number = [archive.pack(page, "shop") for page in pages(60, template=1)][-1]
    assert len(new) < 200
    archive.drop_unused(table_using(old_number, new_number))
    assert ResponseArchive(store).unpack(old) == pages(5)[-1]
    archive.drop_unused(table_using(0, new_number))
    assert ResponseArchive(store).unpack(old) is None
    assert ResponseArchive(store).unpack(new) == pages(60, template=1)[-1]


def test_any_damage_is_noticed(store):
    archive = ResponseArchive(store)
    data, number = [archive.pack(page, "shop") for page in pages(5)][-1]
    for at in range(len(data)):
        assert archive.unpack(data[:at]) is None
        assert archive.unpack(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]) is None
    (dictionary,) = store.get("dictionaries", [str(number)])
    store.put("dictionaries", {str(number): dictionary[:500] + b"damage" + dictionary[506:]})
    archive = ResponseArchive(store)
    assert archive.unpack(data) is None
    assert all(archive.unpack(archive.pack(page, "shop")[0]) == page for page in pages(5))


def test_the_case_of_a_headers_name_does_not_count():
    headers = {"set-cookie": "sid=1", "link": "</1>", "content-type": "text/html"}
    stored = freeze(Response(URL, headers=headers), REQUEST, 7)
    news = {"LINK": "</2>", "SET-COOKIE": "sid=2", "content-type": "text/plain"}
    later = revalidated(stored, Response(URL, status=304, headers=news))
    found = {name.lower(): values for name, values in later.headers.items()}
    assert (found, len(later.headers)) == ({b"link": [b"</2>"], b"content-type": [b"text/html"]}, 2)
    assert revalidated(stored, Response(URL, status=304, headers={"date": "now"})) is stored
