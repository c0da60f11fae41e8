"""What the agent's and the server's scenarios share."""

import os
import tempfile
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from tamis.columns.text_forms import json_lines
from tamis.generators.drifting import labelled
from tests.server.rig import SECRETS

os.environ |= SECRETS  # for agents that enrol

CLASSIFY = {"task": "classify", "label": "label"}
ALL_THREE = [
    {"task": "cluster", "ignore": "label"},
    CLASSIFY,
    {"task": "frequent", "item": "label"},
]


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def labelled_rows(count, start=0, **options):
    return labelled(**options).at(np.arange(start, start + count))


def labelled_lines(count, **options):
    return json_lines(labelled_rows(count, **options)).splitlines(keepends=True)


def scrape(port):
    """Return an agent's metrics by name, with the first miner's account by its fields."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
    samples = [sample for family in families for sample in family.samples]
    return {s.labels.get("fate", s.name.removeprefix("tamis_")): s.value for s in reversed(samples)}
