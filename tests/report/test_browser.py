"""Reports as Chromium shows them."""

import shutil
from functools import cache

import pytest
from playwright.sync_api import sync_playwright

from tamis.report import write_report
from tests.report.results import AWKWARD, BY_KEY, EMPTY, HOSTILE, JOBS, UNTRUSTED, model

BUDGET = ["Memory over time", "Threshold over time"]
PHONE, DESKTOP = 360, 1280
TEXT_OUTSIDE_ITS_CHART = """() => [...document.querySelectorAll('svg text')].filter(text => {
    const own = text.getBoundingClientRect(), chart = text.closest('svg').getBoundingClientRect();
    return own.left < chart.left - 2 || own.right > chart.right + 2
        || own.top < chart.top - 2 || own.bottom > chart.bottom + 2;
}).map(text => text.textContent)"""

CUT_CELLS = """() => [...document.querySelectorAll('td')].filter(cell =>
    cell.checkVisibility() && (cell.scrollWidth > cell.clientWidth + 1
    || cell.getBoundingClientRect().right - 1
        > cell.closest('.scroll').getBoundingClientRect().right)
).map(cell => cell.textContent)"""


@pytest.fixture(scope="module")
def browser(absent):
    path = shutil.which("chromium") or absent("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--no-sandbox"])


@pytest.fixture(scope="module")
def visit(browser, tmp_path_factory):
    """Open a model's report offline, and check that it asks for nothing and logs nothing."""
    folder, page, heard = tmp_path_factory.mktemp("reports"), browser.new_page(offline=True), []
    page.on("request", lambda request: heard.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: heard.append(what))

    @cache
    def written(name):
        write_report([model(name).result()], folder / f"{name}.html", HOSTILE[0])
        return (folder / f"{name}.html").as_uri()

    def visit(name, width=DESKTOP, scheme="light"):
        heard.clear()
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.goto(written(name))
        assert heard == [written(name)]
        return page

    return visit


@pytest.mark.parametrize(
    ("name", "titles", "words"),
    [
        ("cluster", ["Map of the clusters", "What sets each apart", *BUDGET], ["heat", "rpm"]),
        (
            "classify",
            ["Accuracy over time", "Confusion", "Columns that matter", *BUDGET],
            ["model", "majority", "last label", "drift", "up", "down"],
        ),
        ("regress", ["Error over time", "Columns that matter"], ["model", "last value", "mean"]),
        ("odd mean", ["Keys least like the others", "Rows of each key"], ["59"]),
        ("frequent", ["Commonest items", *BUDGET], ["counters"]),
        ("sieve", ["Error curve of avg(x)", "Holes in the sieve"], ["δ = 1%"]),
        ("cluster by key", ["Rows of each key"], []),
        ("classify by key", ["Rows of each key"], []),
    ],
)
def test_each_job_shows_its_pictures(visit, name, titles, words):
    page = visit(name)
    assert page.locator("figure h3").all_inner_texts() == titles
    assert set(words) <= set(page.locator("svg text").all_text_contents())
    for chart in page.get_by_role("img").all():
        assert chart.bounding_box()["width"] > 400
        assert chart.locator("path").count() > 1


@pytest.mark.parametrize("name", [*JOBS, *AWKWARD, *BY_KEY, *UNTRUSTED])
def test_a_page_fits_a_phone_and_a_desktop(visit, name):
    page = visit(name, PHONE)
    assert page.locator("svg").count() >= 1
    for width in (PHONE, DESKTOP):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(TEXT_OUTSIDE_ITS_CHART) == []
        assert page.evaluate(CUT_CELLS) == []


def test_a_page_leads_with_the_answer_and_ends_with_the_budget(visit):
    page = visit("cluster")
    parts = [".headline", "figure", "table", ".budget", "figure:has-text('Memory over time')"]
    tops = [page.locator(part).first.bounding_box()["y"] for part in parts]
    assert tops == sorted(tops)
    assert page.locator(".headline").evaluate("e => getComputedStyle(e).fontSize") == "26px"


@pytest.mark.parametrize(("name", "why"), [("odd mean", "mean of x"), ("odd items", "overlap")])
def test_the_odd_key_is_on_the_first_screen_of_a_phone(visit, name, why):
    page = visit(name, PHONE, "dark")
    finding = page.locator(".findings li").first
    assert finding.inner_text().startswith(f"Unlike the other keys: 59, whose {why}")
    assert finding.bounding_box()["y"] < 400
    assert page.locator("td").first.inner_text() == "59"


def test_a_stacked_cell_has_its_title(visit):
    titles = "cells => cells.map(cell => getComputedStyle(cell, '::before').display)"
    assert set(visit("many columns").locator("td").evaluate_all(titles)) == {"block"}
    assert set(visit("frequent").locator("td").evaluate_all(titles)) == {"none"}


def test_the_keyboard_opens_a_long_table(visit):
    page = visit("odd mean")
    hidden = page.locator("details td").first
    assert not hidden.is_visible()
    for _ in range(2):
        page.keyboard.press("Tab")
        assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
    assert page.evaluate("document.activeElement.textContent") == "Show 40 more rows"
    page.keyboard.press("Enter")
    assert hidden.is_visible()


@pytest.mark.parametrize("name", BY_KEY)
def test_a_page_by_key_lists_each_key_and_the_others(visit, name):
    page, keys = visit(name), model(name).keys()
    listed = page.locator("table").first.locator("td:first-child").all_inner_texts()
    assert page.locator("h2").inner_text().endswith("by site")
    assert sorted(key.rstrip(" *") for key in listed[:-1]) == sorted(keys)
    assert "other" in listed[-1]
    assert keys[0] in page.locator("svg text").all_text_contents()


def test_chart_text_can_be_read_on_a_phone(visit):
    sizes = visit("classify", PHONE).evaluate(
        """() => [...document.querySelectorAll('svg text')].map(text =>
            parseFloat(getComputedStyle(text).fontSize) * text.closest('svg').getScreenCTM().a)"""
    )
    assert min(sizes) >= 8.5


@pytest.mark.parametrize("name", [*EMPTY, "no usable cell"])
def test_a_model_with_nothing_found_has_a_page(visit, name):
    text = visit(name).locator("main").inner_text()
    assert "budget" in text
    assert ("No rows have been mined yet" in text) == (name in EMPTY)


@pytest.mark.parametrize("name", UNTRUSTED)
def test_users_text_stays_text(visit, name):
    page = visit(name)
    assert page.title() == f"{HOSTILE[0]} · tamis"
    assert page.locator("script, img, body style").count() == 0
    cells = page.locator("th, td").all_text_contents()
    assert {*HOSTILE[:6], r"red\x1b[31m\x00\uffff"} <= set(cells)
    assert any(text.startswith("$a_b$") for text in page.locator("svg text").all_text_contents())


def test_charts_take_the_ink_of_a_dark_theme(visit):
    def brightness(scheme):
        label = visit("frequent", scheme=scheme).locator("svg text").first
        colour = label.evaluate("text => getComputedStyle(text).fill")
        return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) / 3

    assert brightness("light") < 70
    assert brightness("dark") > 200
