"""The releases of the peers that we know, and the versions that the alias reports."""

import importlib.metadata
import warnings

_KNOWN = {"tensordict": ("0.16.2", "0.15.7", "0.14.3"), "torchrl": ("0.15.0", "0.14.1")}
"""The release of each series that the tests compare with, newest first."""


def _series(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _torchrl() -> importlib.metadata.Distribution | None:
    return next(iter(importlib.metadata.distributions(name="torchrl")), None)


def reported_version(package: str) -> str:
    """Our newest, or for tensordict the newest that the installed TorchRL accepts."""
    known = _KNOWN[package]
    torchrl = _torchrl() if package == "tensordict" else None
    if torchrl is None or not torchrl.requires:
        return known[0]
    # TorchRL depends on this package, and we do not.
    from packaging.requirements import Requirement

    for requirement in map(Requirement, torchrl.requires):
        if requirement.name == package:
            bounds = [each.version.removesuffix(".*") for each in requirement.specifier]
            return next(iter(requirement.specifier.filter([*known, *bounds])), known[0])
    return known[0]


def check_torchrl() -> bool:
    """Whether we know the layout and private names of the installed TorchRL. Warns of another."""
    installed = _torchrl()
    if installed is None:
        return False
    known = [_series(each) for each in _KNOWN["torchrl"]]
    if _series(installed.version) in known:
        return True
    warnings.warn(
        f"tensorgrove's overlay is made for torchrl {' and '.join(reversed(known))}, but "
        f"{installed.version} is installed. If it fails, install 'torchrl=={known[0]}.*'.",
        stacklevel=1,
    )
    return False
