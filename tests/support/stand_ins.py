"""Ways to reach the stand-ins for simulators that cannot be installed beside the tests."""

import contextlib
import os
import shlex
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "simulators" / "main" / "stand_ins"


@contextlib.contextmanager
def importable():
    """Lets this process import the stand-ins, and forgets them afterwards."""
    names = {path.stem for path in FOLDER.iterdir()}
    variables = {
        name: os.environ.pop(name)
        for name in list(os.environ)
        if name.startswith("TENSORGROVE_") and name.endswith("_PYTHON")
    }
    sys.path.insert(0, str(FOLDER))
    try:
        yield
    finally:
        sys.path.remove(str(FOLDER))
        os.environ.update(variables)
        for name in [name for name in sys.modules if name.partition(".")[0] in names]:
            del sys.modules[name]


def interpreter(folder):
    """Writes an interpreter in which the stand-ins are installed, and returns its path."""
    script = folder / "python"
    path, python = shlex.quote(str(FOLDER)), shlex.quote(sys.executable)
    script.write_text(f'#!/bin/sh\nPYTHONPATH={path} exec {python} "$@"\n')
    script.chmod(0o755)
    return script
