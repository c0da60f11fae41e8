import gzip
import io
import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from tamis import InputError
from tamis.sources import Needs, ReadOptions, read, streams
from tamis.sources.blocks import Block
from tamis.sources.text import TextParser
from tests.sources.conftest import gather

TABLE = pa.table({"Door": ["a", "b", "a"], "n": [1, 2, None]})


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_nested_keys_come_and_go(load):
    rows = [{"a": 1, "s": {"t": 2.5, "on": True}}, {"s": {"on": False}, "a": 2}, {"v": [1, 2]}]
    for text in (json_lines(rows), json.dumps(rows), json.dumps(rows, indent=2)):
        assert load(text, name="data").columns == {
            "a": [1, 2, None],
            "s.t": [2.5, None, None],
            "s.on": [True, False, None],
            "v.0": [None, None, 1],
            "v.1": [None, None, 2],
        }


def test_bad_json_lines_are_rejected_alone(load):
    good = ['{"a": 1, "k": "x"}'] * 400
    deep = '{"a": 1, "z": ' + "[" * 100_000 + "]" * 100_000 + "}"
    odd = ['{"a": ', "", "[1]", '{"a": "oops"}', deep, '{"a": NaN}', '{"a": "2", "k": 3}', "{}{}"]
    result = load("\n".join(good + odd + good), name="data.jsonl")
    assert result.lines == [401, 403, 404, 405, 408]
    assert "nested more than 100" in result.rejects[3].reason
    assert (result.columns["a"][400:402], result.columns["k"][400:402]) == ([None, 2], [None, "3"])


def test_json_items_stay_as_written(load):
    text = '{"k": 7}\n{"k": "007"}\n{"k": 1.50}\n{"k": "NA"}\n{"k": 12345678901234567890}\n'
    expected = ["7", "007", "1.50", "NA", "12345678901234567890"]
    assert load(text, Needs(verbatim=["k"])).columns["k"] == expected


def test_a_list_that_is_asked_for_is_a_list(load):
    baskets = [["milk", "007"], [], None] * 200
    text = json_lines({"b": basket} for basket in [*baskets, [7, "tea"], "jam"])
    assert load(text, Needs(verbatim=["b"])).columns["b"] == [*baskets, ["7", "tea"], ["jam"]]
    assert load('{"b": [1, 2]}\n', Needs(verbatim=["b"])).columns == {"b": [["1", "2"]]}
    assert load('{"b": [1, 2]}\n{}\n', Needs(numbers=["b"])).columns == {"b": [[1, 2], None]}


def test_a_key_that_comes_late(load):
    text = json_lines([{"a": 1}] * 500 + [{"a": 2, "fault": {"code": "E1"}}])
    assert load(text, Needs(verbatim=["fault.code"])).columns["fault.code"][-2:] == [None, "E1"]
    assert load(text).columns["fault.code"] == [None] * 500 + ["E1"]
    with pytest.raises(InputError, match="no column 'never'"):
        load(text, Needs(verbatim=["never"]))


@pytest.mark.parametrize("chunk", [64, 1 << 20])
@pytest.mark.parametrize("lists", [{}, {"tags": [{"x": 1}]}])
def test_late_keys_become_columns_however_the_rows_are_batched(load, monkeypatch, chunk, lists):
    monkeypatch.setattr(streams, "CHUNK_BYTES", chunk)
    late = [
        {"co2": None},
        {"co2": 400, "s": {"on": True}},
        {"co2": "oops"},
        {"v": [1, 2], "w": "a"},
    ]
    rows = [{"a": 1} | lists | more for more in [{}] * 300 + late + [{"co2": 5.5, "w": 7}]]
    result = load(json_lines(rows))
    assert result.lines == [303]
    assert result.table[301:].to_pydict() == {
        "a": [1, 1, 1],
        "co2": [400, None, 5.5],
        "s.on": [True, None, None],
        "v.0": [None, 1, None],
        "v.1": [None, 2, None],
        "w": [None, "a", "7"],
    }


def test_late_keys_stop_at_a_thousand_columns(load):
    result = load(json_lines([{"a": 1}] * 300 + [{"a": 1, f"id{n}": n} for n in range(1500)]))
    assert (result.table.shape, result.rejects) == ((1800, 1000), [])
    assert "1,000 keys" in result.notes


def test_json_as_printf_writes_it(load):
    text = '{"a":nan,"b":"nan inf"}\n{"a":-inf,"b":"x"}\n{"a":1.5,"b":"x"}\n{"a":nano}\n'
    result = load(text)
    assert (result.columns, result.lines) == (
        {"a": [None, None, 1.5], "b": ["nan inf", *"xx"]},
        [4],
    )


@pytest.mark.parametrize("first", [0, 1])
def test_mixed_columns_reject_no_row(saved, monkeypatch, first):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 256)
    runs = ["gate;on;0,5\n" * 300, "shed;20,5;0,5\n" * 300]
    path = saved("key;state;x\n" + runs[first] + runs[1 - first])
    with read(path, Needs(verbatim=["key"], mixed=True)) as reader:
        rows = [row for batch in reader for row in batch.to_pylist()]
    assert len(rows) == 600
    assert {(row["key"], str(row["state"])) for row in rows} == {("gate", "on"), ("shed", "20.5")}


values = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "NA", "é"])
objects = st.fixed_dictionaries(
    {}, optional={"n": values, "k": values, "s": st.fixed_dictionaries({"t": values}) | values}
)


@given(st.lists(objects, min_size=1, max_size=3))
def test_arrow_and_python_read_json_alike(rows):
    head = Block(b'{"n": 1.5, "k": 7, "s": {"t": "x"}}\n')
    parser = TextParser(head, Needs(columns=["n", "s.t"], verbatim=["k"]), ReadOptions())
    block = Block(json_lines(rows).encode())
    assert parser.parse(block)[:3] == parser.schema.convert(parser.splitter.split(block))[:3]


