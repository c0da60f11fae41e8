"""Tokens, TLS, limits and the command's own refusals."""

import asyncio
import re
import shutil
import socket
import stat
import subprocess
import sys

import msgspec
import pyarrow as pa
import pytest
import uvicorn
from starlette.responses import PlainTextResponse

from tamis.core.errors import InputError
from tamis.server import connection
from tamis.server.tokens import Tokens
from tamis.wire.client import Client, Unreachable
from tamis.wire.messages import Enrolment, digest_of
from tamis.wire.packets import pack
from tests.agent.rig import write_job
from tests.server.rig import ADMIN_TOKEN, TOKEN, Puppet
from tests.server.test_offload import open_session

DOORS = pa.record_batch({"door": ["A"]})


def test_each_route_takes_one_role_and_only_the_health_check_none(server, job):
    tokens = {"admin": ADMIN_TOKEN, "enrolment": TOKEN, "agent": Puppet(server, job).token}
    paths = server.get("/openapi.json")["paths"]
    assert server.client().get("/healthz").status_code == 200 and paths.pop("/healthz")
    routes = [
        (method, path, about["tags"][0]) for path in paths for method, about in paths[path].items()
    ]
    routes += [
        ("get", path, "admin") for path in ("/openapi.json", "/parts/history", "/parts/results")
    ]
    routes.append(("post", "/logout", "admin"))
    clients = {role: server.client(token) for role, token in tokens.items()}
    strangers = server.client(), server.client("wrong")
    for method, path, role in routes:
        path = re.sub(r"{number}", "1", path)
        path = re.sub(r"{\w+}", "0" * 32, path)
        assert [client.request(method, path).status_code for client in strangers] == [401, 401]
        for other, client in clients.items():
            assert (client.request(method, path).status_code == 403) == (other != role), (
                path,
                other,
            )
    assert len(routes) > 25


def test_an_agent_writes_only_its_own_data(server, job, refused):
    owner, other = Puppet(server, job).mine(DOORS), Puppet(server, job)
    owner.upload()
    other.lineage = owner.lineage
    for attempt in (
        lambda: other.upload(other.packet(stamp=(9, 9, 9), lineage=owner.lineage)),
        lambda: other.report(lineage=owner.lineage),
        lambda: other.client.send("GET", f"/api/lineages/{owner.lineage}/others?size=9999"),
        lambda: open_session(other),
    ):
        with refused(403, "another agent's"):
            attempt()
    with refused(409, "has another token"):
        other.client.send("POST", "/api/agents", Enrolment(owner.id, "x", "0" * 64), token=TOKEN)
    assert server.rows(job) == 1


def test_a_revoked_agent_stays_out_until_it_is_forgotten(server, job, refused):
    puppet = Puppet(server, job)
    again = "POST", "/api/agents", Enrolment(puppet.id, "puppet", digest_of(puppet.token))
    server.admin.delete(f"/api/agents/{puppet.id}")
    for attempt in (puppet.report, lambda: puppet.client.send(*again, token=TOKEN)):
        with refused(403, "revoked"):
            attempt()
    server.admin.delete(f"/api/agents/{puppet.id}?forget=true")
    with refused(401, "needs a token"):
        puppet.report()
    puppet.client.send(*again, token=TOKEN)
    assert puppet.report().members == 1


def test_no_token_is_stored_or_logged(server, job):
    (puppet := Puppet(server, job)).upload()
    written = b"".join(path.read_bytes() for path in server.folder.rglob("*") if path.is_file())
    assert digest_of(puppet.token).encode() in written
    assert not any(token.encode() in written for token in (puppet.token, TOKEN, ADMIN_TOKEN))


def test_a_pass_expires_and_dies_with_its_token():
    tokens = Tokens("one", "two")
    assert tokens.end_of_pass(tokens.make_pass())
    for cookie in (tokens.make_pass(5), Tokens("one", "new").make_pass(), "", "9" * 5000, "²."):
        assert not tokens.end_of_pass(cookie)


def test_the_first_start_makes_two_private_secrets(start_server, run):
    server = start_server(secrets={})
    files = [server.folder / "state" / name for name in ("token", "admin-token", "server.db")]
    enrolment, admin = (path.read_text().strip() for path in files[:2])
    assert enrolment != admin and admin not in server.log and str(files[1]) in server.log
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert "another server" in run("serve", "--port", 0, "--state", server.folder / "state").err
    server.process.terminate()
    assert server.process.wait(20) == 0
    assert server.start().client(admin).get("/api/jobs").json() == []


def test_limits_give_a_status_and_their_flag(start_server, refused):
    limits = {"body": "100KB", "unpacked": "1MiB", "memory": "128KiB", "jobs": 1, "agents": 3}
    limits |= {"lineages": 1, "sessions": 1, "rate": 20}
    server = start_server(*(f"--max-{name}={limit}" for name, limit in limits.items()))
    first, second = Puppet(server, "one"), Puppet(server, "two")
    large = Puppet(server, "one", {"task": "frequent", "item": "door", "memory": "256KiB"})
    first.upload()
    open_session(first)
    for status, cause, attempt in (
        (413, "--max-body", lambda: first.upload(bytes(200_000))),
        (413, "unpacks to more", lambda: first.upload(pack({}, [bytes(2 << 20)]))),
        (413, "--max-memory", large.upload),
        (413, "--max-memory", lambda: large.upload(large.packet(recipe=first.about.recipe))),
        (409, "--max-jobs", second.upload),
        (409, "--max-agents", lambda: Puppet(server, "one")),
        (409, "--max-lineages", lambda: first.report(lineage="1" * 32)),
        (429, "--max-sessions", lambda: open_session(second)),
        (429, "--max-rate", lambda: [first.report() for _ in range(2000)]),
    ):
        with refused(status, cause):
            attempt()
    chunks = (bytes(50_000) for _ in range(3))
    assert server.client(second.token).post("/api/uploads", content=chunks).status_code == 413
    assert large.report().members == 2


