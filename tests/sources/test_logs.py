from datetime import UTC, datetime

import pytest

from tamis import InputError
from tamis.sources import Needs
from tests.agent.rig import write_job

COMMON = '192.0.2.1 - ann [14/Mar/2024:01:00:00 +0100] "GET /a?b=1,2;3 HTTP/1.1" 200 512'
COMBINED = COMMON + ' "-" "Viewer/5.0 (X11; \\"Linux\\", x64)"'


@pytest.mark.parametrize(
    "line",
    [COMMON, COMBINED, "example.org:443 " + COMBINED, COMBINED + ' "-" 0.012', COMBINED + "\r"],
)
def test_a_web_log_needs_no_option(load, line):
    row = load(f"{line}\n" * 3, Needs(times=["time"])).table.to_pylist()[0]
    assert row.pop("agent") in (None, 'Viewer/5.0 (X11; \\"Linux\\", x64)')
    assert row.pop("referrer") in (None, "-")
    assert row == {
        "client": "192.0.2.1",
        "user": "ann",
        "time": datetime(2024, 3, 14, tzinfo=UTC),
        "method": "GET",
        "path": "/a?b=1,2;3",
        "protocol": "HTTP/1.1",
        "status": "200",
        "bytes": 512,
    }


def test_odd_requests_are_rows_and_cut_lines_are_not(load):
    odd = '::1 - - [14/Mar/2024:01:00:00 +0100] "\\x16\\x03" 400 - "-" "-"'
    found = load(
        "\n".join([COMBINED, odd, "", COMBINED[:50], COMBINED]), Needs(verbatim=["request"])
    )
    assert found.columns["request"][1] == "\\x16\\x03"
    assert (found.columns["bytes"], found.columns["path"][1]) == ([512, None, 512], None)
    assert found.lines == [4]


def test_a_pattern_reads_any_other_log(load):
    text = "Mar  4 10:00:01 gate sshd[7]: took 12 ms\n  at f\nMar  4 10:00:02 g cron: took 3 ms\n"
    pattern = r"^(?P<time>.{15}) \S+ (?<program>[^[(:]+)(\[\d+\])?: took (?P<ms>\d+)"
    found = load(text, Needs(times=["time"]), pattern=pattern)
    assert (found.columns["program"], found.columns["ms"]) == (["sshd", "cron"], [12, 3])
    assert [f"{time:%m-%d %S}" for time in found.columns["time"]] == ["03-04 01", "03-04 02"]
    assert found.lines == [2]
    for bad, message in [(r"(\d+)", "needs groups"), (r"(?P<a>(?=x))", "not a regular expression")]:
        with pytest.raises(InputError, match=message):
            load(text, pattern=bad)


def test_the_busiest_clients_of_the_last_hour(saved, run, tmp_path):
    line = '192.0.2.{} - - [14/Mar/2024:0{}:{:02}:00 +0000] "GET / HTTP/1.1" 200 5 "-" "A (b; c)"\n'
    log = saved("".join(line.format(at % 3, *divmod(at, 60)) for at in range(120)), "access.log")
    result = run("frequent", log, "--item", "client", "--time", "time", "--window", "1h", "--json")
    assert [item["count"] for item in result.json()["items"]] == [20, 20, 20]
    mine = {"task": "frequent", "item": "client", "time": "time", "window": "1h"}
    job = write_job(tmp_path, source={"file": "access.log"}, mine=[mine])
    assert run("agent", job, "--json").json()["miners"][0]["items"] == result.json()["items"]
