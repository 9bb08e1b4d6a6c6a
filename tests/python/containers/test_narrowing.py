"""A write never changes a number, other than by rounding one float to another."""

import math
import warnings
from fractions import Fraction

import pytest
import torch

import tensorgrove
from tensorgrove import TensorClass, TensorDict, lazy_stack

ROWS = torch.tensor([0, 1])
MASK = torch.tensor([True, True, False])


def entry(values):
    return TensorDict(first=torch.ones(len(values)), x=values, batch_size=[len(values)])


def target(dtype):
    return entry(torch.zeros(3, dtype=dtype)).zero_()


WRITES = {
    "row": lambda td, x: td.__setitem__(0, entry(x)[0]),
    "slice": lambda td, x: td.__setitem__(slice(2), entry(x)[:2]),
    "positions": lambda td, x: td.__setitem__(ROWS, entry(x)[:2]),
    "mask": lambda td, x: td.__setitem__(MASK, entry(x)[:2]),
    "lazy": lambda td, x: td.to_lazystack().__setitem__(slice(None), entry(x)),
    "set_": lambda td, x: td.set_("x", x),
    "set_at_": lambda td, x: td.set_at_("x", x[:2], ROWS),
    "update_": lambda td, x: td.update_(entry(x)),
    "update": lambda td, x: td.update(entry(x), inplace=True),
    "apply_": lambda td, x: td.apply_(lambda _, given: given, entry(x)),
    "stack": lambda td, x: torch.stack(entry(x).unbind(0), out=td),
    "cat": lambda td, x: torch.cat(entry(x).split(2), out=td),
    "load_state_dict": lambda td, x: td.load_state_dict(entry(x).state_dict()),
}
FILLS = {
    "row": lambda td, x: td.__setitem__(0, x) or td,
    "dict": lambda td, x: td.__setitem__(0, {"first": 1.0, "x": x}) or td,
    "set_at_": lambda td, x: td.set_at_("x", x, 0),
    "fill_": lambda td, x: td.fill_("x", x),
    "masked_fill_": lambda td, x: td.masked_fill_(MASK, x),
    "masked_fill": lambda td, x: td.masked_fill(MASK, x),
    "pad": lambda td, x: td.pad([1, 0], x),
    "lazy pad": lambda td, x: td.to_lazystack().pad([1, 0], x),
    "pad_sequence": lambda td, x: tensorgrove.pad_sequence([td[:0], td], padding_value=x)[0],
    "where": lambda td, x: td.exclude("x").where(MASK, td, pad=x),
    "full_like": lambda td, x: torch.full_like(td, x),
    "new_full": lambda td, x: td.new_full([2], x),
}
# The entry's dtype, a number that it holds, and one that it does not.
CASES = [
    (torch.int64, 2.0, 0.5),
    (torch.int32, -3.0, math.nan),
    (torch.uint8, 255, 256),
    (torch.uint8, 7, -1),
    (torch.bool, 1, 2),
    (torch.float16, 0.25, 1e6),
    (torch.float32, 2**24, 2**24 + 1),
]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(("dtype", "good", "bad"), [*CASES, (torch.float32, 2 + 0j, 2 + 1j)])
def test_a_tensor_that_does_not_fit_is_refused_whole(write, dtype, good, bad):
    td = target(dtype)
    with pytest.raises(RuntimeError, match=r'cannot hold.*"x"'):
        WRITES[write](td, torch.tensor([bad, good, good]))
    assert not td.any()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        WRITES[write](td, torch.tensor([good] * 3))
    assert (td["x"].dtype, td["x"][0].item()) == (dtype, good)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize(("dtype", "good", "bad"), CASES[:-1])
def test_a_number_that_does_not_fit_is_refused_whole(fill, dtype, good, bad):
    td = target(dtype)
    with pytest.raises(RuntimeError, match=r'cannot hold.*"x"'):
        FILLS[fill](td, bad)
    assert not td.any()
    assert FILLS[fill](td, good)["x"][0].item() == good


INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
INTEGERS += [torch.uint16, torch.uint32, torch.uint64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
POWERS = (0, 1, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63)
EDGES = sorted({sign * 2**at + step for sign in (1, -1) for at in POWERS for step in (-1, 0, 1)})


def span(dtype):
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def holds(dtype, number):
    """By exact arithmetic, and torch's own rounding."""
    if not dtype.is_floating_point:
        least, most = span(dtype)
        return math.isfinite(number) and number == int(number) and least <= int(number) <= most
    rounded = torch.tensor(float(number), dtype=torch.float64).to(dtype).item()
    if isinstance(number, float):
        return math.isfinite(rounded) or not math.isfinite(number)
    return math.isfinite(rounded) and Fraction(rounded) == number


@pytest.mark.parametrize("given", [*INTEGERS, *FLOATS])
@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS, *FLOATS])
def test_the_edges_of_every_pair_of_dtypes(given, dtype):
    if given.is_floating_point:
        more = [0.5, -0.0, 65519.0, 65520.0, 1e30, 1e300, math.inf, math.nan]
        values = torch.tensor([*map(float, EDGES), *more], dtype=torch.float64).to(given)
    else:
        least, most = span(given)
        values = torch.tensor([each for each in EDGES if least <= each <= most], dtype=given)
    td = TensorDict(x=torch.zeros((), dtype=dtype))
    for value, number in zip(values, values.tolist(), strict=True):
        try:
            td.set_("x", value)
        except RuntimeError:
            assert not holds(dtype, number), number
        else:
            assert holds(dtype, number), number


