"""Gradients, subclasses and modes: all that the direct route must step aside for."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

from support.dispatch import Recording
from support.switches import direct_route
from tensorgrove import TensorDict


def written(target, index, source):
    target[index] = source
    return target


# Each works on a tensor and on a tensordict alike.
OPERATIONS = {
    "row": lambda x: x[1],
    "slice": lambda x: x[1:, None, ::2],
    "gather": lambda x: x[torch.tensor([2, 0, 2])],
    "mask": lambda x: x[torch.tensor([True, False, True])],
    "clone": lambda x: x.clone(),
    "to": lambda x: x.to(torch.float64),
    "reshape": lambda x: x.permute(1, 0).reshape(2, 6),
    "view": lambda x: x.view(12).unsqueeze(0).squeeze(),
    "expand": lambda x: x[:1].expand(2, 5, 4),
    "unbind": lambda x: torch.stack(x.unbind(1)[::-1]),
    "split": lambda x: torch.cat(x.split(3, 1)[::-1], 1),
    "write row": lambda x: written(x.clone(), 0, x[2]),
    "write rows": lambda x: written(x.clone(), torch.tensor([2, 1]), x[:2]),
}
each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


def through_container(operation, x):
    return operation(TensorDict({"n": {"x": x}}, x.shape))["n", "x"]


@each_operation
def test_gradients_match_a_tensor(operation):
    x = torch.randn(3, 4, requires_grad=True)
    ours, theirs = (
        torch.autograd.grad(y.pow(3).sum(), x)
        for y in (through_container(operation, x), operation(x))
    )
    torch.testing.assert_close(ours, theirs)


@each_operation
def test_forward_mode_tangents_match_a_tensor(operation):
    with forward_ad.dual_level():
        x = forward_ad.make_dual(torch.randn(3, 4), torch.randn(3, 4))
        ours, theirs = (
            forward_ad.unpack_dual(y).tangent
            for y in (through_container(operation, x), operation(x))
        )
    torch.testing.assert_close(ours, theirs)


@each_operation
def test_both_routes_give_the_same_tensor(operation):
    results = []
    for direct in (True, False):
        with direct_route(direct):
            y = through_container(operation, torch.arange(12.0).view(3, 4).clone())
        strides = [stride for size, stride in zip(y.shape, y.stride(), strict=True) if size > 1]
        results.append((y.tolist(), y.dtype, strides, y.storage_offset(), y._is_view(), y._version))
    assert results[0] == results[1]


@pytest.fixture(scope="module")
def large():
    return torch.randint(100, (2, 3, 4, 2**18 + 1), generator=torch.Generator().manual_seed(0))


@each_operation
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_leaves_large_enough_for_several_threads(operation, dtype, large):
    x = large.to(dtype)[1]
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        ours = operation(TensorDict(x=x, batch_size=[3, 4]))["x"]
    finally:
        torch.set_num_threads(before)
    plain = operation(TensorDict(x=torch.arange(12).view(3, 4), batch_size=[3, 4]))["x"]
    assert ours.equal(x.flatten(0, 1)[plain.long()])
    assert ours.dtype == (plain.dtype if plain.is_floating_point() else dtype)


@pytest.mark.parametrize("size", [0, 1, 7, 300])
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_mask_picks_what_it_picks_of_a_tensor(size, share):
    x = torch.arange(size)
    # A bool tensor made from bytes may hold more than 0 and 1.
    flags = (torch.rand(2 * size) < share).to(torch.uint8).mul(3).view(torch.bool)
    for mask in (flags[size:], flags[::2]):
        picked = TensorDict(x=x, batch_size=[size])[mask]["x"]
        assert picked.equal(x[mask.view(torch.uint8) > 0])


def test_small_results_are_tensors_like_any_other():
    results = [TensorDict(x=torch.arange(n)).clone()["x"] for n in range(1, 9000, 97)]
    for x in results:
        count = len(x)
        assert x.data_ptr() % 64 == 0
        assert x.untyped_storage().nbytes() == 8 * count
        assert x.resize_(3 * count)[:count].equal(torch.arange(count))


@each_operation
def test_under_vmap(operation):
    x = torch.randn(5, 3, 4)
    torch.testing.assert_close(
        torch.vmap(lambda row: through_container(operation, row))(x), torch.vmap(operation)(x)
    )


@each_operation
def test_in_inference_mode(operation):
    outside = torch.randn(3, 4)
    with torch.inference_mode():
        for x in (outside, outside.clone()):
            ours, theirs = through_container(operation, x), operation(x)
            assert ours.equal(theirs)
            assert ours.is_inference() == theirs.is_inference()


@each_operation
def test_lazy_conjugates_and_function_modes(operation):
    x = torch.randn(3, 4, dtype=torch.complex64).conj().imag
    assert through_container(operation, x).equal(operation(x))
    with torch.device("cpu"):
        assert through_container(operation, x).equal(operation(x))


@pytest.mark.parametrize("name", sorted(set(OPERATIONS) - {"mask"}))
def test_on_fake_tensors(name):
    with FakeTensorMode():
        x = torch.randn(3, 4)
        assert through_container(OPERATIONS[name], x).shape == OPERATIONS[name](x).shape


class Logged(torch.Tensor):
    calls = 0

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        Logged.calls += 1
        return super().__torch_function__(func, types, args, kwargs)


@each_operation
def test_a_subclass_sees_the_operation_and_keeps_its_class(operation):
    plain = torch.randn(3, 4)
    before = Logged.calls
    result = through_container(operation, plain.as_subclass(Logged))
    assert type(result) is Logged
    assert Logged.calls > before
    assert result.equal(operation(plain))


def test_a_dispatch_mode_sees_every_leaf():
    td = TensorDict(a=torch.ones(2), b=torch.ones(2))
    with Recording() as recording:
        td.clone()
    assert recording.operators.count(torch.ops.aten.clone.default) == 2


@pytest.mark.parametrize(
    "view_of_row_1",
    [
        lambda td: td[1],
        lambda td: td[1:][0],
        lambda td: td.unbind(0)[1],
        lambda td: td.split(1)[1].squeeze(0),
        lambda td: td.view(6)[2:4],
        lambda td: td.permute(1, 0)[:, 1],
    ],
)
def test_a_write_into_a_view_carries_the_gradient_to_its_base(view_of_row_1):
    td, source = (
        TensorDict(x=torch.zeros(3, 2), batch_size=[3, 2]),
        torch.ones(2, requires_grad=True),
    )
    view_of_row_1(td).set_("x", source * 2)
    (td["x"] * torch.arange(6).view(3, 2)).sum().backward()
    assert source.grad.tolist() == [4, 6]


def test_filling_an_empty_container_carries_gradients():
    td, source = TensorDict({}, [2]), torch.ones(3, requires_grad=True)
    for row in range(2):
        td[row] = TensorDict(x=source * (row + 1))
    td["x"].sum().backward()
    assert source.grad.tolist() == [3, 3, 3]
    assert td.requires_grad
    assert not td.detach().requires_grad


def test_overwriting_a_tensor_that_backward_needs_is_detected():
    td, weight = TensorDict(x=torch.ones(2, 2), batch_size=[2]), torch.ones(2, requires_grad=True)
    loss = (td[0]["x"] * weight).sum()
    td[0] = TensorDict(x=torch.zeros(2))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_parameter_keeps_its_identity():
    parameter = torch.nn.Parameter(torch.ones(2))
    td = TensorDict(p=parameter, batch_size=[2])
    assert td["p"] is td.copy()["p"] is parameter
    with torch.no_grad():
        td.zero_()
    assert not parameter.any()
