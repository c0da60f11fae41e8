"""Queries and filters, spliced from valid ones and then run."""

import re

import numpy as np
import pyarrow as pa

import tamis
from tamis.sql.expressions import Expression

QUERIES = [
    "count(*)",
    "SELECT avg(x) / stddev(y) GROUP BY room",
    "sum(x * 2 - abs(y)) FILTER (WHERE room IN ('a', 'b') AND x BETWEEN 1 AND 5)",
    "room, count(*) GROUP BY room ORDER BY 2 DESC LIMIT 2",
    'max("x") - min(CASE WHEN y IS NULL THEN 0 ELSE y END) AS swing',
    "count(*) FROM a JOIN b ON a.room = b.room",
    "count(*) FROM a JOIN b USING (room) JOIN c USING (room)",
]
FILTERS = [
    "x > 1 AND NOT (room = 'a' OR y IS NULL)",
    "room LIKE 'a%' OR round(x, 1) % 2 <> -y",
    "coalesce(y, 0) BETWEEN 1e-3 AND sqrt(x) AND room NOT IN ('b', NULL) AND flag",
]
ODD = [
    "(" * 400,
    "- " * 400,
    "1e999",
    "9" * 400,
    "0",
    "-1",
    "1.5",
    "''",
    '""',
    "\0",
    ";",
    "--",
    "/*",
]
ODD += ["NULL", "TRUE", "t", "DISTINCT", "CAST(x AS INT)", "::", "[", "0x1F", "1_0", "1e", "\ud800"]
ODD += ["IN ()", "INTERVAL 1 DAY", "OVER ()", "ALL", "(SELECT 1)", "power(x, 1e9)", "ln()", "$1"]
_KIN = [
    ["x", "y", "t", "room", "flag", "1", "2", "0", "5", "1e308", "1e999", "9" * 30, "NULL", "'a'"],
    ["count", "avg", "stddev", "sum", "min", "max", "abs", "sqrt", "round", "coalesce", "ln"],
    ["+", "-", "/", "%", "=", "<", ">", "AND", "OR", "LIKE", "IS"],
]
_TOKEN = re.compile(r"'[^']*'|\"\w+\"|<>|1e-3|\w+|\S")
_WORDS = sorted({word for text in QUERIES + FILTERS for word in _TOKEN.findall(text)})

ROWS = pa.table(
    {
        "t": np.arange(120),
        "x": np.arange(120) % 7 + 0.5,
        "y": pa.array(np.arange(120) % 5, mask=np.arange(120) % 11 == 0),
        "room": ["a", "b", "c", None] * 30,
        "flag": [True, False, None] * 40,
    }
)


def spliced(random, texts):
    words = _TOKEN.findall(random.choice(texts))
    for at, word in enumerate(words):
        for kin in _KIN:
            if word in kin and random.random() < 0.3:
                words[at] = random.choice(kin)
    for _ in range(random.choice([0, 0, 1, 2])):
        at, other = random.randrange(len(words) + 1), _TOKEN.findall(random.choice(FILTERS))
        new = [[random.choice(_WORDS)], [random.choice(ODD)], [], other[: random.randrange(4)]]
        words[at : at + random.choice([0, 1, 1])] = random.choice(new)
    return " ".join(words)


def _query(random):
    query = spliced(random, QUERIES)
    rows = dict.fromkeys("abc", ROWS) if "JOIN" in query else ROWS
    tamis.sieve(rows, time="t", step=2, window=4, query=query, error=0.1).result()


def _filter(random):
    Expression(spliced(random, FILTERS)).holds(ROWS.to_batches()[0])


TARGETS = {"query": lambda: _query, "filter": lambda: _filter}
