"""Calls of modules beside tensordict, on the 8 leaves of containers.py.

The modules within do next to nothing, so that the time is that of routing the keys.

Then whole policies, beside a function of bare tensors with the same network.
"""

import functools
import importlib
import timeit
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, distributions

import containers
from comparison import compare
from tensorgrove import TensorDict, nn
from timing import best_microseconds, print_header, print_row

STATEMENTS = {
    "module of a function": "swap(td)",
    "module of nn.Identity": "identity(td)",
    "sequence of 8 functions": "functions(td)",
    "sequence of 8 nn.Identity": "sequence(td)",
}


def variables(library: ModuleType) -> dict[str, Any]:
    side = importlib.import_module(f"{library.__name__}.nn")
    keys = ["observation", *(f"hidden {layer}" for layer in range(8))]
    layers = [
        side.TensorDictModule(torch.nn.Identity(), [keys[i]], [keys[i + 1]]) for i in range(8)
    ]
    functions = [side.TensorDictModule(lambda x: x, [keys[i]], [keys[i + 1]]) for i in range(8)]
    return {
        "td": containers.variables(library)["td"],
        "swap": side.TensorDictModule(
            lambda a, b: (b, a), ["action", ("next", "reward")], ["first", ("next", "second")]
        ),
        "identity": layers[0],
        "functions": side.TensorDictSequential(*functions),
        "sequence": side.TensorDictSequential(*layers),
    }


ROWS, INPUTS, OUTPUTS = 16, 17, 6
LOW, HIGH = torch.full((OUTPUTS,), -0.4), torch.full((OUTPUTS,), 0.4)
CENTRE, RADIUS = (HIGH + LOW) / 2, (HIGH - LOW) / 2
ByHand = Callable[[Any, bool], object]
"""From the network's result, an action, and if asked its log-probability."""


def independent(loc: Tensor, scale: Tensor) -> Any:
    return distributions.Independent(distributions.Normal(loc, scale), 1)


def transformed(loc: Tensor, scale: Tensor) -> Any:
    steps = [distributions.TanhTransform(1), distributions.AffineTransform(CENTRE, RADIUS, 0, 1)]
    return distributions.TransformedDistribution(independent(loc, scale), steps)


def gaussian(make: Callable[..., Any], parameters: Any, with_log_prob: bool) -> object:
    dist = make(*parameters)
    action = dist.rsample()
    return action, dist.log_prob(action) if with_log_prob else None


def discrete(make: Callable[..., Any], logits: Tensor, with_log_prob: bool) -> object:
    dist = make(logits=logits)
    action = dist.sample()
    return action, dist.log_prob(action) if with_log_prob else None


def squashed(parameters: Any, with_log_prob: bool) -> object:
    """The usual short form, which keeps no bounds and is inexact near them."""
    dist = distributions.Normal(*parameters)
    normal = dist.rsample()
    unit = normal.tanh()
    action = unit * RADIUS + CENTRE
    if not with_log_prob:
        return action
    return action, (dist.log_prob(normal) - (RADIUS * (1 - unit**2) + 1e-6).log()).sum(-1)


NORMAL, LOGITS = ["loc", "scale"], ["logits"]
POLICIES: dict[str, tuple[list[str], Any, ByHand]] = {
    "Normal": (NORMAL, distributions.Normal, functools.partial(gaussian, distributions.Normal)),
    "IndependentNormal": (NORMAL, nn.IndependentNormal, functools.partial(gaussian, independent)),
    "Independent, from a function": (NORMAL, independent, functools.partial(gaussian, independent)),
    "Categorical": (
        LOGITS,
        distributions.Categorical,
        functools.partial(discrete, distributions.Categorical),
    ),
    "OneHotCategorical": (
        LOGITS,
        nn.OneHotCategorical,
        functools.partial(discrete, distributions.OneHotCategorical),
    ),
    "TanhNormal, beside transforms": (
        NORMAL,
        nn.TanhNormal,
        functools.partial(gaussian, transformed),
    ),
    "TanhNormal, beside Normal and tanh": (NORMAL, nn.TanhNormal, squashed),
}


def time_policy(keys: list[str], make: Any, by_hand: ByHand, with_log_prob: bool) -> list[float]:
    linear, tanh = torch.nn.Linear, torch.nn.Tanh()
    network = torch.nn.Sequential(
        linear(INPUTS, 64), tanh, linear(64, 64), tanh, linear(64, OUTPUTS)
    )
    if keys is NORMAL:
        network.append(nn.AddStateIndependentNormalScale(OUTPUTS))
    policy = nn.ProbabilisticTensorDictSequential(
        nn.TensorDictModule(network, ["observation"], keys),
        nn.ProbabilisticTensorDictModule(
            keys,
            ["action"],
            distribution_class=make,
            distribution_kwargs={"low": LOW, "high": HIGH} if make is nn.TanhNormal else None,
            return_log_prob=with_log_prob,
        ),
    )
    observation = torch.randn(ROWS, INPUTS)
    td = TensorDict(observation=observation, batch_size=[ROWS])
    sides = [lambda: by_hand(network(observation), with_log_prob), lambda: policy(td)]
    with torch.no_grad(), nn.set_interaction_type("random"):
        return best_microseconds([timeit.Timer(it).timeit for it in sides], rounds=15, seconds=0.01)


def compare_policies() -> None:
    torch.set_num_threads(1)
    title = f"Policies of 64 x 64 on {ROWS} rows, microseconds an eager call"
    print_header(title, "Distribution", "Log-probability", "By hand", "tensorgrove", "Speed-up")
    for name, policy in POLICIES.items():
        for with_log_prob in (False, True):
            bare, ours = time_policy(*policy, with_log_prob)
            cells = f"{bare:.1f}", f"{ours:.1f}", f"{bare / ours:.2f}"
            print_row(name, "yes" if with_log_prob else "no", *cells)


if __name__ == "__main__":
    compare("Modules", STATEMENTS, variables)
    compare_policies()
