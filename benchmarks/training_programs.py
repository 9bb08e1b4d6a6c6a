"""PPO, DQN and SAC as people write them for TorchRL and for Stable-Baselines3, with equal sizes.

Each program is a generator that trains for a while, and yields how many frames that took. The
peers are imported inside the functions, since a side may first install the alias.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from collection import make_env, make_policy

Program = Iterator[int]
Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Gets a program's update function, and returns the one to call."""

CHEETAH = "HalfCheetah-v5"
PPO_FRAMES, PPO_EPOCHS = 2048, 10
DQN_LAP, DQN_EVERY, DQN_ROWS, DQN_TARGET_EVERY = 1000, 10, 128, 500
SAC_LAP, SAC_ROWS = 100, 100
RANDOM_FRAMES = 200


def torchrl_ppo(wrap: Wrap, envs: int, rows: int) -> Program:
    from torchrl import collectors, data, modules, objectives

    env = make_env(CHEETAH, envs if envs > 1 else 0)
    actor = make_policy("ppo", env)
    critic = modules.ValueOperator(modules.MLP(17, 1, num_cells=[64, 64]), ["observation"])
    advantage = objectives.value.GAE(gamma=0.99, lmbda=0.95, value_network=critic)
    loss = objectives.ClipPPOLoss(actor, critic, entropy_bonus=False, normalize_advantage=True)
    parameters = list(loss.parameters())
    optimizer = torch.optim.Adam(parameters, 3e-4, fused=True)
    buffer = data.TensorDictReplayBuffer(
        storage=data.LazyTensorStorage(PPO_FRAMES),
        sampler=data.SamplerWithoutReplacement(),
        batch_size=rows,
    )

    @wrap
    def update(batch: Any) -> None:
        terms = loss(batch)
        optimizer.zero_grad()
        (terms["loss_objective"] + terms["loss_critic"]).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 0.5)
        optimizer.step()

    for frames in collectors.Collector(env, actor, frames_per_batch=PPO_FRAMES):
        with torch.no_grad():
            buffer.extend(advantage(frames).reshape(-1))
        for _ in range(PPO_EPOCHS):
            for batch in buffer:
                update(batch)
        yield PPO_FRAMES


def torchrl_dqn(wrap: Wrap) -> Program:
    from torchrl import collectors, data, objectives

    env = make_env("CartPole-v1", 0)
    policy = make_policy("dqn", env)
    loss = objectives.DQNLoss(policy[0], action_space=env.action_spec, loss_function="smooth_l1")
    target = objectives.HardUpdate(
        loss, value_network_update_interval=DQN_TARGET_EVERY // DQN_EVERY
    )
    parameters = list(loss.parameters())
    optimizer = torch.optim.Adam(parameters, 2.5e-4, fused=True)
    buffer = data.TensorDictReplayBuffer(
        storage=data.LazyTensorStorage(10_000), batch_size=DQN_ROWS
    )

    @wrap
    def update(batch: Any) -> None:
        error = loss(batch)["loss"]
        optimizer.zero_grad()
        error.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 10)
        optimizer.step()

    batches = iter(collectors.Collector(env, policy, frames_per_batch=DQN_EVERY))
    while True:
        for frames in itertools.islice(batches, DQN_LAP // DQN_EVERY):
            buffer.extend(frames)
            policy[1].step(DQN_EVERY)
            update(buffer.sample())
            target.step()
        yield DQN_LAP


def torchrl_sac(wrap: Wrap, width: int) -> Program:
    from tensordict import nn
    from torchrl import collectors, data, envs, modules, objectives

    env = envs.GymEnv(CHEETAH).append_transform(envs.DoubleToFloat())
    mlp = functools.partial(modules.MLP, num_cells=[width, width], activation_class=torch.nn.ReLU)
    actor = modules.ProbabilisticActor(
        nn.TensorDictModule(
            torch.nn.Sequential(mlp(17, 12), nn.NormalParamExtractor()),
            ["observation"],
            ["loc", "scale"],
        ),
        in_keys=["loc", "scale"],
        spec=env.action_spec,
        distribution_class=modules.TanhNormal,
    )
    critic = modules.ValueOperator(mlp(23, 1), ["observation", "action"])
    loss = objectives.SACLoss(actor, critic, loss_function="l2")
    target = objectives.SoftUpdate(loss, tau=0.005)
    optimizer = torch.optim.Adam(loss.parameters(), 3e-4, fused=True)
    buffer = data.TensorDictReplayBuffer(
        storage=data.LazyTensorStorage(100_000), batch_size=SAC_ROWS
    )

    @wrap
    def update(batch: Any) -> None:
        terms = loss(batch)
        optimizer.zero_grad()
        (terms["loss_actor"] + terms["loss_qvalue"] + terms["loss_alpha"]).backward()
        optimizer.step()
        target.step()

    batches = iter(collectors.Collector(env, actor, frames_per_batch=1))
    for frames in itertools.islice(batches, RANDOM_FRAMES):
        buffer.extend(frames)
    while True:
        for frames in itertools.islice(batches, SAC_LAP):
            buffer.extend(frames)
            update(buffer.sample())
        yield SAC_LAP


def _laps(model: Any, frames: int) -> Program:
    while True:
        model.learn(frames, reset_num_timesteps=False)
        yield frames


def baselines_ppo(envs: int, rows: int) -> Program:
    from stable_baselines3 import PPO
    from stable_baselines3.common import env_util, vec_env

    env = vec_env.VecNormalize(env_util.make_vec_env(CHEETAH, envs), norm_reward=False)
    model = PPO("MlpPolicy", env, n_steps=PPO_FRAMES // envs, batch_size=rows, n_epochs=PPO_EPOCHS)
    return _laps(model, PPO_FRAMES)


def baselines_dqn() -> Program:
    from stable_baselines3 import DQN

    model = DQN(
        "MlpPolicy",
        "CartPole-v1",
        buffer_size=10_000,
        learning_starts=RANDOM_FRAMES,
        batch_size=DQN_ROWS,
        train_freq=DQN_EVERY,
        target_update_interval=DQN_TARGET_EVERY,
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
        policy_kwargs={"net_arch": [120, 84]},
    )
    return _laps(model, DQN_LAP)


def baselines_sac(width: int) -> Program:
    from stable_baselines3 import SAC

    model = SAC(
        "MlpPolicy",
        CHEETAH,
        buffer_size=100_000,
        learning_starts=RANDOM_FRAMES,
        batch_size=SAC_ROWS,
        policy_kwargs={"net_arch": [width, width]},
    )
    model.learn(RANDOM_FRAMES)
    return _laps(model, SAC_LAP)


# Each has the program for TorchRL, that for Stable-Baselines3, and the arguments of both.
JOBS: dict[str, tuple[Callable[..., Program], Callable[..., Program], tuple[int, ...]]] = {
    "PPO": (torchrl_ppo, baselines_ppo, (1, 64)),
    "PPO, 16 environments": (torchrl_ppo, baselines_ppo, (16, 256)),
    "DQN": (torchrl_dqn, baselines_dqn, ()),
    "SAC": (torchrl_sac, baselines_sac, (64,)),
    "SAC, 256 x 256": (torchrl_sac, baselines_sac, (256,)),
}
