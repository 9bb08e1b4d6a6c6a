"""Commands for the tests of installation. `make test-wheel` has only pytest beside this."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = Path(sys.executable).parent
UV, CMAKE = TOOLS / "uv", TOOLS / "cmake"


def run(*command, cwd=None, check=True):
    """With none of the development environment on the paths, and never in the checkout."""
    variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    path = [folder for folder in os.get_exec_path() if Path(folder) != TOOLS]
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd or ROOT.anchor,
        # Another CMake may order the compiler's flags otherwise, and so miss ccache.
        env={**variables, "PATH": os.pathsep.join(path), "CMAKE_EXECUTABLE": str(CMAKE)},
        text=True,
        capture_output=True,
    )
    assert (result.returncode == 0) == check, result.stdout + result.stderr
    return (result.stdout if check else result.stderr).strip()
