"""Rollouts with real policies and transforms, beside what bounds them.

Each rollout records its policy anew, and that is in its time. TorchRL's actors run under the alias
here, and on TorchRL alone in a second process, which is why the peers are imported in functions.
"""

import contextlib
import functools
import importlib
import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import gymnasium
import torch

import tensorgrove
from collection import make_env, make_policy
from tensorgrove import compat, envs, nn
from timing import print_header, print_row

TASKS = ["Hopper", "Walker2d", "Ant", "Humanoid", "Swimmer"]
TASKS += ["InvertedPendulum", "InvertedDoublePendulum"]
ROUNDS = 7

Lap = Callable[[], float]
"""Plays, and returns the seconds that one step took."""


def best(*laps: Lap) -> list[float]:
    """Microseconds a step. The sides take turns."""
    rounds = [[lap() for lap in laps] for _ in range(ROUNDS)]
    return [min(times) * 1e6 for times in zip(*rounds, strict=True)]


def timed(work: Callable[[], object], steps: int) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) / steps


@contextlib.contextmanager
def capturing(enabled: bool) -> Iterator[None]:
    previous = tensorgrove.set_capture(enabled)
    try:
        yield
    finally:
        tensorgrove.set_capture(previous)


def rollouts(env: Any, policy: Any, steps: int, captures: bool = True) -> Lap:
    def lap() -> float:
        env.set_seed(0)
        torch.default_generator.manual_seed(0)
        with capturing(captures):
            seconds = timed(lambda: env.rollout(steps, policy, break_when_any_done=False), steps)
        if captures and policy is not None and env.why_not_captured():
            raise RuntimeError(env.why_not_captured())
        return seconds

    return lap


def ppo_setup(task: str) -> tuple[Any, Any]:
    """The transforms and the sampling actor of TorchRL's PPO script."""
    from tensordict.nn import InteractionType

    torch.manual_seed(0)
    env = make_env(task, 0)
    policy = make_policy("ppo", env)
    policy[-1].default_interaction_type = InteractionType.RANDOM
    return env, policy


cached_setup = functools.cache(ppo_setup)


@torch.no_grad()
def torchrl_lap(task: str, steps: int = 100) -> float:
    torch.set_num_threads(1)
    env, policy = cached_setup(task)
    return timed(lambda: env.rollout(steps, policy, break_when_any_done=False), steps)


def raw_laps(task: str, steps: int) -> tuple[Lap, Lap]:
    """Gymnasium, and MuJoCo alone, on the actions of a first rollout. They record nothing."""
    env, policy = ppo_setup(task)
    env.set_seed(0)
    torch.default_generator.manual_seed(0)
    actions = list(env.rollout(steps, policy, break_when_any_done=False)["action"].numpy())
    raw = gymnasium.make(task, disable_env_checker=True)
    core: Any = raw.unwrapped
    mujoco = importlib.import_module("mujoco")

    def play(step: Callable[[Any], object]) -> float:
        raw.reset(seed=0)
        raw.reset()
        return timed(lambda: list(map(step, actions)), steps)

    def step_gymnasium(action: Any) -> None:
        if any(raw.step(action)[2:4]):
            raw.reset()

    def step_physics(action: Any, controls: Any = core.data.ctrl) -> None:
        controls[:] = action
        mujoco.mj_step(core.model, core.data, core.frame_skip)

    return lambda: play(step_gymnasium), lambda: play(step_physics)


def report_mujoco(peer: ProcessPoolExecutor, steps: int = 1000) -> None:
    title = "TorchRL's PPO actor and five transforms, microseconds a step"
    print_header(
        title, "Task", "tensorgrove", "Bare physics", "TorchRL", "Times physics", "Speed-up"
    )
    task = "HalfCheetah-v5"
    ours, physics, theirs = best(
        rollouts(*ppo_setup(task), steps),
        raw_laps(task, steps)[1],
        lambda: peer.submit(torchrl_lap, task).result(),
    )
    times = (f"{each:.1f}" for each in (ours, physics, theirs))
    print_row(task, *times, f"{ours / physics:.2f}", f"{theirs / ours:.1f}")
    title = "The same, beside Gymnasium with no policy or transform"
    print_header(title, "Task", "tensorgrove", "Raw Gymnasium", "Speed-up")
    gains = []
    for task in (f"{name}-v5" for name in TASKS):
        ours, raw = best(rollouts(*ppo_setup(task), steps), raw_laps(task, steps)[0])
        gains.append(raw / ours)
        print_row(task, f"{ours:.1f}", f"{raw:.1f}", f"{raw / ours:.2f}")
    print(f"\nThe geometric mean of the speed-ups is {statistics.geometric_mean(gains):.2f}.")


def network(sizes: Sequence[int], activation: Any = torch.nn.Tanh) -> torch.nn.Sequential:
    layers = [torch.nn.Linear(ins, outs) for ins, outs in itertools.pairwise(sizes)]
    return torch.nn.Sequential(*[part for layer in layers for part in (layer, activation())][:-1])


def sampler(module: Any, keys: list[str], distribution: Any, *before: Any) -> Any:
    """A stochastic actor of ours."""
    head = nn.ProbabilisticTensorDictModule(
        keys,
        ["action"],
        distribution_class=distribution,
        return_log_prob=True,
        default_interaction_type="random",
    )
    source = ["features" if before else "observation"]
    return nn.ProbabilisticTensorDictSequential(
        *before, nn.TensorDictModule(module, source, keys), head
    )


