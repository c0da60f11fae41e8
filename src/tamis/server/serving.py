"""Starting and stopping a server."""

import logging
import os
import resource
import signal
import socket
import ssl
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import uvicorn

from tamis.core.errors import InputError
from tamis.core.files import lock_folder
from tamis.server.app import build_app
from tamis.server.connection import Connection
from tamis.server.hub import Hub
from tamis.server.limits import Limits
from tamis.server.tokens import ADMIN, ENROLMENT
from tamis.wire.client import is_loopback

log = logging.getLogger("tamis.server")
_KEEP_ALIVE_SECONDS = 75


def tls_context(certificate: Path | None, key: Path | None, host: str) -> ssl.SSLContext | None:
    """Return the context to serve with, or None where plain HTTP is safe."""
    if certificate is None:
        if key is not None:
            raise InputError("--key needs --certificate")
        if not is_loopback(host):
            raise InputError(f"on {host!r} tokens would cross the network; give --certificate")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InputError(f"cannot load {certificate} and its key: {error.strerror}") from error
    return context


def serve(folder: Path, host: str, port: int, tls: ssl.SSLContext | None, limits: Limits) -> None:
    """Serve until SIGTERM or SIGINT."""
    with ExitStack() as stack:
        stack.enter_context(lock_folder(folder, "server"))
        listener = stack.enter_context(_listen(host, port))
        hub = stack.enter_context(closing(Hub(folder, limits)))
        hub.intake.checker.start()
        with suppress(ValueError, OSError):  # each agent keeps a connection
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        config = uvicorn.Config(
            build_app(hub),
            ws="none",
            http=Connection,
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=5,
            ssl_context_factory=(lambda *_: tls) if tls else None,
        )
        server = uvicorn.Server(config)
        # Uvicorn raises a signal again once it has stopped, for the handler that it found.
        for number in (signal.SIGTERM, signal.SIGINT):
            old = signal.signal(number, lambda *_: setattr(server, "should_exit", True))
            stack.callback(signal.signal, number, old)
        for (variable, file), use in ((ENROLMENT, "enrols agents"), (ADMIN, "is for people")):
            place = "is set" if os.environ.get(variable) else f"is in {folder / file}"
            log.info("%s, which %s, %s", variable, use, place)
        shown = f"[{host}]" if ":" in host else host
        log.info(
            "serving on %s://%s:%d", "https" if tls else "http", shown, listener.getsockname()[1]
        )
        server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise InputError(f"cannot listen on {host} port {port}: {error}") from error
    # asyncio sets this only on sockets that it knows for TCP; accepted ones inherit it.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
