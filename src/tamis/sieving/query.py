"""Queries: aggregates, the arithmetic between them, groups, top lists and joins."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
from sqlglot import exp

from tamis.core.errors import InputError, unknown_name
from tamis.core.units import parse_count
from tamis.sieving.aggregates import AVG, COUNT, MAX, MIN, STDDEV, SUM, Floats
from tamis.sql import syntax as sql
from tamis.sql.expressions import Expression, Rows

MOST_AGGREGATES = 64

_KINDS: dict[type[exp.Expr], int] = {
    exp.Count: COUNT, exp.Sum: SUM, exp.Avg: AVG, exp.Min: MIN,
    exp.Max: MAX, exp.Stddev: STDDEV, exp.StddevSamp: STDDEV,
}  # fmt: skip
_AGGREGATES = "the aggregates are count, sum, avg, min, max and stddev"
_CLAUSES = ("expressions", "from_", "joins", "group", "order", "limit")
_SHAPE = "a join is: SELECT count(*) FROM a JOIN b USING (x, y) JOIN c USING (x, y)"
_Column = tuple[int, str]


@dataclass(frozen=True)
class Join:
    """Streams, and for each its columns by the attribute that they stand for."""

    streams: tuple[str, ...]
    keys: tuple[dict[int, str], ...]

    @property
    def hub(self) -> int:
        """The stream that has every attribute."""
        return max(range(len(self.keys)), key=lambda side: len(self.keys[side]))


@dataclass(frozen=True)
class Aggregate:
    """One call such as `sum(price) FILTER (WHERE paid)`."""

    kind: int
    argument: Expression | None = None
    condition: Expression | None = None

    @property
    def reads(self) -> list[Expression]:
        """The expressions that it works out for each row."""
        return [part for part in (self.argument, self.condition) if part]

    def values(self, rows: Rows) -> Floats:
        """Return each row's value, not finite where it is left out; nothing for `count(*)`."""
        if not self.reads:
            return np.empty(0)
        values: Floats
        if self.argument is None:
            values = np.zeros(1)  # a row with no argument has a condition, which gives the length
        elif self.kind == COUNT:
            values = np.where(self.argument.present(rows), 0.0, np.nan)
        else:
            values = self.argument.numbers(rows)
        if not self.condition:
            return values
        with np.errstate(all="ignore"):  # dividing has no branch to mispredict, as `np.where` has
            return values / self.condition.holds(rows)


