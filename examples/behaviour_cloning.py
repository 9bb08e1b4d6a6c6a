"""From a Minari dataset to a replay buffer to a policy that imitates it.

With no --dataset, it first records one from a hand-written controller of CartPole.
"""

import argparse
import contextlib
import os
import tempfile
import warnings
from unittest import mock

import gymnasium
import torch

from tensorgrove import TensorDictBase, collectors, data, datasets, envs, nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", help="a Minari id or folder, whose observations are vectors")
parser.add_argument("--download", action="store_true", help="let Minari download it")
parser.add_argument("--updates", type=int, default=500)
options = parser.parse_args()
torch.manual_seed(0)


def balance(step: TensorDictBase) -> TensorDictBase:
    """Pushes the cart to where the pole is falling."""
    lean = step["observation"] @ torch.tensor([0.1, 0.5, 10.0, 2.0])
    return step.set("action", (lean > 0).long())


def record() -> datasets.MinariDataset:
    env = envs.GymEnv("CartPole-v1", categorical_action_encoding=True)
    env.set_seed(0)
    steps = env.rollout(5000, balance, break_when_any_done=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is set to None")  # Minari asks for an author
        return datasets.to_minari(steps, "cartpole/balanced-v0", env=env)


with contextlib.ExitStack() as stack:
    if options.dataset:
        dataset = datasets.MinariDataset(options.dataset, download=options.download, infos=False)
    else:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(mock.patch.dict(os.environ, MINARI_DATASETS_PATH=folder))
        dataset = record()
    episodes = dataset.read()
    env = envs.GymWrapper(dataset.source.recover_environment(), categorical_action_encoding=True)

print(f"{len(episodes)} episodes, mean return {episodes.table()['return'].mean():.1f}")
steps = episodes.steps.select("observation", "action")
buffer = data.TensorDictReplayBuffer(storage=data.TensorStorage(steps), batch_size=256)

observations = steps["observation"].float()
mean, spread = observations.mean(0), observations.std(0) + 1e-6
is_discrete = isinstance(env.action_space, gymnasium.spaces.Discrete)
outputs = env.action_space.n if is_discrete else steps["action"].shape[1]
layers = torch.nn.Sequential(
    torch.nn.Linear(len(mean), 64), torch.nn.Tanh(), torch.nn.Linear(64, outputs)
)
optimiser = torch.optim.Adam(layers.parameters(), lr=1e-2)
loss_of = torch.nn.functional.cross_entropy if is_discrete else torch.nn.functional.mse_loss


def predict(observation: torch.Tensor) -> torch.Tensor:
    return layers((observation.float() - mean) / spread)


def act(observation: torch.Tensor) -> torch.Tensor:
    output = predict(observation)
    return output.argmax(-1) if is_discrete else env.action_spec.project(output)


for _ in range(options.updates):
    batch = buffer.sample()
    target = batch["action"] if is_discrete else batch["action"].float()
    loss = loss_of(predict(batch["observation"]), target)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

policy = nn.TensorDictModule(act, ["observation"], ["action"])
played = collectors.evaluate(env, policy, episodes=5, seed=1)
print(f"the clone: mean return {played['return'].mean():.1f}")
