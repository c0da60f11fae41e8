"""Putting a measured table into a Markdown page, under the heading that has its title."""

import re

_HEADING = re.compile(r"^#+ ", re.MULTILINE)
_TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)


def with_table(page, title, table):
    """Return the page with this table in place of the heading's own, or as its first."""
    headings = list(re.finditer(rf"^#+ {re.escape(title)}\n", page, re.MULTILINE))
    if len(headings) != 1:
        raise LookupError(f"the page has {len(headings)} headings {title!r}, and needs one")
    start = headings[0].end()
    following = _HEADING.search(page, start)
    if old := _TABLE.search(page, start, following.start() if following else len(page)):
        return page[: old.start()] + table + page[old.end() :]
    return f"{page[:start]}\n{table}{page[start:]}"
