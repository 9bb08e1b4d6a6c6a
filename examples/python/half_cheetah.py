"""A program written for TorchRL. Run it with `tensorgrove run half_cheetah.py`."""

import time

import torch
from torchrl.envs import GymEnv, check_env_specs

env = GymEnv("HalfCheetah-v4", device="cpu", frame_skip=4, from_pixels=False)
check_env_specs(env)
env.set_seed(0)
torch.manual_seed(0)

started = time.perf_counter()
td = env.rollout(max_steps=200)
seconds = time.perf_counter() - started

print(td)
print(td.to_pandas(expand=True))
print("mean reward:", td["next", "reward"].mean())
print(f"{len(td) / seconds:,.0f} steps per second, of {env.frame_skip} simulator frames each")
