"""A tensordict that is also a module, so that its owner trains, casts and saves its tensors."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import torch
from torch import nn
from typing_extensions import Self

from tensorgrove import _C
from tensorgrove._base._publish import publish
from tensorgrove._base._torch_private import is_func_transformed
from tensorgrove._compile.registry import COMPILED
from tensorgrove._containers._collection import Stored, TensorDict
from tensorgrove._containers._peer_pickles import allow_in_torch_load
from tensorgrove._methods._module_state import rebind, trainable
from tensorgrove._values import _raw
from tensorgrove._values._mapped_tensor import MemoryMappedTensor

Slot = tuple[Any, str, torch.Tensor]
"""A tensor, with the container that holds it and its key there."""

_TRAINABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _slots(td: Any, prefix: str = "", keys: list[str] | None = None) -> list[tuple[str, Slot]]:
    """Each tensor of `td`, or of its entries at `keys`, under its dotted name."""
    if td._stack_state is not None:
        place = f' (entry "{prefix[:-1]}")' if prefix else ""
        raise RuntimeError(f"a lazy stack{place} cannot be within a TensorDictParams: stack it")
    entries = td._entries if keys is None else {k: _C.Container.get(td, k, None) for k in keys}
    slots = []
    for key, entry in entries.items():
        if isinstance(entry, torch.Tensor):
            slots.append((prefix + key, (td, key, entry)))
        elif _raw.is_nested(entry):
            slots += _slots(entry, f"{prefix}{key}.")
    return slots


def _place_of(td: Any, key: Any) -> tuple[Any, str, str]:
    """The last container that exists on the way to `key`, its prefix, and the next name."""
    *above, last = (key,) if isinstance(key := _C.unravel_key(key), str) else key
    prefix = ""
    for name in above:
        child = _C.Container.get(td, name, None)
        if not _raw.is_nested(child) or child._stack_state is not None:
            return td, prefix, name
        td, prefix = child, f"{prefix}{name}."
    return td, prefix, last


def _is_key(key: Any) -> bool:
    return isinstance(key, str) or (type(key) is tuple and bool(key) and all(map(_is_key, key)))


def _convert(slots: Iterable[Slot], function: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Replaces each tensor by `function` of it. Tied tensors stay tied."""
    slots = list(slots)
    distinct = {id(tensor): tensor for _, _, tensor in slots}
    results = {identity: function(tensor) for identity, tensor in distinct.items()}
    for td, key, tensor in slots:
        if results[id(tensor)] is not tensor:
            rebind(td, key, results[id(tensor)])


def _as_buffer(tensor: torch.Tensor) -> torch.Tensor:
    tensor = trainable(tensor, {})
    # A new Buffer is detached, which would cut a gradient off.
    is_final = isinstance(tensor, (nn.Parameter, nn.Buffer)) or tensor.requires_grad
    return tensor if is_final or is_func_transformed() else nn.Buffer(tensor)


def _as_parameter(tensor: torch.Tensor) -> torch.Tensor:
    if isinstance(tensor, (nn.Parameter, nn.Buffer)) or tensor.dtype not in _TRAINABLE:
        return _as_buffer(tensor)
    if isinstance(tensor, MemoryMappedTensor):
        tensor = tensor.as_subclass(torch.Tensor)  # torch makes no Parameter of this class
    return tensor if is_func_transformed() else nn.Parameter(trainable(tensor, {}))


