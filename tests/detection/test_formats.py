import io
import json

import pytest
from pypdf import PageObject, PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from scrapy_freshness.detection.document import MAX_BYTES, MAX_PARTS
from tests.detection.helpers import STORY, Visitor, page, second, versions

JSON, XML, TEXT, HTML = "application/json", "application/xml", "text/plain", "text/html"


def pdf(text, created="D:2031", compress=False, stamps=0):
    writer = PdfWriter()
    sheet = writer.add_blank_page(300, 300)
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
    fonts = DictionaryObject({NameObject("/F1"): font})
    sheet[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
    drawing = StreamObject()
    drawing.set_data(f"BT /F1 12 Tf 20 200 Td ({text}) Tj ET".encode() + b" /X Do" * stamps)
    if stamps:
        form = StreamObject()
        form.set_data(b"BT /F1 12 Tf (stamp) Tj ET " * 750)
        form[NameObject("/Subtype")] = NameObject("/Form")
        form[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        forms = DictionaryObject({NameObject("/X"): writer._add_object(form)})
        sheet["/Resources"][NameObject("/XObject")] = forms
    sheet.replace_contents(drawing)
    if compress:
        sheet.compress_content_streams()
    writer.add_metadata({"/CreationDate": created})
    writer.write(output := io.BytesIO())
    return output.getvalue()


def feed(built, *titles):
    items = "".join(f"<item><title>{title}</title></item>" for title in titles)
    return (
        f"<rss version='2.0'><channel><lastBuildDate>{built}</lastBuildDate>{items}</channel></rss>"
    )


@pytest.mark.parametrize(
    ("content_type", "first", "same", "other"),
    [
        (JSON, '{"a": 1.0, "b": "\\u00e9"}', '{"b":"é","a":1}', '{"a": 1, "b": "e"}'),
        (JSON, "[]", "[ ]", "[0]"),
        (JSON, "[1, 2]", "[1,2]", "[2, 1]"),
        (JSON, '{"a": "1"}', '{"a":"1"}', '{"a": 1}'),
        (JSON, '{"a": "\\ud800"}', '{"a":"\\ud800"}', '{"a": "\\ud801"}'),
        (JSON, '{"now": 1}', '{"now":1}', '{"now": 2}'),
        (JSON, '{"views": ["a"]}', '{"views":["a"]}', '{"views": ["b"]}'),
        (
            JSON,
            '{"meta": {"requestId": "a", "took": 3}, "rows": [{"timestamp": 1}]}',
            '{"meta": {"requestId": "b", "took": 9}, "rows": [{"timestamp": 1}]}',
            '{"meta": {"requestId": "b", "took": 9}, "rows": [{"timestamp": 2}]}',
        ),
        (HTML, '{"a": "<b>", "b": 2}', '{"b": 2, "a": "<b>"}', '{"a": "<i>", "b": 2}'),
        (XML, "<a x='1' y='2'/>", '<a y="2" x="1"></a><!-- 9 ms -->', "<a x='2' y='1'/>"),
        (XML, "<a><b/><c/></a>", "<a>\n <b/>\n <c/>\n</a>", "<a><b><c/></b></a>"),
        (XML, "<a>R & D 1</a>", "<a>R & D 1</a>\n", "<a>R & D 2</a>"),
        (HTML, feed("Mon", "Weir"), feed("Tue", "Weir"), feed("Tue", "Weir", "Mill")),
        (TEXT, "a 1\nb 2", "a 1 \r\nb 2\r\n", "a 1\nb 3"),
        (TEXT, "a:\n  b: 1", "a:\n  b: 1\n", "a:\nb: 1"),
        (TEXT, b"caf\xe9", b"caf\xe9", b"caf\xe8"),
        ("", page(), page() + "<!-- 1 -->", page(STORY + "More")),
        ("application/pdf", pdf("Fee 240"), pdf("Fee 240", "D:2032", True), pdf("Fee 260")),
        ("application/pdf", b"%PDF-1.4 a", b"%PDF-1.4 a", b"%PDF-1.4 b"),
        (HTML, b"\x89PNG\0\1<a", b"\x89PNG\0\1<a", b"\x89PNG\0\2<a"),
        (HTML, page().encode("utf-16"), page().encode("utf-8-sig"), page("x").encode("utf-16")),
        (HTML, "<html><p>a</p></html>b", "<html><p>a</p></html> b", "<html><p>a</p></html>c"),
        (HTML, "<body><nav>Menu<p>Fee 1", "<body><nav>Menu <p>Fee 1", "<body><nav>Menu<p>Fee 2"),
        (HTML, "<frameset><frame src=a>", "<frameset> <frame src=a>", "<frameset><frame src=b>"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_document_is_compared_by_its_content(content_type, first, same, other):
    statuses = Visitor().statuses(first, same, other, content_type=content_type)
    assert statuses == ["new", "unchanged", "changed"]


def xhtml(fee=4, token=2911, prolog=""):
    return (
        f'<?xml version="1.0"?>{prolog}<html><style>/*<![CDATA[*/ /*]]>*/</style><p>Fee {fee}</p>'
        f'<input type="hidden" name="lt" value="{token}"/></html>'
    )


@pytest.mark.parametrize("prolog", ["", "\n<!-- a > b -->\n<!DOCTYPE html>"])
@pytest.mark.parametrize("content_type", [HTML, "application/xhtml+xml"])
def test_xhtml_with_a_cdata_section_is_a_page(content_type, prolog):
    bodies = xhtml(4, 1, prolog), xhtml(4, 2, prolog), xhtml(5, 3, prolog)
    assert Visitor().statuses(*bodies, content_type=content_type) == ["new", "unchanged", "changed"]


@pytest.mark.parametrize(
    "source",
    [
        "<rss><item><![CDATA[<html lang='[[+en|de]]'>]]></item></rss>",
        "<reply><head>Fee</head><body><![CDATA[ [[+4|5]] ]]></body></reply>",
    ],
)
def test_xml_that_only_holds_the_tags_of_a_page_is_data(source):
    assert second(*versions(f'<?xml version="1.0"?>{source}')) == "changed"


# Written for `xhtml()` by a release that read it as data.
XHTML_AS_DATA = bytes.fromhex(
    "03076a87de4cefbcc63e47cfdd6123e203cfc2030600009b9197cee4b7943f00cf6dd0806f4bb354c200c2000093"
    "9090c200000000a04000c4087e5ae4004142894700"
)


@pytest.mark.parametrize(
    ("stores", "body", "status"),
    [
        (True, xhtml(token=7), "unchanged"),
        (True, xhtml(fee=5), "changed"),
        (False, xhtml() + "<!-- 9 ms -->", "unchanged"),
        (False, xhtml(fee=5), "changed"),
    ],
)
def test_xhtml_that_an_earlier_release_read_as_data_is_still_compared(stores, body, status):
    visitor = Visitor(stores)
    visitor.visit(xhtml())
    visitor.stored["page"] = XHTML_AS_DATA
    assert visitor.statuses(body, body.replace('value="', 'value="1')) == [status, "unchanged"]


def test_a_change_of_encoding_is_no_change():
    def encoded(charset):
        return f"<html><meta charset={charset}><p>停车证年费为360元".encode(charset)

    assert second(encoded("gbk"), encoded("utf-8"), content_type=HTML) == "unchanged"


def test_a_stamp_of_any_name_beside_json_data_is_learned():
    def body(second, price=5):
        return json.dumps({"stand": f"2031-03-01T09:00:{second:02}Z", "data": {"price": price}})

    statuses = Visitor().statuses(*map(body, range(4)), body(5, 6), content_type=JSON)
    assert statuses[-2:] == ["unchanged", "changed"]


@pytest.mark.parametrize(
    ("content_type", "opening", "closing"),
    [(HTML, "<div>", ""), (HTML, "<font>", ""), (XML, "<a>", "</a>"), (JSON, "[", "]")],
)
@pytest.mark.parametrize("depth", [300, 880, 1500, 20_000])
def test_no_depth_hides_a_change(content_type, opening, closing, depth):
    old, new = (f"{opening * depth}{digit}{closing * depth}" for digit in "12")
    assert second(old, new, content_type=content_type) == "changed"


def test_a_form_that_is_drawn_thousands_of_times_is_run_only_a_few(monkeypatch):
    runs, run = [], PageObject._extract_text
    monkeypatch.setattr(
        PageObject, "_extract_text", lambda *args, **named: runs.append(1) or run(*args, **named)
    )
    old, new = (pdf(text, stamps=5000) for text in ("Fee 240", "Fee 260"))
    assert second(old, new, content_type="application/pdf") == "changed"
    assert 0 < len(runs) < 50


@pytest.mark.parametrize(
    ("content_type", "opening", "part", "closing"),
    [(JSON, "[", "{},", "0]"), (XML, "<a>", "<b/>", "</a>"), (TEXT, "", "a\n", "")],
)
def test_a_document_of_too_many_parts_is_compared_by_its_bytes(
    content_type, opening, part, closing
):
    visitor = Visitor()
    for count in MAX_PARTS + 1, MAX_PARTS + 2:
        verdict = visitor.visit(opening + part * count + closing, content_type=content_type)
    assert verdict.status == "changed"
    assert "400,000 parts" in verdict.reason


def test_past_the_size_limit_bytes_are_compared_without_parsing():
    visitor = Visitor()
    visitor.visit(page() + " " * MAX_BYTES)
    verdict = visitor.visit(page() + " " * (MAX_BYTES + 1))
    assert verdict.status == "changed"
    assert "larger than 16 MB" in verdict.reason


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ('{"id": 1, "timestamp": "2031-01-0[[+1|2]]", "event": "quake"}', "changed"),
        ('{"room": 4, "views": "[[+sea|park]]"}', "changed"),
        ('{"talks": [{"sessionId": [[+4|5]]}]}', "changed"),
        ('{"data": {"annonce": "[[+a|b]]"}}', "changed"),
        ('{"data": {"glassEntry": [[+1|2]]}}', "changed"),
        ('{"data": {"ajax_nonce": "[[-a|b]]", "views": [[-1|2]], "id": 1}}', "unchanged"),
        ('callback[[-1|2]]({"a": 1});', "unchanged"),
        ('callback({"a": [[+1|2]]});', "changed"),
        (')]}\'\n{[[-"a": 1, "b": 2|"b": 2, "a": 1]]}', "unchanged"),
        ("BEGIN:VCALENDAR\nDTSTAMP:2031010[[-1|2]]T100000Z\nSUMMARY:Fair", "unchanged"),
        ("# Generated on 2031-01-0[[-1|2]] 10:00\na,1", "unchanged"),
    ],
)
def test_a_name_is_noise_only_where_its_value_agrees(source, status):
    assert second(*versions(source), content_type="text/plain") == status
