"""Environments, a DQN and a PPO written for TorchRL alone. Each program yields once a batch."""

import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl import collectors, data, envs, modules, objectives
from torchrl.objectives.value import GAE


def cart_pole():
    return envs.TransformedEnv(
        envs.GymEnv("CartPole-v1"), envs.Compose(envs.RewardSum(), envs.StepCounter())
    )


def pendulum(*transforms):
    env = envs.TransformedEnv(envs.GymEnv("Pendulum-v1"), envs.Compose(*transforms))
    env.set_seed(0)
    return env


def network(outputs):
    return modules.MLP(4, outputs, num_cells=[64, 64])


def collect(env, policy, frames):
    env.set_seed(0)
    return collectors.Collector(env, policy, frames_per_batch=frames)


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def summary(batch, loss):
    returns = batch["next", "episode_reward"][batch["next", "done"]]
    return {"returns": returns.tolist(), "loss": loss}


def dqn():
    torch.manual_seed(0)
    env = cart_pole()
    actor = modules.QValueActor(network(2), in_keys=["observation"], spec=env.action_spec)
    greedy = modules.EGreedyModule(env.action_spec, annealing_num_steps=1500, eps_end=0.05)
    loss = objectives.DQNLoss(actor, action_space=env.action_spec, double_dqn=True)
    updater = objectives.SoftUpdate(loss, eps=0.9)
    optimizer = torch.optim.Adam(loss.parameters(), 3e-3)
    buffer = data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(10_000), batch_size=128)
    for batch in collect(env, TensorDictSequential(actor, greedy), 200):
        buffer.extend(batch)
        greedy.step(batch.numel())
        for _ in range(25):
            last = descend(optimizer, loss(buffer.sample())["loss"])
            updater.step()
        yield summary(batch, last)


def ppo():
    torch.manual_seed(0)
    env = envs.SerialEnv(4, cart_pole)
    actor = modules.ProbabilisticActor(
        TensorDictModule(network(2), ["observation"], ["logits"]),
        in_keys=["logits"],
        spec=env.action_spec,
        distribution_class=modules.OneHotCategorical,
        return_log_prob=True,
    )
    critic = modules.ValueOperator(network(1), in_keys=["observation"])
    advantage = GAE(gamma=0.98, lmbda=0.9, value_network=critic, average_gae=True)
    loss = objectives.ClipPPOLoss(actor, critic)
    optimizer = torch.optim.Adam(loss.parameters(), 3e-3)
    buffer = data.ReplayBuffer(
        storage=data.LazyTensorStorage(512),
        sampler=data.SamplerWithoutReplacement(),
        batch_size=128,
    )
    for batch in collect(env, actor, 512):
        with torch.no_grad():
            buffer.extend(advantage(batch).reshape(-1))
        for _ in range(16):
            terms = loss(buffer.sample()).select("loss_objective", "loss_critic", "loss_entropy")
            last = descend(optimizer, sum(terms.values()))
        yield summary(batch, last)


PROGRAMS = {"dqn": dqn, "ppo": ppo}
