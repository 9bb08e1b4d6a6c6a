"""A module that samples a spec is exported, and draws anew on each call."""

import pytest
import torch

from support.compiling import compiled
from tensorgrove import NonTensorData
from tensorgrove.specs import (
    Binary,
    Bounded,
    Categorical,
    Choice,
    Composite,
    MultiCategorical,
    MultiOneHot,
    OneHot,
    Unbounded,
)

pytestmark = pytest.mark.one_route
MASK = torch.tensor([True, False, True, True, False])
INF = float("inf")

SPECS = {
    "categorical": Categorical(5, (2,)),
    "binary": Binary(3),
    "one-hot": OneHot(5),
    "multi-categorical": MultiCategorical([[3, 2], [1, 4]]),
    "multi-one-hot": MultiOneHot([3, 2]),
    "masked": Categorical(5, mask=MASK),
    "masked multi-one-hot": MultiOneHot([3, 2], mask=MASK),
    "bounded": Bounded(-1, 2, (3,)),
    "half-bounded": Bounded([0, -INF], [INF, 1]),
    "integers": Bounded(-3, 3, (2,), dtype=torch.int64),
    "wide integers": Bounded(5, 2**62 + 9, (2,), dtype=torch.int64),
    "unbounded": Unbounded((2,)),
    "unbounded integers": Unbounded((2,), dtype=torch.int64),
    "bytes": Unbounded((2,), dtype=torch.uint8),
    "stacked": torch.stack([Categorical(2), Categorical(9)]),
    "unequal rows": torch.stack([Composite(x=OneHot(2)), Composite(x=OneHot(3))]),
}


class Sampler(torch.nn.Module):
    def __init__(self, spec, draw):
        super().__init__()
        self.spec, self.draw = spec, draw

    def forward(self, *inputs):
        return self.draw(self.spec, *inputs)


def exported(spec, draw, *inputs, strict=False):
    return torch.export.export(Sampler(spec, draw), inputs, strict=strict).module()


@pytest.mark.parametrize("strict", [False, True])
def test_every_kind_draws_new_values_of_the_spec(strict):
    # Both ways run the same C++, and this kind makes a long graph.
    kinds = {name: SPECS[name] for name in SPECS if not strict or name != "wide integers"}
    module = exported(Composite(kinds), lambda spec: spec.rand((32,)), strict=strict)
    torch.manual_seed(0)
    first, second = module(), module()
    assert first.batch_size == (32,)
    for name, spec in kinds.items():
        assert spec.is_in(first[name]), name
        assert (first[name] != second[name]).any(), name


def test_a_seed_gives_what_it_gives_in_eager_code():
    spec = Composite({name: SPECS[name] for name in SPECS if " integers" not in name})
    module = exported(spec, lambda spec: spec.rand((4,)))
    torch.manual_seed(0)
    expected = spec.rand((4,))
    torch.manual_seed(0)
    assert (module() == expected).all()


def test_a_choice_is_made_on_each_call():
    spec = Choice([Composite(x=Bounded(low, low + 1, (2,))) for low in (0, 5)])
    module = exported(spec, lambda spec: spec.rand()["x"])
    torch.manual_seed(0)
    assert {(module() > 2).sum().item() for _ in range(20)} == {0, 2}
    with pytest.raises(RuntimeError, match="cannot choose among non-tensor data"):
        exported(Choice([NonTensorData("a"), NonTensorData("b")]), lambda spec: spec.rand())


@pytest.mark.parametrize("spec", [OneHot(5), MultiCategorical([3, 2])], ids=type)
def test_a_spec_is_expanded_and_masked_by_an_input(spec):
    def draw(spec, mask):
        rows = spec.expand(len(mask), *spec.shape)
        rows.update_mask(mask)
        return rows.rand()

    module = exported(spec, draw, torch.ones(8, 5, dtype=torch.bool))
    drawn = spec.to_one_hot(module(MASK.repeat(8, 1)))
    assert drawn.any(-1).all()
    assert not drawn[:, ~MASK].any()


def test_compiled_code_follows_a_spec_that_changes():
    spec = Categorical(3)
    draw = compiled(lambda x: x + spec.rand((4,)), fullgraph=False)
    for only in range(3):
        spec.update_mask(torch.arange(3) == only)
        assert draw(torch.tensor(1)).tolist() == [only + 1] * 4
