"""Fast paths for TorchRL's functions. Each takes the original, and calls it in other cases."""

from collections.abc import Callable
from typing import Any

import torch

from tensorgrove import _C

Function = Callable[..., Any]


def _ends_of_rows(
    general: Function, data: Any, reset_keys: Any = None, done_keys: Any = None
) -> Any:
    """Collectors ask at each step which rows are done. This takes two operators, not nine."""
    if reset_keys is None and done_keys:
        flags, ndim = [data.get(key, None) for key in done_keys], data.ndim + 1
        if all(flag is not None and flag.ndim == ndim for flag in flags):
            return torch.cat(flags, -1).any(-1)
    return general(data, reset_keys, done_keys)


def _as_policy(general: Function, policy: Any, *args: Any, **kwargs: Any) -> Any:
    """A compiled method such as `env.rand_action` takes a tensordict, but has no signature."""
    is_method = isinstance(getattr(policy, "__self__", None), _C.Env)
    if is_method and policy.__name__ in ("rand_action", "rand_step"):
        return policy
    return general(policy, *args, **kwargs)


SHORTCUTS: dict[str, Function] = {
    "_aggregate_end_of_traj": _ends_of_rows,
    "_make_compatible_policy": _as_policy,
}
