"""Tasks with the quirks of a VecTask.

All buffers are reused, flags are int64, `reset` resets nothing, `reset_idx` computes no
observation, and a row that is done is reset during the following step. There is no `close`.
"""

from types import SimpleNamespace

import numpy
import torch


class Ant:
    """It falls once its first joint passes 1. Its second observation counts the steps."""

    max_episode_length = 11

    def __init__(self, num_envs, device, rl_device, headless, captures):
        self.num_envs, self.device, self.rl_device = num_envs, device, rl_device
        self.headless, self.captures = headless, captures
        one = numpy.ones(8, "float32")
        self.action_space = SimpleNamespace(low=-one, high=one, shape=(8,))
        self.joints = torch.zeros(num_envs, 8)
        self.obs_buf, self.rew_buf = torch.zeros(num_envs, 60), torch.zeros(num_envs)
        self.reset_buf = torch.ones(num_envs, dtype=torch.int64)
        self.progress_buf = torch.zeros(num_envs, dtype=torch.int64)
        self.obs_dict, self.extras = {}, {}

    def reset(self):
        self.obs_dict["obs"] = self.obs_buf
        return self.obs_dict

    def reset_idx(self, env_ids):
        self.joints[env_ids] = torch.rand(len(env_ids), 8) * 0.2
        self.progress_buf[env_ids] = 0
        self.reset_buf[env_ids] = 0

    def reset_done(self):
        env_ids = self.reset_buf.nonzero().flatten()
        self.reset_idx(env_ids)
        return self.reset(), env_ids

    def compute_observations(self):
        self.obs_buf[:, 0], self.obs_buf[:, 1] = self.joints[:, 0], self.progress_buf
        # There are no actions before the first step.
        self.obs_buf[:, 2:10], self.obs_buf[:, 52:] = self.joints, self.actions * 0

    def step(self, actions):
        self.actions = actions.clamp(-1, 1)
        self.joints += self.actions / 2
        self.progress_buf += 1
        if self.reset_buf.any():
            self.reset_done()
        self.compute_observations()
        self.rew_buf[:] = self.joints.sum(1)
        is_late = self.progress_buf >= self.max_episode_length - 1
        self.reset_buf[:] = (self.joints[:, 0] > 1) | is_late
        self.extras["time_outs"] = is_late
        return self.reset(), self.rew_buf, self.reset_buf, self.extras

    def render(self, mode="rgb_array"):
        return numpy.full((4, 6, 3), int(self.progress_buf[0]), "uint8") if self.captures else None


class ShadowHand(Ant):
    """It has privileged states, and its `reset_idx` takes the rows twice."""

    def reset(self):
        self.obs_dict["states"] = self.joints
        return super().reset()

    def reset_idx(self, env_ids, goal_env_ids):
        super().reset_idx(env_ids)

    def reset_done(self):
        env_ids = self.reset_buf.nonzero().flatten()
        self.reset_idx(env_ids, env_ids)
        return self.reset(), env_ids


isaacgym_task_map = {"Ant": Ant, "ShadowHand": ShadowHand}
