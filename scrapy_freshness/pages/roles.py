"""A page's role in its crawl. It is worked out from the page's output, and stored."""

from enum import IntEnum

LEAST_LISTED = 4


class Role(IntEnum):
    """The numbers are stored. Every role but `LEAF` is a list of some kind."""

    LEAF = 0  # it has at most one item, and its links are by the way
    ROWS = 1  # it has, or once had, several items
    LIST = 2  # the spider goes there to find other pages
    LOGIN = 3  # it is a step of a login


def role_of(
    before: int,
    items: int,
    links: int,
    listed: int = 0,
    *,
    login: bool = False,
    article: bool = False,
) -> Role:
    """The role of a page whose callbacks have yielded so many `items` and `links`.

    `listed` counts the links that have another callback, and whose pages were found through this
    one. A list that comes empty stays a list, and a page of rows stays one with a single row.
    `article` says that the spider yields no items anywhere, and has found few pages through this.
    """
    if login:
        return Role.LOGIN
    if listed >= LEAST_LISTED or (not items and ((links and not article) or before >= Role.LIST)):
        return Role.LIST
    return Role.ROWS if items > 1 or before == Role.ROWS else Role.LEAF
