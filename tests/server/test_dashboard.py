"""The dashboard in Chromium, and the OpenAPI document under Schemathesis."""

from urllib.parse import urlencode

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from tamis.pipeline.account import Account
from tamis.wire.messages import Status
from tests.report.test_browser import browser  # noqa: F401
from tests.server.fuzzing import fuzz
from tests.server.rig import ADMIN_TOKEN, TOKEN, Puppet

HOSTILE = "<img src=x onerror=alert(1)>\"'&"
PATIENCE = 90_000


@pytest.fixture
def page(browser, server):  # noqa: F811
    """A page that must ask nothing of another site, and run nothing of a user's."""
    page, faults = browser.new_page(), []
    page.on("request", lambda sent: sent.url.startswith(server.url) or faults.append(sent.url))
    page.on("console", lambda line: "401" in line.text or faults.append(line.text))
    for event in ("pageerror", "dialog"):
        page.on(event, lambda what: faults.append(what))
    yield page
    page.close()
    assert faults == []


def sign_in(page, server, token=ADMIN_TOKEN):
    assert page.goto(server.url).status == 401
    page.get_by_label("Admin token").fill(token)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()


def test_only_the_admin_token_signs_in_and_its_cookie_only_reads(page, server, job):
    Puppet(server, job).upload()
    sign_in(page, server, TOKEN)
    expect(page.get_by_text("That is not the admin token.")).to_be_visible()
    sign_in(page, server)
    (cookie,) = page.context.cookies()
    assert cookie["httpOnly"] and ADMIN_TOKEN not in cookie["value"] + page.url
    assert page.request.get(f"{server.url}/api/jobs/{job}").status == 200
    assert page.request.delete(f"{server.url}/api/jobs/{job}").status == 401


def test_it_shows_agents_and_pictures_and_follows_them(page, server, job):
    job, accounts = job + HOSTILE, {HOSTILE: Account(received=1234, mined=1000, offloaded=234)}
    status = Status(
        cpu=0.24, cpu_allowed=0.25, battery=0.4, route="rows", reason=HOSTILE, accounts=accounts
    )
    puppet = Puppet(server, job, name=HOSTILE, source=HOSTILE, status=status)
    puppet.mine(pa.record_batch({"door": [HOSTILE, HOSTILE, "B"]})).upload()
    sign_in(page, server)
    page.get_by_role("link", name=job).click()
    page.wait_for_url(f"{server.url}/?{urlencode({'job': job})}")
    agents, results = page.locator("#agents"), page.locator("#results")
    for text in (HOSTILE, "24% of 25%", "40%", "1,234", "offloaded"):
        expect(agents).to_contain_text(text)
    expect(results.locator("svg").first).to_be_visible(timeout=PATIENCE)
    expect(results.get_by_role("cell", name=HOSTILE)).to_be_visible()

    Puppet(server, job, name="newcomer").mine(pa.record_batch({"door": ["new door"]})).upload()
    expect(agents).to_contain_text("newcomer", timeout=PATIENCE)
    expect(results).to_contain_text("new door", timeout=PATIENCE)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator("img").count() == 0


def test_schemathesis_finds_no_server_error(start_server, tmp_path):
    server = start_server("--max-rate", 10_000)
    statuses = fuzz(server, tmp_path, examples=3)
    assert statuses[4] > 20 and not statuses[5] and "Traceback" not in server.log
