"""Many sets of parameters for one module, run together."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import nn

from tensorgrove import TensorDictBase, from_module, from_modules, is_tensor_collection
from tensorgrove._base._torch_private import pytree
from tensorgrove.nn._base import TensorDictModuleBase, reset_method, reset_module


def _never_reset(module: nn.Module, prefix: str = "") -> Iterator[str]:
    """The trained parameters that nothing would draw anew, but for those of one constant value."""
    if reset_method(module) is not None:
        return
    for name, parameter in module.named_parameters(recurse=False):
        values = parameter.detach().flatten()
        if parameter.requires_grad and not values.is_meta and (values != values[:1]).any():
            yield prefix + name
    for name, child in module.named_children():
        if not isinstance(module, EnsembleModule) or child is not module.params_td:
            yield from _never_reset(child, f"{prefix}{name}.")


class EnsembleModule(TensorDictModuleBase):
    """Runs `num_copies` of `module`, each with parameters of its own, in one vectorised call.

    The parameters are in `params_td`, drawn anew for each copy by the `reset_parameters` methods
    in `module`; it is an error if those do not make the copies differ. The result has the copies
    along a new first dimension. Each copy draws its own random numbers.

    Args:
        expand_input: all copies get the same input. If false, its first dimension runs over them.
    """

    def __init__(
        self, module: TensorDictModuleBase, num_copies: int, expand_input: bool = True
    ) -> None:
        super().__init__()
        if num_copies < 1:
            raise ValueError(f"an ensemble needs at least one copy, got num_copies={num_copies}")
        self.in_keys = module.in_keys
        self.out_keys = module.out_keys
        self.module = module
        self.expand_input = expand_input
        self.params_td = from_modules(*[module] * num_copies, as_module=True, lock=False)
        self.reset_parameters_recursive(self.params_td)
        if num_copies > 1:
            self._check_copies_differ()

    def _check_copies_differ(self) -> None:
        trained = {
            name: stacked.detach()
            for name, stacked in self.params_td.named_parameters()
            if stacked.requires_grad and not stacked.is_meta
        }
        are_equal = all(stacked[0].equal(stacked[1]) for stacked in trained.values())
        if shared := list(trained if are_equal else _never_reset(self.module)):
            raise ValueError(
                f"the copies of the ensemble would all start with the same {shared}. Give the "
                "module that holds them a reset_parameters method that draws them"
            )

    def _call_copy(self, tensordict: TensorDictBase, params: TensorDictBase) -> Any:
        with params.to_module(self.module):
            return self.module(tensordict)

    def forward(self, tensordict: TensorDictBase) -> Any:
        in_dims = (None if self.expand_input else 0, 0)
        mapped = torch.vmap(self._call_copy, in_dims, randomness="different")
        return mapped(tensordict, self.params_td)

    def reset_parameters_recursive(self, parameters: Any = None) -> Any:
        """Initialises each set in `parameters`, in place, as the module would its own."""
        if parameters is None:
            raise ValueError("pass the parameters to reset, such as the ensemble's params_td")
        if others := self._modules.keys() - {"module", "params_td"}:
            warnings.warn(
                f"the parameters of the copies hold none of {sorted(others)}", stacklevel=2
            )
        self._reset_each(parameters.data)
        return parameters

    def _reset_each(self, parameters: TensorDictBase) -> bool:
        if parameters.ndim:
            were_reset = [self._reset_each(row) for row in parameters.unbind(0)]
            return any(were_reset)
        with parameters.copy().to_module(self.module):
            found = reset_module(self.module)
            # A method may also assign new tensors, which would leave with the block.
            drawn = from_module(self.module).data
        parameters.update_(drawn)
        return found

    def _reset_children(self) -> bool:
        own = ("module", "params_td")
        others = [reset_module(child) for name, child in self.named_children() if name not in own]
        return self._reset_each(self.params_td.data) or any(others)


def _mapped_dim(name: str, value: Any, dim: int, batch: torch.Size) -> int:
    start = dim + value.ndim if dim < 0 else dim
    if not batch or start < 0 or value.shape[start : start + len(batch)] != batch:
        raise ValueError(
            f'functional_vmap: "{name}" has shape {list(value.shape)}, which at dimension {dim} '
            f"does not have the parameters' batch size {list(batch)}"
        )
    return start


def functional_vmap(
    module: nn.Module,
    *,
    params: TensorDictBase,
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
    in_dims: dict[str, int] | None = None,
    randomness: Literal["error", "different", "same"] = "error",
    chunk_size: int | None = None,
    method: str | None = None,
    loop: bool = False,
) -> Any:
    """Calls `module` with each set in `params`. The results start with the batch size of that.

    Args:
        args, kwargs: the inputs, which all sets share.
        in_dims: for each of `kwargs` that differs by set, where the batch dimensions start.
        randomness, chunk_size: as in `torch.vmap`.
        method: the name of a method to call in place of the module.
        loop: call the sets in turn, for operators that vmap cannot batch.
    """
    kwargs, in_dims, batch = dict(kwargs or {}), in_dims or {}, params.batch_size
    if loop and randomness == "same":
        raise ValueError('functional_vmap: a loop cannot have randomness="same"')
    if missing := in_dims.keys() - kwargs.keys():
        raise KeyError(f"functional_vmap: in_dims has {sorted(missing)}, but kwargs does not")
    for name, dim in in_dims.items():
        start = _mapped_dim(name, kwargs[name], dim, batch)
        flat = kwargs[name].flatten(start, start + len(batch) - 1) if batch[1:] else kwargs[name]
        kwargs[name] = flat.movedim(start, 0)
    function = module if method is None else getattr(module, method)

    def call(row: TensorDictBase, args: Any, kwargs: Any) -> Any:
        with row.to_module(module, preserve_module_state=False):
            return function(*args, **kwargs)

    def each(action: Any, *trees: Any) -> Any:
        return pytree.tree_map(action, *trees, is_leaf=is_tensor_collection)

    if not batch:
        return call(params, args, kwargs)
    rows = params.reshape(-1)
    if loop:
        results = []
        for at, row in enumerate(rows.unbind(0)):
            own = {name: value[at] if name in in_dims else value for name, value in kwargs.items()}
            # Modules write to the tensordicts that they get.
            inputs = each(lambda x: x.copy() if is_tensor_collection(x) else x, (args, own))
            results.append(call(row, *inputs))
        result = each(lambda *parts: torch.stack(parts), *results)
    else:
        dims = (0, None, {name: 0 if name in in_dims else None for name in kwargs})
        mapped = torch.vmap(call, dims, randomness=randomness, chunk_size=chunk_size)
        result = mapped(rows, args, kwargs)
    return each(lambda part: part.unflatten(0, batch), result)
