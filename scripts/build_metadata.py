"""What a build can know only when it starts: the version, and which torch to compile against.

As a script it prints that torch's folder, for CMake.
"""

import importlib.util
import re
import site
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def installed_torch() -> Path | None:
    """pip's isolation hides the user's packages from imports, but not from `sysconfig`."""
    spec = importlib.util.find_spec("torch")
    places = [
        *([Path(spec.origin).parent] if spec and spec.origin else []),
        *(Path(folder, "torch") for folder in (sysconfig.get_path("platlib"), *_user_site())),
    ]
    return next((place for place in places if (place / "include").is_dir()), None)


def _user_site() -> list[str]:
    return [site.getusersitepackages()] if sys.prefix == sys.base_prefix else []


def get_requires_for_dynamic_metadata(settings: Mapping[str, Any]) -> list[str]:
    """Where there is no torch yet, the build and the installation both get the newest."""
    if installed_torch() is not None:
        return []
    if any(part.startswith("builds-v") for part in Path(sys.prefix).parts):
        raise RuntimeError(
            "tensorgrove is compiled against your torch, which uv's isolation hides. Use pip, or "
            "install torch, numpy, scikit-build-core and nanobind and pass --no-build-isolation."
        )
    return ["torch>=2.11"]


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    source = Path("python/tensorgrove/__init__.py").read_text()
    (version,) = re.findall(r'^__version__ = "(.+)"$', source, re.MULTILINE)
    return {"version": version}


if __name__ == "__main__":
    print(installed_torch() or "")
