"""Trains a policy with PPO, for discrete or continuous actions. Try --env Pendulum-v1."""

import torch
from experiment import Experiment, mlp

from tensorgrove import TensorDict, data, envs, nn
from tensorgrove.collectors import Collector

ENVS, STEPS = 16, 128
EPOCHS, BATCH = 10, 256
DISCOUNT, SMOOTHING, CLIP = 0.98, 0.9, 0.2


def make_policy(inputs: int, actions: envs.TensorSpec) -> nn.ProbabilisticTensorDictSequential:
    if isinstance(actions, envs.Categorical):
        network, keys = mlp(inputs, actions.n, torch.nn.Tanh), ["logits"]
        distribution, bounds = torch.distributions.Categorical, {}
    else:
        count = actions.shape[-1]
        network, keys = mlp(inputs, count, torch.nn.Tanh), ["loc", "scale"]
        network.append(nn.AddStateIndependentNormalScale(count))
        distribution, bounds = nn.TanhNormal, {"low": actions.low, "high": actions.high}
    return nn.ProbabilisticTensorDictSequential(
        nn.TensorDictModule(network, ["observation"], keys),
        nn.ProbabilisticTensorDictModule(
            keys,
            ["action"],
            distribution_class=distribution,
            distribution_kwargs=bounds,
            return_log_prob=True,
        ),
    )


def main() -> None:
    experiment = Experiment("ppo", __doc__, "CartPole-v1")
    env = experiment.make_env(ENVS)
    # Rewards are scaled after they were summed, so that values stay near one.
    env.append_transform(envs.RewardScaling(loc=0, scale=1 - DISCOUNT))
    inputs = env.observation_spec["observation"].shape[-1]
    policy = make_policy(inputs, env.action_spec_unbatched)
    critic = nn.TensorDictModule(mlp(inputs, 1, torch.nn.Tanh), ["observation"], ["state_value"])
    parameters = [*policy.parameters(), *critic.parameters()]
    optimizer = torch.optim.Adam(parameters, lr=1e-3)

    @nn.capture
    def update(batch: TensorDict) -> None:
        log_prob = policy.get_dist(batch).log_prob(batch["action"])
        ratio = (log_prob - batch["action_log_prob"]).exp()
        advantage = batch["advantage"].squeeze(-1)
        gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
        error = critic(batch)["state_value"] - batch["value_target"]
        optimizer.zero_grad()
        (error.square().mean() - gain.mean()).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 0.5)
        optimizer.step()

    buffer = data.TensorDictReplayBuffer(
        storage=data.LazyTensorStorage(ENVS * STEPS),
        sampler=data.SamplerWithoutReplacement(),
        batch_size=BATCH,
    )
    gae = data.GAE(gamma=DISCOUNT, lmbda=SMOOTHING, value_network=critic, average_gae=True)
    collector = Collector(
        env, policy, frames_per_batch=ENVS * STEPS, total_frames=experiment.options.frames
    )
    # The collector's state has the policy's.
    experiment.start(collector=collector, critic=critic, optimizer=optimizer)

    for frames in collector:
        with torch.no_grad():
            buffer.extend(gae(frames).flatten())
        for _ in range(EPOCHS):
            for batch in buffer:
                update(batch)
        if experiment.is_solved(frames):
            break
    experiment.finish()


if __name__ == "__main__":
    main()
