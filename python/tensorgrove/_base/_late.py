"""The one way for a layer to name something of a later one, as a base class names its subclasses.

`_late.TensorDict` imports the class on first use, so it belongs in functions, and not at the top
of a module. Dynamo can trace it. `_late.pyi` gives type checkers the same names.
"""

import importlib

_HOMES = {
    name: f"tensorgrove.{module}"
    for module, names in {
        "_containers._collection": ["LazyStackedTensorDict", "TensorDict"],
        "_containers._non_tensor": ["LinkedList", "MetaData", "NonTensorData", "NonTensorStack"],
        "_containers._params_module": ["TensorDictParams"],
        "_stores._copies": ["LEAF_CLASSES"],
        "_stores._persistent": ["PersistentTensorDict"],
        "_tensorclass._from_dataclass": ["from_dataclass"],
        "_tensorclass._tensorclass": ["is_tensorclass"],
        "envs._batch._views": ["view_of"],
        "envs.batched_envs": ["BatchedEnvBase", "ParallelEnv"],
        "envs.libs._gym_export": ["register_gym"],
        "envs.transforms": ["AutoResetEnv", "AutoResetTransform", "TransformedEnv"],
        "store": ["TensorDictStore"],
    }.items()
    for name in names
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value
