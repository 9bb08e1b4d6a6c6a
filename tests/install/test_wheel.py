"""The wheel of `make wheel`, beside each torch that it is for. Run by `make test-wheel`."""

import os
import re
import zipfile
from pathlib import Path

import pytest

from support.installing import ROOT, UV, run

HERE = Path(__file__).parent
# Oldest patch releases are tried too, since each build is made against the newest.
MINORS = os.environ.get("TORCH", "").split()
RELEASES = [f"{minor}.{patch}" for minor in MINORS for patch in ("0", "*")]


@pytest.fixture(scope="module")
def wheel():
    version = os.environ["PYTHON_VERSION"].replace(".", "")
    (found,) = ROOT.glob(f"dist/*-cp{version}-manylinux_2_28*.whl")
    return found


def test_it_holds_a_build_for_each_minor(wheel):
    names = "\n".join(zipfile.ZipFile(wheel).namelist())
    assert set(re.findall(r"_builds/torch-([\d.]+)/_C\.", names)) == set(MINORS) != set()


@pytest.mark.parametrize("release", RELEASES)
def test_it_leaves_torch_alone_and_does_the_main_job(wheel, release, tmp_path):
    version = os.environ["PYTHON_VERSION"]
    run(UV, "venv", "--python", ROOT / f"build/wheel/python{version}/bin/python", tmp_path)
    python = tmp_path / "bin/python"
    run(UV, "pip", "install", "--python", python, f"torch=={release}", "numpy")
    (before,) = tmp_path.glob("lib/*/site-packages/torch-*.dist-info")
    run(UV, "pip", "install", "--python", python, wheel)
    assert before.exists()
    assert Path(run(python, HERE / "main_job.py")).parent == before.parent
