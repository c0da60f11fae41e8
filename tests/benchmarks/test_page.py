"""The benchmarks write their tables into a page, and leave its prose."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks import harness, sections

PAGE = """\
# Figures

## Speed, in rows/s (σ=60)

How it is measured.

| old |
| --- |
| 1 |

Why it is slow.

### New

Not yet measured.

## Memory

| MiB |
| --- |
| 2 |
"""


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "page", path := tmp_path / "page.md")
    path.write_text(PAGE, "utf-8")
    return path


def test_a_table_replaces_the_one_under_its_heading(page):
    harness.table("Speed, in rows/s (σ=60)", ["a", "b"], iter([[1234, r"\1"], [0.12345, True]]))
    new = "| a | b |\n| --- | --- |\n| 1,234 | \\1 |\n| 0.123 | yes |\n"
    assert page.read_text("utf-8") == PAGE.replace("| old |\n| --- |\n| 1 |\n", new)


def test_a_heading_without_a_table_does_not_take_the_next_one(page):
    for _ in range(2):
        harness.table("New", ["a"], [[1]])
    assert page.read_text("utf-8") == PAGE.replace("New\n", "New\n\n| a |\n| --- |\n| 1 |\n")


@pytest.mark.parametrize("title", ["Speed", "Memory"])
def test_a_title_needs_exactly_one_heading(page, title):
    page.write_text(text := PAGE + "\n## Memory\n", "utf-8")
    with pytest.raises(LookupError, match=title):
        harness.table(title, ["a"], [[1]])
    assert page.read_text("utf-8") == text


def test_a_ratio_under_its_aim_is_bold():
    cells = [harness.ratio(1.97), harness.ratio(2), harness.ratio(0.031), harness.ratio(90, 100)]
    assert cells == ["**1.97×**", "2.00×", "**0.031×**", "**90×**"]


def test_a_failing_part_is_reported_and_the_rest_are_written(page, monkeypatch, capsys):
    def broken(_):
        harness.table("New", ["a"], ([1 / number] for number in (1, 0)))

    def sound(_):
        harness.table("Memory", ["MiB"], [[3]])

    monkeypatch.setattr(sections, "import_module", lambda _: SimpleNamespace(PARTS=[broken, sound]))
    with pytest.raises(SystemExit) as ended:
        sections.run("made_up", None, page)
    assert ended.value.code == 1
    assert "made_up.broken FAILED" in capsys.readouterr().err
    assert page.read_text("utf-8") == PAGE.replace("| 2 |", "| 3 |")


def test_each_table_of_the_manual_comes_from_a_benchmark():
    root = Path(__file__).parents[2]
    code = "".join(path.read_text("utf-8") for path in root.glob("benchmarks/*.py"))
    manual = (root / "docs/benchmarks.md").read_text("utf-8")
    titled = re.findall(r"^### (.+)", manual, re.MULTILINE)
    assert [title for title in titled if f'"{title}"' not in code] == []
