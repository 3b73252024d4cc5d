import random
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum, Flag, StrEnum
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pydantic
import pytest
import scrapy
from lxml import etree

from scrapy_freshness.serialization import ItemReader, RequestCodec, Secrets, UnstorableError
from scrapy_freshness.serialization.ignored import IgnoredFields
from scrapy_freshness.serialization.tree import Tag, pack

URL = "https://shop.test/"


def capture(item, ignore=()):
    return ItemReader(IgnoredFields(ignore)).capture(item)


def codec():
    return RequestCodec(scrapy.Spider("shop"), Secrets({}), IgnoredFields())


def store(item):
    """Values are stored as what a request passes on."""
    return codec().freeze(scrapy.Request(URL, cb_kwargs={"item": item}))


def restore(data):
    return codec().thaw(data).cb_kwargs["item"]


def assert_unstorable(item):
    with pytest.raises(UnstorableError):
        store(item)


def round_trip(item):
    restored = restore(store(item))
    assert type(restored) is type(item)
    assert capture(restored)[:3] == capture(item)[:3]
    return restored


Point = namedtuple("Point", "x y")
Colour = Enum("Colour", {"RED": (255, 0, 0)})
Access = Flag("Access", "READ WRITE")
Size = StrEnum("Size", "SMALL")


class Shouted(str):
    def __new__(cls, text):
        return super().__new__(cls, text + "!")


class Product(scrapy.Item):
    name = scrapy.Field()
    offer = scrapy.Field()


class Open(scrapy.Item):
    def __setitem__(self, key, value):
        self.fields.setdefault(key, scrapy.Field())
        super().__setitem__(key, value)


@dataclass(frozen=True, slots=True)
class Offer:
    cents: int
    label: str = field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "cents", self.cents * 100)
        object.__setattr__(self, "label", f"{self.cents}c")


@attrs.define
class Stock:
    _count: int = attrs.field(converter=lambda dozens: dozens * 12)


class Listing(pydantic.BaseModel, extra="allow"):
    title: str = pydantic.Field(alias="Title")
    link: pydantic.HttpUrl
    seen: datetime
    tags: list[str] = []
    _note: str = "private"

    @pydantic.field_validator("title")
    @classmethod
    def exclaim(cls, title):
        return title + "!"


VALUES = [
    *(None, True, 0, 1, 1.0, "1", b"1", -0.0, 2**64, -(10**40), float("nan"), float("inf"), 1j),
    *("", "é", "\ud800", "\0", bytearray(b"1"), Shouted("a"), range(3)),
    *([], (), {}, set(), [1], (1,), {1}, frozenset({1}), [0, 1], Point(1, 2), deque([1], 5)),
    *({1: 2}, {"1": 2}, {b"1": 2}, {(1, None): 2}, {"": 1, "\0": 2, "\ud800": 3}),
    *(OrderedDict(b=1, a=2), defaultdict(list, a=[1]), Counter("aab")),
    *(date(2024, 3, 5), time(1, 2), time(1, 2, tzinfo=UTC), timedelta(-1, 2, 3)),
    *(datetime(2024, 3, 5), datetime(2024, 3, 5, tzinfo=UTC)),
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    datetime(2024, 3, 5, tzinfo=timezone(timedelta(hours=5.5), "IST")),
    *(Decimal("1.10"), Decimal("1.1"), UUID(int=1), Path("/a/b")),
    *(Colour.RED, Access.READ | Access.WRITE, Size.SMALL, "small"),
    *(Product(name="a", offer=Offer(2)), Stock(2), pydantic.RootModel[list[int]]([1])),
    etree.fromstring("<a>1</a>").xpath("text()")[0],
]


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_a_value_keeps_its_type(value):
    restored = round_trip({"value": value})["value"]
    assert type(restored) is type(value)
    assert repr(restored) == repr(value)


def test_different_values_have_different_digests():
    assert len({capture({"value": value}).digest for value in VALUES}) == len(VALUES)


def test_random_nestings_come_back():
    rng = random.Random(3)

    def nest(depth):
        if not depth:
            return rng.choice(VALUES)
        parts = [nest(rng.randrange(depth)) for _ in range(rng.randrange(4))]
        return rng.choice([parts, tuple(parts), dict(enumerate(parts)), Point(parts, None)])

    for _ in range(300):
        item = {"value": nest(4)}
        assert repr(restore(store(item))) == repr(item)


