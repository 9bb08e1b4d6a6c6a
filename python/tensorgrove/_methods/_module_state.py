"""Reads the tensors of any module, and swaps them for others.

These walks take any module, and Dynamo traces them. Ordinary modules take the fast path in
parameters.cpp instead.
"""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from tensorgrove import _C
from tensorgrove._base import _late
from tensorgrove._base._torch_private import pytree, registration_hooks
from tensorgrove._values import _raw
from tensorgrove._values._mapped_tensor import MemoryMappedTensor

Path = tuple[str, ...]
Write = tuple[Any, str, Any, Any, Any]
"""A registry, a name, the old value, the new one, and the container of the new one, if any.

An ellipsis stands for the absence of a value.
"""

_EXTRA_STATE = "_extra_state"
_ATTRIBUTES, _PARAMETERS, _BUFFERS = range(3)


def _node(entries: dict[str, Any]) -> Any:
    return _raw.make(_late.TensorDict, (), entries=entries)


def rebind(td: Any, key: str, tensor: torch.Tensor) -> None:
    """Replaces the tensor under `key`, even if `td` is locked."""
    if torch.compiler.is_dynamo_compiling():
        object.__setattr__(td, "_entries", {**td._entries, key: tensor})
    else:
        _C.Container._rebind(td, key, tensor)


def trainable(tensor: torch.Tensor, copies: dict[int, torch.Tensor]) -> torch.Tensor:
    """`tensor`, or a copy if it is mapped from a file. `copies` keeps tied weights tied."""
    if torch.compiler.is_compiling() or not _C.is_tied_to_file(tensor):
        return tensor
    if id(tensor) not in copies:
        is_parameter = isinstance(tensor, nn.Parameter)
        copy = tensor.detach().clone() if is_parameter else tensor.clone()
        copies[id(tensor)] = nn.Parameter(copy, tensor.requires_grad) if is_parameter else copy
    return copies[id(tensor)]


def read(module: Any, filter_empty: bool, depth: int = 0) -> Any:
    """The parameters and buffers of `module`, nested as its submodules are."""
    if isinstance(module, _C.Container):
        return module._param_td.copy()  # type: ignore[attr-defined]
    if depth >= _C.MAX_DEPTH:
        raise ValueError(
            f"from_module: the module nests deeper than {_C.MAX_DEPTH} levels, or contains itself"
        )
    tensors = [*module._parameters.items(), *module._buffers.items()]
    entries = {name: tensor for name, tensor in tensors if tensor is not None}
    for name, child in module._modules.items():
        if child is not None:
            nested = read(child, filter_empty, depth + 1)
            if nested._entries or not filter_empty:
                entries[name] = nested
    return _node(entries)


def _as_entry(state: Any) -> Any:
    if isinstance(state, (torch.Tensor, _C.Container)):
        return state
    if type(state) is dict and all(isinstance(key, str) for key in state):
        return _node({key: _as_entry(value) for key, value in state.items()})
    return _raw.shared_object(state)


def _nested(state: Mapping[str, Any]) -> Any:
    td = _node({})
    for name, value in state.items():
        td.set(tuple(name.split(".")), _as_entry(value))
    return td


def _flattened(td: Any, prefix: str = "") -> dict[str, Any]:
    state = {}
    for key, entry in _raw.entries(td).items():
        if _raw.is_nested(entry) and key != _EXTRA_STATE:
            state.update(_flattened(entry, f"{prefix}{key}."))
        else:
            state[prefix + key] = _as_state(entry)
    return state


def _as_state(entry: Any) -> Any:
    return entry.to_dict() if _raw.is_nested(entry) else _raw.unwrapped(entry)


def read_state_dict(module: nn.Module, filter_empty: bool) -> Any:
    """The same as `read`, from `module.state_dict()`."""
    td = _nested(module.state_dict())
    for name, _ in () if filter_empty else module.named_modules(remove_duplicate=False):
        if name and (key := tuple(name.split("."))) not in td:
            td.create_nested(key)
    return td


