"""Values for the peers to pickle. Each is made by a function of the library."""

import contextlib
import functools

import torch

Site = Typed = None


@functools.cache
def _classes(lib):
    @lib.tensorclass
    class Site:
        level: torch.Tensor
        name: str
        note: object = None

    class Typed(lib.TypedTensorDict):
        x: torch.Tensor

    for cls in (Site, Typed):
        cls.__qualname__ = cls.__name__
    return {"Site": Site, "Typed": Typed}


@contextlib.contextmanager
def classes(lib):
    """Gives the names that pickles look up to the classes of `lib`, as if a program had moved."""
    before = {"Site": Site, "Typed": Typed}
    globals().update(_classes(lib))
    try:
        yield
    finally:
        globals().update(before)


def basic(lib, **options):
    entries = {"x": torch.arange(6.0).view(2, 3), "next": {"done": torch.tensor([True, False])}}
    return lib.TensorDict(entries, [2], names=["time"], **options)


def text(lib):
    each = lib.NonTensorStack("a", "b")
    return lib.TensorDict(x=torch.arange(2), each=each, one="note", batch_size=[2])


def site(lib):
    return Site(torch.arange(2), "north", batch_size=[2])


def jagged(lib):
    rows = torch.nested.as_nested_tensor([torch.ones(2), torch.zeros(1)], layout=torch.jagged)
    return lib.TensorDict(rows=rows, batch_size=[2])


def unequal(lib):
    return lib.lazy_stack([lib.TensorDict(x=torch.ones(1)), lib.TensorDict(y=torch.ones(2))])


def everything(lib):
    lazy = lib.lazy_stack([basic(lib), basic(lib)], 1)
    return text(lib).update({"lazy": lazy, "wide": torch.ones(2, dtype=torch.complex128)})


CONTAINERS = {
    "basic": basic,
    "empty": lambda lib: lib.TensorDict(batch_size=[0, 2]),
    "on a device": lambda lib: basic(lib, device="cpu"),
    "locked": lambda lib: text(lib).lock_(),
    "shared": lambda lib: basic(lib).share_memory_(),
    "text": text,
    "grid of text": lambda lib: lib.lazy_stack([text(lib), text(lib)], 1).get("each"),
    "objects": lambda lib: lib.TensorDict(
        a=lib.NonTensorData([1, (2,)]), b=lib.NonTensorData(None), c=lib.MetaData({"k": 1})
    ),
    "typed metadata": lambda lib: lib.TensorDict(c=lib.MetaData[int](3)),
    "lazy": lambda lib: lib.LazyStackedTensorDict(
        basic(lib), basic(lib), stack_dim=1, stack_dim_name="agent"
    ),
    "locked lazy": lambda lib: unequal(lib).lock_(),
    "empty lazy": lambda lib: lib.LazyStackedTensorDict(batch_size=[2], device="cpu"),
    "unbatched": lambda lib: lib.TensorDict(u=lib.UnbatchedTensor(torch.ones(3)), batch_size=[2]),
    "tensorclass": site,
    "locked tensorclass": lambda lib: site(lib).lock_(),
    "lazy tensorclass": lambda lib: lib.lazy_stack([site(lib), site(lib)]),
    "nested tensorclass": lambda lib: lib.TensorDict(site=site(lib), batch_size=[2]),
    "typed": lambda lib: Typed(x=torch.ones(2), batch_size=[2]),
    "parameters": lambda lib: lib.TensorDictParams(basic(lib), lock=True),
    "consolidated": lambda lib: everything(lib).consolidate(metadata=True),
    "consolidated tensorclass": lambda lib: lib.TensorDict(site=site(lib)).consolidate(
        metadata=True
    ),
    "consolidated jagged": lambda lib: jagged(lib).consolidate(metadata=True),
}
NEED_TRUST = {
    *(name for name in CONTAINERS if "tensorclass" in name),
    *("typed", "typed metadata", "parameters"),
}
"""They name more than `torch.load(weights_only=True)` allows by itself."""


def plain(lib, value):
    """All that can be seen of a container of `lib`."""
    if isinstance(value, torch.Tensor):
        rows = [row.tolist() for row in value.unbind()] if value.is_nested else value.tolist()
        return type(value).__name__, str(value.dtype), value.requires_grad, rows
    header = [type(value).__name__, list(value.batch_size)]
    if lib.is_non_tensor(value):
        return header, value.tolist()
    header += [value.names, str(value.device), bool(value.is_locked)]
    if isinstance(value, lib.LazyStackedTensorDict):
        return header, value.stack_dim, [plain(lib, member) for member in value.tensordicts]
    return header, {key: plain(lib, entry) for key, entry in value.items() if entry is not None}


def _layer(lib, *out_keys):
    torch.manual_seed(0)
    split = [lib.nn.NormalParamExtractor()] if len(out_keys) == 2 else []
    network = torch.nn.Sequential(torch.nn.Linear(3, 2), *split)
    return lib.nn.TensorDictModule(network, ["x"], list(out_keys))


def _policy(lib, **options):
    head = lib.nn.ProbabilisticTensorDictModule(
        ["loc", "scale"],
        ["action"],
        distribution_class=torch.distributions.Normal,
        default_interaction_type="random",
        return_log_prob=True,
        **options,
    )
    return lib.nn.ProbabilisticTensorDictSequential(_layer(lib, "loc", "scale"), head)


MODULES = {
    "module": lambda lib: _layer(lib, ("next", "y")),
    "function with keywords": lambda lib: lib.nn.TensorDictModule(
        torch.neg, {"input": "x"}, ["y"], out_to_in_map=True
    ),
    "selection": lambda lib: _layer(lib, "loc", "scale").select_out_keys("loc"),
    "sequence": lambda lib: lib.nn.TensorDictSequential(
        {"first": _layer(lib, "y"), "second": _layer(lib, "z")}, selected_out_keys=["z"]
    ),
    "selected sequence": lambda lib: _policy(lib).select_out_keys("action"),
    "policy": _policy,
    "named log-probability": lambda lib: _policy(lib, log_prob_keys=["score"]),
}


def run(lib, module):
    torch.manual_seed(1)
    result = module(lib.TensorDict(x=torch.ones(2, 3), batch_size=[2]))
    return list(module.in_keys), list(module.out_keys), plain(lib, result)
