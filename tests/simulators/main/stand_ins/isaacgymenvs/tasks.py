"""Tasks with the quirks of a VecTask.

All buffers are reused, flags are int64, `reset` resets nothing, `reset_idx` computes no
observation, and a row that is done is reset during the following step. There is no `close`.
Some tasks depart from that.
"""

from types import SimpleNamespace

import numpy
import torch


class Ant:
    """It falls once its first joint passes 1. Its second observation counts the steps."""

    max_episode_length, num_states = 11, 0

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
        if self.num_states > 0:
            self.obs_dict["states"] = self.joints
        return self.obs_dict

    def reset_idx(self, env_ids):
        self.joints[env_ids] = torch.rand(len(env_ids), 8) * 0.2
        self.progress_buf[env_ids] = 0
        self.reset_buf[env_ids] = 0

    def reset_done(self):
        env_ids = self.reset_buf.nonzero().flatten()
        self.reset_idx(env_ids)
        return Ant.reset(self), env_ids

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
        return Ant.reset(self), self.rew_buf, self.reset_buf, self.extras

    def render(self, mode="rgb_array"):
        return numpy.full((4, 6, 3), int(self.progress_buf[0]), "uint8") if self.captures else None


class ShadowHand(Ant):
    """It has privileged states, and its `reset_idx` takes the rows twice."""

    num_states = 8

    def reset_idx(self, env_ids, goal_env_ids):
        super().reset_idx(env_ids)

    def reset_done(self):
        env_ids = self.reset_buf.nonzero().flatten()
        self.reset_idx(env_ids, env_ids)
        return Ant.reset(self), env_ids


class AllegroHandDextremeADR(ShadowHand):
    """Its `reset` steps all rows. Its observations have names, and one of them is delayed."""

    use_dict_obs, clip_obs = True, 50.0

    def __init__(self, num_envs, *args):
        super().__init__(num_envs, *args)
        self.earlier = torch.zeros(num_envs, 1)

    def reset_idx(self, env_ids, goal_env_ids):
        super().reset_idx(env_ids, goal_env_ids)
        self.earlier[env_ids] = 0

    def compute_observations(self):
        super().compute_observations()
        self.obs_dict["delayed"] = self.earlier.clone()
        self.earlier[:, 0] = self.progress_buf + self.earlier[:, 0] / 2

    def reset(self):
        return self.step(torch.zeros(self.num_envs, 8))[0]


class AnymalTerrain(Ant):
    """It resets a row within the step that ends it, before observing, and leaves its flag up."""

    def __init__(self, num_envs, *args):
        super().__init__(num_envs, *args)
        self.terrain_levels = torch.zeros(num_envs, dtype=torch.int64)

    def reset_idx(self, env_ids):
        super().reset_idx(env_ids)
        self.terrain_levels[env_ids] += 1
        self.reset_buf[env_ids] = 1

    def step(self, actions):
        self.actions = actions.clamp(-1, 1)
        self.joints += self.actions / 2
        self.progress_buf += 1
        last = self.max_episode_length - 1
        self.reset_buf = (self.joints[:, 0] > 1) | (self.progress_buf >= last)
        self.rew_buf[:] = self.joints.sum(1)
        if len(env_ids := self.reset_buf.nonzero().flatten()):
            self.reset_idx(env_ids)
        self.compute_observations()
        self.extras["time_outs"] = (self.progress_buf >= last) & self.reset_buf
        return self.reset(), self.rew_buf, self.reset_buf, self.extras


class FactoryTaskNutBoltPick(Ant):
    """It runs the physics of all rows to reset any."""

    def reset_idx(self, env_ids):
        super().reset_idx(env_ids)
        self._randomize_gripper_pose()

    def _randomize_gripper_pose(self):
        self.joints += 0.01


isaacgym_task_map = {
    "Ant": Ant,
    "ShadowHand": ShadowHand,
    "AllegroHandADR": AllegroHandDextremeADR,
    "AnymalTerrain": AnymalTerrain,
    "FactoryTaskNutBoltPick": FactoryTaskNutBoltPick,
}
