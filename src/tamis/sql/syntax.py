"""Text to a syntax tree, and refusals that name what they refuse. Nothing is run as code."""

from collections.abc import Iterable

import sqlglot
from sqlglot import exp

from tamis.core.errors import InputError

MOST_CHARACTERS = 10_000
MOST_DEPTH = 200

_STATEMENTS = {"ALTER", "ATTACH", "CALL", "COPY", "CREATE", "DELETE", "DROP", "INSERT", "INSTALL",
               "PRAGMA", "UPDATE", "WITH"}  # fmt: skip
_NAMES = {"window": "OVER", "select": "a subquery", "subquery": "a subquery", "order": "ORDER BY",
          "group": "GROUP BY", "joins": "JOIN", "star": "*", "dpipe": "||"}  # fmt: skip


def checked_text(text: object) -> str:
    """Return the text of a query, if it is worth parsing."""
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"a query is text such as 'count(*)' or 'avg(value)', not {text!r}")
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"a query has at most {MOST_CHARACTERS:,} characters, not {len(text):,}")
    return text


def parse_select(text: str) -> exp.Select:
    """Parse one SELECT; the word itself may be left out."""
    word, *rest = checked_text(text).upper().split(maxsplit=1)
    if word in _STATEMENTS and rest and (rest[0][0].isalpha() or rest[0][0] in "'\""):
        raise refusal(word)
    try:
        trees = sqlglot.parse(text if word == "SELECT" else f"SELECT {text}", dialect="duckdb")
    except sqlglot.ParseError as error:
        if isinstance(error.__cause__, RecursionError):
            raise InputError("the query is nested too deeply") from None
        near = error.errors[0]["highlight"] if error.errors else ""
        raise InputError(f"cannot parse {text!r} near {near!r}") from None
    except Exception:
        # On a malformed call, sqlglot's builders also raise TypeError, IndexError and the like.
        raise InputError(f"cannot parse {text!r}; check its quotes and brackets") from None
    tree, *others = [tree for tree in trees if tree is not None] or [exp.Select()]
    if others:
        raise refusal(f"a second statement ({name_of(others[0])})")
    if not isinstance(tree, exp.Select):
        raise refusal(name_of(tree))
    _check_depth(tree)
    return tree


def _check_depth(tree: exp.Expr) -> None:
    level = [tree]
    for _ in range(MOST_DEPTH):
        level = [child for node in level for child in node.iter_expressions()]
    if level:
        raise InputError(f"the query is nested too deeply, past {MOST_DEPTH} levels")


def allow_only(node: exp.Expr, parts: Iterable[str], advice: str = "") -> None:
    """Refuse a node that has any part but these."""
    for part, value in node.args.items():
        if value and part not in parts:
            if isinstance(value, str):
                raise refusal(f"{value} {name_of(node)}", advice)
            if isinstance(value, exp.Subquery):
                raise refusal("a subquery", advice)
            name = _NAMES.get(part, part.strip("_").upper())
            inside = "" if isinstance(node, exp.Select) else f" in {name_of(node)}"
            raise refusal(name + inside, advice)


def name_of(node: exp.Expr) -> str:
    """Name a piece of SQL as its user knows it."""
    if isinstance(node, exp.Anonymous):
        return f"{node.name.lower()}()"
    if isinstance(node, exp.Func) and not isinstance(node, exp.Cast | exp.Case | exp.Binary):
        return f"{node.sql_name().lower()}()"
    return _NAMES.get(node.key, node.key.upper())


def refusal(name: str, advice: str = "") -> InputError:
    """Build the error for SQL outside the supported part."""
    return InputError(f"{name} is not supported in a query" + (f"; {advice}" if advice else ""))


def text_of(node: exp.Expr) -> str:
    """Write a node as SQL again."""
    try:
        return node.sql(dialect="duckdb", normalize_functions="lower", comments=False)
    except RecursionError:
        raise InputError("the query is nested too deeply") from None
