"""What the names in tensordict's pickles stand for here."""

import sys
from typing import Any

import torch

from tensorgrove._base._after_import import after_import
from tensorgrove._containers._collection import Collection, LazyStackedTensorDict, TensorDict
from tensorgrove._containers._non_tensor import MetaData, NonTensorData, NonTensorStack
from tensorgrove._values._unbatched import UnbatchedTensor

_STACKS = {"LazyStackedTensorDict": LazyStackedTensorDict, "NonTensorStack": NonTensorStack}


class _LockedSchema:
    """Takes the place of a cache that locked tensordicts pickle."""

    def __new__(cls, *_: Any) -> "_LockedSchema":
        return super().__new__(cls)


def _make_td(cls: Any, state: dict[str, Any]) -> Any:
    if not issubclass(cls, Collection):
        raise TypeError(f"a pickled tensordict cannot be of the class {cls.__name__}")
    td = object.__new__(cls)
    td.__setstate__(state)
    return td


def _reconstruct_typed_metadata(data_type: Any, data: Any, state: dict[str, Any]) -> Any:
    header = state["_tensordict"]
    typed = MetaData.__class_getitem__(data_type)
    return typed(data, batch_size=header.batch_size, device=header.device, names=header.names)


def _tensors(leaves: dict[str, Any], buffer: torch.Tensor) -> dict[str, torch.Tensor]:
    """Views of `buffer`. A jagged tensor comes in parts, its offsets last."""
    tensors: dict[str, torch.Tensor] = {}
    parts: dict[str, Any] = {}
    for key, (name, shape, start, stop, padding, *jagged_dim) in leaves.items():
        dtype = vars(torch)[name.removeprefix("torch.")]
        tensor = buffer[start : stop - padding].view(dtype).view(shape)
        if key.startswith("<NJT_OFFSETS>"):
            tensors[key.partition(">")[2]] = torch.nested.nested_tensor_from_jagged(
                parts.pop("<NJT_VALUES"), tensor, parts.pop("<NJT_LENGTHS", None), *jagged_dim
            )
        elif key.startswith(("<NJT_VALUES>", "<NJT_LENGTHS>")):
            parts[key.partition(">")[0]] = tensor
        else:
            tensors[key] = tensor
    return tensors


def _from_consolidated(description: dict[str, Any], buffer: torch.Tensor) -> Any:
    children = dict(description)
    cls, header = children.pop("cls"), children.pop("cls_metadata")
    entries: dict[str, Any] = _tensors(children.pop("leaves"), buffer)
    for key, (data, batch_size, _) in children.pop("non_tensors").items():
        entries[key] = NonTensorData(data, batch_size=batch_size)
    entries |= {key: _from_consolidated(child, buffer) for key, child in children.items()}
    state = {"_is_locked": header.get("is_locked")}
    if "stack_dim" in header:
        state["tensordicts"] = [entries[str(at)] for at in range(len(entries))]
        state.update(stack_dim=header["stack_dim"], _td_dim_name=header.get("stack_dim_name"))
        td = _make_td(_STACKS.get(cls, LazyStackedTensorDict), {**state, "_batch_size": ()})
    else:
        state.update(_batch_size=header["batch_size"], _td_dim_names=header.get("names"))
        device = header.get("device") and buffer.device
        td = _make_td(TensorDict, {**state, "_tensordict": entries, "_device": device})
    has_fields = isinstance(cls, type) and hasattr(cls, "__expected_keys__")
    return _make_td(cls, {"tensordict": td}) if has_fields else td


NAMES: dict[str, Any] = {
    "tensordict._lazy.LazyStackedTensorDict": LazyStackedTensorDict,
    "tensordict._reductions._make_td": _make_td,
    "tensordict._reductions._rebuild_tensordict_files_consolidated": _from_consolidated,
    "tensordict._td.TensorDict": TensorDict,
    "tensordict._unbatched.UnbatchedTensor": UnbatchedTensor,
    "tensordict.tensorclass.MetaData": MetaData,
    "tensordict.tensorclass.NonTensorData": NonTensorData,
    "tensordict.tensorclass.NonTensorStack": NonTensorStack,
    "tensordict.tensorclass._reconstruct_typed_metadata": _reconstruct_typed_metadata,
    "tensordict.utils._LockedSchema": _LockedSchema,
}
"""None of these imports a module, opens a file or calls what a pickle hands it."""


def allow_in_torch_load(names: dict[str, Any]) -> None:
    """Lets `torch.load(weights_only=True)` find `names`, until tensordict itself is imported."""
    allowed = torch.serialization.safe_globals([(it, name) for name, it in names.items()])
    allowed.__enter__()

    def give_way() -> None:
        if getattr(sys.modules["tensordict"], "TensorDict", None) is not TensorDict:
            allowed.__exit__(None, None, None)

    after_import("tensordict", give_way)
