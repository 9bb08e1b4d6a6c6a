"""Reads the state that TorchRL 0.14 and 0.15 pickle for a spec."""

from typing import Any

from tensorgrove import _C

# All that TorchRL keeps in a spec and that we have no attribute for. The rest is a subclass's.
_ITS_OWN = """
    _choices _device _encode _encode_memo_dict _is_locked _is_memmap _is_shared _lock_recurse _shape
    _specs _td_dim_names batched data_cls device dim domain dtype encode example_data feature_dims
    mask nvec remove_singleton shape space use_register
""".split()  # noqa: SIM905
_RENAMED = {"_choices": "choices", "_device": "device", "_shape": "shape", "_td_dim_names": "names"}


def is_peer_state(state: dict[str, Any]) -> bool:
    return "space" in state or "_specs" in state


def converted(cls: Any, state: dict[str, Any]) -> dict[str, Any]:
    """Our state, but for its version, of the spec of class `cls` that has TorchRL's `state`."""
    if issubclass(cls, _C.CompositeBase) and "dim" in state:
        stacked: Any = _C.stack_specs(state["_specs"], state["dim"])
        return {**stacked.__getstate__(), "member_dim": state["dim"]}
    if state.get("use_register"):
        raise NotImplementedError("this spec was pickled with use_register, which is not supported")
    given = {_RENAMED.get(name, name): value for name, value in state.items()}
    arguments = {
        name: given[name] if name in given else getattr(given.get("space"), name, None)
        for name in cls._ARGUMENTS
    }
    if given.get("batched"):
        arguments["feature_dims"] = 0
    elif "feature_dims" in given and given["feature_dims"] != len(given["shape"]):
        arguments["feature_dims"] = given["feature_dims"]
    unset = {"_provisional_n": None, "step_mdp_static": False}
    return {
        "arguments": arguments,
        "attributes": {
            name: value
            for name, value in state.items()
            if name not in _ITS_OWN and (name not in unset or value is not unset[name])
        },
        "entries": state.get("_specs"),
        "locked": state.get("_is_locked", False),
    }
