"""What each of the peers' module paths holds under the alias."""

import importlib
from typing import Any

from tensorgrove._containers._peer_pickles import NAMES
from tensorgrove.compat._releases import reported_version


def _package(name: str, source: str, modules: str) -> dict[str, str]:
    """A peer's package and the listed modules in it, all with the same source."""
    return dict.fromkeys([name, *(f"{name}.{module}" for module in modules.split())], source)


_CONTAINERS = """
    _C _lazy _pytree _reductions _td _tensorcollection _unbatched base functional memmap persistent
    tensorclass tensordict typedtensordict
"""
_NN = """
    common cudagraphs ensemble functional_modules params probabilistic sequence tensorclass_module
    utils
"""
_DISTRIBUTIONS = "composite continuous discrete truncated_normal"
_ENVS = "batched_envs common env_creator gym_like utils vec_envs"
_ADAPTERS = """
    brax dm_control envpool genesis gym isaac_lab isaacgym jumanji meltingpot openspiel pettingzoo
    safety_gymnasium smacv2 vmas
"""

SOURCES: dict[str, str | None] = {
    **_package("tensordict", "tensorgrove", _CONTAINERS),
    **_package("tensordict.store", "tensorgrove.store", "_store"),
    "tensordict.utils": "tensorgrove.utils",
    **_package("tensordict.nn", "tensorgrove.nn", _NN),
    **_package("tensordict.nn.distributions", "tensorgrove.nn.distributions", _DISTRIBUTIONS),
    "torchrl": None,
    **_package("torchrl.data", "tensorgrove.specs", "tensor_specs"),
    **_package("torchrl.envs", "tensorgrove.envs", _ENVS),
    **_package("torchrl.envs.libs", "tensorgrove.envs", _ADAPTERS),
    **_package("torchrl.envs.transforms", "tensorgrove.envs", "gym_transforms vecnorm"),
    "torchrl.envs.transforms.transforms": "tensorgrove.compat._transforms",
    "torchrl.envs.transforms.utils": "tensorgrove.compat._transforms",
}
"""For each aliased module, the module of ours whose public names it has."""

_NEIGHBOURS = {
    "tensorgrove": "tensorgrove.utils",
    "tensorgrove.utils": "tensorgrove",
    "tensorgrove.nn": "tensorgrove.nn.distributions",
    "tensorgrove.compat._transforms": "tensorgrove.envs",
}

_OF_TORCHRL_MODULES = ("EGreedyModule", "IndependentNormal", "QValueModule", "TanhNormal")
"""Left out of `tensordict.nn`, where `import *` would put them over TorchRL's own classes."""

_PRIVATE = {
    "tensordict": "tensorgrove.compat._containers",
    "tensordict.nn": "tensorgrove.compat._nn",
    "torchrl.data": "tensorgrove.compat._specs",
    "torchrl.envs": "tensorgrove.compat._environments",
}
"""The peers' private names, for each package and all below it. Loading them extends our classes."""


def exported_by(source: str) -> dict[str, Any]:
    module = importlib.import_module(source)
    return {
        name: getattr(module, name) for name in module.__all__ if name not in _OF_TORCHRL_MODULES
    }


def contents(name: str) -> dict[str, Any]:
    """The attributes of the aliased module `name`."""
    source = SOURCES[name]
    names = exported_by(source) if source else {}
    exported = list(names)
    if source in _NEIGHBOURS:
        # The peer's modules import from each other, and programs import from any of them.
        names = {**exported_by(_NEIGHBOURS[source]), **names}
    if name in ("tensordict", "torchrl"):
        names["__version__"] = reported_version(name)
    return {**names, "__all__": exported}


def pickled_names(name: str) -> dict[str, Any]:
    """What only pickles look for in the aliased module `name`."""
    if name == "torchrl.data.tensor_specs":
        specs = importlib.import_module("tensorgrove.specs")
        return {box: getattr(specs, box) for box in ("BoxList", "CategoricalBox", "ContinuousBox")}
    if name == "tensordict.nn.common":
        hook = importlib.import_module("tensorgrove.nn._peer_state")._OutKeysSelect
        return {hook.__name__: hook}
    paths = {path.rpartition(".")[::2]: value for path, value in NAMES.items()}
    return {own: value for (module, own), value in paths.items() if module == name}


def private_names(name: str) -> dict[str, Any]:
    """What the aliased module `name` has beside its `contents`."""
    sources = [source for above, source in _PRIVATE.items() if f"{name}.".startswith(f"{above}.")]
    return {key: value for source in sources for key, value in exported_by(source).items()}
