"""A model of a greenhouse in parts, each of which names the entries that it reads and writes."""

import torch

from tensorgrove import TensorDict
from tensorgrove.nn import (
    NormalParamExtractor,
    ProbabilisticTensorDictModule,
    ProbabilisticTensorDictSequential,
    TanhNormal,
    TensorDictModule,
    TensorDictSequential,
    set_interaction_type,
)

torch.manual_seed(0)
hours = TensorDict(sensors={"air": torch.randn(24, 3), "soil": torch.randn(24, 2)}, batch_size=[24])

# Any module or function of tensors will do. It need not know of tensordicts.
join = TensorDictModule(
    lambda air, soil: torch.cat([air, soil], -1), [("sensors", "air"), ("sensors", "soil")], "all"
)
encode = TensorDictModule(torch.nn.Linear(5, 8), "all", "state")
growth = TensorDictModule(torch.nn.Linear(8, 1), "state", "growth")
frost = TensorDictModule(lambda air: air[:, 0] < 0, ("sensors", "air"), "frost")

# A sequence works out what it needs from outside.
model = TensorDictSequential(join, encode, growth, frost)
print("reads:", model.in_keys)
print("writes:", model.out_keys)

# Ask for one result, and only the modules that lead to it run.
print("for frost:", len(model.select_subsequence(out_keys=["frost"])), "of", len(model))

# Tensors in give tensors out.
print("by keyword:", list(encode(all=torch.zeros(7, 5)).shape))

# Gradients flow through the entries as they would through variables.
model.select_out_keys("growth")(hours)["growth"].square().mean().backward()
print("kept:", sorted(hours.keys()))
print("trained:", all(weights.grad is not None for weights in model.parameters()))

# A probabilistic module turns entries into a distribution, and that into an entry.
head = torch.nn.Sequential(torch.nn.Linear(8, 2), NormalParamExtractor())
policy = ProbabilisticTensorDictSequential(
    join,
    encode,
    TensorDictModule(head, "state", ["loc", "scale"]),
    ProbabilisticTensorDictModule(
        ["loc", "scale"],
        "water",
        distribution_class=TanhNormal,
        distribution_kwargs={"low": 0, "high": 5},
    ),
)
usual = policy(hours)["water"]
print("waters by the median:", usual.equal(policy.get_dist(hours).median))
with set_interaction_type("random"):
    litres = policy(hours)["water"]
print("explores:", not litres.equal(usual))
print("within bounds:", litres.clamp(0, 5).equal(litres))
