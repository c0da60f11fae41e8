import duckdb
import numpy as np
import pyarrow as pa
import pytest

import tamis
from tamis.sieving.query import parse_query
from tamis.sql.expressions import Expression
from tests.sieving import naive
from tests.sieving.helpers import answers_at


@pytest.fixture(scope="module")
def rows():
    random, count = np.random.default_rng(0), 600

    def holed(values):
        return pa.array(values, mask=random.random(count) < 0.15)

    return pa.table(
        {
            "t": random.integers(0, 80, count),
            "x": holed(random.normal(3, 4, count)),
            "n": holed(random.integers(-3, 9, count)),
            "id": random.integers(0, 3, count) + 2**60,
            "Shop Name": holed(random.choice(["Ada", "bo", "007", "a\\b"], count)),
            "paid": holed(random.random(count) < 0.5),
            "seen": holed(np.datetime64("2024-01-01", "us") + random.integers(0, 10**12, count)),
        }
    )


def duck(rows, sql):
    with duckdb.connect(config={"threads": 1}) as connection:
        return connection.register("s", rows).sql(sql).fetchall()


@pytest.mark.parametrize(
    "text",
    [
        "x * 2 - n / 4 + -x % 3",
        "abs(x) ^ 1.5 + sqrt(t) + ln(t + 1) + exp(n) + floor(x) + ceil(x)",
        "coalesce(x, n, 7) / nullif(n, 0)",
        "x > 1 AND n < 3",
        "x > 1 OR NOT paid",
        "NOT (x BETWEEN 0 AND 4) AND n IS NOT NULL",
        "n IN (1, -2, 5.0)",
        "n NOT IN (1, NULL)",
        "paid = true OR paid IS NULL",
        "paid IS NOT TRUE",
        f"id = {2**60 + 1}",
        "\"shop name\" IN ('Ada', '007')",
        "\"Shop Name\" <> '7' AND \"Shop Name\" < 'b'",
        "\"Shop Name\" ILIKE 'a%' AND \"Shop Name\" NOT LIKE '_\\b'",
        "seen >= '2024-01-05' AND seen < TIMESTAMP '2024-01-09 12:00:00'",
        "n = '3'",
        "1 < 2",
    ],
)
def test_expression_equals_duckdb(rows, text):
    expected = [value for (value,) in duck(rows, f"SELECT ({text})::DOUBLE FROM s")]
    np.testing.assert_allclose(
        Expression(text).numbers(rows), np.array(expected, float), atol=1e-12
    )


@pytest.mark.parametrize(
    "query",
    [
        "count(*)",
        'count("Shop Name") FILTER (WHERE paid)',
        "sum(x * n)",
        "avg(x) FILTER (WHERE n > 6)",
        "max(x) - min(x)",
        "stddev(x + n)",
        "sum(x) FILTER (WHERE n = 1) - 2 * sum(x) FILTER (WHERE n = 2)",
        "100.0 * count(*) FILTER (WHERE x > 3 AND paid) / (1 + count(*))",
    ],
)
def test_answers_on_sampled_windows_equal_duckdb(rows, query):
    for start, anchor in [(0, "start"), (17, "end"), (41, "clock")]:
        ks = [1, 2, 7, 30]
        options = {"time": "t", "step": 1, "window": 30, "published": True, "anchor": anchor}
        selects = [
            f"(SELECT {query} FROM s WHERE t IN {naive.holes(start, 30, k, anchor)})::DOUBLE"
            for k in ks
        ]
        expected = np.array(duck(rows, f"SELECT {', '.join(selects)}")[0], float)
        np.testing.assert_allclose(
            answers_at(rows, start, ks, query=query, **options)[:, 0], expected
        )


