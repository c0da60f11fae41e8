"""`--report` and `--figures`."""

import os
import subprocess
import sys

import pytest
from PIL import Image

COMMANDS = {
    "cluster": (["--columns", "heat"], "Map of the clusters"),
    "classify": (["--label", "state"], "Accuracy over time"),
    "frequent": (["--item", "state"], "Commonest items"),
    "sieve": (["--window", "10", "--query", "avg(heat)"], "Error curve of avg(heat)"),
}


@pytest.fixture
def source(tmp_path):
    rows = (f"{20 + 50 * (row % 2) + row % 7},{['idle', 'busy'][row % 2]}\n" for row in range(400))
    path = tmp_path / "pumps.csv"
    path.write_text("heat,state\n" + "".join(rows))
    return path


@pytest.mark.parametrize("command", COMMANDS)
def test_a_report_leaves_the_result_as_it_was(run, source, tmp_path, command):
    options, title = COMMANDS[command]
    report = tmp_path / "report.html"
    with_report = run(command, source, *options, "--json", "--report", report)
    assert with_report.json() == run(command, source, *options, "--json").json()
    page = report.read_text(encoding="utf-8")
    assert title in page
    assert "pumps.csv" in page
    assert str(tmp_path) not in page


@pytest.mark.parametrize("command", COMMANDS)
def test_a_report_never_overwrites_a_source(run, source, tmp_path, command):
    before, link = source.read_bytes(), tmp_path / "link.html"
    link.symlink_to(source)
    for report in (source, link):
        done = run(command, source, *COMMANDS[command][0], "--report", report)
        assert (done.status, done.out) == (2, "")
        assert "is also an input" in done.err
    assert source.read_bytes() == before


def test_a_report_never_overwrites_a_model(run, source, tmp_path):
    saved, other, merged = (tmp_path / name for name in ("a.html", "b.tamis", "c.html"))
    for path in (saved, other):
        run("cluster", source, "--save", path)
    before = saved.read_bytes()
    for arguments in (
        ["cluster", source, "--resume", saved],
        ["cluster", source, "--save", saved],
        ["cluster", source, "--rejects", saved],
        ["inspect", saved],
        ["merge", saved, other, "--out", merged],
        ["merge", other, "--out", saved],
    ):
        assert run(*arguments, "--report", saved).status == 2
        assert saved.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "cause"),
    [("other.csv", ".html"), ("gone/report.html", "folder does not exist"), ("d.html", "a folder")],
)
def test_a_bad_name_is_refused_before_mining(run, source, tmp_path, name, cause):
    (tmp_path / "d.html").mkdir()
    done = run("cluster", source, "--save", tmp_path / "model", "--report", tmp_path / name)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("command", [*COMMANDS, "demo"])
def test_a_missing_extra_is_named_before_mining(run, source, tmp_path, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    arguments = [source, *COMMANDS[command][0]] if command in COMMANDS else []
    done = run(command, *arguments, "--report", tmp_path / "report.html")
    assert (done.status, done.out) == (2, "")
    assert 'pip install ".[report]"' in done.err


def test_saved_and_merged_models_have_reports(run, source, tmp_path):
    first, second, report = tmp_path / "a", tmp_path / "b", tmp_path / "report.html"
    for path in (first, second):
        run("frequent", source, "--item", "state", "--save", path)
    run("inspect", first, "--report", report)
    assert "<dd>400</dd>" in report.read_text(encoding="utf-8")
    run("merge", first, second, "--out", tmp_path / "both", "--report", report)
    assert "<dd>800</dd>" in report.read_text(encoding="utf-8")


def test_an_agents_state_has_a_section_for_each_miner(run, source, tmp_path):
    job, report = tmp_path / "job.toml", tmp_path / "report.html"
    job.write_text(
        'name = "pumps"\nstate = "state"\n[source]\nfile = "pumps.csv"\n'
        '[[mine]]\ntask = "cluster"\n[[mine]]\ntask = "frequent"\nitem = "state"\n'
    )
    subprocess.run([sys.executable, "-m", "tamis", "agent", job], check=True, capture_output=True)
    assert run("inspect", tmp_path / "state", "--report", report).status == 0
    page = report.read_text(encoding="utf-8")
    assert "Map of the clusters" in page
    assert "Commonest items" in page


def test_each_hypothesis_has_a_curve(run, source, tmp_path):
    bounds, report = tmp_path / "bounds.toml", tmp_path / "report.html"
    bounds.write_text(
        '[[hypothesis]]\nname = "mean"\nquery = "avg(heat)"\nerror = 0.1\n'
        '[[hypothesis]]\nname = "peak"\nquery = "max(heat)"\nerror = 0.2\n'
    )
    done = run("sieve", source, "--window", 10, "--hypotheses", bounds, "--report", report)
    assert done.status == 0, done.err
    page = report.read_text(encoding="utf-8")
    for words in ("Error curve of mean", "δ = 10%", "Error curve of peak", "δ = 20%"):
        assert words in page


def test_the_demo_draws_its_six_jobs(run, tmp_path):
    report, figures = tmp_path / "demo.html", tmp_path / "demo.png"
    assert run("demo", "--report", report, "--figures", figures).status == 0
    assert report.read_text(encoding="utf-8").count("<section") == 6
    with Image.open(figures) as image:
        assert image.width > 1000


def test_without_a_report_matplotlib_is_not_loaded(source):
    code = (
        "import sys; from tamis.cli import main;"
        "main(['frequent', sys.argv[1], '--item', 'state']); main(['sieve', sys.argv[1]]);"
        "sys.exit('matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, source], capture_output=True).returncode == 0


def test_the_demo_writes_its_files_though_nobody_reads_its_output(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    line = [sys.executable, "-m", "tamis", "demo", "--report", tmp_path / "demo.html"]
    assert subprocess.run(line, stdout=writing, check=False).returncode == 0
    os.close(writing)
    assert "<svg" in (tmp_path / "demo.html").read_text("utf-8")
