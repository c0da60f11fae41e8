"""The dashboard in Chromium, and the OpenAPI document under Schemathesis."""

import os
import signal
import threading
import tomllib
from contextlib import suppress
from urllib.parse import urlencode

import pyarrow as pa
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

import tamis
from tamis.agent.job import load_job
from tamis.core import snapshot
from tamis.pipeline.account import Account
from tamis.wire.messages import Alert, Parcel, Status
from tamis.wire.packets import pack
from tests.agent.rig import until
from tests.report.test_browser import browser  # noqa: F401
from tests.server.fuzzing import fuzz
from tests.server.rig import ADMIN_TOKEN, TOKEN, Puppet

HOSTILE = "js:<img src=x onerror=alert(1)>\"'&"
DOORS = pa.record_batch({"door": [HOSTILE, HOSTILE, "B"]})
expect.set_options(timeout=30_000)


@pytest.fixture
def page(browser):  # noqa: F811
    """A page that must ask nothing of another site, and run nothing of a user's."""
    page, faults = browser.new_page(), []
    page.questions, page.agrees = [], True

    def answer(dialog):
        (page.questions if dialog.type == "confirm" else faults).append(dialog.message)
        dialog.accept() if page.agrees else dialog.dismiss()

    page.set_default_timeout(90_000)
    page.on("request", lambda sent: "://127.0.0.1:" in sent.url or faults.append(sent.url))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", answer)
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def alive():
    """The puppets in this list go on reporting."""
    puppets, stop = [], threading.Event()

    def report():
        while not stop.wait(0.5):
            for puppet in list(puppets):
                with suppress(tamis.TamisError):
                    puppet.report()

    (thread := threading.Thread(target=report)).start()
    yield puppets
    stop.set()
    thread.join()


