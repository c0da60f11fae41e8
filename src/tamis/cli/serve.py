"""`tamis serve`."""

import logging
import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tamis.cli.logs import logging_to_notes
from tamis.core.extras import need
from tamis.server.limits import Limits

DEFAULT_STATE = Path("tamis-server")
DEFAULT_PORT = 8750


def serve(
    *,
    port: Annotated[int, Parameter(help="The port; 0 takes a free one.")] = DEFAULT_PORT,
    state: Annotated[Path, Parameter(help="The folder of its store and secrets.")] = DEFAULT_STATE,
    host: Annotated[str, Parameter(help="The address; off loopback it needs TLS.")] = "127.0.0.1",
    certificate: Annotated[Path | None, Parameter(help="A PEM chain, to serve TLS.")] = None,
    key: Annotated[Path | None, Parameter(help="Its key, if that is in another file.")] = None,
    limits: Annotated[Limits | None, Parameter(name="*", group="Limits")] = None,
) -> None:
    """Merge fleets of agents, mine for those that cannot keep up, and show a dashboard.

    TAMIS_TOKEN enrols an agent, and TAMIS_ADMIN_TOKEN is for people. One that is not set is made
    at the first start, and kept in the state folder.
    """
    for module in ("fastapi", "uvicorn", "prometheus_client"):
        need(module, "server")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from tamis.server import serving

    tls = serving.tls_context(certificate, key, host)
    with logging_to_notes("tamis.server", logging.INFO), logging_to_notes("uvicorn", logging.ERROR):
        serving.serve(state, host, port, tls, limits or Limits())
