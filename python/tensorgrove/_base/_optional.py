"""Optional packages, imported on first use."""

import importlib
from types import ModuleType


def require(module: str, *, feature: str, package: str | None = None) -> ModuleType:
    """Imports `module`, or raises an ImportError that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise ImportError(
            f"{feature} needs {module}, which is not installed. "
            f"Install it with: pip install {package or module}",
            name=module,
        ) from None
