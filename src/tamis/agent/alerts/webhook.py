"""Posting alerts to an HTTP address."""

import ssl
from pathlib import Path

import httpx

from tamis.agent.publisher import Undelivered
from tamis.core.errors import InputError
from tamis.wire.client import check_token, is_loopback

_PATIENCE = httpx.Timeout(15, connect=3)
_LINE_AT_FAULT = (400, 413, 422)


class Webhook:
    """Takes each alert as a POST of JSON. Its path may be a secret, so no message repeats it."""

    def __init__(self, address: str, token: str | None, ca: Path | None) -> None:
        try:
            self._url = url = httpx.URL(address)
            if url.scheme not in ("http", "https") or not url.host.encode("idna") or url.userinfo:
                raise ValueError
            if (url.port or 0) >> 16:
                raise ValueError
        except (ValueError, httpx.InvalidURL):
            raise InputError("a webhook is https://HOST/PATH or http://, with no login") from None
        self._name, is_local = f"{url.scheme}://{url.netloc.decode()}", is_loopback(url.host)
        headers = {"content-type": "application/json"}
        if token is not None:
            if url.scheme == "http" and not is_local:
                raise InputError(f"{self._name} would get the token in the clear; use https://")
            headers["authorization"] = f"Bearer {check_token(token.strip(), 'the token')}"
        try:
            empty = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context = ssl.create_default_context(cafile=ca) if url.scheme == "https" else empty
            self._http = httpx.Client(
                headers=headers, verify=context, timeout=_PATIENCE, trust_env=not is_local
            )
        except (OSError, ImportError, ValueError, httpx.InvalidURL) as error:
            raise InputError(f"cannot use its ca, or the environment's proxy: {error}") from error

    def open(self) -> None:
        """Do nothing: it connects when it has a line."""

    def deliver(self, line: bytes) -> None:
        """Return once the receiver has answered with a success. A redirect is not followed."""
        try:
            with self._http.stream("POST", self._url, content=line) as answer:
                status = answer.status_code
        except (httpx.HTTPError, RuntimeError) as error:  # the latter once it is closed
            raise Undelivered(f"{self._name} does not answer: {error or 'timed out'}") from error
        if not 200 <= status < 300:
            raise Undelivered(f"{self._name} answers {status}", lasting=status in _LINE_AT_FAULT)

    def close(self) -> None:
        """Close its connections."""
        self._http.close()
