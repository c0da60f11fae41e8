import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis.agent.feeds.frames import Frames

SIZES = st.sampled_from([0, 1, 120, 130, 17_000, 140_000])


def counted(data):
    size, digits = len(data), []
    while size > 127:
        digits.append(size % 128 + 128)
        size //= 128
    return bytes([*digits, size]) + data


@given(
    st.lists(st.tuples(SIZES, st.sampled_from([0, 5, 200]), st.booleans()), max_size=5),
    st.integers(1, 70),
)
def test_messages_come_whole_wherever_the_stream_is_cut(shapes, step):
    stream, wanted = b"", []
    for size, properties, acknowledged in shapes:
        number, flags = b"\x01\x02" * acknowledged, 0x30 + 2 * acknowledged
        body = b"\x00\x03a/b" + number + counted(b"p" * properties) + b"x" * size
        stream += bytes([flags]) + counted(body) + b"\xd0\x00"
        wanted += [[(b"a/b", b"x" * size if size < 140_000 else None, number, flags)], b"\xd0\x00"]
    frames, step = Frames(has_properties=True, limit=1000), step * (len(stream) // 5000 + 1)
    pieces = (stream[at : at + step] for at in range(0, len(stream), step))
    assert [part for piece in pieces for part in frames.feed(piece)] == wanted


@pytest.mark.parametrize(
    "junk", [b"\x30\xff\xff\xff\xff\x01", b"\x30\x02\x00\x09", b"\x30\x00", b"\x90\xff\xff\x7f"]
)
def test_what_is_not_mqtt_is_refused(junk):
    with pytest.raises(ValueError):
        Frames(has_properties=True, limit=1000).feed(junk)
