"""The scenes of GenesisEnv. They are our own: Genesis ships models, but no tasks."""

from __future__ import annotations

import math
from typing import Any

import torch

from tensorgrove.specs import Bounded, TensorSpec, Unbounded

# Seven joints and two fingers. The closed hand points down, just above the floor.
_HOME = (0.0, 0.47, 0.0, -2.3, 0.0, 2.77, 0.785, 0.0, 0.0)
_ARM, _FINGERS = slice(0, 7), slice(7, 9)
_CUBE_SIDE = 0.05


class Arm:
    """A Franka arm on a floor, with no reward. An action is the joints' target positions."""

    def __init__(self, genesis: Any, scene: Any) -> None:
        self.scene, self.device = scene, genesis.device
        scene.add_entity(genesis.morphs.Plane(), name="floor")
        self.franka = scene.add_entity(
            genesis.morphs.MJCF(file="xml/franka_emika_panda/panda.xml"),
            # As the real robot's controller does. Without it, small moves are lost in the sag.
            material=genesis.materials.Rigid(gravity_compensation=1.0),
            name="franka",
        )
        self.jointed = [self.franka]

    def prepare(self) -> None:
        """Runs once the scene is built, and leaves it as each reset should find it."""
        # The model drives its fingers by a tendon, which does not take positions.
        self.franka.set_dofs_kp([100.0, 100.0], _FINGERS)
        self.franka.set_dofs_kv([10.0, 10.0], _FINGERS)
        self.franka.set_dofs_position(_HOME)
        self.scene.reset(self.scene.get_state())

    def action_spec(self) -> TensorSpec:
        return Unbounded((len(_HOME),), dtype=torch.float32)

    def reset(self, envs_idx: torch.Tensor | None, generator: torch.Generator) -> None:
        """Varies the start of those environments, or of all. This one always starts alike."""

    def observe(self) -> dict[str, torch.Tensor]:
        seen = {}
        for entity in self.jointed:
            seen[f"{entity.name}_qpos"] = entity.get_dofs_position()
            seen[f"{entity.name}_qvel"] = entity.get_dofs_velocity()
        return seen

    def act(self, action: torch.Tensor) -> None:
        self.franka.control_dofs_position(action)

    def reward(self) -> torch.Tensor | float:
        return 0.0

    def is_solved(self) -> torch.Tensor | bool:
        return False


class ArmAndCube(Arm):
    """The same, with a loose cube."""

    def __init__(self, genesis: Any, scene: Any) -> None:
        super().__init__(genesis, scene)
        cube = genesis.morphs.Box(size=(_CUBE_SIDE,) * 3, pos=(0.5, 0.15, _CUBE_SIDE / 2))
        red = genesis.surfaces.Default(color=(0.9, 0.1, 0.1))
        self.cube = scene.add_entity(cube, surface=red, name="cube")
        self.jointed.append(self.cube)


class Push(ArmAndCube):
    """Push the cube to a goal on the floor. Each reset places both at random.

    An action, clipped to [-1, 1], turns the seven joints at up to 1 rad/s. The reward is minus
    the cube's distance to the goal and half the hand's to the cube, in metres, with a bonus on
    arrival, which ends the episode.
    """

    STRIDE = 0.1
    TOLERANCE = 0.03
    BONUS = 10.0

    def __init__(self, genesis: Any, scene: Any) -> None:
        super().__init__(genesis, scene)
        mark = genesis.morphs.Cylinder(
            radius=self.TOLERANCE, height=0.002, fixed=True, collision=False, batch_fixed_verts=True
        )
        green = genesis.surfaces.Default(color=(0.1, 0.8, 0.1))
        self.goal = scene.add_entity(mark, surface=green, name="goal")
        self.finger = self.franka.get_link("left_finger")

    def action_spec(self) -> TensorSpec:
        return Bounded(-1, 1, (7,), dtype=torch.float32)

    def reset(self, envs_idx: torch.Tensor | None, generator: torch.Generator) -> None:
        count = self.scene.n_envs if envs_idx is None else len(envs_idx)
        shape = (4, count) if count else (4,)
        x, y, reach, turn = torch.rand(shape, generator=generator, device="cpu")
        # The cube lies beside the hand, and the goal 10 to 20 cm beyond it.
        x, y = 0.47 + 0.1 * x, 0.1 + 0.05 * y
        reach, turn = 0.1 + 0.1 * reach, math.pi * (0.25 + 0.5 * turn)
        cube = x, y, torch.full_like(x, _CUBE_SIDE / 2)
        goal = x + reach * turn.cos(), y + reach * turn.sin(), torch.zeros_like(x)
        for entity, place in ((self.cube, cube), (self.goal, goal)):
            entity.set_pos(torch.stack(place, -1).to(self.device), envs_idx, relative=False)

    def observe(self) -> dict[str, torch.Tensor]:
        places = {"hand_position": self.finger.get_pos(), "goal_position": self.goal.get_pos()}
        return {**super().observe(), **places}

    def act(self, action: torch.Tensor) -> None:
        target = self.franka.get_dofs_position()
        target[..., _ARM] += self.STRIDE * action.clamp(-1, 1)
        target[..., _FINGERS] = 0
        super().act(target)

    def reward(self) -> torch.Tensor:
        cube = self.cube.get_pos()
        to_goal, to_cube = self._to_goal(cube), (self.finger.get_pos() - cube).norm(dim=-1)
        reward: torch.Tensor = self.BONUS * (to_goal < self.TOLERANCE) - to_goal - 0.5 * to_cube
        return reward

    def is_solved(self) -> torch.Tensor:
        return self._to_goal(self.cube.get_pos()) < self.TOLERANCE

    def _to_goal(self, cube: torch.Tensor) -> torch.Tensor:
        distance: torch.Tensor = (cube - self.goal.get_pos())[..., :2].norm(dim=-1)
        return distance


TASKS: dict[str, type[Arm]] = {
    "FrankaPush-v0": Push,
    "franka_reach": Arm,
    "franka_grab": ArmAndCube,
}
