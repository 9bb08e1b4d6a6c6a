"""What each of the peers' module paths holds under the alias."""

import importlib
from typing import Any

VERSIONS = {"tensordict": "0.15.0", "torchrl": "0.14.0"}
"""The releases whose API we match."""

SOURCES = {
    "tensordict": "tensorgrove",
    "tensordict._td": "tensorgrove",
    "tensordict.base": "tensorgrove",
    "tensordict.tensorclass": "tensorgrove",
    "tensordict.tensordict": "tensorgrove",
    "tensordict.utils": "tensorgrove",
    "tensordict.nn": "tensorgrove.nn",
    "tensordict.nn.common": "tensorgrove.nn",
    "torchrl": None,
    "torchrl.data": "tensorgrove.specs",
    "torchrl.data.tensor_specs": "tensorgrove.specs",
    "torchrl.envs": "tensorgrove.envs",
    "torchrl.envs.common": "tensorgrove.envs",
    "torchrl.envs.gym_like": "tensorgrove.envs",
    "torchrl.envs.libs": "tensorgrove.envs",
    "torchrl.envs.libs.gym": "tensorgrove.envs",
    "torchrl.envs.utils": "tensorgrove.envs",
}
"""For each aliased module, the module of ours whose public names it has."""

_OLDER_SPELLINGS = {
    "_is_leaf_nontensor": "is_leaf_nontensor",
    "BinaryDiscreteTensorSpec": "Binary",
    "BoundedTensorSpec": "Bounded",
    "CompositeSpec": "Composite",
    "DiscreteTensorSpec": "Categorical",
    "MultiDiscreteTensorSpec": "MultiCategorical",
    "MultiOneHotDiscreteTensorSpec": "MultiOneHot",
    "NonTensorSpec": "NonTensor",
    "OneHotDiscreteTensorSpec": "OneHot",
    "UnboundedContinuousTensorSpec": "Unbounded",
    "UnboundedDiscreteTensorSpec": "UnboundedDiscrete",
}


def contents(name: str) -> dict[str, Any]:
    """The attributes of the aliased module `name`."""
    names: dict[str, Any] = {}
    if source := SOURCES[name]:
        module = importlib.import_module(source)
        names = {public: getattr(module, public) for public in module.__all__}
    exported = list(names)
    names.update({old: names[new] for old, new in _OLDER_SPELLINGS.items() if new in names})
    if name in VERSIONS:
        names["__version__"] = VERSIONS[name]
    return {**names, "__all__": exported}