@dataclass(frozen=True)
class Query:
    """A parsed query. Two are equal if their text is."""

    text: str
    aggregates: tuple[Aggregate, ...] = field(compare=False)
    """With groups, the last one counts all rows, which tells what groups a window holds."""
    formula: Expression | None = field(default=None, compare=False)
    """Arithmetic over the aggregates, named "0", "1", …; None where the first is the answer."""
    groups: tuple[str, ...] = ()
    top: int = 0
    """The length of a top list; negative for the smallest answers; 0 where there is none."""
    join: Join | None = field(default=None, compare=False)
    is_condition: bool = False

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Every column that it reads."""
        read = [name for each in self.aggregates for part in each.reads for name in part.columns]
        return tuple(dict.fromkeys([*read, *self.groups]))

    @property
    def only_counts_rows(self) -> bool:
        """Whether its answer follows from the number of rows alone."""
        return not (self.columns or self.join)

    @property
    def is_plain(self) -> bool:
        """Whether it only aggregates columns as they are."""
        parts = [part for each in self.aggregates for part in each.reads]
        return not (self.groups or self.join) and all(part.is_column for part in parts)

    @property
    def verbatim(self) -> tuple[str, ...]:
        """The columns that a reader should keep as written."""
        read = [name for each in self.aggregates for part in each.reads for name in part.verbatim]
        return tuple(dict.fromkeys([*read, *self.groups]))


def parse_query(text: str, *, per_step: bool = False) -> Query:
    """Parse a query, or refuse it by name.

    `per_step` is for a target or predictor: a column's name means its mean, a condition is allowed,
    and groups are not.

    >>> query = parse_query("sum(price) / count(*) GROUP BY shop ORDER BY 1 DESC LIMIT 3")
    >>> query.columns, query.top
    (('price', 'shop'), 3)
    """
    text = sql.checked_text(text).strip()
    if per_step and not {"(", '"'} & set(text):
        text = sql.text_of(exp.column(text))  # with no call in it, it is a name, spaces and all
    return _parse(text, per_step)


@lru_cache(maxsize=64)
def _parse(text: str, per_step: bool) -> Query:
    select = sql.parse_select(text)
    advice = "write FILTER (WHERE …) after the aggregate" if select.args.get("where") else ""
    sql.allow_only(select, _CLAUSES, advice)
    if source := select.args.get("from_"):
        if not isinstance(source.this, exp.Table) or not source.this.name:
            raise sql.refusal(f"FROM {sql.name_of(source.this.this or source.this)}")
        sql.allow_only(source.this, ["this", "alias"])
    if select.args.get("joins"):
        return Query(text, (Aggregate(COUNT),), join=parse_join(select))
    groups = _groups(select)
    selected = _answer(select, groups)
    answer = selected.unalias().unnest()
    if per_step and groups:
        raise InputError(f"a target or predictor is one number a step; {text!r} has GROUP BY")
    if per_step and isinstance(answer, exp.Column):
        answer = exp.Avg(this=answer)
        text = sql.text_of(answer)
    is_condition = isinstance(answer, exp.Predicate | exp.Connector | exp.Not)
    if is_condition and not per_step:
        raise sql.refusal("a condition as the answer", "count rows with count(*) FILTER (WHERE …)")
    top = _top(select, selected, groups)
    aggregates, formula = _split(answer, text)
    if groups and aggregates[-1] != Aggregate(COUNT):
        aggregates.append(Aggregate(COUNT))
    return Query(text, tuple(aggregates), formula, groups, top, is_condition=is_condition)


def _groups(select: exp.Select) -> tuple[str, ...]:
    if not (group := select.args.get("group")):
        return ()
    sql.allow_only(group, ["expressions"])
    keys = [_selected(select, key).unalias() for key in group.expressions]
    for key in keys:
        if not isinstance(key, exp.Column):
            raise sql.refusal(f"GROUP BY {sql.text_of(key)}", "group by columns")
    return tuple(dict.fromkeys(key.name for key in keys))


def _selected(select: exp.Select, reference: exp.Expr) -> exp.Expr:
    """Resolve a position or an alias to the item of the SELECT list that it names."""
    for position, item in enumerate(select.selects, start=1):
        by_position = isinstance(reference, exp.Literal) and reference.name == str(position)
        by_alias = isinstance(reference, exp.Column) and item.alias == reference.name
        if by_position or by_alias or item.unalias() == reference:
            return item
    return reference


def _answer(select: exp.Select, groups: tuple[str, ...]) -> exp.Expr:
    keys = {name.casefold() for name in groups}
    answers = [
        item
        for item in select.selects
        if not (isinstance(bare := item.unalias(), exp.Column) and bare.name.casefold() in keys)
    ]
    if not answers:
        raise InputError(f"the query has no aggregate; {_AGGREGATES}")
    if len(answers) > 1:
        listed = " and ".join(sql.text_of(answer) for answer in answers[:2])
        raise InputError(f"a query gives one answer, not {listed}; list several as hypotheses")
    return answers[0]


def _top(select: exp.Select, answer: exp.Expr, groups: tuple[str, ...]) -> int:
    order, limit = select.args.get("order"), select.args.get("limit")
    if not order and not limit:
        return 0
    advice = "a top list is: count(*) GROUP BY item ORDER BY count(*) DESC LIMIT 10"
    if not (order and limit and groups) or not isinstance(limit, exp.Limit):
        raise sql.refusal("ORDER BY or LIMIT outside a top list", advice)
    first, *others = order.expressions
    if others or _selected(select, first.this) is not answer:
        raise sql.refusal("ORDER BY anything but the answer", advice)
    sql.allow_only(limit, ["expression"], advice)
    digits = sql.text_of(limit.expression)
    length = parse_count(
        int(digits) if digits.isdecimal() and len(digits) < 10 else digits, "LIMIT"
    )
    return length if first.args.get("desc") else -length


def _split(answer: exp.Expr, text: str) -> tuple[list[Aggregate], Expression | None]:
    """Take the aggregates out of the arithmetic around them."""
    found: dict[str, tuple[int, Aggregate]] = {}

    def name_aggregate(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Window | exp.Subquery | exp.WithinGroup):
            raise sql.refusal(sql.name_of(node))
        if isinstance(node, exp.Column):
            name = sql.text_of(node)
            raise InputError(f"{name} stands outside any aggregate; write, say, avg({name})")
        if not isinstance(node, exp.Filter | exp.AggFunc):
            if isinstance(node, exp.Anonymous):
                raise sql.refusal(sql.name_of(node), _AGGREGATES)
            return node
        aggregate = _aggregate(node)
        return exp.column(str(found.setdefault(sql.text_of(node), (len(found), aggregate))[0]))

    formula = answer.transform(name_aggregate)
    arithmetic = None if isinstance(formula, exp.Column) else Expression(formula)
    if not found:
        raise InputError(f"{text!r} has no aggregate to tell sieves apart; try count(*) or avg(…)")
    if len(found) > MOST_AGGREGATES:
        raise InputError(f"a query has at most {MOST_AGGREGATES} aggregates, not {len(found)}")
    return [aggregate for _, aggregate in found.values()], arithmetic


def _aggregate(node: exp.Expr) -> Aggregate:
    condition = None
    if isinstance(node, exp.Filter):
        node, condition = node.this, Expression(node.expression.this)
    if type(node) not in _KINDS:
        raise sql.refusal(sql.name_of(node), _AGGREGATES)
    arguments = len(list(node.iter_expressions()))
    if arguments > 1 or not (arguments or isinstance(node, exp.Count)):
        raise InputError(f"{sql.name_of(node)} takes one argument")
    every_row = isinstance(node, exp.Count) and isinstance(node.this, exp.Star | None)
    return Aggregate(_KINDS[type(node)], None if every_row else Expression(node.this), condition)


def parse_join(select: exp.Select) -> Join:
    """Read the one join allowed: the count of an equi-join of two or three streams."""
    sql.allow_only(select, ["expressions", "from_", "joins"], _SHAPE)
    if [sql.text_of(item.unalias()) for item in select.selects] != ["count(*)"]:
        raise sql.refusal("any answer but count(*) over a JOIN", _SHAPE)
    joins = select.args["joins"]
    if not select.args.get("from_") or len(joins) > 2:
        raise sql.refusal("a JOIN of other than two or three streams", _SHAPE)
    tables = [select.args["from_"].this, *(join.this for join in joins)]
    for table in tables:
        if not isinstance(table, exp.Table) or not table.name:
            raise sql.refusal("a JOIN with anything but a stream's name", _SHAPE)
        sql.allow_only(table, ["this", "alias"], _SHAPE)
    aliases = [table.alias_or_name.casefold() for table in tables]
    if len(set(aliases)) < len(aliases):
        raise InputError("a stream is joined to itself; give each use an alias")
    attributes: list[set[_Column]] = []
    for side, join in enumerate(joins, start=1):
        for pair in _equalities(join, side, aliases):
            linked = [attribute for attribute in attributes if attribute & pair]
            attributes = [a for a in attributes if a not in linked] + [pair.union(*linked)]
    keys = tuple(
        {n: name for n, columns in enumerate(attributes) for at, name in columns if at == side}
        for side in range(len(tables))
    )
    if sum(map(len, keys)) < sum(map(len, attributes)):
        raise sql.refusal("a JOIN that makes two columns of one stream equal", _SHAPE)
    if not all(keys) or max(map(len, keys)) < len(attributes):
        raise sql.refusal("a cross or cyclic JOIN", "one stream must hold every joined attribute")
    return Join(tuple(table.name for table in tables), keys)


def _equalities(join: exp.Join, side: int, aliases: list[str]) -> list[set[_Column]]:
    inner = ["kind"] if join.kind == "INNER" else []
    sql.allow_only(join, ["this", "on", "using", *inner], _SHAPE)
    if using := join.args.get("using"):
        # The column is the previous stream's, which suits both a chain and a shared key.
        return [{(side - 1, key.name.casefold()), (side, key.name.casefold())} for key in using]
    if not (on := join.args.get("on")):
        raise sql.refusal("a cross JOIN", _SHAPE)
    on = on.unnest()
    pairs = []
    for test in on.flatten() if isinstance(on, exp.And) else [on]:
        ends = [end for end in test.iter_expressions() if isinstance(end, exp.Column)]
        if not isinstance(test, exp.EQ) or len(ends) != 2:
            raise sql.refusal(f"JOIN ON {sql.text_of(test)}", "join on equal columns, with AND")
        pairs.append({_locate(end, aliases) for end in ends})
    return pairs


def _locate(column: exp.Column, aliases: list[str]) -> _Column:
    if not column.table:
        raise InputError(f"say whose column {column.name!r} is, as in {aliases[0]}.{column.name}")
    if column.table.casefold() not in aliases:
        raise unknown_name("stream", column.table, aliases)
    return aliases.index(column.table.casefold()), column.name.casefold()