def test_joining_does_not_round_integers():
    ids, small, real = (TensorDict(x=[each], batch_size=[1]) for each in (2**24 + 1, 3, 0.5))
    assert torch.cat([small, real])["x"].tolist() == [3, 0.5]
    for join in (torch.cat, torch.stack, lambda parts: parts[0].where(MASK[:1], parts[1])):
        with pytest.raises(RuntimeError, match="float32 cannot hold"):
            join([ids, real])


def test_a_module_is_not_given_values_that_it_would_cut():
    module = torch.nn.BatchNorm1d(1)
    values = TensorDict(running_mean=torch.ones(1).double(), num_batches_tracked=2.5)
    with pytest.raises(RuntimeError, match='cannot hold.*"num_batches_tracked"'):
        values.to_module(module, inplace=True)
    assert module.running_mean == 0
    (values * 2).to_module(module, inplace=True)
    assert (module.running_mean, module.num_batches_tracked) == (2, 5)


def test_metadata_that_differs_is_kept_for_each_row():
    rows = [TensorDict(note=tensorgrove.MetaData(each)) for each in "ab"]
    written = TensorDict({}, [2])
    written[0], written[1] = rows
    for td in (written, torch.stack(rows), torch.cat([row.unsqueeze(0) for row in rows])):
        assert td["note"] == ["a", "b"]


def test_casts_that_are_asked_for_are_made():
    td = TensorDict(x=[0.5, 300.0])
    assert td.to(torch.int64)["x"].tolist() == td.int()["x"].tolist() == [0, 300]


def test_values_are_checked_under_vmap_and_keep_their_gradient():
    def count(value):
        return TensorDict(x=torch.zeros_like(value, dtype=torch.int64)).set_("x", value)["x"]

    assert torch.vmap(count)(torch.tensor([1.0, 2.0])).tolist() == [1, 2]
    with pytest.raises(RuntimeError, match="cannot hold"):
        torch.vmap(count)(torch.tensor([1.0, 2.5]))
    source = torch.ones(2, dtype=torch.float64, requires_grad=True)
    TensorDict(x=torch.zeros(2)).set_("x", source)["x"].sum().backward()
    assert source.grad.tolist() == [1, 1]


def test_sparse_jagged_and_meta_tensors_are_checked_as_far_as_they_have_values():
    rows = [torch.tensor([1.0]), torch.tensor([2.0, 0.5])]
    for source in (rows[1].to_sparse(), torch.nested.nested_tensor(rows, layout=torch.jagged)):
        td = TensorDict(x=source.long())
        td.set_("x", source * 2)
        with pytest.raises(RuntimeError, match="cannot hold"):
            td.set_("x", source)
    td = TensorDict(x=torch.zeros(2, dtype=torch.int64, device="meta"))
    assert td.set_("x", rows[1].to("meta"))["x"].dtype == torch.int64


TIME = 1700000050.125


class Log(TensorClass):
    time: torch.Tensor


@pytest.mark.parametrize(
    "write",
    [
        lambda td: td.__setitem__(0, {"n": {"time": TIME}}),
        lambda td: td.__setitem__(0, {("n", "time"): TIME}),
        lambda td: td.__setitem__(ROWS, {"n": {"time": [TIME, 1]}}),
        lambda td: td.__setitem__(slice(None), [TIME, 1]),
        lambda td: td.to_lazystack().__setitem__(0, {"n": {"time": TIME}}),
        lambda td: lazy_stack([td]).update_({"n": {"time": [[TIME, 0]]}}),
        lambda td: td[0].set_(("n", "time"), TIME),
        lambda td: td[0].set("n", {"time": TIME}, inplace=True),
        lambda td: td.set_at_(("n", "time"), [TIME], slice(1)),
        lambda td: td.update_at_({"n": {"time": TIME}}, 0),
        lambda td: td.update({"n": {"time": [TIME, 0]}}, inplace=True),
        lambda td: td[0].copy_({"n": {"time": TIME}}),
        lambda td: td[0].apply_(lambda _: TIME),
        lambda td: td.add_({"n": {"time": TIME}}),
        lambda td: td.update_(td.new_tensor([TIME, 0])),
        lambda td: Log.from_tensordict(td["n"])[0].set_("time", TIME),
        lambda td: Log.from_tensordict(td["n"])[0].update_(time=TIME),
    ],
)
def test_python_floats_reach_a_float64_entry_unrounded(write):
    td = TensorDict(n={"time": torch.zeros(2, dtype=torch.float64)}, batch_size=[2])
    write(td)
    assert td["n", "time"][0].item() == TIME


def test_python_floats_make_new_entries_of_the_default_dtype():
    td = TensorDict(id=[0, 0], half=torch.zeros(2).half(), batch_size=[2])
    td[0] = {"id": float(2**24 + 1), "new": 0.1, "n": {"list": [0.1]}}
    assert td["id"][0] == 2**24 + 1
    assert td["new"].dtype == td["n", "list"].dtype == torch.float32
    assert (td[0].select("half") + {"half": 0.5})["half"].dtype == torch.float32
    with pytest.raises(RuntimeError, match="cannot hold"):
        td.set_("new", [1e300, 0.0])
