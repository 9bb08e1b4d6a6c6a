"""Returns and advantages of 2,048 steps, beside TorchRL's loop and its vectorised form."""

import functools
import timeit
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensordict
import tensordict.nn
import torch
import torchrl
from torchrl.objectives import value
from torchrl.objectives.value import functional

import tensorgrove
import tensorgrove.nn
from tensorgrove import data
from timing import best_microseconds, print_header, print_row

Call = Callable[[], object]


def trajectories(library: ModuleType, *shape: int) -> Any:
    """Episodes of 200 steps on average, of which half are truncated."""
    torch.manual_seed(0)
    chance, observations = torch.rand(*shape, 1), torch.randn(2, *shape, 17)
    done = chance < 0.005
    following = torch.where(done, observations[1], observations[0].roll(-1, -2))
    values = torch.randn(3, *shape, 1)
    outcome = {"observation": following, "state_value": values[0], "reward": values[1]}
    outcome |= {"done": done, "terminated": chance < 0.0025}
    entries = {"observation": observations[0], "state_value": values[2], "next": outcome}
    return library.TensorDict(entries, shape, names=[*[None] * (len(shape) - 1), "time"])


def functions(name: str, *shape: int) -> list[Call]:
    """Ours, and then each of TorchRL's forms."""
    batch = trajectories(tensorgrove, *shape)
    after = [batch["next", key] for key in ("state_value", "reward", "done", "terminated")]
    arguments = {
        "generalized_advantage_estimate": (0.99, 0.95, batch["state_value"], *after),
        "td_lambda_return_estimate": (0.99, 0.95, *after),
        "reward2go": (*after[1:3], 0.99),
    }[name]
    theirs = getattr(functional, name)
    sides = getattr(data, name), theirs, getattr(functional, f"vec_{name}", theirs)
    return [functools.partial(side, *arguments) for side in sides]


def modules(*, has_network: bool = False, shifted: bool = False) -> list[Call]:
    def call(library: ModuleType, cls: Any, vectorized: bool) -> Call:
        linear, tanh = torch.nn.Linear, torch.nn.Tanh
        layers = torch.nn.Sequential(linear(17, 64), tanh(), linear(64, 64), tanh(), linear(64, 1))
        network = library.nn.TensorDictModule(layers, ["observation"], ["state_value"])
        estimator = cls(
            gamma=0.99,
            lmbda=0.95,
            value_network=network if has_network else None,
            vectorized=vectorized,
            shifted=shifted,
            # Enough for TorchRL to drop no step.
            shifted_budget=16,
        )
        return functools.partial(estimator, trajectories(library, 2048))

    theirs = [call(tensordict, value.GAE, vectorized) for vectorized in (False, True)]
    return [call(tensorgrove, data.GAE, False), *theirs]


def main() -> None:
    torch.set_num_threads(1)
    cases = {
        "GAE, the function": functions("generalized_advantage_estimate", 2048),
        "The same, in 16 rows of 128": functions("generalized_advantage_estimate", 16, 128),
        "TD(λ), the function": functions("td_lambda_return_estimate", 2048),
        "`reward2go`": functions("reward2go", 2048),
        "`GAE`, the module": modules(),
        "The same, with a 64x64 network": modules(has_network=True),
        "The same, with `shifted`": modules(has_network=True, shifted=True),
    }
    title = f"Returns of 2,048 steps, microseconds a call, beside TorchRL {torchrl.__version__}"
    print_header(title, "Work", "TorchRL", "Vectorised", "tensorgrove", "Against the faster")
    for name, calls in cases.items():
        sides = [timeit.Timer(call).timeit for call in calls]
        ours, *theirs = best_microseconds(sides, rounds=7, seconds=0.01)
        times = (f"{time:,.1f}" for time in (*theirs, ours))
        print_row(name, *times, f"{min(theirs) / ours:.1f}")


if __name__ == "__main__":
    main()
