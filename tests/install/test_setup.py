"""What `.ci/wheel` checks on a real installation, as far as it can be checked in place."""

import shutil
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version

import pytest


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
