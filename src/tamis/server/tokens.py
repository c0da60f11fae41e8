"""The server's two secrets."""

import hmac
import os
import time
from pathlib import Path
from typing import NamedTuple

from tamis.core.errors import InputError
from tamis.core.files import write_secret
from tamis.wire.client import check_token

ENROLMENT, ADMIN = ("TAMIS_TOKEN", "token"), ("TAMIS_ADMIN_TOKEN", "admin-token")
PASS_SECONDS = 12 * 3600


class Tokens(NamedTuple):
    """One only enrols an agent; the other is for people."""

    enrolment: str
    admin: str

    def make_pass(self, until: int | None = None) -> str:
        """Return a browser's cookie, which holds for some hours and tells nothing of the token."""
        until = int((time.time() + PASS_SECONDS) * 1e6) if until is None else until
        return f"{until}.{self._signed(f'pass {until}')}"

    def end_of_pass(self, cookie: str) -> int | None:
        """Return the microsecond at which a cookie runs out, if it is ours and still holds."""
        until = cookie.partition(".")[0]
        if not (cookie.isascii() and until.isdecimal() and len(until) < 20):
            return None
        is_ours = hmac.compare_digest(cookie, self.make_pass(int(until)))
        return int(until) if is_ours and int(until) > time.time() * 1e6 else None

    def proof_for(self, cookie: str) -> str:
        """Return what our own pages send with an action. No other site can read or make it."""
        return self._signed(f"proof {cookie}")

    def _signed(self, text: str) -> str:
        return hmac.digest(self.admin.encode(), text.encode(), "sha256").hex()


def load_tokens(folder: Path) -> Tokens:
    """Take each secret from the environment, or from its file, which the first start writes."""
    tokens = Tokens(*(_secret(variable, folder / file) for variable, file in (ENROLMENT, ADMIN)))
    if tokens.enrolment == tokens.admin:
        raise InputError(f"{ENROLMENT[0]} and {ADMIN[0]} must differ: every device holds the first")
    return tokens


def read_secret(variable: str | None, path: Path) -> str:
    """Return a variable's value, or else a file's."""
    if variable and (token := os.environ.get(variable)):
        return check_token(token.strip(), variable)
    try:
        return check_token(path.read_text(errors="replace").strip(), f"the token in {path}")
    except OSError as error:
        unset = f"{variable} is not set, and " if variable else ""
        raise InputError(f"{unset}{path} cannot be read: {error.strerror}") from error


def _secret(variable: str, path: Path) -> str:
    if not os.environ.get(variable) and not path.exists():
        write_secret(path)
    return read_secret(variable, path)
