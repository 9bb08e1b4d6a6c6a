"""Trains a policy with double DQN on n-step returns. The task must have discrete actions."""

import copy

import torch
from experiment import Experiment, mlp

from tensorgrove import TensorDict, data, envs, nn
from tensorgrove.collectors import Collector

ENVS, STEPS = 4, 2
BUFFER, BATCH, RANDOM_FRAMES = 50_000, 128, 1_000
DISCOUNT, LOOK_AHEAD, TARGET_RATE = 0.99, 5, 0.02


def main() -> None:
    experiment = Experiment("dqn", __doc__, "CartPole-v1")
    env = experiment.make_env(ENVS)
    actions = env.action_spec_unbatched
    if not isinstance(actions, envs.Categorical):
        raise SystemExit(f"DQN needs discrete actions. For {experiment.options.env}, try sac.py.")
    network = mlp(env.observation_spec["observation"].shape[-1], actions.n, torch.nn.ReLU)
    target = copy.deepcopy(network).requires_grad_(False)
    explorer = nn.EGreedyModule(actions, eps_end=0.02, annealing_num_steps=10_000)
    policy = nn.TensorDictSequential(
        nn.TensorDictModule(network, ["observation"], ["action_value"]),
        nn.QValueModule(spec=actions),
        explorer,
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)

    @nn.capture
    def update(batch: TensorDict) -> None:
        outcome = batch["next"]
        with torch.no_grad():
            # One network picks the best action, and the other says what that is worth.
            best = network(outcome["observation"]).argmax(-1, keepdim=True)
            future = target(outcome["observation"]).gather(-1, best) * ~outcome["terminated"]
            wanted = outcome["reward"] + batch["gamma"].unsqueeze(-1) * future
        value = network(batch["observation"]).gather(-1, batch["action"].unsqueeze(-1))
        optimizer.zero_grad()
        torch.nn.functional.smooth_l1_loss(value, wanted).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 10)
        optimizer.step()
        with torch.no_grad():
            for slow, fast in zip(target.parameters(), network.parameters(), strict=True):
                slow.lerp_(fast, TARGET_RATE)

    buffer = data.TensorDictReplayBuffer(
        # With two dimensions, each environment's steps stay in order for the n-step returns.
        storage=data.LazyTensorStorage(BUFFER, ndim=2),
        transform=data.MultiStepTransform(LOOK_AHEAD, DISCOUNT),
        batch_size=BATCH,
    )
    collector = Collector(
        env,
        policy,
        frames_per_batch=ENVS * STEPS,
        total_frames=experiment.options.frames,
        init_random_frames=RANDOM_FRAMES,
        replay_buffer=buffer,
    )
    # The collector's state has the policy's, with the network and the rate of exploration.
    experiment.start(collector=collector, buffer=buffer, target=target, optimizer=optimizer)

    for frames in collector:
        if collector.frames >= RANDOM_FRAMES:
            update(buffer.sample())
            explorer.step(frames.numel())
        if experiment.is_solved(frames):
            break
    experiment.finish()


if __name__ == "__main__":
    main()