ARFF = """% A comment, with commas
@RELATION weather
@attribute 'wind speed' NUMERIC
@ATTRIBUTE sky {clear,'light rain',"a, b"}
@attribute class{1,2}

@DATA
1.5,clear,1,
% another
?, 'light rain', 2
{0 3, 1 "a, b"}
{2 2}
4,?,1
5,'open,1
"""


def test_arff(load):
    result = load(ARFF, name="weather.arff")
    assert result.columns == {
        "wind speed": [1.5, None, 3, 0, 4],
        "sky": ["clear", "light rain", "a, b", "clear", None],
        "class": ["1", "2", "1", "2", "1"],
    }
    assert result.lines == [14]


def test_arff_with_weights_tabs_and_values_on_the_next_line(load):
    top = "@relation r\n@attribute a numeric\n@attribute s\n  {lo,\n 'h i'}\n@data\n"
    text = top + "1\tlo\n2 'h i'\n3,lo,{5}\n{0 4}, {0.5}\n"
    assert load(text).columns == {"a": [1, 2, 3, 4], "s": ["lo", "h i", "lo", "lo"]}
    assert load(text, Needs(numbers=["weight"])).columns["weight"] == [1, 1, 5, 0.5]
    with pytest.raises(InputError, match="'a' on line 2 has no type"):
        load(text.replace("numeric", ""))


def test_arff_with_a_long_header(load):
    header = "".join(f"@attribute a{place} real\n" for place in range(600))
    result = load(f"@relation r\n{header}@data\n{{599 2}}\n", Needs(columns=["a0", "a599"]))
    assert result.columns == {"a0": [0], "a599": [2]}


def test_plain_lines(load):
    result = load('\ufeffa,b\r\n\n"x\n 007 \né\n'.encode() + b"\xff\nlast", Needs(lines=True))
    assert (result.columns, result.lines) == ({"line": ["a,b", '"x', " 007 ", "é", "last"]}, [6])


def packed(write, table=TABLE):
    sink = io.BytesIO()
    write(table, sink)
    return sink.getvalue()


def write_stream(table, sink):
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


def write_file(table, sink):
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)


@pytest.mark.parametrize("write", [parquet.write_table, write_file, write_stream])
def test_typed_files(load, pipe, write):
    data = packed(write)
    assert load(data).table == load(gzip.compress(data)).table == TABLE
    assert load(data, Needs(columns=["door"])).columns == {"door": ["a", "b", "a"]}
    with pytest.raises(InputError, match="did you mean 'Door'"):
        load(data, Needs(columns=["dor"]))
    with pytest.raises(InputError, match=r"data\.csv"):
        load(data[: len(data) // 2])
    pipe.write(data)
    pipe.close()
    assert gather("-").table == TABLE


def test_nested_parquet(load):
    rows = [{"s": {"t": 1}, "v": [0.5, 1.5], "tags": ["a"], "__index_level_0__": 9}]
    result = load(packed(parquet.write_table, pa.Table.from_pylist(rows)))
    assert result.columns == {"s.t": [1], "v.0": [0.5], "v.1": [1.5]}
    assert "'tags'" in result.notes


def test_times_in_typed_files(load):
    for cells in (["31/01/2024", None], [20240131, None]):
        result = load(packed(parquet.write_table, pa.table({"t": cells})), Needs(times=["t"]))
        assert result.columns["t"][0].day == 31
        assert result.rejects[0].place.endswith("row 2")


def test_later_files_follow_the_first(saved):
    first = saved("code,n\nA1,1\nB2,2\n", "a.csv")
    second = saved("extra;N;Code\nx;2,5;007\n", "b.csv")
    third = saved('{"n": 4, "code": 8}\n', "c.jsonl")
    result = gather([first, saved("", "empty.csv"), saved("code,n\n", "none.csv"), second, third])
    assert result.columns == {
        "code": ["A1", "B2", "007", "8"],
        "n": [1, 2, 2.5, 4],
        "extra": [None, None, "x", None],
    }
    with pytest.raises(InputError, match=r"d\.csv: there is no column 'n'"):
        gather([first, saved("code,other\nC,1\n", "d.csv")])


def test_coded_items_of_parquet_stay_coded_and_join_other_files(tmp_path):
    few, many = ["7", None, "8"] * 1000, [f"item {row}" for row in range(30_000)]
    for name, items in {"few": few, "many": many, "numbers": [7]}.items():
        parquet.write_table(pa.table({"k": items}), tmp_path / name, row_group_size=20_000)
    needs = Needs(verbatim=["k"])
    coded, plain = (gather(tmp_path / name, needs) for name in ("few", "many"))
    assert (coded.columns["k"], plain.columns["k"]) == (few, many)
    assert [pa.types.is_dictionary(each.table["k"].type) for each in (coded, plain)] == [
        True,
        False,
    ]
    with read([tmp_path / "few", tmp_path / "numbers"], needs) as reader:
        assert [item for batch in reader for item in batch["k"].to_pylist()] == [*few, "7"]


@pytest.mark.parametrize(
    "coded", [{}, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}]
)
def test_long_repeated_text_comes_in_batches_bounded_in_bytes(tmp_path, coded):
    texts = pa.DictionaryArray.from_arrays([0] * 8000, ["x" * 10_000]).cast(pa.string())
    parquet.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", **coded)
    with read(tmp_path / "a.parquet") as reader:
        sizes = [batch.nbytes for batch in reader]
    assert reader.rows == 8000
    assert max(sizes) < 20 << 20
