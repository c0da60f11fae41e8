"""Small changes to valid input. Snapshots are sealed again, so they get past the checksum."""

import struct
import sys
from contextlib import suppress
from functools import cache

import msgspec
import numpy as np

from tamis.core import snapshot

WHOLE = [0, 1, 2, 3, -1, -2, 15, 16, 17, 127, 255, 256, 1000, 32767, 65536]
WHOLE += [2**31 - 1, -(2**31), 2**32, 2**53, 2**56 - 1, 2**62 - 1, 2**63 - 1, -(2**63)]
REALS = [0.0, -0.0, 0.5, 1.0, -1.0, 1e-300, 1e-40, 1e-9, 1e9, 1e18, 9e29, 3e38, -3e38, 1e150, 1e308]
REALS += [float("nan"), float("inf"), -float("inf")]
TEXTS = ["", " ", "x", "\0", "é", "x" * 70_000, "0", "-1", "1e999", "nan", "9" * 30, "9" * 5000]
TEXTS += ["1ns", "0.000000001ns", "99999999999999999999w", "4GiB", "1B", "a,a", "%s{0}", "'", "²"]


def some_bytes(random, data):
    """Overwrite, cut, repeat or insert a few bytes."""
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 5])):
        at, size = random.randrange(len(data) + 1), random.choice([1, 1, 2, 4, 8])
        word = struct.pack("<q", random.choice(WHOLE))[:size]
        new = [word, word, random.randbytes(size), b"", data[at : at + size] * 2]
        data[at : at + size] = random.choice(new)
    return bytes(data[: random.randrange(len(data) + 1)] if random.random() < 0.05 else data)


def some_value(random, value, texts=TEXTS):
    """Change one place in nested lists and dicts."""
    places = list(_places(root := [value]))
    holder, key = random.choice(places)
    old, way = holder[key], random.random()
    if way < 0.1 and holder is not root:
        del holder[key]
    elif way < 0.15 and isinstance(holder, list):
        holder.append(old)
    elif way < 0.25:
        others = [other[at] for other, at in places if not isinstance(other[at], dict | list)]
        holder[key] = random.choice([*others, None, True, [], {}, [old], "x", 1.5, -1])
    elif isinstance(old, bool):
        holder[key] = not old
    elif isinstance(old, int):
        near = [old + 1, old - 1, old + 16, old - 16, old * 2, old // 2]
        holder[key] = min(max(random.choice(random.choice([WHOLE, near])), -(2**63)), 2**63 - 1)
    elif isinstance(old, str):
        holder[key] = random.choice([*texts, old[:-1], old + old[-1:], old[::-1], old.upper()])
    elif isinstance(old, bytes):
        holder[key] = some_bytes(random, old)
    else:
        holder[key] = random.choice(REALS if isinstance(old, float) else [*WHOLE, *texts, [], {}])
    return root[0]


def some_snapshot(random, data):
    """Return a snapshot with a true checksum, and a fault in its header, an array or a part."""
    kind, meta, arrays = snapshot.decode(data)
    arrays = dict(arrays)
    name = random.choice([name for name in arrays if arrays[name].size] or [None])
    content = b"" if name is None else arrays[name].tobytes()
    if name is None or random.random() < (0.15 if snapshot.MAGIC in content else 0.3):
        meta = some_value(random, meta)
    elif random.random() < 0.1:
        arrays |= {name: _reshaped(random, arrays[name])}
        if random.random() < 0.2:
            del arrays[name]
    elif arrays[name].dtype != np.uint8:
        arrays[name] = _some_element(random, arrays[name])
    else:
        changed, meta = _some_part(random, content, meta)
        arrays[name] = np.frombuffer(changed, np.uint8)
    return snapshot.encode(snapshot.Snapshot(kind, meta, arrays))


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value) if type(value) is list else 0)
    for key in list(keys)[:24]:
        yield value, key
        yield from _places(value[key])


def _some_part(random, content, meta):
    """Change bytes that hold snapshots, MessagePack or anything else."""
    inner, at = [], 0
    while content.startswith(snapshot.MAGIC, at):
        inner.append(content[at : at + struct.unpack_from("<Q", content, at + 12)[0]])
        at += len(inner[-1])
    if inner:
        place = random.randrange(len(inner))
        old, inner[place] = inner[place], some_snapshot(random, inner[place])
        for holder, key in _places(meta):
            if holder[key] == len(old):  # the header may list the sizes of its parts
                holder[key] = len(inner[place])
                break
        return b"".join(inner), meta
    with suppress(msgspec.DecodeError, UnicodeError, TypeError):
        value = msgspec.msgpack.decode(content)
        return msgspec.msgpack.encode(some_value(random, value)), meta
    return some_bytes(random, content), meta


def _reshaped(random, array):
    array = np.atleast_1d(array)
    cut = (slice(None),) * random.randrange(array.ndim) + (slice(random.choice([0, 1, -1, -2])),)
    longer = np.concatenate([array, array[: random.choice([1, len(array)])]])
    retyped = np.zeros(array.shape, random.choice(["u1", "i8", "f2", "f8", "b1", "V8"]))
    return random.choice([array[cut], array[cut], longer, longer, array[None], array.T, retyped])


def _some_element(random, array):
    array = values = array.copy()
    if records := _record_types().get(array.itemsize) if array.dtype.kind == "V" else None:
        record = random.choice(records)
        values = array.view(record)[random.choice(record.names)]
    if values.dtype.kind == "V":
        return array
    # The first elements are the ones in use.
    reach = random.choice([1, 4, 2**30])
    place = tuple(random.randrange(min(size, reach)) for size in values.shape)
    old = values[place].item()
    odd = REALS if values.dtype.kind == "f" else WHOLE
    new = random.choice(random.choice([odd, odd, [old + 1, old - 1, old // 2, old**0 - old]]))
    new = new if isinstance(new, float) else min(max(new, -(2**63)), 2**63 - 1)
    values[... if random.random() < 0.25 else place] = np.array(new).astype(values.dtype)
    return array


@cache
def _record_types():
    """Snapshots store records without their fields, so find those by their size."""
    modules = [module for name, module in sys.modules.items() if name.startswith("tamis.")]
    found = {v for module in modules for v in vars(module).values() if isinstance(v, np.dtype)}
    sizes = {}
    for record in sorted((each for each in found if each.names), key=str):
        sizes.setdefault(record.itemsize, []).append(record)
    return sizes
