import pytest

from tamis import InputError
from tamis.core.units import Span, format_size, parse_size, parse_span


@pytest.mark.parametrize(
    ("text", "size"), [(4096, 4096), ("64 kib", 65536), ("1.5MB", 1_500_000), ("2k", 2048)]
)
def test_sizes(text, size):
    assert parse_size(text) == size
    assert size <= parse_size(format_size(size)) < size * 1.1


@pytest.mark.parametrize(
    ("text", "span"),
    [(500, Span(500, False)), ("500", Span(500, False)), ("1.5h", Span(5400, True))],
)
def test_spans(text, span):
    assert parse_span(text, "window") == span


@pytest.mark.parametrize("text", ["1M", "0s", "-1h", "", "h", True, 0, float("nan"), None])
def test_unclear_spans_are_refused(text):
    with pytest.raises(InputError):
        parse_span(text, "window")