def test_a_pydantic_model_is_not_validated_twice():
    item = Listing(Title="a", link="https://shop.test/é", seen="2024-03-05T10:00+01:00", more=1)
    restored = round_trip(item)
    assert restored == item
    assert restored.model_dump_json(exclude_unset=True) == item.model_dump_json(exclude_unset=True)
    assert set(capture(item).fields) == {"title", "link", "seen", "tags", "more"}


def test_an_item_that_declares_fields_as_they_are_set():
    data = store(Open(colour="red"))
    Open.fields.clear()
    assert dict(restore(data)) == {"colour": "red"}
    assert "colour" in Open.fields


def test_a_local_class_is_compared_but_not_stored():
    @dataclass(slots=True)
    class Local:
        name: str

    assert capture(Local("a")) == capture(Local("a")) != capture(Local("b"))
    assert_unstorable(Local("a"))


def test_order_and_ignored_fields_leave_the_digest_alone():
    first = capture({"a": 1, "b": {"x": 1, "y": 2, "at": 1}, "at": 1}, ["at"])
    assert first == capture({"at": object(), "b": {"y": 2, "x": 1}, "a": 1}, ["at"])
    assert first != capture({"a": 1, "b": {"x": 1, "y": 3}}, ["at"])


def test_fields_tell_which_one_changed():
    old, new = (capture(Product(name="a", offer=price)) for price in (1, 2))
    assert old.fields["name"] == new.fields["name"]
    assert old.fields["offer"] != new.fields["offer"]


def test_what_cannot_be_read_is_never_equal():
    cycle = {}
    cycle["a"] = cycle["b"] = cycle
    for item in ({"a": object()}, {"a": iter([])}, {"a": pydantic.SecretStr("x")}, cycle):
        first, second = capture(item), capture(item)
        assert first.digest != second.digest
        assert_unstorable(item)


def test_what_would_come_back_different_is_compared_but_not_stored():
    class Seasonal(tzinfo):
        def utcoffset(self, moment):
            return moment and timedelta(hours=moment.month // 6)

        def tzname(self, moment):
            return None

    for value in (defaultdict(lambda: 1), datetime(2024, 3, 5, tzinfo=Seasonal())):
        assert capture({"a": value}) == capture({"a": value})
        assert_unstorable({"a": value})


def test_only_the_crawls_own_credentials_are_found_in_an_item():
    found_in = Secrets({"api_key": "k-9f8e7d6c5b4a"}).found_in
    assert not found_in(capture({"key": "a1b2c3d4e5f6a7b8", "token": "Bearer abc.def.ghi"}).data)
    assert found_in(capture({"links": [{"self": "/v1/k-9f8e7d6c5b4a/1"}]}).data)


def test_an_item_whose_class_has_changed_is_refused(monkeypatch):
    module = sys.modules[__name__]
    stored = [store(item) for item in (Offer(1), Product(name="a"))]
    monkeypatch.setattr(module, "Offer", make_dataclass("Offer", ["cents", "currency"]))
    monkeypatch.setattr(Product, "fields", {})
    for data in stored:
        with pytest.raises(UnstorableError):
            restore(data)


@pytest.mark.parametrize("tag", [Tag.TEXTUAL, Tag.ENUM, Tag.RECORD, Tag.SUBCLASS, Tag.OPAQUE])
@pytest.mark.parametrize("name", ["this:s", "subprocess:Popen", "builtins:print"])
def test_stored_data_can_name_only_loaded_data_classes(tag, name):
    with pytest.raises(UnstorableError) as refusal:
        restore(pack({"u": URL, "k": {"item": [tag, name, 0, None, {}]}}))
    assert refusal.value.reason == "class"
    assert "this" not in sys.modules


def test_digests_are_the_same_in_another_process():
    item = "{'a': {'x', 'y', 'z'}, 'b': {1: frozenset('pqr')}}"
    script = (
        "from scrapy_freshness.serialization.items import *;"
        f"print(ItemReader(IgnoredFields()).capture({item}).digest)"
    )
    output = subprocess.check_output([sys.executable, "-c", script])
    assert int(output) == capture(eval(item)).digest