def _like(original: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    if tensor is original:
        return tensor
    if isinstance(original, nn.Parameter) and (tensor.is_floating_point() or tensor.is_complex()):
        return nn.Parameter(tensor.detach(), original.requires_grad)
    return _as_buffer(tensor.detach())


class _Registry(dict[str, Any]):
    """The parameters or the buffers, as torch looks for them. Assignments reach the tensordict."""

    def __init__(self, td: Any, *, parameters: bool) -> None:
        self._td = td
        self._slots = dict(_slots(td))
        super().__init__(
            (name, tensor)
            for name, (_, _, tensor) in self._slots.items()
            if isinstance(tensor, nn.Parameter) == parameters
        )

    def __setitem__(self, name: str, tensor: Any) -> None:
        if tensor is None:
            return
        td, key, _ = self._slots.get(name, (self._td, name, None))
        rebind(td, key, tensor)
        super().__setitem__(name, tensor)


def _registry(name: str) -> Any:
    def read(self: TensorDictParams) -> _Registry:
        return _Registry(self._param_td, parameters=name == "_parameters")

    # torch also looks into the instance's dictionary, where it finds an empty one.
    return property(read, lambda self, empty: self.__dict__.__setitem__(name, empty))


class _Opaque:
    """Hides a tensordict from `torch.export`, which swaps a module's pytrees for copies."""

    def __init__(self, td: Any) -> None:
        self.td = td


def _from_tensordicts_pickle(state: dict[str, Any]) -> dict[str, Any]:
    renamed = {"_param_td": "_content", "_is_locked": "_owns_lock", "_get_post_hook": "_read_hooks"}
    dropped = ("_leaf_counts", "_lock_content", "_locked_tensordicts", "_last_op_queue", "_cache")
    kept = {renamed.get(name, name): it for name, it in state.items() if name not in dropped}
    return {**kept, "_parameters": {}, "_buffers": {}}


class TensorDictParams(Stored, nn.Module):  # type: ignore[misc]
    """A tensordict whose tensors are the parameters and buffers of the module that holds it.

    It shares its entries with `parameters`. Copies and casts are of this class, and all other
    results are plain tensordicts.

    Args:
        parameters: a tensordict or a dict. Entries can be given as keywords instead.
        no_convert: by default floating-point tensors become parameters, now and when they are
            set. With this, whatever is not a parameter already is a buffer.
        lock: lock `parameters`, so that its keys change through this object only.
    """

    __hash__ = object.__hash__  # type: ignore[assignment]
    __deepcopy__ = None  # type: ignore[assignment]

    _parameters = _registry("_parameters")
    _buffers = _registry("_buffers")

    def __init__(
        self,
        parameters: Any = None,
        *,
        no_convert: bool | str = False,
        lock: bool = False,
        **kwargs: Any,
    ) -> None:
        nn.Module.__init__(self)
        if parameters is not None and kwargs:
            raise TypeError("TensorDictParams takes parameters or keyword entries, not both")
        if isinstance(parameters, TensorDictParams):
            parameters, no_convert = parameters._param_td.copy(), "skip"
        elif not isinstance(parameters, _C.Container):
            parameters = TensorDict(kwargs if parameters is None else parameters)
        self._content = _Opaque(parameters)
        self.no_convert = no_convert
        self._owns_lock = False
        self._read_hooks: list[Callable[[TensorDictParams, Any], Any]] = []
        if no_convert != "skip":
            self._register(slot for _, slot in _slots(parameters))
        if lock:
            parameters.lock_()

    @property
    def _param_td(self) -> Any:
        return self._content.td

    def _snapshot(self) -> Any:
        return self._param_td

    def _register(self, slots: Iterable[Slot]) -> None:
        _convert(slots, _as_buffer if self.no_convert else _as_parameter)

    def _around(self, td: Any) -> Self:
        wrapper = object.__new__(type(self))
        TensorDictParams.__init__(wrapper, td, no_convert="skip")
        wrapper.no_convert = self.no_convert
        return wrapper

    def _own(self, result: Any) -> Any:
        if type(result) is tuple:
            return tuple([self._own(part) for part in result])
        return self if result is self._param_td else result

    def _unlocked(self) -> Any:
        """A context in which the keys can change, unless `lock_` was called on this object."""
        td = self._param_td
        return td.unlock_() if td._locked and not self._owns_lock else contextlib.nullcontext()

    def _edit(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a method that may set entries, and makes parameters of the new ones."""
        td = self._param_td
        before, known = td.copy(), {id(slot[2]) for _, slot in _slots(td)}
        with self._unlocked():
            result = getattr(td, method)(*args, **kwargs)
            try:
                self._register(slot for _, slot in _slots(td) if id(slot[2]) not in known)
            except RuntimeError:
                td._entries = before._entries
                raise
        return self._own(result)

    def _set(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """`_edit` for a plain `set` or `update`, which need not look at the other entries."""
        if kwargs or not args or torch.compiler.is_dynamo_compiling():
            return self._edit(method, *args, **kwargs)
        is_source = method == "update" and isinstance(args[0], (dict, TensorDict))
        keys = list(args[0].keys()) if is_source else args[:1]
        if not all(map(_is_key, keys)):
            return self._edit(method, *args)
        td = self._param_td
        places = [_place_of(td, key) for key in keys]

        def slots() -> list[Slot]:
            found = (_slots(at, prefix, [name]) for at, prefix, name in places)
            return [slot for some in found for _, slot in some]

        before = [_C.Container.get(parent, name, None) for parent, _, name in places]
        before = [entry.copy() if _raw.is_nested(entry) else entry for entry in before]
        known = {id(slot[2]) for slot in slots()}
        with self._unlocked():
            result = getattr(td, method)(*args)
            try:
                self._register(slot for slot in slots() if id(slot[2]) not in known)
            except RuntimeError:
                for (parent, _, name), old in zip(places, before, strict=True):
                    parent.pop(name, None) if old is None else parent.set(name, old)
                raise
        return self._own(result)

    def _rearrange(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a method that changes keys, but brings in no tensor."""
        with self._unlocked():
            return self._own(getattr(self._param_td, method)(*args, **kwargs))

    def setdefault(self, key: Any, default: Any, inplace: bool = False) -> Any:
        """The entry at `key`, which is first set to `default` if there is none."""
        if key not in self:
            self.set(key, default)
        return self.get(key)

    def _overwrite(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a method that writes into the tensors, as an optimizer would."""
        with torch.no_grad():
            return self._own(getattr(self._param_td, method)(*args, **kwargs))

    def _cast(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a method that copies the tensors, and makes parameters of the copies."""
        originals = dict(_slots(self._param_td))
        td = getattr(self._param_td, method)(*args, **kwargs)
        made: dict[int, torch.Tensor] = {}
        for name, (parent, key, tensor) in _slots(td):
            original = originals[name][2]
            rebind(parent, key, made.setdefault(id(original), _like(original, tensor)))
        return self if td is self._param_td else self._around(td)

    def _forward(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("out") is self:
            return self._edit(method, *args, **{**kwargs, "out": self._param_td})
        if kwargs.get("inplace"):
            return self._edit(method, *args, **kwargs)
        return self._own(getattr(self._param_td, method)(*args, **kwargs))

    def _read(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._hooked(self._own(getattr(self._param_td, method)(*args, **kwargs)))

    def register_get_post_hook(self, hook: Callable[[TensorDictParams, Any], Any]) -> None:
        """Passes each leaf that is read through `hook(self, leaf)`. None leaves it as it is."""
        if not callable(hook):
            raise ValueError(f"a hook must be callable, got {type(hook).__name__}")
        self._read_hooks.append(hook)

    def _hooked(self, value: Any) -> Any:
        for hook in () if isinstance(value, _C.Container) else self._read_hooks:
            result = hook(self, value)
            value = value if result is None else result
        return value

    def _list_values(self, *options: Any) -> Any:
        return [self._hooked(value) for value in self._param_td._list_values(*options)]

    def _list_items(self, *options: Any) -> Any:
        return [(key, self._hooked(value)) for key, value in self._param_td._list_items(*options)]

    @property
    def is_locked(self) -> bool:
        """Whether `lock_` was called on this object. A lock on its content does not count."""
        return self._owns_lock and self._param_td.is_locked

    @is_locked.setter
    def is_locked(self, locked: bool) -> None:
        self.lock_() if locked else self.unlock_()

    def lock_(self) -> Any:
        if not self._owns_lock:
            # So that a `with` block leaves this unlocked, as it found it.
            with contextlib.suppress(RuntimeError):
                self._param_td.unlock_()
        self._param_td.lock_()
        self._owns_lock = True
        return self

    def __getstate__(self) -> Any:  # type: ignore[override]
        return {**nn.Module.__getstate__(self), "_content": self._param_td}

    def __setstate__(self, state: Any) -> None:
        if "_param_td" in state:
            state = _from_tensordicts_pickle(state)
        nn.Module.__setstate__(self, {**state, "_content": _Opaque(state["_content"])})

    def __copy__(self) -> Self:
        return self._around(self._param_td.copy())

    def __repr__(self) -> str:
        return f"{type(self).__name__}(params={self._param_td})"

    def __getattr__(self, name: str) -> Any:
        td = self._param_td if "_content" in self.__dict__ else None
        if td is None or name.startswith("__") or name not in td:
            return nn.Module.__getattr__(self, name)
        entry = td[name]
        # A module, so that torch can follow the dotted name of a parameter.
        return self._around(entry) if _raw.is_nested(entry) else self._hooked(entry)

    def __setattr__(self, name: str, value: Any) -> None:
        td = self._param_td if isinstance(value, torch.Tensor) else None
        # Only a dotted name needs a search.
        slots = dict(_slots(td)) if td is not None and "." in name else {}
        if td is not None and isinstance(_C.Container.get(td, name, None), torch.Tensor):
            rebind(td, name, value)
        elif name in slots:
            rebind(*slots[name][:2], value)
        else:
            nn.Module.__setattr__(self, name, value)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Called when the module that holds it is cast or moved."""
        nn.Module._apply(self, fn, recurse)
        td = self._param_td
        _convert((slot for _, slot in _slots(td)), _as_buffer)
        if td.device is not None and any(leaf.device != td.device for leaf in td._tensors()):
            td.clear_device_().auto_device_()
        return self

    def load_state_dict(
        self,
        state_dict: Mapping[str, Any],
        strict: bool = True,
        assign: bool = False,
        from_flatten: bool | None = None,
    ) -> Self:
        """Copies `state_dict` into the tensors, or with `assign`, makes parameters of its own."""
        if not assign:
            self._param_td.load_state_dict(state_dict, strict, False, from_flatten)
            return self
        loaded = self._param_td.copy()
        loaded.load_state_dict(state_dict, strict, True, from_flatten)
        originals = dict(_slots(self._param_td))
        for name, (parent, key, tensor) in _slots(loaded):
            if name in originals:
                rebind(parent, key, _like(originals[name][2], tensor))
        self.update(loaded)
        return self

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        unknown: list[str] = []
        nn.Module._load_from_state_dict(
            self, state_dict, prefix, local_metadata, strict, missing_keys, unknown, error_msgs
        )
        # torch takes a name with a dot for that of a submodule.
        names = dict(_slots(self._param_td, prefix))
        unexpected_keys.extend(name for name in unknown if name not in names)

    @classmethod
    def from_dict(cls, *args: Any, **kwargs: Any) -> Self:
        """`TensorDict.from_dict`, as parameters."""
        return cls(TensorDict.from_dict(*args, **kwargs))

    def _refuse(self, method: str, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"{method} does not work on a TensorDictParams: call it on its `data`")


_HANDLERS = {
    "_read": ("get", "get_at", "__getitem__"),
    "_set": ("set", "__setitem__", "update"),
    "_edit": ("separates", "_write_outputs"),
    "_rearrange": (
        *("set_non_tensor", "create_nested", "pop", "popitem", "del_", "__delitem__"),
        *("clear", "rename_key_", "filter_empty_"),
    ),
    "_overwrite": (
        *("set_", "set_at_", "update_", "update_at_", "copy_", "copy_at_"),
        *("zero_", "fill_", "apply_"),
    ),
    "_cast": ("clone", "copy", "to", "cpu", "cuda"),
    "_refuse": ("map", "memmap_"),
}


def _method(name: str, handler: str) -> Any:
    @functools.wraps(getattr(TensorDict, name), updated=())
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, handler)(name, *args, **kwargs)

    return method


def _attribute(name: str) -> property:
    def write(self: Any, value: Any) -> None:
        if "_content" not in self.__dict__:
            # torch.compile builds a container by setting its raw state.
            TensorDictParams.__init__(self, _raw.make(TensorDict, ()), no_convert="skip")
        setattr(self._param_td, name, value)

    return property(lambda self: getattr(self._param_td, name), write)


def _delegate() -> None:
    """Sends each compiled method and attribute to the tensordict, in a way that Dynamo follows."""
    handlers = dict.fromkeys(COMPILED.keys() & vars(_C.Container).keys(), "_forward")
    handlers.update({name: handler for handler, names in _HANDLERS.items() for name in names})
    raw = ("_entries", "_batch", "_names", "_device", "_locked", "_payload", "_stack_state")
    for name in {*handlers, *raw} - vars(TensorDictParams).keys():
        is_attribute = name in raw or isinstance(getattr(TensorDict, name), property)
        member = _attribute(name) if is_attribute else _method(name, handlers[name])
        setattr(TensorDictParams, name, member)


publish("tensorgrove.nn", TensorDictParams)
_delegate()
torch.serialization.add_safe_globals([TensorDictParams])
allow_in_torch_load({"tensordict.nn.params.TensorDictParams": TensorDictParams})
