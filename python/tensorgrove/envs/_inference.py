"""Specs that are worked out from data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tensorgrove import _C, NestedKey, TensorDictBase, is_tensor_collection, is_tensorclass
from tensorgrove._containers._non_tensor import NonTensorLeaf
from tensorgrove.specs import Composite, NonTensor, TensorSpec, Unbounded

Keys = NestedKey | list[NestedKey]


def make_composite_from_td(
    data: TensorDictBase, *, unsqueeze_null_shapes: bool = True, dynamic_shape: bool = False
) -> Composite:
    """Unbounded specs with the keys, shapes, dtypes and devices of `data`.

    Args:
        unsqueeze_null_shapes: give a tensor with no dimensions the shape `[1]`.
        dynamic_shape: give the last dimension the size -1, unless it belongs to the batch.
    """

    def spec_of(value: Any, batch_dims: int) -> TensorSpec:
        shape = tuple(value.shape)
        if isinstance(value, NonTensorLeaf):
            examples = value.reshape(-1).tolist()
            return NonTensor(shape, value.device, example_data=examples[0] if examples else None)
        if is_tensor_collection(value):
            return composite_of(value)
        if dynamic_shape and len(shape) > batch_dims:
            shape = (*shape[:-1], -1)
        elif unsqueeze_null_shapes and not shape:
            shape = (1,)
        return Unbounded(shape, device=value.device, dtype=value.dtype)

    def composite_of(node: TensorDictBase) -> Composite:
        specs = {key: spec_of(value, node.ndim) for key, value in node.items()}
        return Composite(
            specs, shape=node.shape, data_cls=type(node) if is_tensorclass(node) else None
        )

    return composite_of(data)


def _specs_of_both(first: TensorDictBase, second: TensorDictBase, lead: int) -> Composite:
    """Specs for `first`, without `lead` leading dimensions. Sizes that `second` changes are -1."""
    rows = [td[(0,) * lead] for td in (first, second)]
    specs, later = (make_composite_from_td(row, unsqueeze_null_shapes=False) for row in rows)
    for key, spec in specs.items(True, True):
        other = later.get(key, spec)
        if isinstance(spec, Unbounded) and other.ndim == spec.ndim:
            shape = [a if a == b else -1 for a, b in zip(spec.shape, other.shape, strict=True)]
            specs[key] = Unbounded(shape, device=spec.device, dtype=spec.dtype)
    return specs


def _take(specs: Composite, keys: Keys) -> Composite:
    """Moves `keys` out of `specs`, with the shapes of the levels that they lie in."""
    taken = specs.clone()
    specs.separates(*(keys if isinstance(keys, list) else [keys]))
    for key, _ in specs.items(True, True):
        del taken[key]
    for each in (specs, taken):
        # Children come first, so a level is looked at after those in it.
        for key in each.keys(True):
            if isinstance(each[key], Composite) and each[key].is_empty():
                del each[key]
    return taken


def infer_specs(
    env: _C.Env,
    policy: Callable[[TensorDictBase], TensorDictBase],
    start: TensorDictBase | None,
    action_keys: Keys,
    output_keys: Mapping[str, Keys],
) -> None:
    """The body of `EnvBase.auto_specs_`."""
    first = env.reset() if start is None else start.copy()
    first = env.step(first.update(policy(first)))
    second = env.step_mdp(first)
    second = env.step(second.update(policy(second)))
    lead = first.ndim - len(env.batch_size)
    outputs = _specs_of_both(first.pop("next"), second.pop("next"), lead)
    roles = {role: _take(outputs, keys) for role, keys in output_keys.items()}
    if unclaimed := list(outputs.keys(True, True)):
        raise RuntimeError(
            f"auto_specs_: the outputs {unclaimed} have no role. Name them in observation_key, "
            "reward_key or done_key."
        )
    state = _specs_of_both(first, second, lead)
    roles.update(action=_take(state, action_keys), state=state)
    for role, specs in roles.items():
        if role == "state" or not specs.is_empty():
            setattr(env, f"full_{role}_spec", specs)
