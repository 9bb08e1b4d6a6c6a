"""Containers of every kind that the built-in formats hold, and a strict comparison."""

import torch

import tensorgrove
from tensorgrove import (
    LazyStackedTensorDict,
    MetaData,
    NonTensorData,
    NonTensorStack,
    TensorClass,
    TensorDict,
    UnbatchedTensor,
    is_non_tensor,
    lazy_stack,
)

DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16),
    *(torch.uint32, torch.uint64, torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.float8_e4m3fn, torch.float8_e5m2),
]


class Reading(TensorClass):
    level: torch.Tensor
    site: str
    spare: object = None


def counted(*shape):
    return torch.arange(float(torch.Size(shape).numel())).view(shape)


def plain():
    return TensorDict(
        {
            "obs": counted(3, 2),
            "note": "héllo",
            "next": TensorDict({"done": counted(3, 2) > 2}, [3, 2], names=["time", "agent"]),
            "each": NonTensorStack("a", 'b"\n', "雪🌲"),
            "step": torch.arange(3),
        },
        [3],
        names=["time"],
    )


def edges():
    return TensorDict(
        scalar=torch.tensor(7.0),
        none=torch.zeros(2, 0, dtype=torch.int16),
        hollow=TensorDict(),
        strided=counted(4, 3).T[::2],
        expanded=counted(2, 1).expand(2, 3),
        conjugate=torch.tensor([1 + 2j]).conj(),
        tracked=counted(2).requires_grad_() * 2,
    )


def objects():
    config = {"rate": 1e-7, "sizes": (1, [2, (3,)]), "huge": 10**30, "none": None, "on": True}
    return TensorDict(
        config=NonTensorData(config, batch_size=[2]),
        limits=NonTensorData([float("inf"), -0.0, 1.0], batch_size=[2]),
        wide=NonTensorData("w", batch_size=[2, 3]),
        whole=MetaData("m", batch_size=[2]),
        pairs=NonTensorStack(NonTensorData([1, 2]), NonTensorData((3, 4))),
        lists=NonTensorStack(NonTensorData([1, 2]), NonTensorData([3, 4])),
        grid=NonTensorStack(NonTensorStack("a", None), NonTensorStack("c", 4)),
        batch_size=[2],
    )


def keys():
    names = ["shape", "device", "_type", "_names", "_displaced", "size", "cls", "leaves", "type"]
    names += ["a/b", "a%2Fb", "", "a b", "\0\n", "é", "é"]
    tensors = {name: torch.tensor([at]) for at, name in enumerate(names)}
    return TensorDict(t=tensors, c={name: {"x": x} for name, x in tensors.items()}, batch_size=[1])


def reading(at=0):
    return Reading(counted(2) + at, f"site {at}", batch_size=[2])


def rows(layout, dim=1):
    parts = [counted(n, 2) + n for n in (3, 1, 2)]
    nested = torch.nested.as_nested_tensor(parts, layout=layout)
    return TensorDict(rows=nested if dim == 1 else nested.transpose(1, 2), batch_size=[3])


EVERYWHERE = {
    "plain": plain,
    "dtypes": lambda: TensorDict({str(d)[6:]: counted(3).to(d) for d in DTYPES}, [3]),
    "edges": edges,
    "objects": objects,
    "keys": keys,
    "empty": lambda: TensorDict(batch_size=[0, 2]),
    "unbatched": lambda: TensorDict(u=UnbatchedTensor(counted(5)), x=counted(2), batch_size=[2]),
    "tensorclass": reading,
    "nested_tensorclass": lambda: TensorDict(inner=reading(), batch_size=[2]),
    "lazy": lambda: lazy_stack([TensorDict(x=counted(2) + n, batch_size=[2]) for n in (0, 1)], 1),
    "lazy_tensorclass": lambda: lazy_stack([reading(0), reading(1)]),
    "no_members": lambda: LazyStackedTensorDict(stack_dim=1, batch_size=[3]),
}
RAGGED = {
    "unequal": lambda: lazy_stack([TensorDict({f"k{n}": counted(n)}, [n]) for n in (1, 2)]),
    "jagged": lambda: rows(torch.jagged),
    "jagged_last": lambda: rows(torch.jagged, dim=2),
    "complex128": lambda: TensorDict(b=torch.tensor(True), z=counted(2).to(torch.complex128)),
}
TREES_ONLY = {"strided_rows": lambda: rows(torch.strided), "text": lambda: NonTensorStack("a", "b")}

FORMATS = {
    "folder": (lambda td, path: td.save(path, copy_existing=True), tensorgrove.load),
    "tdz": (lambda td, path: td.save(path, archive=True), tensorgrove.load),
    "consolidated": (lambda td, path: td.consolidate(path), tensorgrove.from_consolidated),
    "safetensors": (tensorgrove.to_safetensors, tensorgrove.from_safetensors),
}
CASES = {
    "folder": {**EVERYWHERE, **RAGGED, **TREES_ONLY},
    "tdz": {**EVERYWHERE, **RAGGED, **TREES_ONLY},
    "consolidated": {**EVERYWHERE, **RAGGED},
    "safetensors": EVERYWHERE,
}


def outline(value):
    """All that a format should keep, as plain values. Reprs tell 1 from True, and () from []."""
    if isinstance(value, torch.Tensor):
        if value.is_nested:
            return (value.layout, [outline(row) for row in value.unbind()])
        data = value.detach().as_subclass(torch.Tensor).resolve_conj().contiguous()
        is_unbatched = isinstance(value, UnbatchedTensor)
        return (value.dtype, value.shape, is_unbatched, data.flatten().view(torch.uint8).tolist())
    if is_non_tensor(value):
        return (type(value), value.batch_size, repr(value.tolist()))
    if value._stack_state is not None:
        parts = [value._stack_state[0], *map(outline, value._stack_state[1])]
    else:
        parts = [(key, outline(entry)) for key, entry in value._entries.items()]
    return (type(value), value.batch_size, value.names, parts)


def assert_same(found, expected):
    assert outline(found) == outline(expected)


def files_in(path):
    paths = [path] if path.is_file() else sorted(p for p in path.rglob("*") if p.is_file())
    return {str(file.relative_to(path)): file.read_bytes() for file in paths}
