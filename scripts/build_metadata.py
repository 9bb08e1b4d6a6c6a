"""The package metadata that is known only when a wheel is built."""

import importlib.metadata
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    source = Path("python/tensorgrove/__init__.py").read_text()
    (version,) = re.findall(r'^__version__ = "(.+)"$', source, re.MULTILINE)
    # torch has no stable C++ interface, so the extension works with this release alone.
    torch_release = importlib.metadata.version("torch").partition("+")[0]
    return {"version": version, "dependencies": [f"torch=={torch_release}"]}


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    return {"dependencies": True}
