"""The manual's examples run, and its links lead somewhere."""

import gzip
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tamis

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# Commands that wait or need a server are run by tests/agent, tests/server and tests/scale.
COMMAND = re.compile(
    r"^tamis (?:cluster|classify|regress|forecast|"
    r"detect|frequent|sieve|predict|inspect|merge|generate|demo) "
    r"(?!.*(?:--scheduler|\||\{)).*",
    re.MULTILINE,
)
ROWS = 3000


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def with_blocks(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture(scope="module")
def frame():
    """One table with every column that an example names."""
    random = np.random.default_rng(0)
    group = random.integers(3, size=ROWS)
    time = pd.Timestamp("2024-03-13") + pd.to_timedelta(np.arange(ROWS) * 5, "min")
    names = {
        column: np.array(["pump-7", "pump-8", "pump-9"])[group]
        for column in [
            "state",
            "fault",
            "device",
            "device_id",
            "door",
            "origin",
            "dest",
            "host",
            "page",
        ]
    }
    return pd.DataFrame(
        {
            "time": time,
            "Date": time.strftime("%d/%m/%Y %H:%M"),
            "load": 50 + 10 * np.sin(np.arange(ROWS) / 40) + random.normal(size=ROWS),
            "bytes": 100 * group + random.integers(1, 20, ROWS),
            "order": np.arange(ROWS) // 3,
            "product": random.choice(["tea", "milk", "jam"], ROWS),
            **names,
        }
    )


@pytest.fixture
def folder(frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = frame.to_csv(index=False)
    for name in [
        "readings",
        "more",
        "new",
        "today",
        "pumps",
        "flows",
        "orders",
        "january",
        "export",
        "events",
    ]:
        Path(f"{name}.csv").write_text(text)
    frame.rename(columns={"load": "arr_delay"}).to_csv("delays.csv", index=False)
    frame.rename(columns={"load": "value", "time": "timestamp"}).to_csv("taxi.csv", index=False)
    Path("february.csv.gz").write_bytes(gzip.compress(text.encode()))
    Path("events.jsonl").write_text(f"{json.dumps({'request': {'path': '/'}})}\n" * 9)
    frame[["load", "bytes"]].to_csv("healthy.csv", index=False)
    Path("days").mkdir()
    for name in ("flights", "days/1", "days/2"):
        frame.to_parquet(f"{name}.parquet")
    clusterer, items = tamis.Clusterer(), tamis.FrequentItems()
    clusterer.update(frame)
    items.update(frame["door"])
    items.save("items.tamis")
    for name in ("north", "south", "pumps"):
        clusterer.save(f"{name}.tamis")
    return tmp_path


@with_blocks("sh")
def test_commands_run(page, folder, run):
    for line in COMMAND.findall("".join(blocks(page, "sh"))):
        words = shlex.split(line, comments=True)[1:]
        done = run(*(path for word in words for path in _expanded(word)))
        assert done.status == 0, f"{line}\n{done.err}"


def _expanded(word):
    return sorted(Path().glob(word)) if "/*." in word else [word]


@with_blocks("python")
def test_python_runs(page, folder, frame, run):
    from distributed import Client, LocalCluster
    from matplotlib.figure import Figure
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.pipeline import make_pipeline

    given = {
        "tamis": tamis,
        "X": frame[["load", "bytes"]].to_numpy(),
        "y": frame["fault"].to_numpy(),
        "series": frame[["load"]],
        "table": pa.Table.from_pandas(frame),
        "files": ["days/1.parquet", "days/2.parquet"],
        "clusterer": tamis.load("pumps.tamis"),
        "items": tamis.load("items.tamis"),
        "axes": Figure().add_subplot(),
        "make_pipeline": make_pipeline,
        "HistGradientBoostingRegressor": HistGradientBoostingRegressor,
    }
    if page.name == "pump.md":  # its Python opens the model that its commands save
        test_commands_run(page, folder, run)
    code = compile("\n".join(blocks(page, "python")), page.name, "exec")
    if "client" not in code.co_names:
        exec(code, given)
        return
    quiet = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(n_workers=1, host="127.0.0.1", scheduler_kwargs=quiet) as cluster,
        Client(cluster) as client,
    ):
        exec(code, given | {"client": client})


def _anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in _anchors(linked), f"{target}#{anchor}"
    for module in re.findall(r"`(\w+/[\w/]+\.py)`", prose):
        assert any((ROOT / base / module).exists() for base in ("", "src", "src/tamis")), module


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in readme] == []
