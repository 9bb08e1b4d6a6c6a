"""Tells the specs that were assigned to a batch from those that its members gave it."""

from __future__ import annotations

from tensorgrove.envs.common import EnvBase
from tensorgrove.specs import Composite

Specs = dict[str, Composite]
"""By the name of the environment's attribute."""

_NAMES = [f"full_{role}_spec" for role in ("observation", "action", "reward", "done", "state")]


def specs_of(env: EnvBase) -> Specs:
    """Copies of the environment's specs."""
    return {name: getattr(env, name).clone() for name in _NAMES}


def assigned_specs(env: EnvBase, originals: Specs | None) -> Specs:
    """Copies of the specs that differ from `originals` in more than their device."""
    return {
        name: own.clone()
        for name, original in (originals or {}).items()
        if (own := getattr(env, name)) != (original.to(own.device) if own.device else original)
    }
