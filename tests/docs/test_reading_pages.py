"""The pages on reading show what their commands print."""

import re
import shlex
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

import pytest

DOCS = Path(__file__).parents[2] / "docs"
SHOWN = re.compile(r"^\$ tamis ((?:.*\\\n)*.*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)


def write_inputs():
    """Write three hours of a shop's web log, in whose last a client guesses passwords."""
    random, start, lines = Random(7), datetime(2024, 3, 14, 9), []
    pages = ["/", "/search", "/cart", "/login", "/video.mp4", *(f"/item/{n}" for n in range(900))]
    for second in range(3 * 3600):
        for _ in range(3):
            client = int(500 * random.random() ** 2)
            client = f"{('192.0.2', '198.51.100')[client // 250]}.{client % 250 + 1}"
            path, status = pages[int(len(pages) * random.random() ** 4)], 200
            if second > 9000 and random.random() < 0.3:
                client, path, status = "203.0.113.66", "/login", 401
            time = f"{start + timedelta(seconds=second):%d/%b/%Y:%H:%M:%S} +0000"
            size = 2_000_000 if path == "/video.mp4" else 5120
            lines.append(f'{client} - - [{time}] "GET {path} HTTP/1.1" {status} {size} "-" "A/5"\n')
    Path("access.log").write_text("".join(lines))
    Path("auth.log").write_text(
        "".join(
            f"Mar 14 11:00:{at:02} gate sshd[7]: Failed password for {user} from 203.0.113.66\n"
            for at, user in enumerate(["root", "root", "admin"] * 9)
        )
    )
    Path("shed.csv").write_text(
        "Shed logger, March\nDate;Time;door;temp\n;;;°C\n"
        "14.03.2024;10:00;open;20,5\n14.03.2024;10:10;shut;20,1\n14.03.2024;10:7;shut;19,8\n"
        "14.03.2024;10:30;shut;19,9\n"
    )


@pytest.mark.parametrize("page", ["busy-log.md", "input.md"])
def test_the_output_shown_is_real(page, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    examples = SHOWN.findall((DOCS / page).read_text())
    assert examples
    for command, shown in examples:
        done = run(*shlex.split(command.replace("\\\n", " ")))
        printed = [line.split() for line in (done.err + done.out).splitlines()]
        assert done.status == 0, done.err
        assert [line for line in shown.splitlines() if line.split() not in printed] == [], done.out
