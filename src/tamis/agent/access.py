"""Addresses, and the secrets and certificates that open them."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from tamis.core.errors import InputError

_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True, kw_only=True)
class Login:
    """How to enter a broker. It holds the place of a password, never the password."""

    username: str | None = None
    password_env: str | None = None
    password_file: str | None = None
    ca: str | None = None
    certificate: str | None = None
    key: str | None = None
    passphrase_env: str | None = None
    passphrase_file: str | None = None
    cleartext: bool = False
    """Whether a password may cross a network without TLS."""

    def password(self, folder: Path) -> str | None:
        """Read the password."""
        password = read_secret(self.password_env, self.password_file, folder, "password")
        if password is not None and self.username is None:
            raise InputError("a password needs a username")
        return password

    def passphrase(self, folder: Path) -> str | None:
        """Read the passphrase of the key."""
        return read_secret(self.passphrase_env, self.passphrase_file, folder, "passphrase")

    @property
    def has_certificates(self) -> bool:
        """Whether any setting is for TLS."""
        return bool(self.ca or self.certificate or self.key)

    def tls(self, folder: Path) -> ssl.SSLContext:
        """Return a context that checks the server's certificate and name."""
        if self.key and not self.certificate:
            raise InputError("key needs certificate")
        try:
            context = ssl.create_default_context(cafile=folder / self.ca if self.ca else None)
            if self.certificate:
                key = folder / self.key if self.key else None
                context.load_cert_chain(
                    folder / self.certificate, key, self.passphrase(folder) or ""
                )
        except OSError as error:
            files = ", ".join(filter(None, (self.ca, self.certificate, self.key)))
            raise InputError(f"cannot load {files} for TLS: {error.strerror or error}") from error
        return context


def read_secret(variable: str | None, file: str | None, folder: Path, what: str) -> str | None:
    """Read a secret from the environment or a file. No message repeats either's name."""
    # A user may have written the secret itself where its place belongs.
    if variable is not None and file is not None:
        raise InputError(f"give {what}_env or {what}_file, not both")
    if variable is not None:
        if variable not in os.environ:
            raise InputError(f"the environment variable that {what}_env names is not set")
        return os.environ[variable]
    if file is None:
        return None
    try:
        return (folder / file).read_text(encoding="utf-8").rstrip("\r\n")
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not text"
        raise InputError(f"cannot read the file that {what}_file names: {cause}") from None


class Broker(NamedTuple):
    """An MQTT address."""

    host: str
    port: int
    secure: bool

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.secure else 'mqtt'}://{host}:{self.port}"


def parse_broker(url: str) -> tuple[Broker, str]:
    """Return a URL's broker, and the topic after it.

    >>> broker, topic = parse_broker("mqtts://gateway/plant/results")
    >>> str(broker), topic
    ('mqtts://gateway:8883', 'plant/results')
    """
    scheme, _, rest = url.partition("://")
    place, _, topic = rest.partition("/")
    if "@" in url:
        raise InputError(
            "an address holds no login; use username, and password_env or password_file"
        )
    try:
        parts = urlsplit(f"//{place}")
        if scheme not in _PORTS or not parts.hostname or parts.port == 0:
            raise ValueError
        parts.hostname.encode("idna")
        return Broker(parts.hostname, parts.port or _PORTS[scheme], scheme == "mqtts"), topic
    except ValueError:
        raise InputError("an MQTT address is mqtt://HOST:PORT, or mqtts://HOST:PORT") from None