def _after_load_hooks(source: Any, module: nn.Module) -> Any:
    """`source` as the hooks that run before `module.load_state_dict` would leave it."""
    given = _flattened(source)
    state = dict(given)
    errors: list[str] = []
    with torch.no_grad():
        for hook in module._load_state_dict_pre_hooks.values():
            hook(state, "", {}, True, [], [], errors)
    if errors:
        raise RuntimeError(f"to_module: {' '.join(errors)}")
    for name, value in state.items():
        if isinstance(was := given.get(name), nn.Parameter) and value is not was:
            state[name] = nn.Parameter(value, was.requires_grad)
    return _nested(state)


def _store(registry: Any, name: str, value: Any) -> None:
    if value is not ...:
        registry[name] = value
    elif name in registry:
        del registry[name]


def _copy_into(tensor: torch.Tensor, non_blocking: bool, values: torch.Tensor) -> None:
    tensor.data.copy_(values.detach(), non_blocking=non_blocking and not tensor.is_cpu)


class Swap:
    """The changes that put a container into a module. They can be undone."""

    def __init__(self, writes: list[Write]) -> None:
        self.writes = writes
        self.loads: list[tuple[Callable[[Any], None], Any, Any]] = []
        """State that is copied: a function that loads it, the old state and the new."""

    def commit(self) -> None:
        for registry, name, _, new, _ in self.writes:
            _store(registry, name, new)
        try:
            for load, _, new in self.loads:
                load(new)
        except BaseException:
            self.undo()
            raise

    def undo(self) -> None:
        """Restores the module. A tensor that it has replaced meanwhile goes to the container."""
        for registry, name, old, new, source in self.writes:
            if source is not None and name in registry:
                current = registry[name]
                if current is not new and isinstance(current, torch.Tensor):
                    rebind(source, name, current)
            _store(registry, name, old)
        for load, old, _ in self.loads:
            load(old)

    def __reduce__(self) -> Any:
        # A copy of the container that carries this has nothing to do with the module.
        return OrderedDict, ()