def gaussian(cells: Sequence[int], activation: Any, distribution: Any = nn.TanhNormal) -> Any:
    module = network([3, *cells, 2], activation).append(nn.NormalParamExtractor())
    return sampler(module, ["loc", "scale"], distribution)


def cart_pole(**options: Any) -> Any:
    return envs.NativeEnv("CartPole-v1", categorical_action_encoding=True, **options)


def actors() -> Iterator[tuple[str, Any, Any]]:
    from torchrl import modules

    pendulum, one_hot = envs.NativeEnv("Pendulum-v1"), envs.NativeEnv("CartPole-v1")
    ppo = make_policy("ppo", pendulum)
    ppo[-1].default_interaction_type = nn.InteractionType.RANDOM
    yield "TorchRL's Gaussian, 64 x 64", pendulum, ppo
    yield "`TanhNormal`, 64 x 64", pendulum, gaussian([64, 64], torch.nn.Tanh)
    sac = gaussian([256, 256], torch.nn.ReLU, modules.TanhNormal)
    yield "TorchRL's Gaussian, 256 x 256", pendulum, sac
    yield "TorchRL's DQN, 120 x 84", one_hot, make_policy("dqn", one_hot)
    choices = torch.distributions.Categorical
    yield "Categorical, 64 x 64", cart_pole(), sampler(network([4, 64, 64, 2]), ["logits"], choices)
    cell = modules.GRUModule(
        input_size=4,
        hidden_size=64,
        in_keys=["observation", "state", "is_init"],
        out_keys=["features", ("next", "state")],
    )
    primer = envs.TensorDictPrimer({"state": envs.Unbounded((1, 64))})
    env = envs.TransformedEnv(cart_pole(), envs.Compose(envs.InitTracker(), primer))
    yield "TorchRL's GRU of 64", env, sampler(torch.nn.Linear(64, 2), ["logits"], choices, cell)


def variations() -> Iterator[tuple[str, Any, Any]]:
    for count, cells, activation in [
        (4, [32], torch.nn.ELU),
        (8, [128, 128, 128], torch.nn.SiLU),
        (64, [400, 300], torch.nn.GELU),
        (256, [64, 64], torch.nn.LeakyReLU),
        (4096, [64, 64], torch.nn.Mish),
    ]:
        label = f"{count} rows, {' x '.join(map(str, cells))}, {activation.__name__}"
        yield label, envs.NativeEnv("Pendulum-v1", num_envs=count), gaussian(cells, activation)
    normed = gaussian([64, 64], lambda: torch.nn.LayerNorm(64), torch.distributions.Normal)
    yield "1 row, 64 x 64, LayerNorm, `Normal`", envs.NativeEnv("Pendulum-v1"), normed


def report_actors(title: str, cases: Iterator[tuple[str, Any, Any]]) -> None:
    print_header(title, "Actor", "Eager", "Captured", "Speed-up")
    for label, env, actor in cases:
        steps = max(100, 2000 // env.batch_size.numel())
        eager, ours = best(rollouts(env, actor, 100, captures=False), rollouts(env, actor, steps))
        print_row(label, f"{eager:.0f}", f"{ours:.1f}", f"{eager / ours:.1f}")


def report_batches(steps: int = 500) -> None:
    print_header("Native batches, microseconds a step of all", "Work", "Time", "Beside", "Its time")
    module, rows = network([4, 64, 64, 2]), torch.randn(16, 4)
    weights: list[Any] = [(layer.weight, layer.bias) for layer in module[::2]]

    def act() -> object:
        linear = torch.nn.functional.linear
        hidden = linear(linear(rows, *weights[0]).tanh(), *weights[1]).tanh()
        log_probs = linear(hidden, *weights[2]).log_softmax(-1)
        return log_probs.gather(-1, torch.multinomial(log_probs.exp(), 1))

    actor = sampler(module, ["logits"], torch.distributions.Categorical)
    ours, bare = best(
        rollouts(cart_pole(num_envs=16), actor, steps),
        lambda: timed(lambda: [act() for _ in range(steps)], steps),
    )
    print_row("16 CartPoles, a sampling actor", f"{ours:.1f}", "Bare torch calls", f"{bare:.1f}")
    for name in ("Pendulum-v1", "CartPole-v1"):
        make = functools.partial(envs.NativeEnv, name, num_envs=512)
        three = envs.Compose(envs.StepCounter(), envs.RewardSum(), envs.InitTracker())
        sides = (envs.TransformedEnv(make(), three), make())
        ours, bare = best(*(rollouts(env, None, steps) for env in sides))
        print_row(f"512 x {name}, three transforms", f"{ours:.1f}", "No transforms", f"{bare:.1f}")


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer:
        # A process that starts after the alias is installed gets it too.
        peer.submit(int).result()
        compat.install()
        report_mujoco(peer)
    report_actors("Rollouts in one native environment, microseconds a step", actors())
    report_batches()
    report_actors("Other Gaussian actors on Pendulums, microseconds a step", variations())


if __name__ == "__main__":
    main()
