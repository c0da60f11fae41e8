"""A short, seeded run. For a long one: `python -m tests.fuzz --cases 10000`."""

import subprocess
import sys
from pathlib import Path


def test_no_input_crashes_hangs_or_takes_much_memory():
    line = [sys.executable, "-m", "tests.fuzz", "--cases", "60"]
    done = subprocess.run(line, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    assert "refused" in done.stdout
    assert "60 of 60" not in done.stdout, "no case of a target got as far as being used"
