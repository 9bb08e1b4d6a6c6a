"""The parameters and buffers of modules, as containers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from typing_extensions import Self

from tensorgrove import _C
from tensorgrove._base import _late
from tensorgrove._base._torch_private import (
    is_forward_ad_active,
    is_func_transformed,
    registration_hooks,
)
from tensorgrove._methods import _module_state
from tensorgrove._values import _joining


def from_module(
    module: nn.Module,
    as_module: bool = False,
    lock: bool = True,
    use_state_dict: bool = False,
    filter_empty: bool = True,
) -> Any:
    """The parameters and buffers of `module`, not copied, and nested as its submodules are.

    Args:
        as_module: return a `TensorDictParams`.
        lock: lock the result.
        use_state_dict: read `module.state_dict()`, so that its hooks run.
        filter_empty: leave out the submodules that hold no tensor.
    """
    td = None if use_state_dict or is_dynamo_compiling() else _C.read_module(module, filter_empty)
    if td is None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"from_module takes a torch.nn.Module, not {type(module).__name__}")
        if isinstance(module, _C.Container):
            return module.lock_() if lock else module
        read = _module_state.read_state_dict if use_state_dict else _module_state.read
        td = read(module, filter_empty)
    if as_module:
        td = _late.TensorDictParams(td, no_convert=True)
    return td.lock_() if lock else td


def _stacked(tensors: Sequence[torch.Tensor], stack: Any, expand_identical: bool) -> Any:
    first = tensors[0]
    if expand_identical and all(tensor is first for tensor in tensors):
        return first.expand(len(tensors), *first.shape)
    return nn.Parameter(stack, first.requires_grad) if isinstance(first, nn.Parameter) else stack


def _stack_members(members: Sequence[Any], expand_identical: bool) -> Any:
    keys = [set(member.keys(True, True)) for member in members]
    if exclusive := set.union(*keys) - set.intersection(*keys):
        error = ValueError if expand_identical else RuntimeError
        raise error(f"from_modules: only some of the modules have {sorted(exclusive, key=str)}")
    with torch.no_grad():
        result = _joining.dense_stack_tds(members, 0)
    made: dict[tuple[int, ...], torch.Tensor] = {}
    for key, stack in result.items(True, True):
        tensors = [member.get(key) for member in members]
        identities = tuple(map(id, tensors))  # tied weights stay tied
        if identities not in made:
            made[identities] = _stacked(tensors, stack, expand_identical)
        result.set(key, made[identities])
    return result


def from_modules(
    *modules: nn.Module,
    as_module: bool = False,
    lock: bool = True,
    use_state_dict: bool = False,
    lazy_stack: bool = False,
    expand_identical: bool = False,
) -> Any:
    """The parameters and buffers of like modules, stacked into new ones along a batch dimension.

    Args:
        as_module, lock, use_state_dict: as in `from_module`.
        lazy_stack: line up the modules' own tensors, so that gradients reach those.
        expand_identical: a tensor that all modules share is expanded, and not copied.
    """
    if not modules:
        raise RuntimeError("from_modules needs at least one module")
    members = [from_module(module, lock=False, use_state_dict=use_state_dict) for module in modules]
    for member in members:
        for key, tensor in member.items(True, True):
            if nn.parameter.is_lazy(tensor):
                raise RuntimeError(
                    f"from_modules: {key!r} has no shape yet. Call each lazy module once first"
                )
    td = _joining.lazy_stack(members) if lazy_stack else _stack_members(members, expand_identical)
    if as_module:
        td = _late.TensorDictParams(td, no_convert=True)
    return td.lock_() if lock else td


def _is_transformed() -> bool:
    """Whether a tensor may carry a derivative or a batch, which a new Parameter would drop."""
    return is_func_transformed() or is_forward_ad_active()


class Parameters(_C.Container):
    """Takes tensors out of modules, and puts them in."""

    __slots__ = ()

    # The way back from a `to_module` that Dynamo traced, which cannot reach the compiled `with`.
    # Unannotated at run time, where `typing.get_type_hints` should find a class's fields alone.
    if TYPE_CHECKING:
        _traced_swap: Any
    else:
        _traced_swap = None

    @classmethod
    def from_module(
        cls,
        module: nn.Module,
        as_module: bool = False,
        lock: bool = False,
        use_state_dict: bool = False,
        filter_empty: bool = True,
    ) -> Any:
        """The same as `tensorgrove.from_module`, but by default the result is not locked."""
        return from_module(module, as_module, lock, use_state_dict, filter_empty)

    from_modules = staticmethod(from_modules)

    def to_module(
        self,
        module: nn.Module,
        *,
        inplace: bool | None = None,
        return_swap: bool = True,
        swap_dest: Any = None,
        use_state_dict: bool = False,
        non_blocking: bool = False,
        preserve_module_state: bool = True,
        memo: None = None,
    ) -> Any:
        """Puts the entries into `module` as its parameters and buffers, all of them or none.

        Returns what the module held. As a context manager, that goes back when the block ends.

        Args:
            inplace: copy the values into the module's own tensors.
            return_swap: if false, return None.
            swap_dest: a tensordict to update with what the module held, and to return.
            use_state_dict: pass the entries through the hooks of `load_state_dict` first.
            non_blocking: for the copies of `inplace`.
            preserve_module_state: parameters stay parameters, and buffers stay buffers. If false,
                a plain tensor replaces a parameter as a plain attribute.
            memo: must be None.
        """
        preserve = preserve_module_state
        if memo is not None:
            raise RuntimeError("to_module takes no memo")
        if not isinstance(preserve, bool):
            raise TypeError(f"preserve_module_state must be True or False, not {preserve!r}")
        wrap = preserve and not _is_transformed()
        is_traced = is_dynamo_compiling()
        is_plain = not (inplace or use_state_dict or registration_hooks)
        if (
            is_plain
            and not is_traced
            and (done := _C.swap_into_module(self, module, preserve, wrap))
        ):
            held, swap = done[0], _module_state.Swap(done[1])
        else:
            if not isinstance(module, nn.Module):
                raise TypeError(f"to_module takes a torch.nn.Module, not {type(module).__name__}")
            if use_state_dict and inplace is not None:
                raise RuntimeError("to_module takes inplace or use_state_dict, not both")
            planner = _module_state.Planner(
                preserve=preserve,
                wrap=wrap,
                inplace=bool(inplace),
                use_state_dict=use_state_dict,
                non_blocking=non_blocking,
            )
            held, swap = planner.visit(self, module), planner.swap
            swap.commit()
        if not return_swap:
            return None
        if swap_dest is not None:
            try:
                held = swap_dest.update(held)
            except BaseException:
                swap.undo()
                raise
        if is_traced:
            object.__setattr__(held, "_traced_swap", swap)
        else:
            _C.undo_swap_on_exit(held, swap)
        return held

    def __enter__(self) -> Self:
        if not self._traced_swap:
            _C.Container.__enter__(self)
        return self

    def __exit__(self, exc_type: Any, exc_val: Any, exc_tb: Any) -> None:
        if swap := self._traced_swap:
            object.__setattr__(self, "_traced_swap", None)
            swap.undo()
        else:
            _C.Container.__exit__(self, exc_type, exc_val, exc_tb)
