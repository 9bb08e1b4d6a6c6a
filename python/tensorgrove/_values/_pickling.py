"""How containers are pickled and copied."""

import copy
import copyreg
import json
import operator
import pickle
import threading
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import torch
import torch.multiprocessing

from tensorgrove import _C
from tensorgrove._values import _devices, _peer_state, _raw

_VERSION = 1
# The first protocol that can hand bytes over without copying them into the pickle.
_OUT_OF_BAND = 5
# In the order in which they are restored: a payload needs its batch size, and a lock its children.
_RAW = (
    "entries",
    "stack_state",
    "batch",
    "names",
    "device",
    "payload",
    "listed",
    "locked",
    "shared",
)
_MUTABLE = ("entries", "stack_state", "payload", "attributes", "buffer")
_UNPLACED = {"buffer": None, "offsets": None, "mapped": False, "folder": None}
_OPTIONAL = {"stack_state": None, "listed": None, "shared": False, **_UNPLACED}


class _Packed:
    """The entries of a container, whose tensors pickle as bytes."""

    __slots__ = ("source",)

    def __init__(self, source: Any) -> None:
        self.source = source

    def __reduce_ex__(self, protocol: Any) -> Any:
        wrap = _OutOfBand if protocol >= _OUT_OF_BAND else None
        return _unpack, (_C.pack_entries(self.source, wrap),)


class _OutOfBand:
    """Pickles a tensor with its bytes out of band.

    The same pickle may hold the tensor elsewhere, and must load one object for both. So the pickler
    is given the tensor itself, and `_reduce_tensor`, through `copyreg`, tells it how to save that.
    The tensor is not changed: other threads may be using it.
    """

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __reduce__(self) -> Any:
        copyreg.dispatch_table.setdefault(torch.Tensor, _reduce_tensor)
        _current.tensor = self.tensor
        return operator.getitem, ((self.tensor, _EndOfTensor()), 0)


class _EndOfTensor:
    """Clears `_current`. For a tensor that it has seen, the pickler skips `_reduce_tensor`."""

    def __reduce__(self) -> Any:
        _current.tensor = None
        return tuple, ()


_current = threading.local()


def _reduce_tensor(tensor: Any) -> Any:
    """As torch's, except for the tensor that `_OutOfBand` is pickling in this thread."""
    if vars(_current).pop("tensor", None) is tensor:
        return _unpack, (_C.pack_tensor(tensor, lends=True),)
    return tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL)


def _unpack(packed: Any) -> Any:
    return _C.unpack_entries(packed) if isinstance(packed, dict) else _C.unpack_tensor(packed)


class _Link:
    """What makes a copy of non-tensor data follow the same files or shared memory."""

    def __init__(self, description: str, path: str, descriptor: int) -> None:
        self.description, self.path, self.descriptor = description, path, descriptor

    def __reduce__(self) -> Any:
        # As with tensors, only a folder's files outlast this process and its next save.
        is_folder = json.loads(self.description).get("kind") == "folder"
        return tuple, ((self.description, self.path, None) if is_folder else (),)


def _send_entries(packed: _Packed) -> Any:
    """Between processes, torch sends each tensor through shared memory. Objects go there too."""
    # The other strategy is chosen to save descriptors, and shared objects take one.
    if torch.multiprocessing.get_sharing_strategy() == "file_descriptor":
        _C.share_text_for_sending(packed.source)
    return dict, (packed.source._entries,)


def _send_link(link: _Link) -> Any:
    memory = DupFd(link.descriptor) if link.descriptor >= 0 else None
    return tuple, ((link.description, link.path, memory),)


ForkingPickler.register(_Packed, _send_entries)
ForkingPickler.register(_Link, _send_link)


def _attributes(td: Any) -> dict[str, Any]:
    own: dict[str, Any] = vars(td)
    if _raw.ORIGIN not in own:
        return own
    return {name: value for name, value in own.items() if name != _raw.ORIGIN}


