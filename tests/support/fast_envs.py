"""Environments that have dynamics, and transforms and stop modes to run them with."""

import functools

import gymnasium

from support.transforms import AGENTS, World
from tensorgrove import envs


def gym(name, steps=4, **options):
    return envs.GymEnv(name, max_episode_steps=steps, **options)


def native(name, **options):
    return envs.NativeEnv(name, max_episode_steps=5, **options)


def serial(*makers):
    return envs.SerialEnv(len(makers), list(makers))


def staggered(make):
    """Makers of environments whose episodes end at different times."""
    return [functools.partial(make, steps) for steps in (2, 3, 5)]


def vector(mode):
    makers = staggered(lambda steps: gymnasium.make("CartPole-v1", max_episode_steps=steps))
    return envs.GymWrapper(gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode))


def counted(steps):
    return envs.TransformedEnv(
        gym("Pendulum-v1", 99), envs.StepCounter(steps, step_count_key="age")
    )


ENVS = {
    "gym": lambda: gym("CartPole-v1"),
    "gym, continuous": lambda: gym("Pendulum-v1"),
    "gym, skipping frames": lambda: gym("Pendulum-v1", 7, frame_skip=2),
    "vector": lambda: vector("NextStep"),
    "vector, reset in the same step": lambda: vector("SameStep"),
    "native": lambda: native("CartPole-v1"),
    "native batch": lambda: native("Pendulum-v1", num_envs=3),
    "serial": lambda: serial(*staggered(lambda steps: gym("CartPole-v1", steps))),
    "serial of batches": lambda: serial(*[lambda: native("CartPole-v1", num_envs=2)] * 2),
    "serial of transformed": lambda: serial(*staggered(counted)),
    "serial of subclasses": lambda: serial(*staggered(World)),
    "serial of agents": lambda: serial(*staggered(lambda steps: World(steps, groups=AGENTS))),
    "serial with masks": lambda: serial(
        *staggered(lambda n: envs.TransformedEnv(World(n, action="OneHot"), envs.ActionMask()))
    ),
    "parallel": lambda: envs.ParallelEnv(
        3,
        staggered(lambda steps: gym("Pendulum-v1", steps)),
        envs_per_worker=3,
        mp_start_method="fork",
    ),
}
OBS = ["observation"]
TRANSFORMS = [
    lambda: envs.StepCounter(3),
    envs.InitTracker,
    envs.RewardSum,
    lambda: envs.ObservationNorm(0.5, 2.0, OBS),
    lambda: envs.ClipTransform(OBS, low=-0.5, high=0.5),
    lambda: envs.CatFrames(2, -1, OBS),
    lambda: envs.VecNormV2(OBS, decay=0.9),
    lambda: envs.RenameTransform(OBS, ["twin"], create_copy=True),
    lambda: envs.TensorDictPrimer({"hidden": envs.Unbounded(2)}, random=True, expand_specs=True),
    envs.Compose,
]
STOPS = {
    "any": {"break_when_any_done": True},
    "all": {"break_when_all_done": True},
    "never": {"break_when_any_done": False},
}
