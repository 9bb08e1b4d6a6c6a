"""The variables that the statements of growth_calls.py use, made with any library's classes."""

import copy
import dataclasses
import functools
import importlib
import pickle
import random
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils import _pytree as pytree


def library(*modules: str) -> Any:
    """The public names of those modules. An earlier module's name hides a later one's."""
    loaded = map(importlib.import_module, reversed(modules))
    names = {name: getattr(each, name) for each in loaded for name in dir(each) if name[0] != "_"}
    return SimpleNamespace(**names)


def jagged(lib: Any, rows: int) -> Any:
    offsets = (torch.arange(rows + 1) % 3 + 1).cumsum(0) - 1
    x = torch.nested.nested_tensor_from_jagged(torch.rand(int(offsets[-1]), 2), offsets)
    return lib.TensorDict(x=x, batch_size=[rows])


def composite_of(lib: Any, td: Any) -> Any:
    leaves = {key: lib.Bounded(0, 1, it.shape, dtype=it.dtype) for key, it in td.items(True, True)}
    return lib.Composite(leaves, shape=td.shape)


def classes_of(lib: Any, td: Any) -> tuple[Any, ...]:
    """The top-level tensors as a module, a tensordict, a tensorclass and a dataclass instance."""
    leaves: Any = dict(td.items(leaves_only=True))
    plain = dataclasses.make_dataclass("Plain", [(key, torch.Tensor) for key in leaves])
    fields = lib.tensorclass(type("Fields", (), {"__annotations__": plain.__annotations__}))
    return torch.nn.ParameterDict(leaves), lib.TensorDict(leaves), fields, plain(**leaves)


def operands(lib: Any, td: Any) -> dict[str, Any]:
    names = [key for key in td.keys() if key.startswith("leaf")]  # noqa: SIM118
    few = torch.tensor([2, 0])
    return {
        **vars(lib),
        **{"torch": torch, "copy": copy, "pickle": pickle, "pytree": pytree},
        **{it.__name__: functools.partial(it, lib) for it in (jagged, composite_of, classes_of)},
        "__name__": __name__,
        "other": td,
        "key": names[len(names) // 2],
        "half": names[::2],
        "shuffled": random.Random(0).sample(names, len(names)),
        "renaming": {name: f"{name}!" for name in names},
        "leaf": td.get("x").clone(),
        "row": td[0].clone(),
        "pair": td[few].clone(),
        "few": few,
        "order": torch.randperm(len(td)),
        "mask": torch.rand(td.shape) < 0.5,
    }
