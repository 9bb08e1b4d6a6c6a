"""Units that trade blows, behind the interface of SMACv2 and with its faults.

Every reset before the first finished episode launches a game and shrinks the rewards. The seed
reaches only the game. A time limit counts as the end, a lost connection gives `(0, True, {})`, and
the wrapper's reset returns None when it has to try again.
"""

import random
from types import SimpleNamespace

import numpy

from smacv2.env.starcraft2.maps.smac_maps import get_smac_map_registry

UNITS = ["baneling", "colossus", "hydralisk", "marauder", "marine", "medivac", "stalker"]
UNITS += ["zealot", "zergling"]


class CannotResetException(Exception):
    pass


class Process:
    def __init__(self, seed):
        self.random, self.is_running = numpy.random.default_rng(seed), True

    def close(self):
        self.is_running = False


class StarCraft2Env:
    def __init__(self, map_name="3m", seed=None, capability_config=None, continuing_episode=False):
        params = get_smac_map_registry()[map_name]
        self.map_name, self._seed, self.continuing_episode = map_name, seed, continuing_episode
        self.capability_config = capability_config or {}
        self.n_agents = self.capability_config.get("n_units", params["n_agents"])
        self.n_enemies = self.capability_config.get("n_enemies", params["n_agents"])
        self.n_actions, self.episode_limit = 6 + self.n_enemies, params["limit"]
        self.reward_death_value, self.reward_win = 10, 200
        self.max_reward = self.n_enemies * self.reward_death_value + self.reward_win
        self._episode_count, self._sc2_proc = 0, None
        for number, name in enumerate(UNITS):
            setattr(self, f"{name}_id", 1970 + number)
        self.id_to_unit_name_map = {}
        self.processes, self.faults, self.enemy_strength = [], [], 0.2

    def _launch(self):
        self._sc2_proc = Process(self._seed)
        self.processes.append(self._sc2_proc)

    def _fails(self, fault):
        return fault in self.faults and not self.faults.remove(fault)

    def reset(self, team=None):
        if self._episode_count == 0:
            self._launch()
            self.max_reward += self.n_enemies
        if self._fails("spawn") or (team is None and "10gen" in self.map_name):
            raise CannotResetException("no units have spawned")
        kinds = [getattr(self, f"{name}_id") for name in team or ["marine"] * self.n_agents]
        if team is None:
            # On such maps its `marine_id` is off, and only the table is right.
            kinds, self.id_to_unit_name_map = [1970] * self.n_agents, {1970: "marine"}
        self.agents = {at: SimpleNamespace(unit_type=kind) for at, kind in enumerate(kinds)}
        self.allies, self.enemies = numpy.ones(self.n_agents), numpy.ones(self.n_enemies)
        self.steps = 0
        return self.get_obs(), self.get_state()

    def step(self, actions):
        assert self._sc2_proc.is_running
        for agent, (action, legal) in enumerate(
            zip(actions, self.get_avail_actions(), strict=True)
        ):
            assert legal[action], f"Agent {agent} cannot perform action {action}"
        if self._fails("connection"):
            self._sc2_proc.close()
            self._launch()
            return 0, True, {}
        before = self.enemies.sum()
        for action in actions:
            if action >= 6:
                self.enemies[action - 6] = max(self.enemies[action - 6] - 0.25, 0)
        blows = self._sc2_proc.random.uniform(0, self.enemy_strength, self.n_agents)
        self.allies = (self.allies - blows).clip(0)
        self.steps += 1
        info = {
            "battle_won": not self.enemies.any(),
            "dead_allies": int((self.allies == 0).sum()),
            "dead_enemies": int((self.enemies == 0).sum()),
        }
        done = not (self.enemies.any() and self.allies.any())
        if not done and self.steps >= self.episode_limit:
            done = True
            if self.continuing_episode:
                info["episode_limit"] = True
        self._episode_count += done
        return (before - self.enemies.sum()) * 20 / self.max_reward, done, info

    def get_obs(self):
        return [
            numpy.array([health, (unit.unit_type - 1970) / 9, *self.enemies], "float32")
            for health, unit in zip(self.allies, self.agents.values(), strict=True)
        ]

    def get_state(self):
        return numpy.concatenate([self.allies, self.enemies]).astype("float32")

    def get_avail_actions(self):
        alive = [0, 1, 1, 1, 1, 1, *(int(health > 0) for health in self.enemies)]
        return [alive if health else [1] + [0] * (self.n_actions - 1) for health in self.allies]

    def get_obs_size(self):
        return 2 + self.n_enemies

    def get_state_size(self):
        return self.n_agents + self.n_enemies

    def render(self, mode="human"):
        return numpy.zeros((4, 4, 3), "uint8") if mode == "rgb_array" else None

    def close(self):
        if self._sc2_proc:
            self._sc2_proc.close()


class Draw:
    def __init__(self, config):
        self.config, self.rng = config, numpy.random.default_rng()

    def generate(self):
        config = self.config
        return list(self.rng.choice(config["unit_types"], config["n_units"], p=config["weights"]))


class Teams:
    """Draws from a generator that lies a level down, and from Python's global one."""

    def __init__(self, config):
        self.draw = Draw(config)

    def generate(self):
        team = self.draw.generate()
        random.shuffle(team)
        return team


class StarCraftCapabilityEnvWrapper:
    def __init__(self, **options):
        config = options["capability_config"]
        config["team_gen"]["n_units"] = config["n_units"]
        self.env_key_to_distribution_map = {"team_gen": Teams(config["team_gen"])}
        self.env = StarCraft2Env(**options)

    def reset(self):
        try:
            return self.env.reset(self.env_key_to_distribution_map["team_gen"].generate())
        except CannotResetException:
            self.reset()

    def __getattr__(self, name):
        return getattr(vars(self).get("env"), name)
