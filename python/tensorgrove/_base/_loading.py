"""Chooses the build of the extension that fits the installed torch."""

import os
import re

import torch

_REBUILD = "pip install --force-reinstall --no-deps <tensorgrove's source folder or git URL>"


def choose_build(package_path: list[str]) -> str:
    """The folder to import `_C` from. Another torch's would fail with an undefined symbol."""
    # An editable install has two folders: that of the sources, and that of the build.
    tops = [os.path.join(folder, "_builds") for folder in package_path]
    builds = {
        name.removeprefix("torch-"): os.path.join(top, name)
        for top in filter(os.path.isdir, tops)
        for name in os.listdir(top)
        # An uninstaller may leave empty folders.
        if os.path.isdir(os.path.join(top, name, "lib"))
    }
    minor = ".".join(re.findall(r"\d+", torch.__version__)[:2])
    if minor in builds:
        return builds[minor]
    if not builds:
        raise ImportError(f"tensorgrove's extension is not built. Run: {_REBUILD}")
    present = ", ".join(sorted(builds, key=lambda name: (len(name), name)))
    raise ImportError(
        f"tensorgrove was built for torch {present}, but torch {torch.__version__} is installed. "
        f"To build it for this one, run: {_REBUILD}"
    )
