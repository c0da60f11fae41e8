import gc
import json
import os
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from tamis.cli import main

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=3 if os.environ.get("NUMBA_DISABLE_JIT") else 40,  # kernels are slow as Python
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="module")
def settled_heap():
    """Spare each collection a walk over all that Numba and the libraries have loaded so far."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def run(capfd):
    """Run the command in this process: `.status`, `.out`, `.err`, and `.json()` of the output."""

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, json=lambda: json.loads(out))

    return run


@pytest.fixture(scope="session")
def absent():
    """Call with what is missing: the test skips, or in CI fails."""

    def absent(service):
        if os.environ.get("CI"):
            pytest.fail(f"{service} is not installed")
        pytest.skip(f"{service} is not installed")

    return absent
