"""Notes for an error in a user's network: which module it was, what it got, and the likely fix.

This runs only once a call has failed. The error keeps its class and its message.
"""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tensorgrove import NestedKey, is_tensor_collection, unravel_key_to_tuple
from tensorgrove._base._calls import add_note

# For each kind of layer, its argument for the width of an input, and the dimension that has it.
_WIDTHS: dict[Any, tuple[str, int]] = {
    nn.Linear: ("in_features", -1),
    (nn.RNNBase, nn.RNNCellBase): ("input_size", -1),
    (nn.Conv1d, nn.ConvTranspose1d): ("in_channels", -2),
    (nn.Conv2d, nn.ConvTranspose2d): ("in_channels", -3),
    (nn.Conv3d, nn.ConvTranspose3d): ("in_channels", -4),
    (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d): ("num_features", 1),
    nn.GroupNorm: ("num_channels", 1),
}
_NORMS = (nn.LayerNorm, nn.RMSNorm)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _describe(value: Any) -> str:
    if not isinstance(value, Tensor) or value.is_nested:
        return "nothing" if value is None else f"a {type(value).__name__}"
    return f"{_name(value.dtype)} {list(value.shape)}"


def _failed_layer(error: BaseException) -> tuple[Any, Any] | None:
    """The layer of a known kind that raised the error, and the tensor or container that it got."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        layer, given = frame.f_locals.get("self"), frame.f_locals.get("input")
        if isinstance(layer, (*_WIDTHS, _NORMS)):
            if isinstance(given, Tensor):
                return None if given.is_nested else (layer, given)
            if is_tensor_collection(given):
                return layer, given
    return None


def _wrong_width(layer: nn.Module, given: Tensor) -> str | None:
    shape = list(given.shape)
    if isinstance(layer, _NORMS):
        wanted = list(layer.normalized_shape)
        if (last := shape[-len(wanted) :]) == wanted:
            return None
        return f"needs a shape that ends with {wanted}, but got {shape}. Make it with {last}."
    argument, dim = next(width for kind, width in _WIDTHS.items() if isinstance(layer, kind))
    width = getattr(layer, argument)
    if not -len(shape) <= dim < len(shape) or shape[dim] == width:
        return None
    problem = f"has {argument}={width}, but got {shape[dim]}, in the shape {shape}."
    if argument == "in_channels" and shape[-1] == width:
        return f"{problem} Move the channels from last to first, as ToTensorImage() does."
    return f"{problem} Make it with {argument}={shape[dim]}, or check what is passed to it."


def _wrong_dtype(layer: nn.Module, given: Tensor) -> str | None:
    weight = next(layer.parameters(), None)
    if weight is None or weight.dtype == given.dtype:
        return None
    is_autocast = given.device.type != "meta" and torch.is_autocast_enabled(given.device.type)
    if is_autocast and given.is_floating_point() and given.dtype != torch.float64:
        return None
    if (given.dtype, weight.dtype) == (torch.float64, torch.float32):
        transform = "DoubleToFloat()"
    elif given.dtype == torch.uint8 and given.ndim >= 3:
        transform = "ToTensorImage()"
    else:
        transform = f"DTypeCastTransform({given.dtype}, {weight.dtype}, in_keys=[...])"
    return (
        f"has {_name(weight.dtype)} weights, but got {_name(given.dtype)}. Convert the input with "
        f".to({weight.dtype}), or an environment's with TransformedEnv(env, {transform})."
    )


def _problems(layer: nn.Module, given: Any) -> list[str]:
    if isinstance(given, Tensor):
        return list(filter(None, (_wrong_width(layer, given), _wrong_dtype(layer, given))))
    return [
        "takes a tensor, but got a tensordict. Use TensorDictModule(network, in_keys, out_keys), "
        "with in_keys that name tensors."
    ]


def explain_layer(error: BaseException) -> None:
    """If a layer got an input of the wrong type, width or dtype, says so, and how to mend it."""
    # Each module and policy around the layer asks for this.
    if "_is_explained" not in vars(error) and (found := _failed_layer(error)):
        vars(error)["_is_explained"] = True
        for problem in _problems(*found):
            add_note(error, f"The layer {type(found[0]).__name__} {problem}")


def explain_distribution(error: BaseException, module: Any) -> None:
    """If a distribution has refused one of a probabilistic module's keys, says how to mend that."""
    make = module.distribution_class
    name = getattr(make, "__name__", type(make).__name__)
    for keyword, key in zip(module.dist_keys, module.in_keys, strict=False):
        if isinstance(error, TypeError) and repr(unravel_key_to_tuple(keyword)[-1]) in str(error):
            add_note(
                error,
                f"The in_keys name the arguments of distribution_class, which is {name}. Choose "
                f"another class, or give in_keys as {{argument: {key!r}}}.",
            )


def explain_module(
    error: BaseException,
    function: Callable[..., Any],
    in_keys: Sequence[NestedKey],
    out_keys: Sequence[NestedKey],
    inputs: Sequence[Any],
) -> None:
    """`explain_layer`, and then the keys of the module that called `function`, with its inputs."""
    explain_layer(error)
    name = getattr(function, "__name__", type(function).__name__)
    given = [f"{key!r}: {_describe(value)}" for key, value in zip(in_keys, inputs, strict=False)]
    add_note(
        error,
        f"in TensorDictModule({name}, in_keys={list(in_keys)}, out_keys={list(out_keys)})"
        + (f", which got {', '.join(given)}" if given else ""),
    )
