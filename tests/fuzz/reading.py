"""Files of every format, damaged, and the options that say how to read them."""

import io
import tempfile
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from tamis.agent.decoding import Decoder
from tamis.sources import Needs, ReadOptions, read
from tests.fuzz.mutate import some_bytes
from tests.sources.loggers import HEAT, LAYOUTS, TIMES, rows
from tests.sources.test_logs import COMBINED
from tests.sources.test_long_tables import HOME, influx, senml
from tests.sources.test_workbooks import NAIVE, workbook

_WORDS = [b",", b";", b"\t", b" ", b'"', b"\n", b"\r", b"#", b"\0" * 9, b"{", b"}", b"[", b"nan"]
_WORDS += [b"-", b":", b".", b"9" * 20, b" kW", b" IST", b"%", b"\\", b'"late":[1],', b"\xc2\xb0"]
_ARFF = "@relation r\n@attribute time date 'dd.MM.yy HH:mm'\n@attribute heat\n real\n@data\n"
_NEEDS = [
    Needs(),
    Needs(mixed=True),
    Needs(times=["time"], timezone="Europe/Berlin"),
    Needs(columns=[], verbatim=["heat"], filled=["heat"], times=["time"], separator=","),
    Needs(numbers=["heat"], non_negative=["heat"], times=["date,time"]),
]


def _samples():
    parquet.write_table(pa.table({"time": TIMES, "heat": HEAT}), typed := io.BytesIO())
    pattern = r"^(?P<time>\S+ \S+) \[(\w+)\] (?P<heat>.*)"
    texts = [(text, {}) for text in LAYOUTS.values()] + [
        (f"{COMBINED}\n" * 9, {}),
        (rows("{t:%Y-%m-%d %H:%M:%S} [info] {a} W"), {"pattern": pattern}),
        ("time,heat\n" + rows("{t:%d%b%y %H.%M.%S.%f},{a}"), {"time_format": "%d%b%y %H.%M.%S.%f"}),
        (_ARFF + rows("'{t:%d.%m.%y %H:%M}'\t{a}, {{2}}"), {}),
        (rows('{{"time":{n},"heat":{a}}}') * 7 + rows('{{"time":1,"k{n}":{{"v":[{b}]}}}}'), {}),
        (HOME, {"pivot": "entity_id"}),
        (influx("a", "b"), {"pivot": "host,_field"}),
        (senml(), {"pivot": "n"}),
    ]
    book = workbook(Log=[["time", "heat"], *zip(NAIVE, HEAT, strict=True)])
    return [*((text.encode(), more) for text, more in texts), (typed.getvalue(), {}), (book, {})]


def _damaged(random, data):
    if random.random() < 0.3:
        return some_bytes(random, data)
    data = bytearray(data)
    for _ in range(random.choice([1, 2, 5])):
        at = random.randrange(random.choice([min(len(data), 300), len(data)]))
        data[at : at + random.choice([0, 1, 4])] = random.choice(_WORDS)
    return bytes(data)


def _case(random, samples):
    data, options = random.choice(samples)
    if options and random.random() < 0.3:
        texts = {name: _damaged(random, text.encode()) for name, text in options.items()}
        options = {name: text.decode(errors="replace") for name, text in texts.items()}
    return _damaged(random, data), random.choice(_NEEDS), ReadOptions(**options)


def _file():
    samples = _samples()

    def case(random):
        data, needs, options = _case(random, samples)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "rows")).write_bytes(data)
            with read(path, needs, options) as reader:
                for batch in reader:
                    batch.validate(full=True)

    return case


def _live():
    samples = _samples()[:-2]

    def case(random):
        data, needs, options = _case(random, samples)
        decoder, lines = Decoder([needs], options, messages=False), data.split(b"\n")
        while lines:
            count = random.choice([1, 20, 300])
            some, lines = b"\n".join(lines[:count]) + b"\n", lines[count:]
            for parsed in decoder.decode(decoder.admit(some, last=not lines), 0):
                parsed.batch.validate(full=True)

    return case


TARGETS = {"file": _file, "live": _live}
