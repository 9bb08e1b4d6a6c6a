"""Code that users write themselves, beside TorchRL: a loop over `step`, and an environment."""

from types import ModuleType
from typing import Any

import tensordict
import torch
import torchrl.data
import torchrl.envs

import tensorgrove
import tensorgrove.envs
from timing import Work, best_microseconds, print_header, print_row

STEPS = 200


def user_loop(env: Any) -> Work:
    def loop(count: int) -> None:
        env.set_seed(0)
        td = env.reset()
        for _ in range(count * STEPS):
            td = env.step(env.rand_action(td))
            td = env.reset() if td["next", "done"] else env.step_mdp(td)

    return loop


def point_mass(
    containers: ModuleType,
    envs: ModuleType,
    specs: ModuleType,
    batch: tuple[int, ...] = (),
    device: torch.device | None = None,
) -> Any:
    """A subclass of `envs.EnvBase` whose step makes three small tensors."""

    class PointMass(envs.EnvBase):  # type: ignore[name-defined, misc]
        def __init__(self) -> None:
            super().__init__(batch_size=batch, device=device)
            position = specs.Unbounded((*batch, 2))
            self.observation_spec = specs.Composite(position=position, shape=batch)
            self.action_spec = specs.Bounded(-1, 1, (*batch, 2))
            self.reward_spec = specs.Unbounded((*batch, 1))

        def _reset(self, td: Any) -> Any:
            return containers.TensorDict({"position": torch.ones(*batch, 2, device=device)}, batch)

        def _step(self, td: Any) -> Any:
            position = td["position"] + td["action"]
            reward = position[..., :1].neg()
            done = torch.zeros_like(reward, dtype=torch.bool)
            entries = {"position": position, "reward": reward, "done": done}
            return containers.TensorDict(entries, batch)

        def _set_seed(self, seed: int) -> None:
            torch.manual_seed(seed)

    return PointMass()


def rollouts(env: Any) -> Work:
    return lambda count: env.rollout(count * STEPS)


def report(label: str, theirs: Work, ours: Work) -> None:
    peer, own = (t / STEPS for t in best_microseconds([theirs, ours], rounds=20, seconds=0.02))
    print_row(label, f"{peer:.1f}", f"{own:.1f}", f"{peer / own:.1f}")


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    title = f"Users' own code, microseconds a step, beside TorchRL {torchrl.__version__}"
    print_header(title, "Work", "TorchRL", "tensorgrove", "Speed-up")
    for name in ("CartPole-v1", "MountainCarContinuous-v0", "FrozenLake-v1"):
        report(
            f"loop, {name}",
            *(user_loop(envs.GymEnv(name)) for envs in (torchrl.envs, tensorgrove.envs)),
        )
    pair = (
        point_mass(tensordict, torchrl.envs, torchrl.data),
        point_mass(tensorgrove, tensorgrove.envs, tensorgrove.envs),
    )
    report("subclass, rollout", *map(rollouts, pair))
    report("subclass, loop", *map(user_loop, pair))


if __name__ == "__main__":
    main()
