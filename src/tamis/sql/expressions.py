"""Arithmetic and conditions over the columns of a batch, written in SQL."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sqlglot import exp

from tamis.columns.buffers import array_of, whole
from tamis.columns.tables import find_column
from tamis.core.errors import InputError
from tamis.sql import operators
from tamis.sql import syntax as sql
from tamis.sql.operators import Numbers, Value, compare, condition, number

Rows: TypeAlias = pa.RecordBatch | pa.Table
_Columns = Mapping[str, Value]
_Compiled = Callable[[_Columns], Value]

_ARITHMETIC: dict[type[exp.Expr], np.ufunc] = {
    exp.Add: np.add, exp.Sub: np.subtract, exp.Mul: np.multiply, exp.Div: np.divide,
    exp.Mod: np.fmod, exp.Pow: np.power, exp.Neg: np.negative, exp.Abs: np.absolute,
    exp.Sqrt: np.sqrt, exp.Ln: np.log, exp.Exp: np.exp, exp.Floor: np.floor, exp.Ceil: np.ceil,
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
        self._node = node
        self.text = sql.text_of(node)
        self.is_column = isinstance(node, exp.Column)
        columns = list(node.find_all(exp.Column, bfs=False))
        self.columns = tuple(dict.fromkeys(column.name for column in columns))
        """The columns that it reads."""
        self.verbatim = tuple(dict.fromkeys(c.name for c in columns if _meets_text(c)))
        """Those compared with text, which a reader should keep as written."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self._node,)

    def holds(self, rows: Rows) -> NDArray[np.bool_]:
        """Return where the condition is true; NULL is not."""
        truths = condition(self._on(rows))
        return _for_each(truths if operators.are_booleans(truths) else truths == 1, rows)

    def numbers(self, rows: Rows) -> Numbers:
        """Return float64 values, NaN for NULL."""
        return _for_each(number(self._on(rows)), rows)

    def present(self, rows: Rows) -> NDArray[np.bool_]:
        """Return where the value is not NULL."""
        return _for_each(~operators.is_null(self._on(rows)), rows)

    def evaluate(self, columns: _Columns) -> Value:
        """Run on Arrow or NumPy arrays, given under the names in `columns`."""
        try:
            with np.errstate(all="ignore"):
                return self._run(columns)
        except pa.ArrowException as error:
            raise InputError(f"cannot work out {self.text}: {error}") from error

    def _on(self, rows: Rows) -> Value:
        return self.evaluate({name: column_of(rows, name) for name in self.columns})


def column_of(rows: Rows, name: str) -> pa.Array:
    """Return a column as one array, whatever the letter case of its name."""
    return whole(rows.column(find_column(rows.schema.names, name)))


def coded_column_of(rows: Rows, name: str) -> pa.Array:
    """As `column_of`, but a dictionary array stays one."""
    column = rows.column(find_column(rows.schema.names, name))
    if isinstance(column, pa.ChunkedArray) and column.num_chunks == 1:
        column = column.chunk(0)
    return column if isinstance(column, pa.DictionaryArray) else whole(column)


def rows_at(rows: Rows, indices: NDArray[np.int64]) -> Rows:
    """Return some rows."""
    # Arrow cannot take from the view types that Polars hands over.
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    if any(field.type in plain for field in rows.schema):
        rows = rows.cast(pa.schema(f.with_type(plain.get(f.type, f.type)) for f in rows.schema))
    return rows.take(array_of(indices))


def _for_each(values: NDArray[Any], rows: Rows) -> NDArray[Any]:
    return values if values.shape == (rows.num_rows,) else np.full(rows.num_rows, values.item())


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
        return lambda columns: 1 - function(*[part(columns) for part in parts])
    return lambda columns: function(*[part(columns) for part in parts])


def _literal(node: exp.Expr) -> Value:
    match node:
        case exp.Null():
            return float("nan")
        case exp.Boolean():
            return bool(node.this)
        case exp.Literal() if node.is_string:
            return node.name
        case exp.Literal():
            exact = node.name.isdecimal() and len(node.name) <= 20
            return int(node.name) if exact else number(node.name)
        case exp.Neg() if type(positive := _literal(node.this)) is int:
            return -positive
        case exp.Cast() if node.this.is_string and node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
            return node.this.name
    return None


def _operation(node: exp.Expr) -> tuple[Callable[..., Value], list[exp.Expr]]:
    """Return what a node does, and to what."""
    operands = list(node.iter_expressions())
    if (ufunc := _ARITHMETIC.get(type(node))) and ufunc.nin == len(operands):
        return lambda *values: ufunc(*map(number, values)), _in_order(node)
    if how := _COMPARISONS.get(type(node)):
        return partial(compare, how), _in_order(node)
    match node:
        case exp.Paren():
            return lambda value: value, operands
        case exp.And() | exp.Or():
            return operators.both if isinstance(node, exp.And) else operators.either, operands
        case exp.Not():
            return lambda value: 1 - condition(value), operands
        case exp.Is() if isinstance(node.expression, exp.Null):
            return operators.is_null, [node.this]
        case exp.Is() if isinstance(node.expression, exp.Boolean):
            return lambda value, wanted: number(condition(value) == wanted), _in_order(node)
        case exp.In():
            sql.allow_only(node, ["this", "expressions"])
            return operators.among, [node.this, *node.expressions]
        case exp.Between():
            sql.allow_only(node, ["this", "low", "high"])
            return _between, [node.this, node.args["low"], node.args["high"]]
        case exp.Like() | exp.ILike():
            return partial(operators.like, ignore_case=type(node) is exp.ILike), _in_order(node)
        case exp.Coalesce():
            return operators.first_present, [node.this, *node.expressions]
        case exp.Nullif():
            return lambda a, b: np.where(compare("equal", a, b) == 1, np.nan, number(a)), operands
        case exp.Count() | exp.Sum() | exp.Avg() | exp.Min() | exp.Max() | exp.Stddev():
            raise InputError(f"{sql.name_of(node)} sums up many rows, and cannot be used on one")
    raise sql.refusal(sql.name_of(node))


def _in_order(node: exp.Expr) -> list[exp.Expr]:
    return [side for side in (node.this, node.expression) if side is not None]


def _between(value: Value, low: Value, high: Value) -> operators.Truths:
    return operators.both(compare("greater_equal", value, low), compare("less_equal", value, high))
