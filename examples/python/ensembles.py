"""One network, run with other weights: a slow-moving average, and a committee that knows doubt."""

import torch
from torch import nn

from tensorgrove import TensorDict, from_module, from_modules


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))


def call(weights: TensorDict, x: torch.Tensor) -> torch.Tensor:
    """The model has `weights` for the length of the block."""
    with weights.to_module(model):
        y: torch.Tensor = model(x)
    return y


torch.manual_seed(0)
model = network()
hours = torch.linspace(-1, 1, 32).unsqueeze(-1)
tide = torch.sin(3 * hours)

# Weights are data, so a blend of two networks is one line.
own = from_module(model).data
blend = own.lerp(from_module(network()).data, 0.5)
print("blend differs:", not call(blend, hours).equal(model(hours)))
print("model restored:", call(own, hours).equal(model(hours)))

# Five sets of weights, stacked along a batch dimension, learn in one vectorised call.
committee = from_modules(*(network() for _ in range(5)), as_module=True)
predict = torch.vmap(call, in_dims=(0, None))
optimizer = torch.optim.Adam(committee.parameters(), lr=0.03)
for _ in range(200):
    loss = (predict(committee, hours) - tide).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print("predictions:", list(predict(committee, hours).shape))
print("learnt:", loss.item() < 0.01)
doubt = predict(committee, torch.tensor([[0.5], [4.0]])).std(0)
print("less sure far from the data:", bool(doubt[1] > doubt[0]))
