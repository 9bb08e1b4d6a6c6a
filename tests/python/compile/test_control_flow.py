"""Containers go through torch.cond and torch.while_loop."""

import pytest
import torch

from support.compiling import compiled, summary
from tensorgrove import TensorClass, TensorDict, lazy_stack

pytestmark = pytest.mark.one_route


class Counter(TensorClass):
    steps: torch.Tensor
    total: torch.Tensor


def batch():
    entries = {"x": torch.arange(6.0).view(3, 2), "next": {"y": torch.ones(3)}, "task": "push"}
    return TensorDict(entries, [3], names=["row"])


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, flag, data):
        return self.function(flag, data)


RUNNERS = {
    "eager": lambda function, _: function,
    "compiled": lambda function, _: compiled(function),
    "exported": lambda function, data: torch.export.export(
        Calling(function), (torch.tensor(True), data)
    ).module(),
}


@pytest.mark.parametrize("runner", RUNNERS)
def test_cond_takes_and_returns_a_tensordict(runner):
    def choose(flag, td):
        return torch.cond(flag, lambda td: td + 1, lambda td: td * 3, (td,))

    run = RUNNERS[runner](choose, batch())
    assert summary(run(torch.tensor(True), batch())) == summary(batch() + 1)
    assert summary(run(torch.tensor(False), batch())) == summary(batch() * 3)


@pytest.mark.parametrize("runner", RUNNERS)
def test_while_loop_carries_a_tensorclass(runner):
    def count(goes_far, start):
        return torch.while_loop(
            lambda now: now.steps < 1 + 2 * goes_far,
            lambda now: (Counter(steps=now.steps + 1, total=now.total + 2),),
            (start,),
        )[0]

    start = Counter(steps=torch.tensor(0), total=torch.zeros(2))
    run = RUNNERS[runner](count, start)
    for goes_far, total in ((True, 6), (False, 2)):
        end = run(torch.tensor(goes_far), start)
        assert (type(end), end.total.tolist()) == (Counter, [total, total])


def test_a_branch_makes_containers_around_another_branch_and_passes_gradients():
    def outer(x):
        inner = torch.cond(x.sum() > 9, lambda: TensorDict(a=x + 1), lambda: TensorDict(a=x * 5))
        return lazy_stack([inner * 2, inner * 3])

    x = torch.ones(2, requires_grad=True)
    result = torch.cond(x[0] > 0, outer, lambda x: outer(-x), (x,))
    assert result["a"].tolist() == [[10, 10], [15, 15]]
    result["a"].sum().backward()
    assert x.grad.tolist() == [25, 25]


def test_while_loop_keeps_the_batch_size_and_text():
    def is_small(td, _):
        return td["x"].sum() < 30

    carried = (batch(), torch.tensor(0))
    end, steps = torch.while_loop(is_small, lambda td, n: (td + 1, n + 1), carried)
    assert (summary(end), steps.item()) == (summary(batch() + 3), 3)


@pytest.mark.parametrize(
    "other",
    [
        lambda x: TensorDict(b=x * 2, a=x * 3, task="push"),
        lambda x: TensorDict(a=x * 2, b=x * 3, task="pull"),
        lambda x: TensorDict(a=x * 2, b=x * 3, task="push", batch_size=[2]),
    ],
    ids=["order", "text", "batch size"],
)
def test_results_of_another_structure_are_refused(other):
    def usual(x):
        return TensorDict(a=x + 1, b=x + 2, task="push")

    x = torch.ones(2)
    with pytest.raises(RuntimeError, match="same pytree structure"):
        torch.cond(torch.tensor(False), usual, other, (x,))
    words = "same keys in the same order" if torch.__version__ >= "2.12" else "ValueError"
    with pytest.raises(RuntimeError, match=words):
        torch.while_loop(lambda td: td["a"][0] < 9, lambda td: (other(td["a"]),), (usual(x),))
