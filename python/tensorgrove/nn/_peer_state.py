"""Reads the state that tensordict 0.14 to 0.16 pickle for a module."""

import pickle
from typing import Any

from tensorgrove.nn._keys import plain_key

_RENAMED = {"_kwargs": "_keywords", "_composite_lp_aggreate_at_init": "_aggregates"}
_DROPPED = """
    _complete_out_keys _custom_log_prob_keys _det_part _dist _generator_key _log_prob_key
    _ordered_dict _out_keys_apparent _select_before_return _warn_default_out_key
""".split()  # noqa: SIM905


class _OutKeysSelect:
    """Takes the place of the hook by which tensordict's modules drop results."""


def is_peer_state(state: dict[str, Any]) -> bool:
    return "_out_keys_apparent" in state or "_composite_lp_aggreate_at_init" in state


def _log_prob_keys(state: dict[str, Any]) -> list[Any]:
    if state["_log_prob_keys"] or state["_log_prob_key"]:
        return list(state["_log_prob_keys"] or [state["_log_prob_key"]])
    if state["_composite_lp_aggreate_at_init"]:
        return ["sample_log_prob"]
    return [plain_key(key, "_log_prob") for key in state["_out_keys"]]


def restore(module: Any, state: dict[str, Any]) -> None:
    own = vars(module)
    own.update({_RENAMED.get(name, name): it for name, it in state.items() if name not in _DROPPED})
    if isinstance(own.get("module"), bytes):
        own["module"] = pickle.loads(own["module"])
    if "_aggregates" in own:
        own["_log_prob_keys"] = _log_prob_keys(state)
        own["_generator"] = state.get("_generator_key") or state.get("_generator")
    for handle, hook in list(module._forward_hooks.items()):
        if isinstance(hook, _OutKeysSelect):
            del module._forward_hooks[handle]
            module._forward_hooks_with_kwargs.pop(handle, None)
    own["_out_keys"] = state.get("_complete_out_keys", state.get("_out_keys"))
    selected = state.get("_out_keys_apparent", own["_out_keys"])
    if selected != own["_out_keys"] or state.get("_select_before_return"):
        module.select_out_keys(*selected)
