"""Users' text, cut to the room that a picture has for it. Room is counted in average letters."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from rich.cells import cell_len

from tamis.core.wording import plain


def width(text: str) -> float:
    """Estimate the room that text takes, whichever font a browser picks."""
    return cell_len(text) + sum(0.2 * char.isupper() + 0.6 * (char in "MWmw@%") for char in text)


def shorten(text: str, room: int) -> str:
    """Make text printable, and cut out its middle if it is too long.

    >>> shorten("/shop/garden/tools/spade", 12)
    '/shop/g…pade'
    """
    text = plain(text if len(text) <= 4 * room else text[: 2 * room] + text[-2 * room :])
    if len(text) <= room and width(text) <= room:
        return text
    tail = text[-(room // 3) :]
    head = text[: min(room - 1, len(text)) - len(tail)]
    while width(head + tail) > room - 1:
        head, tail = (head[:-1], tail) if len(head) > 2 * len(tail) else (head, tail[1:])
    return f"{head}…{tail}"


def tell_apart(names: Sequence[str], room: int) -> list[str]:
    """Shorten names. Those that would then look alike lose what they share instead.

    >>> tell_apart(["the 3rd pump of the east wing", "the 4th pump of the east wing", "fan"], 7)
    ['…3rd…', '…4th…', 'fan']
    """
    short = [shorten(name, room) for name in names]
    for alike in (text for text, count in Counter(short).items() if count > 1):
        group = {place: names[place] for place, text in enumerate(short) if text == alike}
        if len(set(group.values())) == 1:
            continue
        head = _shared_words(list(group.values()), room)
        rests = [name[head:] for name in group.values()]
        tail = _shared_words([rest[::-1] for rest in rests], room)
        for place, rest in zip(group, rests, strict=True):
            core = shorten(rest[: len(rest) - tail], room - 2)
            short[place] = "…" * bool(head) + core + "…" * bool(tail)
    return short


def literal(text: str) -> str:
    """Escape text for Matplotlib, which would read what stands between two $ as a formula."""
    return text.replace("$", r"\$")


def label(text: str, room: int) -> str:
    """Shorten text for Matplotlib."""
    return literal(shorten(text, room))


def shared_start(texts: Sequence[str]) -> int:
    """Count the letters that all texts start with."""
    return len(list(takewhile(lambda chars: len(set(chars)) == 1, zip(*texts, strict=False))))


def _shared_words(names: Sequence[str], room: int) -> int:
    """Count the letters that start all names, less a word's first, lest 41 and 45 read 1 and 5."""
    shared = shared_start(names)
    word = takewhile(str.isalnum, names[0][:shared][::-1][: room // 3])
    return shared - len(list(word))