def test_a_report_that_could_not_be_stored_or_shown_is_refused(server, job):
    puppet = Puppet(server, job)
    good = msgspec.json.encode(puppet.about).decode()
    for old, new, cause in (
        ('"door"', "[" * 500 + "]" * 500, "nested too deeply"),
        ('"accounts":{}', f'"accounts":{{"a":{{"mined":{10**400}}}}}', "out of range"),
        (job, "two\\nlines", "job"),
    ):
        answer = server.client(puppet.token).post("/api/reports", content=good.replace(old, new))
        assert answer.status_code == 422 and cause in answer.json()["detail"]


def test_a_long_body_is_refused_before_it_is_sent(server, job):
    for token, status in ((Puppet(server, job).token, b" 413 "), ("wrong", b" 401 ")):
        head = f"POST /api/uploads HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n"
        with socket.create_connection(("127.0.0.1", int(server.port)), timeout=20) as stream:
            stream.sendall(f"{head}Content-Length: {10**12}\r\n\r\n".encode())
            assert status in stream.recv(100)


def test_tls(start_server, tmp_path, absent, run, job):
    if not shutil.which("openssl"):
        absent("openssl")
    certificate, key = tmp_path / "server.pem", tmp_path / "server.key"
    line = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    line += f" subjectAltName=IP:127.0.0.1 -out {certificate} -keyout {key}"
    subprocess.run(line.split(), check=True, capture_output=True)
    server = start_server("--certificate", certificate, "--key", key)
    with pytest.raises(Unreachable, match="its certificate is refused: self"):
        Client(server.url, ADMIN_TOKEN).send("GET", "/api/jobs")
    tables = {
        "source": {"generate": "zipf", "rows": 50},
        "mine": [{"task": "frequent", "item": "item"}],
    }
    run(
        "agent",
        write_job(tmp_path, name=job, server={"url": server.url, "ca": "server.pem"}, **tables),
    )
    assert server.url.startswith("https://") and server.rows(job) == 50


def test_a_proxy_in_the_environment_never_sees_a_plain_token(server, wire, monkeypatch):
    monkeypatch.setenv("http_proxy", wire.url)
    monkeypatch.setenv("no_proxy", "")
    Client(server.url, ADMIN_TOKEN).send("GET", "/api/jobs")
    assert wire.sent == 0


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [("all_proxy", "socks5://127.0.0.1:1", "socks"), ("no_proxy", "[::1]", "without brackets")],
)
def test_a_proxy_setting_that_cannot_work_is_named(monkeypatch, variable, value, advice):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=advice):
        Client("https://server.invalid")  # it connects only when it is asked to send


def test_a_request_that_never_finishes_its_headers_is_closed(monkeypatch):
    monkeypatch.setattr(connection, "HEADER_SECONDS", 0.3)

    async def slow(scope, receive, send):
        await asyncio.sleep(0.6)
        await PlainTextResponse("done")(scope, receive, send)

    async def talk():
        config = uvicorn.Config(slow, port=0, http=connection.Connection, lifespan="off")
        serving = asyncio.create_task((server := uvicorn.Server(config)).serve())
        while not server.started:
            await asyncio.sleep(0.01)
        heard, whole = [], b"GET / HTTP/1.1\r\nhost: a\r\n\r\n"
        for first, then in ((b"", b""), (whole[:9], b""), (whole, whole[:9])):
            reader, writer = await asyncio.open_connection(
                *server.servers[0].sockets[0].getsockname()
            )
            writer.write(first)
            heard.append(await reader.readuntil(b"done") if then else b"")
            writer.write(then)
            assert await asyncio.wait_for(reader.read(), 30) == b""
            writer.close()
        server.should_exit = True
        await serving
        return heard

    assert [answer[:12] for answer in asyncio.run(talk())] == [b"", b"", b"HTTP/1.1 200"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--host", "0.0.0.0"], "give --certificate"),
        (["--key", "key.pem"], "needs --certificate"),
        (["--certificate", "absent.pem"], "cannot load"),
        (["--port", "99999"], "cannot listen"),
        (["--max-body", "lots"], "not a size"),
        (["--max-rate", "0"], "1 or more"),
    ],
)
def test_bad_options_are_refused(run, tmp_path, arguments, cause):
    done = run("serve", "--state", tmp_path, *arguments)
    assert done.status == 2 and cause in done.err


def test_one_secret_cannot_serve_as_both(run, tmp_path, monkeypatch):
    monkeypatch.setenv("TAMIS_ADMIN_TOKEN", TOKEN)
    assert "must differ" in run("serve", "--state", tmp_path, "--port", 0).err
