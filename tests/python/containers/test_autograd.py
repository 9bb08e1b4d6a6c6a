"""Gradients through containers. test_routes.py has those of indexing and views."""

import pytest
import torch

from support.containers import as_lists
from support.kinds import lazily
from support.plain import assert_leaves, leaves_of, mapped
from tensorgrove import TensorDict

MASK = torch.eye(2, 3) > 0


def trainable():
    leaves = {"w": torch.rand(2, 3) + 1, ("n", "b"): torch.rand(2, 3) + 1}
    return mapped(torch.Tensor.requires_grad_, leaves)


@pytest.fixture
def td():
    return TensorDict({"w": [1.0, 2.0], "n": {"b": [3.0, 4.0]}}, [2]).requires_grad_()


def assign(x):
    target = torch.zeros_like(x)
    target[MASK] = x[MASK] * 3
    return target


@pytest.mark.parametrize("lazy", [False, True], ids=["dense", "lazy"])
@pytest.mark.parametrize(
    "operation",
    [
        lambda x: (x * x - 2 / x).tanh(),
        lambda x: x.clone().mul_(3).add_(x).sin_(),
        lambda x: x.lerp(x.exp(), 0.3).addcmul(x, x, value=2),
        lambda x: x * MASK,
        lambda x: x.double().float(),
        lambda x: x.mean(1),
        lambda x: x.std(0),
        lambda x: x.max(1).values,
        lambda x: x.softmax(1),
        lambda x: x.flip(1).roll(1, 0).repeat(2, 1),
        lambda x: x.gather(1, torch.tensor([[0, 0], [2, 1]])),
        lambda x: x.where(MASK, x * 5),
        lambda x: x.masked_fill(MASK, 0),
        assign,
    ],
)
def test_gradients_are_those_of_plain_tensors(operation, lazy):
    def gradients(results):
        loss = sum(
            (x.flatten() ** 2 * torch.arange(1, x.numel() + 1)).sum() for x in results.values()
        )
        return torch.autograd.grad(loss, list(plain.values()))

    plain = trainable()
    td = TensorDict(plain, [2, 3])
    ours = gradients(leaves_of(operation(lazily(td, 1) if lazy else td)))
    torch.testing.assert_close(ours, gradients(mapped(operation, plain)))


def test_padding_and_packing_carry_gradients(td):
    packed, _ = td.pad([1, 0]).pack()
    (packed * torch.arange(3.0).unsqueeze(1)).sum().backward()
    assert as_lists(td.grad) == {"w": [1, 2], "n": {"b": [1, 2]}}


def test_requires_grad_and_detach(td):
    assert (td.requires_grad, td.detach().requires_grad) == (True, False)
    with torch.no_grad():
        assert not (td * 2).requires_grad
    assert not (td * 2).detach_().requires_grad
    assert not td.requires_grad_(False)["n", "b"].requires_grad


def test_backward_takes_a_gradient_for_each_key(td):
    (td * td).backward(TensorDict({"n": {"b": [0.0, 1.0]}, "w": [1.0, 0.0]}, [2]))
    assert as_lists(td.grad) == {"w": [2, 0], "n": {"b": [0, 8]}}


def test_autograd_grad_gives_a_container(td):
    squares = td * td
    gradients = torch.autograd.grad(squares, td, torch.ones_like(squares))
    assert_leaves(gradients, leaves_of(td.detach() * 2), (2,))


def test_a_step_of_descent_through_data(td):
    weight = td["w"]
    (td * td).sum(reduce=True).backward()
    td.data.sub_(td.grad, alpha=0.25)
    assert (td["w"] is weight, weight.tolist(), weight.is_leaf) == (True, [0.5, 1], True)


def test_zero_grad(td):
    td.sum(reduce=True).backward()
    td.zero_grad(set_to_none=False)
    assert td["n", "b"].grad.tolist() == [0, 0]
    td.zero_grad()
    assert td["n", "b"].grad is None


@pytest.mark.parametrize("name", ["l1_loss", "mse_loss", "smooth_l1_loss"])
def test_losses_are_taken_leaf_by_leaf(name):
    loss, guess, target = getattr(torch.nn.functional, name), trainable(), trainable()
    result = loss(TensorDict(guess, [2, 3]), TensorDict(target, [2, 3]), reduction="none")
    assert_leaves(result, mapped(lambda x, y: loss(x, y, reduction="none"), guess, target))
    assert result.requires_grad


@pytest.mark.parametrize(
    "write",
    [
        lambda td: td.add_(1),
        lambda td: td.mul_(td),
        lambda td: td.neg_(),
        lambda td: td.masked_fill_(torch.tensor([True, False]), 0),
    ],
)
def test_overwriting_what_backward_needs_is_detected(write):
    constants = TensorDict(x=torch.ones(2), batch_size=[2])
    loss = (torch.ones(2, requires_grad=True) * constants["x"]).sum()
    write(constants)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