class Planner:
    """Works out a `Swap`, and checks it. It changes nothing."""

    def __init__(
        self, *, preserve: bool, wrap: bool, inplace: bool, use_state_dict: bool, non_blocking: bool
    ) -> None:
        self.swap = Swap([])
        self._preserve = preserve
        self._wrap = wrap
        self._inplace = inplace
        self._use_state_dict = use_state_dict
        self._non_blocking = non_blocking
        self._seen: dict[nn.Module, Any] = {}
        self._copies: dict[int, torch.Tensor] = {}
        self._wrappers: dict[tuple[int, int], nn.Parameter] = {}

    def visit(self, source: Any, module: Any, path: Path = ()) -> Any:
        """What `module` holds now under the keys of `source`."""
        if module not in self._seen:
            is_container = isinstance(module, _C.Container)
            visit = self._visit_container if is_container else self._visit_module
            self._seen[module] = visit(source, module, path)
        return self._seen[module]

    def _visit_module(self, source: Any, module: Any, path: Path) -> Any:
        if len(path) > _C.MAX_DEPTH:
            raise ValueError(f"to_module: the tensordict nests deeper than {_C.MAX_DEPTH} levels")
        if self._use_state_dict and module._load_state_dict_pre_hooks:
            source = _after_load_hooks(source, module)
        held = {}
        for name, entry in _raw.entries(source).items():
            key = (*path, name)
            if name == _EXTRA_STATE:
                old = pytree.tree_map_only(torch.Tensor, torch.clone, module.get_extra_state())
                self.swap.loads.append((module.set_extra_state, old, _as_state(entry)))
                held[name] = _as_entry(old)
            elif isinstance(entry, torch.Tensor):
                old = self._place(module, key, entry, source)
                if old is not None:
                    held[name] = old
            elif _raw.holds_objects(entry):
                raise TypeError(f"to_module: entry {key} is non-tensor data, which no module holds")
            elif name in module._modules and module._modules[name] is not None:
                held[name] = self.visit(entry, module._modules[name], key)
            else:
                raise KeyError(f"to_module: {type(module).__name__} has no submodule for {key}")
        return _node(held)

    def _visit_container(self, source: Any, module: Any, path: Path) -> Any:
        old = module._param_td
        if self._inplace:
            held = old.select(*source.keys(True, True))
            for key, tensor in held.items(True, True):
                place = (*path, *((key,) if isinstance(key, str) else key))
                held.set(key, self._copy(tensor, source.get(key), place))
            return held
        new = source.copy()
        for key, entry in () if torch.compiler.is_compiling() else new.items(True, True):
            if (copy := trainable(entry, self._copies)) is not entry:
                new.set(key, copy)
        # Under vmap the batch size differs, and then entries that are not given cannot stay.
        if new._batch == old._batch:
            new = old.copy().update(new)
        self.swap.writes.append((module._content.__dict__, "td", old, new, None))
        return old.copy()

    def _copy(self, tensor: Any, values: torch.Tensor, key: Path) -> torch.Tensor:
        if tensor is None:
            raise RuntimeError(f"to_module: the module has None, and no tensor to fill, for {key}")
        sizes = zip(values.shape[::-1], tensor.shape[::-1], strict=False)
        if values.ndim > tensor.ndim or any(size != 1 and size != full for size, full in sizes):
            raise RuntimeError(
                f"to_module: entry {key} has shape {list(values.shape)}, but the module's tensor "
                f"has shape {list(tensor.shape)}"
            )
        if values.dtype != tensor.dtype:
            # A container refuses the values that the dtype cannot hold, in a graph too.
            cast = _late.TensorDict({key: torch.empty_like(values, dtype=tensor.dtype)})
            values = cast.set_(key, values.detach())[key]
        old: torch.Tensor = tensor.detach().clone()
        self.swap.loads.append(
            (functools.partial(_copy_into, tensor, self._non_blocking), old, values)
        )
        return old

    def _place(self, module: Any, key: Path, new: torch.Tensor, source: Any) -> Any:
        name = key[-1]
        registries = (module.__dict__, module._parameters, module._buffers)
        found = [at for at, registry in enumerate(registries) if name in registry]
        if not found:
            raise KeyError(f"to_module: {type(module).__name__} has no tensor for {key}")
        home = found[0]
        old = registries[home][name]
        if old is not None and not isinstance(old, torch.Tensor):
            raise TypeError(f"to_module: entry {key} would replace a {type(old).__name__}")
        if self._inplace:
            return self._copy(old, new, key)

        new = trainable(new, self._copies)
        if home == _PARAMETERS and self._wrap and isinstance(old, nn.Parameter):
            new = self._like_parameter(old, new)
        elif home == _BUFFERS and self._preserve and isinstance(new, nn.Parameter):
            new = nn.Buffer(new, persistent=name not in module._non_persistent_buffers_set)
        target = self._registry_for(module, home, new)
        if target == _PARAMETERS and isinstance(new, nn.Parameter):
            for hook in registration_hooks.values():
                replacement = hook(module, name, new)
                new = new if replacement is None else replacement
        if target != home:
            # None keeps a parameter's place in the order, by which optimizers match their state.
            vacant = None if home == _PARAMETERS else ...
            self.swap.writes.append((registries[home], name, old, vacant, None))
        replaced = registries[target][name] if target in found else ...
        self.swap.writes.append((registries[target], name, replaced, new, source))
        return old

    def _registry_for(self, module: Any, home: int, new: torch.Tensor) -> int:
        cls: Any = type(module)
        if cls.__setattr__ is not nn.Module.__setattr__:
            return home
        if isinstance(new, nn.Parameter):
            return _PARAMETERS
        return _ATTRIBUTES if home == _PARAMETERS and not self._preserve else home

    def _like_parameter(self, old: nn.Parameter, new: torch.Tensor) -> torch.Tensor:
        """`new` as a Parameter that trains if `old` does, unless gradients must reach `new`."""
        is_parameter = isinstance(new, nn.Parameter)
        if new.requires_grad == old.requires_grad if is_parameter else new.requires_grad:
            return new
        pair = (id(old), id(new))  # tied weights stay tied
        if pair not in self._wrappers:
            if isinstance(new, MemoryMappedTensor):
                new = new.as_subclass(torch.Tensor)
            self._wrappers[pair] = nn.Parameter(new, old.requires_grad)
        return self._wrappers[pair]
