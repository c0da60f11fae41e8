"""Calling a server, for agents and for commands."""

import ipaddress
import ssl
from pathlib import Path
from typing import Any, TypeVar

import httpx
import msgspec

from tamis.core.errors import InputError, TamisError
from tamis.core.tls import explain_tls
from tamis.wire.messages import Refusal

T = TypeVar("T")
_CONNECT_SECONDS = 3.0


class Unreachable(TamisError):
    """The server did not answer, or failed. It may or may not have done what was asked."""


def is_loopback(host: str) -> bool:
    """Tell whether an address stays on this machine.

    >>> is_loopback("::1"), is_loopback("127.0.0.1.example.org")
    (True, False)
    """
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_token(token: str, what: str) -> str:
    """Return a token that a header can carry. The message never repeats it."""
    if not (0 < len(token) <= 1024 and token.isascii() and token.isprintable()) or " " in token:
        raise InputError(f"{what} is up to 1,024 ASCII letters, digits and signs, with no spaces")
    return token


def check_url(url: str) -> httpx.URL:
    """Return a server's address, if a token can be sent to it safely."""
    if "@" in url or "?" in url:
        raise InputError("a server's address holds no login or token")
    try:
        parsed = httpx.URL(url)
        parsed.host.encode("idna")
        if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) >> 16:
            raise ValueError
    except (ValueError, httpx.InvalidURL):
        raise InputError(
            "a server's address is https://HOST:PORT, or http:// on loopback"
        ) from None
    if parsed.scheme == "http" and not is_loopback(parsed.host):
        raise InputError(f"{url} would get the token in the clear; off loopback, use https://")
    return parsed


class Client:
    """One server's API. Any thread may call it."""

    def __init__(self, url: str, token: str = "", ca: Path | None = None) -> None:
        parsed = check_url(url)
        self.url, self.token = url.rstrip("/"), token
        secure = parsed.scheme == "https"
        try:
            # Loading the system's certificates takes a while, so plain HTTP gets an empty store.
            empty = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context = ssl.create_default_context(cafile=ca) if secure else empty
        except OSError as error:
            raise InputError(f"cannot load {ca} for TLS: {error.strerror or error}") from error
        # A proxy named in the environment would see a plain request's token.
        try:
            self._http = httpx.Client(
                base_url=parsed, verify=context, trust_env=not is_loopback(parsed.host)
            )
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            # The error's own words may hold a proxy's password.
            advice = 'a SOCKS proxy needs pip install "httpx[socks]"'
            if not isinstance(error, ImportError):
                advice = "a proxy is http://HOST:PORT, and NO_PROXY has ::1 without brackets"
            names = "HTTPS_PROXY, ALL_PROXY and NO_PROXY"
            raise InputError(f"the proxy settings in {names} cannot be used: {advice}") from None

    def send(
        self, method: str, path: str, body: Any = None, *, timeout: float = 15, token: str = ""
    ) -> bytes:
        """Send bytes as they are, or anything else as JSON. Return the answer's body."""
        headers = {"authorization": f"Bearer {token or self.token}"}
        if body is not None:
            is_packet = isinstance(body, bytes)
            headers["content-type"] = f"application/{'octet-stream' if is_packet else 'json'}"
            body = body if is_packet else msgspec.json.encode(body)
        patience = httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS))
        try:
            answer = self._http.request(
                method, path, content=body, headers=headers, timeout=patience
            )
        except (httpx.HTTPError, RuntimeError) as error:  # the latter once it is closed
            if refused := _certificate_fault(error):
                raise Unreachable(
                    f"cannot connect to {self.url}: {explain_tls(refused)}"
                ) from error
            raise Unreachable(f"{self.url} does not answer: {error or 'timed out'}") from error
        if answer.is_success:
            return answer.content
        try:
            cause = msgspec.json.decode(answer.content, type=_Fault).detail
        except msgspec.DecodeError:
            # Not this server's own word, so its status says nothing of the job.
            raise Unreachable(f"{self.url} answered with status {answer.status_code}") from None
        if answer.is_client_error:
            raise Refusal(answer.status_code, cause)
        raise Unreachable(f"{self.url} failed: {cause}")

    def ask(self, kind: type[T], method: str, path: str, body: Any = None, **how: Any) -> T:
        """Like `send`, for an answer in JSON."""
        return self.decode(self.send(method, path, body, **how), kind)

    def decode(self, answer: bytes, kind: type[T]) -> T:
        """Return the message in an answer."""
        try:
            return msgspec.json.decode(answer, type=kind)
        except msgspec.DecodeError as error:
            raise Unreachable(f"{self.url} is not a tamis server: {error}") from error

    def close(self) -> None:
        """Close its connections."""
        self._http.close()


def _certificate_fault(error: BaseException | None) -> BaseException | None:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error


class _Fault(msgspec.Struct):
    detail: str
