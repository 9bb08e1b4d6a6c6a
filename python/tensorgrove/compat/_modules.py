"""What each of the peers' module paths holds under the alias."""

import importlib
from typing import Any

VERSIONS = {"tensordict": "0.15.0", "torchrl": "0.14.0"}
"""The releases whose API we match."""

_ADAPTERS = (
    *("brax", "dm_control", "envpool", "genesis", "gym", "isaac_lab", "isaacgym"),
    *("jumanji", "meltingpot", "openspiel", "pettingzoo", "safety_gymnasium", "smacv2", "vmas"),
)

_NN = (
    *("common", "cudagraphs", "ensemble", "functional_modules", "params", "probabilistic"),
    *("sequence", "tensorclass_module", "utils"),
)

SOURCES = {
    "tensordict": "tensorgrove",
    "tensordict._C": "tensorgrove",
    "tensordict._td": "tensorgrove",
    "tensordict._lazy": "tensorgrove",
    "tensordict._pytree": "tensorgrove",
    "tensordict._tensorcollection": "tensorgrove",
    "tensordict._unbatched": "tensorgrove",
    "tensordict.base": "tensorgrove",
    "tensordict.functional": "tensorgrove",
    "tensordict.memmap": "tensorgrove",
    "tensordict.persistent": "tensorgrove",
    "tensordict.store": "tensorgrove.store",
    "tensordict.store._store": "tensorgrove.store",
    "tensordict.tensorclass": "tensorgrove",
    "tensordict.tensordict": "tensorgrove",
    "tensordict.utils": "tensorgrove.utils",
    "tensordict.nn": "tensorgrove.nn",
    **{f"tensordict.nn.{name}": "tensorgrove.nn" for name in _NN},
    "tensordict.nn.distributions": "tensorgrove.nn.distributions",
    **{
        f"tensordict.nn.distributions.{name}": "tensorgrove.nn.distributions"
        for name in ("composite", "continuous", "discrete", "truncated_normal")
    },
    "torchrl": None,
    "torchrl.data": "tensorgrove.specs",
    "torchrl.data.tensor_specs": "tensorgrove.specs",
    "torchrl.envs": "tensorgrove.envs",
    "torchrl.envs.batched_envs": "tensorgrove.envs",
    "torchrl.envs.common": "tensorgrove.envs",
    "torchrl.envs.env_creator": "tensorgrove.envs",
    "torchrl.envs.gym_like": "tensorgrove.envs",
    "torchrl.envs.libs": "tensorgrove.envs",
    **{f"torchrl.envs.libs.{name}": "tensorgrove.envs" for name in _ADAPTERS},
    "torchrl.envs.transforms": "tensorgrove.envs",
    "torchrl.envs.transforms.gym_transforms": "tensorgrove.envs",
    "torchrl.envs.transforms.transforms": "tensorgrove.compat._transforms",
    "torchrl.envs.transforms.utils": "tensorgrove.compat._transforms",
    "torchrl.envs.transforms.vecnorm": "tensorgrove.envs",
    "torchrl.envs.utils": "tensorgrove.envs",
    "torchrl.envs.vec_envs": "tensorgrove.envs",
}
"""For each aliased module, the module of ours whose public names it has."""

_NEIGHBOURS = {
    "tensorgrove": "tensorgrove.utils",
    "tensorgrove.utils": "tensorgrove",
    "tensorgrove.nn": "tensorgrove.nn.distributions",
    "tensorgrove.compat._transforms": "tensorgrove.envs",
}


_PRIVATE = {
    "tensordict": "tensorgrove.compat._containers",
    "tensordict.nn": "tensorgrove.compat._nn",
    "torchrl.data": "tensorgrove.compat._specs",
    "torchrl.envs": "tensorgrove.compat._environments",
}
"""The peers' private names, for each package and all below it. Loading them extends our classes."""


def exported_by(source: str) -> dict[str, Any]:
    module = importlib.import_module(source)
    return {name: getattr(module, name) for name in module.__all__}


def contents(name: str) -> dict[str, Any]:
    """The attributes of the aliased module `name`."""
    source = SOURCES[name]
    names = exported_by(source) if source else {}
    exported = list(names)
    if source in _NEIGHBOURS:
        # The peer's modules import from each other, and programs import from any of them.
        names = {**exported_by(_NEIGHBOURS[source]), **names}
    if name in VERSIONS:
        names["__version__"] = VERSIONS[name]
    return {**names, "__all__": exported}


def private_names(name: str) -> dict[str, Any]:
    """What the aliased module `name` has beside its `contents`."""
    sources = [source for above, source in _PRIVATE.items() if f"{name}.".startswith(f"{above}.")]
    return {key: value for source in sources for key, value in exported_by(source).items()}
