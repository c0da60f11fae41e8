"""The one join that a query may hold: the count of an equi-join of two or three streams."""

from dataclasses import dataclass

from sqlglot import exp

from tamis.core.errors import InputError, unknown_name
from tamis.sql import syntax as sql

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


def parse_join(select: exp.Select) -> Join:
    """Read the streams and the columns that must be equal."""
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
