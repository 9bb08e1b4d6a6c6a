"""Sizes that depend on data, which Dynamo demands among the outputs of the node that made them."""

from typing import Any

from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from tensorgrove._base._torch_private import private

_tracing_context = private("torch._guards:TracingContext.try_get", "compiling a tensordict")


def _new_sizes() -> Any:
    sizes = getattr(getattr(_tracing_context(), "fake_mode", None), "shape_env", None)
    return getattr(sizes, "pending_fresh_unbacked_symbols", [])


def has_sizes_absent_from(outputs: list[Any]) -> bool:
    return bool(
        outputs and _new_sizes() and set(_new_sizes()) - set(free_unbacked_symbols(outputs))
    )


def forget_new_sizes() -> None:
    _new_sizes().clear()
