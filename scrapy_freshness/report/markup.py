"""Fills the templates. Every value is escaped, so text from pages can never become markup."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from scrapy_freshness.report import words
from scrapy_freshness.terminal import printable

_LONGEST_TEXT = 160


def _shorten(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}…{text[-half:]}"


def _printable(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_ENVIRONMENT = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_printable,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters |= {
    "shorten": _shorten,
    "number": "{:,.0f}".format,
    "counted": words.count,
    "share": words.share,
    "amount": words.amount,
    "moment": words.moment,
    "ago": words.ago,
    "how_often": words.how_often,
}


def fill(template: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(values)
