"""The metadata from which an expanded table is rebuilt exactly. docs/formats.md has its format."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._base import _late
from tensorgrove._tables._options import ReadOptions
from tensorgrove._values import _raw

KEY = "tensorgrove"
_VERSION = 1
_MAX_BYTES = 16 << 20
_DTYPES = {
    str(dtype).removeprefix("torch."): dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and "qint" not in str(dtype) and "quint" not in str(dtype)
}


def _describe(value: Any) -> dict[str, Any]:
    if isinstance(value, torch.Tensor):
        return {"dtype": str(value.dtype).removeprefix("torch."), "shape": list(value.shape)}
    shape = list(value._batch)
    if not _raw.is_nested(value):
        return {"objects": "each" if _raw.has_rows(value) else "one", "shape": shape}
    # A jagged tensor has no shape to state, and its column says all.
    entries = {
        key: _describe(entry)
        for key, entry in _raw.entries(value).items()
        if not (isinstance(entry, torch.Tensor) and entry.is_nested)
    }
    device = None if value._device is None else str(value._device)
    return {
        "shape": shape,
        "names": value._linked_as(None).names,
        "device": device,
        "entries": entries,
    }


def dump(td: _C.Container, separator: str | None) -> str:
    """The keys, dtypes and shapes of `td`, as JSON."""
    metadata = {"version": _VERSION, "separator": separator or ".", **_describe(td)}
    text = json.dumps(metadata, separators=(",", ":"))
    if len(text) > _MAX_BYTES:
        raise ValueError(f"the keys need over {_MAX_BYTES >> 20} MiB of metadata")
    return text


def _template(node: dict[str, Any]) -> Any:
    """A placeholder for the entry that `node` describes. It takes no memory, whatever its shape."""
    shape = node["shape"]
    if "dtype" in node:
        return torch.empty((), dtype=_DTYPES[node["dtype"]], device="cpu").expand(shape)
    if "objects" in node:
        if node["objects"] == "one":
            return _late.NonTensorData(None, batch_size=shape)
        return _late.NonTensorStack(None).reshape([1] * len(shape)).expand(shape)
    entries = {key: _template(entry) for key, entry in node["entries"].items()}
    return _late.TensorDict(entries, shape, node["device"] and "cpu", node["names"])


def separator_in(text: str | bytes | None) -> str | None:
    """The separator that the metadata states, if it can be read."""
    try:
        separator = json.loads(text or "")["separator"]
    except (LookupError, RecursionError, TypeError, ValueError):
        return None
    return separator if isinstance(separator, str) else None


def apply(text: str | bytes | None, read_options: ReadOptions) -> ReadOptions:
    """`read_options` updated by the metadata in `text`, if there is any and `expand` allows."""
    if text is None or read_options.expand is False:
        return read_options
    try:
        if len(text) > _MAX_BYTES:
            raise ValueError(f"it is over {_MAX_BYTES >> 20} MiB")
        metadata = json.loads(text)
        if metadata["version"] != _VERSION:
            raise ValueError(f"it has version {metadata['version']}; this release reads {_VERSION}")
        if not isinstance(metadata["separator"], str) or "entries" not in metadata:
            raise ValueError("it describes no tensordict")
        read_options = dataclasses.replace(read_options, separator=metadata["separator"])
        if read_options.like is not None:
            return read_options
        # Other programs may drop columns and yet keep the metadata.
        return dataclasses.replace(read_options, like=_template(metadata), partial=True)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f'the "{KEY}" metadata cannot be used ({error!r:.200}). '
            "Pass expand=False to read the columns as they are."
        ) from error
