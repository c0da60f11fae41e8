"""The keys of groups, and short texts as words, against Python's own dicts and strings."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis.sieving.groups import Keys
from tamis.sql.expressions import Expression

TEXTS = st.sampled_from([None, "", "\0", "a", "a\0", "é", "seven 7", "seven 8"])
ROWS = st.tuples(
    TEXTS | st.sampled_from(["eight 88", "rather long"]),
    TEXTS,
    st.sampled_from([None, 0, 1, -(2**63), 2**63 - 1]),
    st.integers(-2, 2),
)
FORMS = {
    "plain": lambda column: column,
    "large": lambda column: column.cast(pa.large_string()),
    "dictionary": lambda column: column.dictionary_encode(),
    "null entry": lambda column: column.dictionary_encode(null_encoding="encode"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@given(st.lists(ROWS, min_size=2, max_size=60))
def test_keys_are_numbered_as_they_arrive(form, rows):
    kinds = pa.string(), pa.string(), pa.int64(), pa.int8()
    columns = map(pa.array, zip(*rows, strict=True), kinds)
    table = pa.table([form(column)[1:] for column in columns], list("abcd"))
    known, keys = {}, Keys(list("abcd"), 100)
    texts = [tuple(cell if cell is None else str(cell) for cell in row) for row in rows[1:]]
    assert keys.of_rows(table).tolist() == [known.setdefault(key, len(known)) for key in texts]
    assert keys.known == known


@given(st.lists(TEXTS, min_size=1, max_size=20), st.sampled_from(["", "a", "é", "seven 7"]))
def test_short_texts_compare_as_text(texts, wanted):
    rows = pa.table({"x": pa.array(texts, pa.string())})
    assert Expression(f"x = '{wanted}'").holds(rows).tolist() == [x == wanted for x in texts]
    unlike = [x not in (None, wanted) for x in texts]
    assert Expression(f"'{wanted}' <> x").holds(rows).tolist() == unlike
