import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def gateway(out):
    assert "drain runs at [0, 700, 1400] rpm" in out
    assert "usual for booster\n2900 rpm is odd for well" in out


def heavy_hitters(out):
    client, *bounds = re.search(r"(\S+) made (\S+) to (\S+)", out.replace(",", "")).groups()
    assert client == "203.0.113.9"
    assert int(bounds[0]) <= 10_000 <= int(bounds[1])


def forecast(out):
    (few, sieved), (many, whole) = re.findall(r"(\d+) predictors, mean error (\S+)", out)
    assert int(few) < int(many) / 10
    assert float(sieved) < 1.5 * float(whole)


def from_river(out):
    peer, ours = map(float, re.findall(r"accuracy (\S+)%", out))
    assert ours > peer - 2


CHECKS = {
    "sensor_gateway": gateway,
    "log_heavy_hitters": heavy_hitters,
    "sieved_forecast": forecast,
    "from_river": from_river,
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_the_example_shows_what_it_says(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    CHECKS[path.stem](capsys.readouterr().out)
