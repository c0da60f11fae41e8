"""The frame of the server's pages, and the one that asks for the token."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from xml.etree.ElementTree import Element

from starlette.responses import HTMLResponse

from tamis.pictures.markup import serialise, style_tag, stylesheet, tag


def page(title: str, body: list[Element], status: int = 200, script: bool = False) -> HTMLResponse:
    """Return a page that holds its own style and script, and may load or run nothing else."""
    head = [
        Element("meta", charset="utf-8"),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("link", rel="icon", href="data:,"),
        tag("title", f"{title} · tamis"),
        style_tag(_style()),
    ]
    if script:
        body = [*body, code := Element("script")]
        code.text = _asset("server", "dashboard.js")
    html = serialise(tag("html", [tag("head", head), tag("body", body)], lang="en"))
    return HTMLResponse(
        f"<!DOCTYPE html>\n{html}\n", status, {"content-security-policy": _policy()}
    )


def login_page(fault: str = "") -> HTMLResponse:
    """Return the answer to a browser that has no token."""
    field = Element(
        "input", type="password", name="token", id="token", autocomplete="current-password",
        required="", autofocus="",
    )  # fmt: skip
    label = tag("label", "Admin token")
    label.set("for", "token")
    hint = "It is TAMIS_ADMIN_TOKEN, or the file admin-token in the server's state folder."
    user = Element("input", hidden="", autocomplete="username", value="admin")
    parts = [
        user,
        label,
        field,
        tag("button", "Sign in"),
        tag("p", fault or hint, "warning" * bool(fault)),
    ]
    form = tag("form", parts, method="post", action="login")
    response = page(
        "Sign in", [tag("header", [tag("span", "tamis"), tag("h1", "Server")]), form], 401
    )
    response.headers["www-authenticate"] = "Bearer"
    return response


@cache
def _asset(package: str, name: str) -> str:
    return files("tamis").joinpath(package, name).read_text(encoding="utf-8")


@cache
def _style() -> str:
    return _asset("report", "page.css") + stylesheet() + _asset("server", "dashboard.css")


@cache
def _policy() -> str:
    style, script = (
        base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        for text in (_style(), _asset("server", "dashboard.js"))
    )
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; "
        "img-src data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; "
        "base-uri 'none'"
    )
