"""What all modules of tensordicts share: their keys, and the selection of some."""

from __future__ import annotations

import copy
import pickle
import textwrap
import types
import warnings
from collections.abc import Iterable
from typing import Any

import torch
from typing_extensions import Self

from tensorgrove import NestedKey, TensorDictBase, unravel_key_list, unravel_key_to_tuple
from tensorgrove._C import Container
from tensorgrove.nn import _peer_state
from tensorgrove.nn._dispatch import unpacked
from tensorgrove.nn._keys import overlap, plain_key


class _UnknownKeyError(ValueError, RuntimeError):
    """Programs catch either."""


class _ByValue:
    """Pickles a lambda or a local function by value, which `pickle` cannot find by name."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.function, memo)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self.function),)


def _is_nameless(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and "<" in value.__qualname__


def _remove(td: Any, key: NestedKey) -> None:
    """Removes an entry, and the containers that held nothing else."""
    parts = unravel_key_to_tuple(key)
    if parts in td:
        del td[parts]
        if len(parts) > 1 and td.get(parts[:-1]).is_empty():
            _remove(td, parts[:-1])


def _keep_selected(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
    """Drops the results that were not selected. As a hook, it works with any `forward`."""
    if module._selected_keys is None:
        return result
    if isinstance(args[0] if args else kwargs.get("tensordict"), Container):
        kept = [*module.in_keys, *module.out_keys]
        for key in module._keys_before_selection or module.out_keys_source:
            if not any(overlap(key, other) for other in kept):
                _remove(result, key)
        return result
    written = [key for key in module._returned_keys() if key != "_"]
    values = (result,) if len(written) == 1 else result
    return unpacked([values[written.index(key)] for key in module.out_keys if key != "_"])


def _reset_all(modules: Iterable[torch.nn.Module]) -> bool:
    return sum(map(reset_module, modules)) > 0


def reset_method(module: torch.nn.Module) -> Any:
    """What initialises `module`, or None. torch's attention has it under a private name."""
    methods = [getattr(module, name, None) for name in ("reset_parameters", "_reset_parameters")]
    return next(filter(callable, methods), None)


def reset_module(module: torch.nn.Module) -> bool:
    """Calls each `reset_parameters` in `module`, and says whether there was one.

    Children come before their parent, which may initialise them in its own way.
    """
    if isinstance(module, TensorDictModuleBase):
        found = module._reset_children()
    else:
        found = _reset_all(module.children())
    if (reset := reset_method(module)) is not None:
        reset()
    return found or reset is not None


