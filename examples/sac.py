"""Trains a policy with soft actor-critic. The task must have continuous actions."""

import copy

import torch
from experiment import Experiment, mlp

from tensorgrove import TensorDict, data, envs, nn
from tensorgrove.collectors import Collector

BUFFER, BATCH, RANDOM_FRAMES = 100_000, 128, 1_000
DISCOUNT, TARGET_RATE = 0.98, 0.01


class TwinCritics(torch.nn.Module):
    """Two estimates of what an action is worth. The lower one is less often too high."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.networks = torch.nn.ModuleList(mlp(inputs, 1, torch.nn.ReLU) for _ in range(2))

    def forward(self, observation: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        both = torch.cat([observation, action], -1)
        return torch.cat([network(both) for network in self.networks], -1)


def main() -> None:
    experiment = Experiment("sac", __doc__, "Pendulum-v1")
    env = experiment.make_env(1)
    actions = env.action_spec_unbatched
    if isinstance(actions, envs.Categorical):
        raise SystemExit(f"SAC needs continuous actions. For {experiment.options.env}, try dqn.py.")
    inputs, count = env.observation_spec["observation"].shape[-1], actions.shape[-1]
    actor = mlp(inputs, 2 * count, torch.nn.ReLU).append(nn.NormalParamExtractor())
    policy = nn.ProbabilisticTensorDictSequential(
        nn.TensorDictModule(actor, ["observation"], ["loc", "scale"]),
        nn.ProbabilisticTensorDictModule(
            ["loc", "scale"],
            ["action"],
            distribution_class=nn.TanhNormal,
            distribution_kwargs={"low": actions.low, "high": actions.high},
        ),
    )
    critics = TwinCritics(inputs + count)
    targets = copy.deepcopy(critics).requires_grad_(False)
    # The weight of the policy's entropy is learnt too, as its logarithm.
    temperature = torch.nn.ParameterList([torch.zeros(())])
    policy_parameters = [*actor.parameters(), *temperature]
    optimizer = torch.optim.Adam([*policy_parameters, *critics.parameters()], lr=2e-3)

    @nn.capture
    def update(batch: TensorDict) -> None:
        outcome, weight = batch["next"], temperature[0].detach().exp()
        with torch.no_grad():
            action, log_prob = policy.get_dist(outcome).rsample_and_log_prob()
            future = targets(outcome["observation"], action).amin(-1) - weight * log_prob
            wanted = outcome["reward"] + DISCOUNT * future.unsqueeze(-1) * ~outcome["terminated"]
        critic_loss = (critics(batch["observation"], batch["action"]) - wanted).square().mean()

        action, log_prob = policy.get_dist(batch).rsample_and_log_prob()
        actor_loss = (weight * log_prob - critics(batch["observation"], action).amin(-1)).mean()
        temperature_loss = temperature[0] * (count - log_prob.detach()).mean()

        optimizer.zero_grad()
        critic_loss.backward()
        (actor_loss + temperature_loss).backward(inputs=policy_parameters)
        optimizer.step()
        with torch.no_grad():
            for slow, fast in zip(targets.parameters(), critics.parameters(), strict=True):
                slow.lerp_(fast, TARGET_RATE)

    buffer = data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(BUFFER), batch_size=BATCH)
    collector = Collector(
        env,
        policy,
        frames_per_batch=1,
        total_frames=experiment.options.frames,
        init_random_frames=RANDOM_FRAMES,
        replay_buffer=buffer,
    )
    # The collector's state has the policy's.
    networks = {"critics": critics, "targets": targets, "temperature": temperature}
    experiment.start(collector=collector, buffer=buffer, optimizer=optimizer, **networks)

    for frames in collector:
        if collector.frames >= RANDOM_FRAMES:
            update(buffer.sample())
        if experiment.is_solved(frames):
            break
    experiment.finish()


if __name__ == "__main__":
    main()
