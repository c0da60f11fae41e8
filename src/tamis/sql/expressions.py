"""Arithmetic and conditions over the columns of a batch, written in SQL."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlglot import exp

from tamis.columns.buffers import present, text_array, truths, whole
from tamis.columns.numbers import to_numbers
from tamis.columns.tables import find_column
from tamis.core.errors import InputError
from tamis.sql import syntax as sql
from tamis.sql.operators import (
    ANY_INTEGER,
    Value,
    among,
    between,
    compare,
    condition,
    known,
    like,
    number,
)

Rows: TypeAlias = pa.RecordBatch | pa.Table
_Columns = Mapping[str, Value]
_Compiled = Callable[[_Columns], Value]

_UNARY: dict[type[exp.Expr], str] = {
    exp.Neg: "negate", exp.Abs: "abs", exp.Sqrt: "sqrt", exp.Ln: "ln", exp.Exp: "exp",
    exp.Floor: "floor", exp.Ceil: "ceil",
}  # fmt: skip
_BINARY: dict[type[exp.Expr], str] = {
    exp.Add: "add", exp.Sub: "subtract", exp.Mul: "multiply", exp.Div: "divide",
    exp.Mod: "remainder", exp.Pow: "power",
}  # fmt: skip
_COMPARISONS: dict[type[exp.Expr], str] = {
    exp.EQ: "equal", exp.NEQ: "not_equal", exp.LT: "less", exp.LTE: "less_equal",
    exp.GT: "greater", exp.GTE: "greater_equal",
}  # fmt: skip


class Expression:
    """A value for each row. NULL behaves as in SQL, and the text is never run as code.

    >>> rows = pa.table({"heat": [20.0, 35.0, None], "room": ["hall", "lab", "lab"]})
    >>> Expression("heat > 30 AND room IN ('lab', 'store')").holds(rows)
    array([False,  True, False])
    >>> Expression("heat * 1.8 + 32").numbers(rows)
    array([68., 95., nan])
    """

    def __init__(self, source: str | exp.Expr) -> None:
        node = _parse_one(source) if isinstance(source, str) else source
        self._run = _compile(node)
        self.text = sql.text_of(node)
        self.is_column = isinstance(node, exp.Column)
        columns = list(node.find_all(exp.Column, bfs=False))
        self.columns = tuple(dict.fromkeys(column.name for column in columns))
        """The columns that it reads."""
        self.verbatim = tuple(dict.fromkeys(c.name for c in columns if _meets_text(c)))
        """Those compared with text, which a reader should keep as written."""

    def holds(self, rows: Rows) -> NDArray[np.bool_]:
        """Return where the condition is true; NULL is not."""
        return truths(self._on(rows, condition))

    def numbers(self, rows: Rows) -> NDArray[np.float64]:
        """Return float64 values, NaN for NULL. They may be a read-only view."""
        return to_numbers(self._on(rows, number))

    def cells(self, rows: Rows) -> pa.Array:
        """Return numbers, truths or text, with NULL in place of NaN."""
        return self._on(rows, known)

    def present(self, rows: Rows) -> NDArray[np.bool_]:
        """Return where the value is neither NULL nor NaN."""
        return present(self._on(rows, known))

    def _on(self, rows: Rows, convert: Callable[[Value], Value]) -> pa.Array:
        try:
            value = convert(self._run({name: column_of(rows, name) for name in self.columns}))
        except pa.ArrowException as error:
            raise InputError(f"cannot work out {self.text}: {error}") from error
        return value if isinstance(value, pa.Array) else pa.repeat(value, rows.num_rows)


def column_of(rows: Rows, name: str) -> pa.Array:
    """Return a column as one array, whatever the letter case of its name."""
    return whole(rows.column(find_column(rows.schema.names, name)))


def rows_at(rows: Rows, indices: NDArray[np.int64]) -> Rows:
    """Return some rows."""
    # Arrow cannot take from the view types that Polars hands over.
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    if any(field.type in plain for field in rows.schema):
        rows = rows.cast(pa.schema(f.with_type(plain.get(f.type, f.type)) for f in rows.schema))
    return rows.take(indices)


def _parse_one(text: str) -> exp.Expr:
    select = sql.parse_select(text)
    sql.allow_only(select, ["expressions"])
    if len(select.expressions) != 1 or isinstance(select.expressions[0], exp.Alias):
        raise InputError(f"{text!r} is not one expression; put a name with spaces in double quotes")
    node: exp.Expr = select.expressions[0]
    return node


def _meets_text(column: exp.Column) -> bool:
    test = column.parent
    return isinstance(test, exp.Predicate) and any(s.is_string for s in test.iter_expressions())


def _compile(node: exp.Expr) -> _Compiled:
    if isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier):
        name = node.name
        return lambda columns: columns[name]
    if (literal := _literal(node)) is not None:
        return lambda _: literal
    function, operands = _operation(node)
    parts = [_compile(operand) for operand in operands]
    if node.args.get("negate"):
        return lambda columns: pc.invert(function(*[part(columns) for part in parts]))
    return lambda columns: function(*[part(columns) for part in parts])


def _literal(node: exp.Expr) -> pa.Scalar | None:
    match node:
        case exp.Null():
            return pa.scalar(None, pa.float64())
        case exp.Boolean():
            return pa.scalar(bool(node.this))
        case exp.Literal() if node.is_string:
            return text_array([node.name])[0]
        case exp.Literal() | exp.Neg(this=exp.Literal(is_string=False)):
            negative = isinstance(node, exp.Neg)
            digits = node.this.name if negative else node.name
            if digits.isdecimal() and len(digits) <= 20:  # exact, for comparing with long ids
                value = -int(digits) if negative else int(digits)
                return pa.scalar(value, pa.int64() if abs(value) < 2**63 else ANY_INTEGER)
            return None if negative else number(pa.scalar(digits))
        case exp.Cast() if node.this.is_string and node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
            return _literal(node.this)
    return None


def _operation(node: exp.Expr) -> tuple[Callable[..., Value], list[exp.Expr]]:
    """Return what a node does, and to what."""
    operands = list(node.iter_expressions())
    if name := {1: _UNARY, 2: _BINARY}.get(len(operands), {}).get(type(node)):
        return lambda *values: pc.call_function(name, list(map(number, values))), _in_order(node)
    if how := _COMPARISONS.get(type(node)):
        return partial(compare, how), _in_order(node)
    match node:
        case exp.Paren():
            return lambda value: value, operands
        case exp.And() | exp.Or():
            join = pc.and_kleene if isinstance(node, exp.And) else pc.or_kleene
            return lambda left, right: join(condition(left), condition(right)), operands
        case exp.Not():
            return lambda value: pc.invert(condition(value)), operands
        case exp.Is(expression=exp.Null()):
            return partial(pc.is_null, nan_is_null=True), [node.this]
        case exp.Is(expression=exp.Boolean()):
            return lambda *sides: pc.coalesce(compare("equal", *sides), False), _in_order(node)
        case exp.In():
            sql.allow_only(node, ["this", "expressions"])
            return among, [node.this, *node.expressions]
        case exp.Between():
            sql.allow_only(node, ["this", "low", "high"])
            return between, [node.this, node.args["low"], node.args["high"]]
        case exp.Like() | exp.ILike():
            return partial(like, ignore_case=type(node) is exp.ILike), _in_order(node)
        case exp.Coalesce():
            return _coalesce, [node.this, *node.expressions]
        case exp.Nullif():
            return _null_if, _in_order(node)
        case exp.Count() | exp.Sum() | exp.Avg() | exp.Min() | exp.Max() | exp.Stddev():
            raise InputError(f"{sql.name_of(node)} sums up many rows, and cannot be used on one")
    raise sql.refusal(sql.name_of(node))


def _in_order(node: exp.Expr) -> list[exp.Expr]:
    return [side for side in (node.this, node.expression) if side is not None]


def _coalesce(*values: Value) -> Value:
    return pc.coalesce(*(known(number(value)) for value in values))


def _null_if(value: Value, other: Value) -> Value:
    return pc.if_else(pc.coalesce(compare("equal", value, other), False), None, number(value))
