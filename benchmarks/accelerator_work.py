"""What the benchmarks of accelerators run, written once for tensorgrove and for its peers."""

import dataclasses
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import tensordict
import tensordict.nn
import torch
import torchrl.data
import torchrl.envs

import tensorgrove
import tensorgrove.envs
import tensorgrove.nn


@dataclasses.dataclass
class Library:
    containers: ModuleType
    envs: ModuleType
    specs: ModuleType
    nn: ModuleType


PEER = Library(tensordict, torchrl.envs, torchrl.data, tensordict.nn)
OURS = Library(tensorgrove, tensorgrove.envs, tensorgrove.envs, tensorgrove.nn)

CONTAINER_STATEMENTS = {
    "To the device": "host.to(device)",
    "The same, not blocking": "host.to(device, non_blocking=True)",
    "To the host": "td.cpu()",
    "Construct on the device": "TensorDict(leaves, [100], device=device)",
    "Write from the host": "td.update_(host)",
    "The same, without blocking": "td.update_(host, non_blocking=True)",
    "Write within the device": "td.update_(other)",
    "Clone": "td.clone()",
    "Add": "td + other",
    "Zero": "td.zero_()",
    "Index by positions on the host": "td[rows]",
    "Index by a mask": "td[mask]",
    "Stack two": "torch.stack([td, other])",
}


def pretend_accelerator() -> Any:
    """Installs the tests' device "pretend", and returns the module that counts its events."""
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    pretend = importlib.import_module("support.pretend")
    pretend.install()
    return pretend


def container_variables(library: Library, device: torch.device) -> dict[str, Any]:
    """For the statements above: 20 small leaves."""
    leaves = {str(at): torch.ones(100, 3) for at in range(20)}
    host = library.containers.TensorDict(leaves, [100])
    return {
        "torch": torch,
        "TensorDict": library.containers.TensorDict,
        "device": device,
        "leaves": leaves,
        "host": host,
        "td": host.to(device),
        "other": host.to(device),
        "rows": torch.arange(0, 100, 3),
        "mask": torch.arange(100, device=device) < 30,
    }


def constant_env(
    library: Library, device: torch.device, rows: int, *, ends: bool, **options: Any
) -> Any:
    """An environment that does no work of its own. With `ends`, one row is done at every step."""
    specs, batch = library.specs, [rows]
    never = torch.zeros(rows, 1, dtype=torch.bool, device=device)
    done = (torch.arange(rows, device=device) == (3 if ends else -1)).unsqueeze(-1)
    first = {"observation": torch.ones(rows, 4, device=device), "truncated": never}
    reward = torch.ones(rows, 1, device=device)

    class Constant(library.envs.EnvBase):  # type: ignore[name-defined, misc]
        def __init__(self) -> None:
            super().__init__(batch_size=batch, device=device)
            observation = specs.Unbounded((rows, 4))
            self.observation_spec = specs.Composite(observation=observation, shape=batch)
            self.action_spec = specs.Bounded(-1, 1, (rows, 2))
            self.reward_spec = specs.Unbounded((rows, 1))
            flags = {
                key: specs.Categorical(2, (rows, 1), dtype=torch.bool)
                for key in ("done", "terminated", "truncated")
            }
            self.done_spec = specs.Composite(flags, shape=batch)

        def _reset(self, td: Any) -> Any:
            entries = {**first, "done": never, "terminated": never}
            return library.containers.TensorDict(entries, batch, device=device)

        def _step(self, td: Any) -> Any:
            entries = {**first, "reward": reward, "done": done, "terminated": done}
            return library.containers.TensorDict(entries, batch, device=device)

        def _set_seed(self, seed: int) -> None:
            torch.manual_seed(seed)

    return Constant(**options)


def with_three_transforms(library: Library, env: Any) -> Any:
    envs = library.envs
    stages = envs.Compose(envs.StepCounter(1000), envs.RewardSum(), envs.InitTracker())
    return envs.TransformedEnv(env, stages)


def linear_policy(library: Library, device: torch.device, key: str, inputs: int) -> Any:
    return library.nn.TensorDictModule(torch.nn.Linear(inputs, 2).to(device), [key], ["action"])
