"""State dicts, laid out as `torch.nn.Module`'s are.

The values are tensors. All else is in the attribute `_metadata`, under the name of its level: the
batch size, the device, and in `_non_tensor` the objects.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._base import _late
from tensorgrove._values import _raw
from tensorgrove._values._joining import T

Path = tuple[str, ...]

_NON_TENSOR = ("NonTensorStack", "MetaData", "NonTensorData")


def _entries(td: Any) -> dict[str, Any]:
    """The entries of a level, which a lazy stack has only if its members agree on them."""
    if td._stack_state is not None:
        keys = [set(_entries(member)) for member in td._stack_state[1]]
        if keys and (exclusive := set.union(*keys) - set.intersection(*keys)):
            raise RuntimeError(
                f"a state dict cannot hold the exclusive keys {sorted(exclusive)}, which only some "
                "members of the lazy stack have"
            )
    return _raw.entries(td)


def _claim(names: Any, name: str, value: Any, taken: set[str]) -> None:
    if name in taken:
        raise KeyError(f'state_dict: two keys collide as "{name}"; pass flatten=False')
    taken.add(name)
    names[name] = value


def _describe(td: Any) -> dict[str, Any]:
    metadata = {"batch_size": torch.Size(td._batch), "device": td._device}
    if _raw.holds_objects(td):
        objects = {"rows": td._payload} if _raw.has_rows(td) else {"data": td._payload[0]}
        kind = next(name for name in _NON_TENSOR if isinstance(td, getattr(_late, name)))
    elif _raw.fields(td):
        kind = type(td).__qualname__
        objects = dict.fromkeys(sorted(_raw.fields(td)))
        for key, entry in _entries(td).items():
            objects.pop(key, None)
            if _is_field_value(td, entry):
                objects[key] = entry._payload[0]
    else:
        return metadata
    return {**metadata, "_type": kind, "_non_tensor": objects}


def _is_field_value(td: Any, entry: Any) -> bool:
    """Whether `entry` is kept in the metadata of the tensorclass `td`, and is no level."""
    return bool(_raw.fields(td)) and isinstance(entry, _late.NonTensorData)


def state_dict(
    self: Any,
    destination: OrderedDict[str, Any] | None = None,
    prefix: str = "",
    keep_vars: bool = False,
    flatten: bool = True,
) -> OrderedDict[str, Any]:
    """The tensors under their dotted keys, or in nested dicts if not `flatten`.

    They are detached unless `keep_vars`. Batch sizes, devices and non-tensor data go in the
    result's attribute `_metadata`.
    """
    state: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    leaf_names: set[str] = set()
    level_names: set[str] = set()

    def add(level: Any, prefix: str) -> None:
        _claim(metadata, prefix.removesuffix("."), _describe(level), level_names)
        for key, entry in _entries(level).items():
            if isinstance(entry, torch.Tensor):
                _claim(state, prefix + key, entry if keep_vars else entry.detach(), leaf_names)
            elif _is_field_value(level, entry):
                continue
            elif flatten:
                add(entry, f"{prefix}{key}.")
            else:
                state[prefix + key] = state_dict(entry, keep_vars=keep_vars, flatten=False)

    add(self, prefix)
    filled: Any = OrderedDict() if destination is None else destination
    if not hasattr(filled, "_metadata"):
        filled._metadata = OrderedDict()
    filled._metadata.update(metadata)
    filled.update(state)
    return filled  # type: ignore[no-any-return]


class _Level:
    """One level of a state dict. Its entries are values, or further levels."""

    def __init__(self) -> None:
        self.entries: dict[str, Any] = {}
        self.metadata: dict[str, Any] = {}

    def at(self, path: Path) -> _Level:
        level = self
        for depth, key in enumerate(path, 1):
            level = level.entries.setdefault(key, _Level())
            if not isinstance(level, _Level):
                raise _two_meanings(path[:depth])
        return level

    def is_empty(self) -> bool:
        return not self.metadata.get("_non_tensor") and all(
            isinstance(entry, _Level) and entry.is_empty() for entry in self.entries.values()
        )


def _name(path: Path) -> str:
    return f'"{".".join(path)}"'


def _two_meanings(path: Path) -> RuntimeError:
    return RuntimeError(f"load_state_dict: {_name(path)} is both a value and a level")


def _paths(td: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    for key, entry in _entries(td).items() if _raw.is_nested(td) else ():
        yield (*path, key), entry
        yield from _paths(entry, (*path, key))


def _parse(state: Mapping[str, Any], td: Any, from_flatten: bool | None) -> _Level:
    """Reads any layout into levels. `td` tells which dots in a name are part of a key."""
    if set(state) == {"_tensordict", "_non_tensordict"}:
        root = _parse(state["_tensordict"], td, from_flatten)
        root.metadata["_non_tensor"] = state["_non_tensordict"]
        return root
    known = dict(_paths(td))
    levels = {".".join(path): path for path in known if isinstance(known[path], _C.Container)}
    leaves = {".".join(path): path for path in known if isinstance(known[path], torch.Tensor)}
    root = _Level()
    metadata = getattr(state, "_metadata", {})
    for name, described in metadata.items():
        if not name:
            root.metadata.update(described)
        elif "batch_size" in described:
            root.at(levels.get(name) or tuple(name.split("."))).metadata.update(described)
    # A nested state dict has whole keys, with dots or without.
    if from_flatten is None:
        from_flatten = not any(isinstance(value, Mapping) for value in state.values())
    for name, value in state.items():
        if name in ("__batch_size", "__device"):
            root.metadata[name.removeprefix("__")] = value
            continue
        path = (leaves.get(name) or tuple(name.split("."))) if from_flatten else (name,)
        if isinstance(value, Mapping) and not isinstance(value, _C.Container):
            value = _parse(value, known.get(path), None)
        parent = root.at(path[:-1])
        if path[-1] in parent.entries:
            raise _two_meanings(path)
        parent.entries[path[-1]] = value
    return root


def _objects_in(level: _Level, path: Path) -> Any:
    """The non-tensor data that a level stands for, or None."""
    objects, batch = level.metadata.get("_non_tensor", {}), level.metadata.get("batch_size", ())
    if (kind := level.metadata.get("_type")) not in _NON_TENSOR:
        return None
    if "rows" not in objects:
        return _raw.make(getattr(_late, kind), batch, payload=(objects["data"],))
    if len(objects["rows"]) != math.prod(batch):
        raise RuntimeError(f"load_state_dict: {_name(path)} has too many or too few rows")
    return _raw.object_rows(objects["rows"], batch)


class _Loader:
    """Checks a parsed state dict against a container, and works out what to write."""

    def __init__(self, *, strict: bool, assign: bool) -> None:
        self.strict = strict
        self.assign = assign
        self.missing: list[str] = []
        self.unexpected: list[str] = []
        self.resized: dict[Path, torch.Size] = {}

    def source_for(self, td: Any, level: _Level, path: Path) -> dict[str, Any]:
        """What to update `td` with. It is None for a level that is new."""
        current = {} if td is None else _entries(td)
        fields = _raw.fields(td)
        self._check_header(td, level, path)
        saved = dict(level.entries)
        for key, value in level.metadata.get("_non_tensor", {}).items():
            is_unset = value is None and not _raw.holds_objects(current.get(key))
            if not is_unset or (fields and key not in fields):
                saved[key] = _raw.shared_object(value, () if td is None else td._batch)
        self.missing += [
            _name((*path, key))
            for key, entry in current.items()
            if key not in saved and not _has_no_leaves(entry)
        ]
        source = {}
        for key, value in saved.items():
            if fields and key not in fields and key not in current:
                if self.strict:
                    raise KeyError(f"{type(td).__name__} has no field {_name((*path, key))}")
                continue
            is_empty = isinstance(value, _Level) and value.is_empty()
            if is_empty and not _raw.is_nested(current.get(key)) and key in current:
                self.missing += [_name((*path, key))]
                continue
            if key not in current and key not in fields and not is_empty:
                self.unexpected.append(_name((*path, key)))
            source[key] = self._value_for(current.get(key), value, (*path, key))
        return source

    def _check_header(self, td: Any, level: _Level, path: Path) -> None:
        batch, device = level.metadata.get("batch_size"), level.metadata.get("device")
        if batch is not None and (td is None or self.resized or tuple(batch) != td._batch):
            self.resized[path] = batch
        if td is not None and None not in (device, td._device) and device != td._device:
            raise RuntimeError(
                f"load_state_dict: the data is on {device}, but the tensordict on {td._device}"
            )

    def _value_for(self, entry: Any, value: Any, path: Path) -> Any:
        if isinstance(value, _Level):
            if (objects := _objects_in(value, path)) is not None:
                value = objects
            elif entry is None or _raw.is_nested(entry):
                return self.source_for(entry, value, path)
            else:
                raise RuntimeError(
                    f"load_state_dict: {_name(path)} is a leaf, but was saved nested"
                )
        if self.assign or not isinstance(value, torch.Tensor):
            return value
        if not isinstance(entry, torch.Tensor):
            return value.clone()
        if not entry.is_nested and value.shape != entry.shape:
            raise _C.InPlaceError(
                f"load_state_dict: {_name(path)} has shape {list(entry.shape)}, but was saved with "
                f"shape {list(value.shape)}"
            )
        return value

    def write(self, td: Any, source: dict[str, Any], *, inplace: bool) -> None:
        _C.Container.update(td, source, inplace=inplace)
        for path, batch in self.resized.items():
            level = _C.Container.get(td, path) if path else td
            if level._batch != tuple(batch):
                level.batch_size = batch


def _has_no_leaves(entry: Any) -> bool:
    return _raw.is_nested(entry) and all(map(_has_no_leaves, _raw.entries(entry).values()))


def load_state_dict(
    self: T,
    state_dict: Mapping[str, Any],
    strict: bool = True,
    assign: bool = False,
    from_flatten: bool | None = None,
) -> T:
    """Copies a state dict into the entries, or with `assign` replaces them. All or nothing.

    Unless `strict`, keys may be missing, and extra ones are added. By default the layout, flat
    or nested, is detected.
    """
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"load_state_dict takes a mapping, not {type(state_dict).__name__}")
    loader = _Loader(strict=strict, assign=assign)
    source = loader.source_for(self, _parse(state_dict, self, from_flatten), ())
    if strict and (loader.missing or loader.unexpected):
        raise RuntimeError(
            f"load_state_dict: the keys do not match. Missing: [{', '.join(loader.missing)}]. "
            f"Unexpected: [{', '.join(loader.unexpected)}]"
        )
    if loader.resized:
        # The update is all or nothing by itself. The resizing is tried on a shallow copy first.
        loader.write(_C.Container.copy(self), source, inplace=False)
    with torch.set_grad_enabled(assign and torch.is_grad_enabled()):
        loader.write(self, source, inplace=not assign)
    return self
