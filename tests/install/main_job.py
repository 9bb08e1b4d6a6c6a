"""What a user does first. It prints the folder that the package came from."""

import tempfile
from pathlib import Path

import torch

import tensorgrove
from tensorgrove.envs import NativeEnv, StepCounter
from tensorgrove.nn import TensorDictModule

env = NativeEnv("CartPole-v1", num_envs=4).append_transform(StepCounter())
policy = TensorDictModule(torch.nn.Linear(4, 2), ["observation"], ["action"])
with torch.no_grad():
    data = env.rollout(50, policy, break_when_any_done=False)
with tempfile.TemporaryDirectory() as folder:
    data.save(folder)
    assert (tensorgrove.load(folder) == data).all()
assert data["next", "reward"].sum() == 200
print(Path(tensorgrove.__file__).parent)
