"""Carts on a line, with the quirks of IsaacLab's three kinds of environment.

A cart's episode is terminated beyond 1 and truncated after 8 steps. Its row is reset in that same
step. All buffers are reused, and `extras["final_obs"]` stays until it is replaced.
"""

import copy
from types import SimpleNamespace

import torch
from gymnasium import spaces

from isaaclab.managers import ObservationManager


def _box(size):
    return spaces.Box(-float("inf"), float("inf"), (size,))


class Scene:
    def __init__(self, count):
        self.place = torch.zeros(count, 1)
        self.rgba = torch.zeros(count, 4, 6, 4)
        # IsaacLab 3 hands out proxies of Warp's arrays.
        data = SimpleNamespace(output={"rgb": SimpleNamespace(torch=self.rgba)})
        self.sensors = {"tiled_camera": SimpleNamespace(data=data)}

    def write_data_to_sim(self):
        pass

    def get_state(self):
        return {"articulation": {"cart": {"joint_position": self.place.clone()}}}


class _Carts:
    def __init__(self, num_envs=3, compute_final_obs=False, device="cpu"):
        self.num_envs, self.device, self.unwrapped = num_envs, device, self
        self.cfg = SimpleNamespace(compute_final_obs=compute_final_obs)
        self.scene, self.sim = Scene(num_envs), SimpleNamespace(forward=self._forward)
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.int64)
        self.resets = torch.zeros(num_envs, dtype=torch.int64)
        self.seen, self.reward = torch.zeros(num_envs, 2), torch.zeros(num_envs)
        self.flags = torch.zeros(2, num_envs, dtype=torch.bool)
        self.extras, self.is_closed = {}, False
        self.single_action_space = _box(1)

    @property
    def action_space(self):
        return self.single_action_space

    def seed(self, seed):
        torch.manual_seed(seed)

    def close(self):
        self.is_closed = True

    def _forward(self):
        self.seen[:, :1], self.seen[:, 1] = self.scene.place, self.episode_length_buf
        self.scene.rgba[:] = (self.episode_length_buf.view(-1, 1, 1, 1) + 1) / 16

    def _reset_idx(self, env_ids):
        self.scene.place[env_ids] = torch.rand(len(env_ids), 1) / 4
        self.episode_length_buf[env_ids] = 0
        self.resets[env_ids] += 1

    def _push(self, action):
        return action

    def _observe(self, update_history):
        return self._get_observations()

    def _keep_final(self, observations):
        self.extras["final_obs"] = observations

    def reset(self, seed=None, options=None, env_ids=None):
        if seed is not None:
            self.seed(seed)
        self._reset_idx(torch.arange(self.num_envs) if env_ids is None else env_ids)
        self._forward()
        return self._observe(update_history=True), self.extras

    def step(self, action):
        self.scene.place += self._push(action).to(self.device) / 2
        self.episode_length_buf += 1
        self._forward()
        self.reward[:] = self.scene.place[:, 0]
        self.flags[0], self.flags[1] = self.reward > 1, self.episode_length_buf >= 8
        if len(ended := self.flags.any(0).nonzero().flatten()):
            if self.cfg.compute_final_obs:
                self._keep_final(copy.deepcopy(self._observe(update_history=False)))
            self._reset_idx(ended)
            self._forward()
        return self._observe(update_history=True), self.reward, *self.flags, self.extras


class ManagerBasedRLEnv(_Carts):
    def __init__(self, **options):
        super().__init__(**options)
        self.observation_manager = ObservationManager(self)
        self.single_observation_space = spaces.Dict(
            policy=_box(2),
            critic=spaces.Dict(place=_box(1), time=_box(1)),
            memory=spaces.Dict(history=_box(3), delayed=_box(1), total=_box(1)),
        )

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.observation_manager.reset(env_ids)

    def _observe(self, update_history):
        return self.observation_manager.compute(update_history)

    def reset_to(self, state, env_ids, seed=None, is_relative=False):
        self._reset_idx(env_ids)
        self.scene.place[env_ids] = state["articulation"]["cart"]["joint_position"]
        self._forward()
        return self._observe(update_history=True), self.extras


class DirectRLEnv(_Carts):
    def __init__(self, action_space=None, **options):
        super().__init__(**options)
        self.single_observation_space = spaces.Dict(policy=_box(2))
        self.times_observed = torch.zeros(self.num_envs, dtype=torch.int64)
        if action_space is not None:
            self.single_action_space = action_space

    def reset(self, seed=None, options=None):
        return super().reset(seed)

    def _get_observations(self):
        # Tasks keep their own histories here.
        self.times_observed = self.times_observed + 1
        return {"policy": self.seen}

    def _push(self, action):
        self.actions = action
        return action if isinstance(self.single_action_space, spaces.Box) else torch.zeros(1)


class DirectMARLEnv(_Carts):
    """Two agents push each cart. The second sees only the time, and is paid the opposite."""

    def __init__(self, **options):
        super().__init__(**options)
        self.possible_agents = ["front", "rear"]
        self.observation_spaces = {"front": _box(2), "rear": _box(1)}
        self.action_spaces = {"front": _box(1), "rear": _box(2)}
        self.extras = {agent: {} for agent in self.possible_agents}
        del self.single_action_space

    def action_space(self, agent):
        return self.action_spaces[agent]

    def reset(self, seed=None, options=None):
        return super().reset(seed)

    def _get_observations(self):
        return {"front": self.seen, "rear": self.seen[:, 1:]}

    def _push(self, action):
        return action["front"] + action["rear"][:, 1:]

    def _keep_final(self, observations):
        for agent, observation in observations.items():
            self.extras[agent]["final_obs"] = observation

    def step(self, actions):
        observations, reward, *flags, extras = super().step(actions)
        flags = [dict.fromkeys(self.possible_agents, flag) for flag in flags]
        return observations, {"front": reward, "rear": -reward}, *flags, extras