def sign_in(page, server, token=ADMIN_TOKEN, **query):
    assert page.goto(f"{server.url}/?{urlencode(query)}").status == 401
    page.get_by_label("Admin token").fill(token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_only_the_admin_token_signs_in_and_signing_out_ends_the_cookie(page, server, job):
    Puppet(server, job).upload()
    sign_in(page, server, TOKEN)
    expect(page.get_by_text("That is not the admin token.")).to_be_visible()
    sign_in(page, server, job=job)
    expect(page.get_by_role("heading", level=1)).to_have_text(job)
    (cookie,) = page.context.cookies()
    assert cookie["httpOnly"] and ADMIN_TOKEN not in cookie["value"] + page.url + page.content()
    path = f"{server.url}/api/jobs/{job}"
    assert page.request.get(path).status == 200
    for headers in ({}, {"x-tamis-proof": "guess"}):  # all that another site could send
        assert page.request.delete(path, headers=headers).status == 401

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Admin token")).to_be_visible()
    page.context.add_cookies([cookie])
    assert page.request.get(path).status == 401


def test_the_empty_page_gives_a_job_that_loads(page, start_server, tmp_path):
    sign_in(page, server := start_server(secrets={"TAMIS_ADMIN_TOKEN": ADMIN_TOKEN}))
    text, command = page.locator("pre").all_text_contents()
    (tmp_path / "first.toml").write_text(text)
    assert (
        load_job(tmp_path / "first.toml").server
        and tomllib.loads(text)["server"]["url"] == server.url
    )
    assert command == f'TAMIS_TOKEN="$(cat {server.folder}/state/token)" tamis agent first.toml'
    assert page.goto(f"{server.url}/?job=nope").status == 404
    expect(page.get_by_text("There is no job called 'nope'")).to_be_visible()
    assert page.goto(f"{server.url}/?page=0&sort=x").status == 200


def test_the_troubled_device_among_many_comes_first_and_the_table_is_searched(
    page, start_server, alive
):
    server = start_server()
    for number in range(60):
        account = {"frequent": Account(received=number, mined=number)}
        about = {"name": f"pump-{number}", "status": Status(accounts=account, rate=777)}
        Puppet(server, f"job-{number % 7}", **about).report(stopped=True)
    alive.append(Puppet(server, "job-9", name="zebra", status=Status(overloaded=True, rate=5)))
    sign_in(page, server)
    expect(page.locator(".troubles li")).to_contain_text(["overloaded zebra in job-9 since"])
    names = page.locator("#devices tbody td:first-child")
    expect(names).to_have_text(["zebra", *(f"pump-{number}" for number in range(49))])
    expect(page.locator("#devices")).not_to_contain_text("777")

    page.get_by_role("link", name="received").press("Enter")
    expect(names.first).to_have_text("pump-59")
    page.get_by_label("Search by").press_sequentially("job-3 pump-5")
    expect(names).to_have_text(["pump-59", "pump-52"])
    expect(page.get_by_label("Search by")).to_be_focused()


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_a_job_and_a_device_are_shown_and_followed(page, server, job, alive, width, scheme):
    job, accounts = job + HOSTILE, {HOSTILE: Account(received=1234, mined=1000, offloaded=234)}
    alerts = [Alert(id=HOSTILE, miner=HOSTILE, key=HOSTILE, since=1e18, message=HOSTILE)]
    status = Status(cpu=0.24, cpu_allowed=0.25, reason=HOSTILE, accounts=accounts, alerts=alerts)
    alive.append(Puppet(server, job, name=HOSTILE, source=HOSTILE, status=status))
    alive[0].mine(DOORS).upload()
    page.set_viewport_size({"width": width, "height": 700})
    page.emulate_media(color_scheme=scheme)
    sign_in(page, server, job=job)
    results = page.locator("#results")
    expect(results.get_by_role("cell", name=HOSTILE)).to_be_visible()
    Puppet(server, job, name="newcomer").mine(pa.record_batch({"door": ["new door"]})).upload()
    expect(page.locator("#devices")).to_contain_text("newcomer")
    expect(results).to_contain_text("new door")
    with page.expect_download() as download:
        results.get_by_role("link", name="Download").click()
    assert tamis.load(download.value.path()).rows == 4

    for texts in (["History"], [HOSTILE, "24% of 25%", "1,234", "offloaded"]):
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        expect(page.locator("#history svg").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("img").count() == 0
        page.locator(".troubles").get_by_role("link", name=HOSTILE, exact=True).click()


def test_a_stale_page_says_so_and_refreshing_disturbs_nothing(page, start_server, alive):
    server = start_server()
    alive.append(puppet := Puppet(server, "doors", status=Status(rate=111)))
    puppet.report()
    page.set_viewport_size({"width": 360, "height": 300})
    sign_in(page, server)
    table, stale = page.get_by_role("region", name="Devices"), page.get_by_role("alert")
    (link := table.get_by_role("link", name="puppet")).focus()
    table.evaluate("box => { box.scrollLeft = 40 }")
    puppet.about = replace(puppet.about, status=Status(rate=222))
    expect(table).to_contain_text("222")
    expect(link).to_be_focused()
    assert table.evaluate("box => [box.scrollLeft, scrollY > 0]") == [40, True]

    table.get_by_text("222").select_text()
    alive.clear()
    expect(stale).to_contain_text("text is selected")
    assert page.evaluate("getSelection().toString()") == "222"
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator(".troubles")).to_contain_text("silent puppet")
    expect(table).not_to_contain_text("222")
    expect(stale).to_be_empty()

    os.kill(server.process.pid, signal.SIGSTOP)
    expect(stale).to_contain_text("the server does not answer")
    os.kill(server.process.pid, signal.SIGCONT)
    expect(stale).to_be_empty()


def test_each_action_asks_first_and_works_by_keyboard(page, server, job, alive):
    status = Status(alerts=[Alert(id=HOSTILE, miner="detect", since=5, message="it leaks")])
    pump = Puppet(server, job, name=HOSTILE, status=status, portable=True).mine(DOORS)
    spare = Puppet(server, job, name="spare", lineage=None, portable=True)
    alive += [pump, spare]
    pump.upload()
    sign_in(page, server, device=pump.id)

    def press(label, said):
        page.get_by_role("button", name=label).first.press("Enter")
        expect(page.get_by_role("status")).to_contain_text(said)

    page.agrees = False
    page.get_by_role("button", name="Revoke").click()
    page.agrees = True
    press("Accept as normal", "to accept")
    assert pump.report().accept == [HOSTILE]
    press("Keep out", "Keeping")
    assert server.rows(job) == 0
    press("Let in again", "Merging")
    assert server.rows(job) == 3
    press("Move to spare", "to move")
    assert pump.report().move_to == spare.id

    alive.clear()
    checkpoint = snapshot.encode(snapshot.Snapshot("checkpoint", {}, {}))
    pump.client.send("POST", "/api/parcels", pack(Parcel(pump.about, 1, [spare.id]), [checkpoint]))
    spare.report(stopped=True)
    expect(page.locator(".troubles")).to_contain_text("it was sent to spare, which does not report")
    press("Revoke", "Revoked")
    until(
        lambda: any(
            one["id"] == pump.id and one["state"] == "revoked" for one in server.get("/api/agents")
        )
    )
    assert len(page.questions) == 6


def test_schemathesis_finds_no_server_error(start_server, tmp_path):
    server = start_server("--max-rate", 10_000)
    statuses = fuzz(server, tmp_path, examples=3)
    assert statuses[4] > 20 and not statuses[5] and "Traceback" not in server.log
