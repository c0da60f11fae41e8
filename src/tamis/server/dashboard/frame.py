"""The frame of the server's pages, and the one that asks for the token."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from xml.etree.ElementTree import Element

from starlette.responses import HTMLResponse

from tamis.pictures.markup import serialise, style_tag, stylesheet, tag

_SCRIPTS = ("htmx-4.0.2.min.js", "dashboard.js")


def page(title: str, parts: list[Element], proof: str, status: int = 200) -> HTMLResponse:
    """Return a page for someone who has signed in. Its actions carry the `proof`."""
    sign_out = tag("button", "Sign out", **{"hx-post": "logout"})
    header = tag("header", [tag("a", "tamis", href="./"), tag("h1", title), sign_out])
    messages = [tag("p", id="notice", role="status"), tag("p", id="stale", role="alert")]
    body = [header, tag("main", parts), tag("div", messages, "messages")]
    for name in _SCRIPTS:
        body.append(script := Element("script"))
        script.text = _asset(name)
    return _document(title, tag("body", body, **{"data-proof": proof}), status)


def login_page(query: bytes, fault: str = "") -> HTMLResponse:
    """Return the answer to a browser that has no token. It leads on to the page with that query."""
    field = Element(
        "input", type="password", name="token", id="token", autocomplete="current-password",
        required="", autofocus="",
    )  # fmt: skip
    hint = "It is TAMIS_ADMIN_TOKEN, or the file admin-token in the server's state folder."
    parts = [
        Element("input", hidden="", autocomplete="username", value="admin"),
        tag("label", "Admin token", **{"for": "token"}),
        field,
        tag("button", "Sign in"),
        tag("p", fault or hint, "warning" * bool(fault)),
    ]
    form = tag("form", parts, "sign-in", method="post", action=f"login?{query.decode('latin-1')}")
    header = tag("header", [tag("span", "tamis"), tag("h1", "Server")])
    response = _document("Sign in", tag("body", [header, form]), 401)
    response.headers["www-authenticate"] = "Bearer"
    return response


def _document(title: str, body: Element, status: int) -> HTMLResponse:
    """It holds its own style and scripts, and may load or run nothing else."""
    head = [
        Element("meta", charset="utf-8"),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("meta", name="htmx-config", content="includeIndicatorCSS:false, history:false"),
        Element("link", rel="icon", href="data:,"),
        tag("title", f"{title} · tamis"),
        style_tag(_style()),
    ]
    html = serialise(tag("html", [tag("head", head), body], lang="en"))
    return HTMLResponse(
        f"<!DOCTYPE html>\n{html}\n", status, {"content-security-policy": _policy()}
    )


@cache
def _asset(name: str, package: str = "tamis.server.dashboard") -> str:
    return files(package).joinpath(name).read_text(encoding="utf-8")


@cache
def _style() -> str:
    return _asset("page.css", "tamis.report") + stylesheet() + _asset("dashboard.css")


@cache
def _policy() -> str:
    style, *scripts = (
        f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
        for text in (_style(), *map(_asset, _SCRIPTS))
    )
    return (
        f"default-src 'none'; style-src {style}; script-src {' '.join(scripts)}; img-src data:; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    )