def test_grouped_answers_equal_duckdb(rows):
    query = 'SELECT "Shop Name", paid, sum(x) FROM s GROUP BY "Shop Name", paid'
    ours = answers_at(rows, 5, [4], time="t", step=1, window=20, query=query)[0]
    sieved = query.replace("GROUP", f"WHERE t IN {naive.holes(5, 20, 4, 'end')} GROUP")
    expected = [4 * total for *_, total in duck(rows, sieved) if total is not None]
    np.testing.assert_allclose(np.sort(ours[~np.isnan(ours)]), np.sort(expected))


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("median(x)", "median()"),
        ("mean(x)", "mean()"),
        ("count(DISTINCT x)", "DISTINCT"),
        ("SELECT DISTINCT count(*)", "DISTINCT"),
        ("sum(x) OVER ()", "OVER"),
        ("sum(x) FROM s WHERE x > 1", "WHERE"),
        ("count(*) GROUP BY g HAVING count(*) > 1", "HAVING"),
        ("count(*) GROUP BY ROLLUP (g)", "ROLLUP"),
        ("count(*) GROUP BY x + 1", "GROUP BY x + 1"),
        ("count(*) GROUP BY g ORDER BY g LIMIT 2", "ORDER BY"),
        ("count(*) LIMIT 2", "LIMIT"),
        ("count(*) GROUP BY g ORDER BY 1 LIMIT 0", "LIMIT"),
        ("sum((SELECT 1))", "subquery"),
        ("count(*) FILTER (WHERE x IN (SELECT 1))", "subquery"),
        ("count(*) FROM (SELECT 1)", "subquery"),
        ("count(*) FROM read_csv('rows.csv')", "read_csv()"),
        ("SELECT count(*) UNION SELECT 1", "UNION"),
        ("WITH a AS (SELECT 1) SELECT count(*) FROM a", "WITH"),
        ("DROP TABLE s", "DROP"),
        ("count(*); DROP TABLE s", "second statement"),
        ("sum(CASE WHEN x THEN 1 END)", "CASE"),
        ("sum(x::int)", "CAST"),
        ("sum(open('rows.csv'))", "open()"),
        ("sum(avg(x))", "avg()"),
        ("min()", "one argument"),
        ("min(x, 2)", "one argument"),
        ("sum(x), avg(x)", "one answer"),
        ("x", "avg(x)"),
        ("sum(x) > 3", "condition"),
        ("1 + 1", "no aggregate"),
        ("*", "*"),
        ("sum(x", "cannot parse"),
        ("sum('x)", "cannot parse"),
        (" ", "a query is text"),
        pytest.param("(" * 2000 + "1" + ")" * 2000, "too deeply", id="brackets"),
        pytest.param("sum(" + "x+" * 3000 + "x)", "too deeply", id="chain"),
        pytest.param("sum(x)" + " " * 20_000, "at most 10,000 characters", id="long"),
        ("count(*) FROM a LEFT JOIN b USING (x)", "LEFT JOIN"),
        ("count(*) FROM a, b", "cross JOIN"),
        ("count(*) FROM a JOIN b ON a.x < b.x", "a.x < b.x"),
        ("sum(x) FROM a JOIN b USING (x)", "count(*)"),
        ("count(*) FROM a JOIN b USING (x) JOIN c ON c.y = b.y AND c.z = a.z", "cyclic"),
    ],
)
def test_other_sql_is_refused_by_name(query, named):
    with pytest.raises(tamis.TamisError) as refusal:
        parse_query(query)
    assert named in str(refusal.value)


def test_a_reader_is_told_which_columns_are_text():
    query = parse_query("sum(x) FILTER (WHERE zip IN ('007') AND n > 1) GROUP BY shop")
    assert (query.columns, query.verbatim) == (("x", "zip", "n", "shop"), ("zip", "shop"))


def test_text_from_a_file_serves_as_numbers_conditions_and_times():
    rows = pa.table(
        {"n": ["1.5", "n/a"], "on": ["TRUE", "false"], "day": ["2024-03-01", "2023-01-01"]}
    )
    for text in ("n > 1", '"on"', "day > '2024-01-01'"):
        assert Expression(text).holds(rows).tolist() == [True, False]
    with pytest.raises(tamis.TamisError, match="'many' is used as a number"):
        Expression("n + 'many'").numbers(rows)
