"""A short, seeded run. For a long one: `python -m tests.fuzz --cases 10000`."""

import os
import subprocess
import sys
from pathlib import Path


def test_no_input_crashes_hangs_or_takes_much_memory():
    line = [sys.executable, "-m", "tests.fuzz", "--cases", "60"]
    # Bounds checks mean compiling every kernel again, so they are only on when asked for.
    env, root = {"NUMBA_BOUNDSCHECK": "0"} | dict(os.environ), Path(__file__).parents[2]
    done = subprocess.run(line, cwd=root, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    assert "refused" in done.stdout
    assert "60 of 60" not in done.stdout, "no case of a target got as far as being used"