def get_state(td: Any, packs: bool = False) -> dict[str, Any]:
    # Each view of a buffer would be pickled with all of it, so it goes once, with their offsets.
    source, buffer, offsets, mapped, folder = _C.placement_of(td)
    link = _C.text_link(td) if packs else None  # first, so that it misses no write
    state = {
        "version": _VERSION,
        "entries": _Packed(source) if packs else source._entries,
        "stack_state": source._stack_state,
        "batch": source._batch,
        "names": source._names,
        "device": source._device,
        "payload": source._payload,
        "listed": source._listed,
        "locked": td._locked,
        "shared": td._shared,
        "attributes": _attributes(td),
    }
    if buffer is not None:
        state.update(buffer=buffer, offsets=offsets)
    if packs and (mapped or folder):
        state.update(mapped=mapped, folder=folder, link=())
    if link is not None:
        state["link"] = _Link(*link)
    return state


def set_state(td: Any, state: dict[str, Any]) -> None:
    if _peer_state.is_peer_state(state):
        contents, fields = _peer_state.restored(type(td), state)
        state = {**get_state(contents), **fields}
    if state.get("version") != _VERSION:
        raise ValueError(
            f"this {type(td).__name__} was pickled in format {state.get('version')}, but this "
            f"release of tensorgrove reads format {_VERSION}"
        )
    state = {**_OPTIONAL, **state}
    for name in _RAW:
        object.__setattr__(td, f"_{name}", state[name])
    if state["buffer"] is not None or state["mapped"] or state["folder"]:
        _C.place(td, *(state[name] for name in _UNPLACED))
    # Release 0.1.0 stored the folder alone.
    if "link" not in state and state["folder"] and state["payload"] is not None:
        state["link"] = ('{"kind": "folder"}', state["folder"], None)
    if state.get("link"):
        description, path, memory = state["link"]
        _C.follow_link(td, description, path, -1 if memory is None else memory.detach())
    if state["device"] is not None:
        _devices.follow_leaves(td, state.get("device_marker"))
    vars(td).update(state["attributes"])


def _state_for_save(td: Any) -> dict[str, Any]:
    if _C.mixes_dtypes(td):  # which torch.save refuses
        separate = _C.Container.clone(td)
        state = get_state(_C.Container.lock_(separate) if td._locked else separate)
        return {**state, "attributes": _attributes(td)}
    if _devices.needs_marker(td):
        return {**get_state(td), "device_marker": _devices.marker_for(td._device)}
    return get_state(td)


def reduce(td: Any, protocol: int) -> Any:
    """torch.save uses protocol 2, and must see each tensor. Later ones get bytes, or file names."""
    cls: Any = type(td)
    is_plain = cls.__getstate__ is get_state and cls.__reduce__ is object.__reduce__
    if is_plain and protocol == _devices.SAVE_PROTOCOL:
        return copyreg.__newobj__, (cls,), _state_for_save(td)  # type: ignore[attr-defined]
    if is_plain and protocol > _devices.SAVE_PROTOCOL:
        state = get_state(td, packs=True)
        if protocol >= _OUT_OF_BAND and "buffer" in state and _C.is_worth_lending(state["buffer"]):
            state["buffer"] = _OutOfBand(state["buffer"])
        return copyreg.__newobj__, (cls,), state  # type: ignore[attr-defined]
    # Protocols 0 and 1 would try to pickle the compiled base class on its own.
    return object.__reduce_ex__(td, max(protocol, 2))


def shallow_copy(td: Any) -> Any:
    """New containers at every level, with the same leaves, lock and attributes."""
    duplicate = td._twin()
    vars(duplicate).update(_attributes(td))
    return duplicate


def deep_copy(td: Any, memo: dict[int, Any]) -> Any:
    # The memo goes by addresses, so it must keep the originals alive.
    memo.setdefault(id(memo), []).append(entries := td._entries)
    _C.clone_into_memo(entries, memo)
    for tensor in entries.values():
        # torch refuses to deep-copy a tensor inside a graph.
        if id(tensor) not in memo and not getattr(tensor, "is_leaf", True):
            memo[id(tensor)] = tensor.clone()
    duplicate = memo[id(td)] = object.__new__(type(td))
    state = td.__getstate__()
    cls: Any = type(td)
    if cls.__getstate__ is get_state:
        state.update(
            {it: copy.deepcopy(state[it], memo) for it in _MUTABLE if state.get(it) is not None}
        )
    else:
        state = copy.deepcopy(state, memo)
    duplicate.__setstate__(state)
    return duplicate