class TensorDictModuleBase(torch.nn.Module):
    """A module whose `forward` reads the `in_keys` of a tensordict and writes its `out_keys`.

    A subclass gives both lists as class attributes, or sets them in `__init__`.
    """

    _in_keys: list[NestedKey]
    _out_keys: list[NestedKey]
    _selected_keys: list[NestedKey] | None = None
    # Only for a subclass whose `out_keys` is a property of its own, which a selection overwrites.
    _keys_before_selection: list[NestedKey] | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in ("in_keys", "out_keys"):
            if isinstance(vars(cls).get(name), (list, tuple)):
                setattr(cls, f"_{name}", unravel_key_list(vars(cls)[name]))
                setattr(cls, name, getattr(TensorDictModuleBase, name))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Lists that the class gives are copied, so that a change to one instance's stays its own.
        for name in ("_in_keys", "_out_keys"):
            if isinstance(keys := getattr(type(self), name, None), list):
                vars(self).setdefault(name, list(keys))

    @staticmethod
    def is_tdmodule_compatible(module: Any) -> bool:
        """Whether `module` says which keys it reads and writes."""
        return hasattr(module, "in_keys") and hasattr(module, "out_keys")

    @property
    def in_keys(self) -> list[NestedKey]:
        """The keys that are read."""
        return self._in_keys

    @in_keys.setter
    def in_keys(self, keys: Iterable[NestedKey]) -> None:
        self._in_keys = unravel_key_list(keys)

    @property
    def out_keys(self) -> list[NestedKey]:
        """The keys that are written, or those of them that were selected."""
        return self.out_keys_source if self._selected_keys is None else self._selected_keys

    @out_keys.setter
    def out_keys(self, keys: Iterable[NestedKey]) -> None:
        self._out_keys = unravel_key_list(keys)
        self._selected_keys = None

    @property
    def out_keys_source(self) -> list[NestedKey]:
        """The `out_keys` before any selection."""
        # Some of TorchRL's losses list them in the class, and blank them in the instance.
        return type(self)._out_keys if self._out_keys is None else self._out_keys

    def select_out_keys(self, *out_keys: NestedKey) -> Self:
        """From now on, keeps only these of its results. Returns the module itself."""
        self._select(out_keys)
        if _keep_selected not in self._forward_hooks.values():
            self.register_forward_hook(_keep_selected, with_kwargs=True)
        return self

    def reset_out_keys(self) -> Self:
        """Undoes `select_out_keys`. Returns the module itself."""
        self._selected_keys = None
        if self._keys_before_selection is not None:
            self.out_keys, self._keys_before_selection = self._keys_before_selection, None
        for handle, hook in list(self._forward_hooks.items()):
            if hook is _keep_selected:
                del self._forward_hooks[handle], self._forward_hooks_with_kwargs[handle]
        return self

    def _select(self, keys: Iterable[NestedKey]) -> None:
        name, selected = type(self).__name__, []
        for key in keys:
            if not unravel_key_to_tuple(key) or plain_key(key) not in self.out_keys:
                raise _UnknownKeyError(
                    f"select_out_keys: {key!r} is none of the out_keys {self.out_keys} of {name}"
                )
            selected.append(plain_key(key))
        self._selected_keys = selected
        if self.out_keys != selected and getattr(type(self).out_keys, "fset", None):
            self._keys_before_selection = self._keys_before_selection or list(self.out_keys)
            self.out_keys = selected
        if self.out_keys != selected:
            self._selected_keys = None
            raise RuntimeError(f"select_out_keys: {name} defines its out_keys in its own way")

    def _returned_keys(self) -> list[NestedKey]:
        """The keys of what `forward` returns when it is called with tensors."""
        return self.out_keys

    def reset_parameters_recursive(
        self, parameters: TensorDictBase | None = None
    ) -> TensorDictBase | None:
        """Calls `reset_parameters` of every module within.

        With `parameters`, as `from_module` gives them, those are reset in place of the module's
        own, and returned.
        """
        if parameters is None:
            if not self._reset_children():
                warnings.warn(
                    f"reset_parameters_recursive: no module in this {type(self).__name__} "
                    "has a reset_parameters method",
                    stacklevel=2,
                )
            return None
        if parameters.ndim:
            raise RuntimeError(
                "reset_parameters_recursive: the parameters must have no batch dimensions, "
                f"got the batch size {list(parameters.batch_size)}"
            )
        fresh: Any = parameters.apply(
            lambda leaf: leaf.detach().requires_grad_(leaf.is_floating_point() or leaf.is_complex())
        )
        with fresh.to_module(self, preserve_module_state=False), torch.no_grad():
            self._reset_children()
        return fresh  # type: ignore[no-any-return]

    def _reset_children(self) -> bool:
        return _reset_all(self.children())

    def __getstate__(self) -> dict[str, Any]:
        state = {name: _ByValue(it) if _is_nameless(it) else it for name, it in vars(self).items()}
        state.pop("_compiled_call_impl", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if _peer_state.is_peer_state(state):
            _peer_state.restore(self, state)
            return
        vars(self).update(
            {name: it.function if isinstance(it, _ByValue) else it for name, it in state.items()}
        )

    @property
    def __name__(self) -> str:
        return str(type(self).__name__)

    def _shown(self) -> dict[str, Any]:
        """The fields of the `repr`."""
        keys = {name: getattr(self, name, None) for name in ("in_keys", "out_keys")}
        function = {"module": vars(self)["module"]} if "module" in vars(self) else {}
        return {**function, **self._modules, **keys}

    def __repr__(self) -> str:
        fields = [f"{name}={value}" for name, value in self._shown().items()]
        body = ",\n".join(filter(None, [*fields, self.extra_repr()]))
        return f"{type(self).__name__}(\n{textwrap.indent(body, '    ')})"
