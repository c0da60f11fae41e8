"""Splitting bytes at a separator."""

from hypothesis import given
from hypothesis import strategies as st

from tamis.columns.separated import filled_lines

LINES = st.lists(st.tuples(st.text("aé \0", max_size=70), st.sampled_from(["\n", "\r\n"])))


@given(LINES, st.integers(1, 40))
def test_lines_are_those_that_python_splits(lines, repeats):
    data = "".join(text + end for text, end in lines * repeats).encode()
    expected = [text for text, _ in lines * repeats if text]
    assert filled_lines(data, len(lines) * repeats).to_pylist() == expected
