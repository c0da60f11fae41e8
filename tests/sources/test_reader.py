import gzip
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis import InputError
from tamis.sources import Needs, ReadOptions, read
from tamis.sources.blocks import MAX_COLUMNS, MAX_LINE_BYTES
from tests.sources.conftest import gather


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows in"),
        ("\n \n", "no rows in"),
        ("a,b\n", "no rows in"),
        ('{"a": \n{"a": \n', "no usable row"),
        (bytes(range(256)) * 9, "not text"),
        (b"PK\x03\x04" + bytes(40), "workbook"),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding"),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 9000)[:-20], "damaged or cut"),
        (gzip.compress(b"a" * (MAX_LINE_BYTES + 1)), "longer than 8 MiB"),
        ("1," * MAX_COLUMNS + "1\n", "more than 20,000 columns"),
        ("{" + ",".join(f'"{key}":1' for key in range(MAX_COLUMNS + 1)) + "}", "20,000 columns"),
        ('{"a":' * 5000 + "1" + "}" * 5000, "nested more than 100"),
    ],
    ids=lambda value: value if len(value) < 25 and isinstance(value, str) else "",
)
def test_unusable_input_names_its_cause(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_a_file_of_bad_rows_names_the_first(load):
    with pytest.raises(InputError, match=r"no usable row.*2 rejected.*line 2"):
        load("a,b\nx,1\ny,2\n", Needs(numbers=["a"]))


def test_missing_sources_are_known_before_reading(saved, tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: No such file"):
        read([saved("a\n1\n"), tmp_path / "gone.csv"])
    with pytest.raises(InputError, match="is a folder"):
        read(tmp_path)


def test_strict_stops_at_the_first_bad_row(load):
    with pytest.raises(InputError, match=r"data\.csv, line 3: 'x' in column 'b' is not a number"):
        load("a,b\n1,2\n3,x\n4\n5,6\n7,8\n", strict=True)


@pytest.mark.parametrize(
    ("needs", "first", "second"),
    [
        (Needs(lines=True), b"a\n", b"b\n"),
        (Needs(columns=["k"], verbatim=["k"]), b"n,k\n1,a\n2,", b"b\n"),
        (Needs(columns=["k"], verbatim=["k"]), b'{"k": "a"}\n', b'{"k": "b"}\n'),
    ],
)
def test_a_slow_pipe_gives_rows_as_they_arrive(pipe, needs, first, second):
    with read("-", needs) as reader:
        batches = iter(reader)
        for data, item in ((first, "a"), (second, "b")):
            pipe.write(data)
            assert next(batches).column(0).to_pylist() == [item]


def test_pauses_do_not_change_types(pipe, load):
    parts = ["code,n\n1,1\n", "2,2\n", "".join(f"c{row},3\n" for row in range(20))]

    def feed():
        with pipe:
            for part in parts:
                pipe.write(part.encode())
                time.sleep(0.15)

    threading.Thread(target=feed).start()
    assert gather("-").table == load("".join(parts)).table


def test_an_interrupt_gives_the_whole_lines_so_far(pipe):
    pipe.write(b"a,b\n1,2\n3,4\n5,")
    with read("-") as reader:
        threading.Timer(0.3, reader.interrupt).start()
        assert [batch.to_pydict() for batch in reader] == [{"a": [1, 3], "b": [2, 4]}]


def test_sparse_rows_of_a_wide_table_come_in_bounded_batches(saved):
    header = "".join(f"@attribute a{place} real\n" for place in range(500))
    with read(saved(f"@relation r\n{header}@data\n" + "{}\n" * 10_000)) as reader:
        assert max(batch.nbytes for batch in reader) < 20e6
    assert reader.rows == 10_000


def test_leaving_early_ends_the_threads(saved):
    with read(saved("a,b\n" + "1,2\n" * 10_000_000)) as reader:
        next(iter(reader))
        assert reader.progress < 1
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("tamis-")]


pieces = st.sampled_from(
    [
        *b"a 1 , ; \" ' . { } [ ] : # % ? - \\ \0 \xff \xc3\xa9 \xff\xfe 1,5 NA 01/02/03".split(),
        *(b"\n", b"\n", b"\r", b"\t", b" ", b'{"a":', b"@attribute a real\n", b"@data\n"),
    ]
)


@given(st.lists(pieces, max_size=25), st.sampled_from([Needs(), Needs(times=["a"])]))
def test_any_bytes_give_rows_or_a_message(tmp_path_factory, parts, needs):
    path = tmp_path_factory.mktemp("any") / "data"
    path.write_bytes(b"".join(parts))
    try:
        with read(path, needs, ReadOptions()) as reader:
            for batch in reader:
                batch.validate(full=True)
        assert reader.rows > 0
    except InputError as error:
        assert str(path) in str(error)
