"""Code that users write themselves: a loop over `step`, an environment, a TransformedEnv."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensordict
import torch
import torchrl.data
import torchrl.envs

import tensorgrove
import tensorgrove.envs
import tensorgrove.nn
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


def report_wrapping() -> None:
    envs = tensorgrove.envs
    network = tensorgrove.nn.TensorDictModule(torch.nn.Linear(3, 1), ["observation"], ["action"])

    def playing(policy: Any = None) -> Callable[[Any], Work]:
        return lambda env: (
            lambda count: env.rollout(count * STEPS, policy, break_when_any_done=False)
        )

    def cart_pole() -> Any:
        return envs.GymEnv("CartPole-v1")

    def pendulums() -> Any:
        return envs.NativeEnv("Pendulum-v1", num_envs=16)

    cases: dict[str, tuple[Callable[[], Any], Callable[[Any], Work]]] = {
        "CartPole-v1, rollout": (cart_pole, playing()),
        "CartPole-v1, loop": (cart_pole, user_loop),
        "SerialEnv of 8, rollout": (lambda: envs.SerialEnv(8, cart_pole), playing()),
        "16 native, rollout": (pendulums, playing()),
        "16 native, linear policy": (pendulums, playing(network)),
        "subclass, rollout": (lambda: point_mass(tensorgrove, envs, envs), playing()),
    }
    title = "An empty TransformedEnv, microseconds a step"
    print_header(title, "Work", "Its base", "Wrapped", "Times base")
    for label, (make, work) in cases.items():
        sides = [work(make()), work(envs.TransformedEnv(make()))]
        base, wrapped = (t / STEPS for t in best_microseconds(sides, rounds=40, seconds=0.01))
        print_row(label, f"{base:.2f}", f"{wrapped:.2f}", f"{wrapped / base:.2f}")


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
    report_wrapping()


if __name__ == "__main__":
    main()
