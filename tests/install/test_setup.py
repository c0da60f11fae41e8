"""What `.ci/wheel` checks on a real installation, as far as it can be checked in place."""

import shutil
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version

import pytest

from tests.core.test_jit import PROBE, python


def test_version(run):
    assert run("--version").out.strip() == version("tamis")


def test_bash_completes_commands_and_options(run, tmp_path, absent):
    if not shutil.which("bash"):
        absent("bash")
    (tmp_path / "script").write_text(run("completion", "bash").out)

    def complete(*words):
        ask = (
            f"source ./script; COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}; "
            "$(complete -p tamis | sed 's/.*-F \\([^ ]*\\).*/\\1/'); echo ${COMPREPLY[@]}"
        )
        done = subprocess.run(["bash", "-c", ask], cwd=tmp_path, capture_output=True, text=True)
        return done.stdout.split()

    assert sorted(complete("tamis", "cl")) == ["classify", "cluster"]
    assert complete("tamis", "cluster", "--sche") == ["--scheduler"]


@pytest.mark.parametrize("extra", ["sklearn", "river"])
def test_an_adapter_without_its_library_names_the_extra(extra, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    monkeypatch.delitem(sys.modules, f"tamis.{extra}", raising=False)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        import_module(f"tamis.{extra}")


def test_a_scheduler_without_dask_names_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    done = run("cluster", __file__, "--scheduler", "unused")
    assert (done.status, 'pip install ".[dask]"' in done.err) == (2, True)


READ_ONLY = """
import tempfile
def refuse(*_, **__): raise PermissionError
tempfile.TemporaryFile = refuse  # how Numba tries a folder
"""


def test_code_compiled_earlier_is_used_where_nothing_can_be_written(tmp_path):
    (tmp_path / "outer.py").write_text(
        "from tamis.jit import kernel\n@kernel\ndef outer(): return 7"
    )
    runs = [
        python(code, tmp_path, HOME=str(tmp_path), XDG_CACHE_HOME=str(tmp_path)).stderr
        for code in (READ_ONLY + PROBE, PROBE, READ_ONLY + PROBE)
    ]
    assert "set NUMBA_CACHE_DIR" in runs[0]
    assert "later runs start at once" in runs[1]
    assert runs[2] == ""
