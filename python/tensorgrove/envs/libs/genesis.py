"""Genesis: a physics engine for robotics. It has scenes but no tasks, so hooks supply those."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import numpy
import torch

from tensorgrove import NestedKey
from tensorgrove._base._optional import require
from tensorgrove._typing import DeviceLike, ShapeLike
from tensorgrove.envs._adapters._adapter import (
    Adapter,
    TaskNames,
    flag_specs,
    unknown_task,
    usable_device,
)
from tensorgrove.envs._adapters._ports import Input, Route
from tensorgrove.envs.libs._genesis_tasks import TASKS
from tensorgrove.envs.libs._gl import load_triton_first
from tensorgrove.specs import Composite, Unbounded


@contextlib.contextmanager
def _explaining_opengl() -> Iterator[None]:
    """Each OpenGL platform fails in a way of its own, so a failure is known by where it arose."""
    try:
        yield
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        modules = (str(frame.f_globals.get("__name__")) for frame, _ in frames)
        if not any(name.startswith(("OpenGL", "genesis.ext.pyrender")) for name in modules):
            raise
        raise RuntimeError(
            f"Genesis needs OpenGL for every scene, and could not start it ({error}). Install EGL, "
            "or install OSMesa and set PYOPENGL_PLATFORM=osmesa before Genesis is imported."
        ) from error


def _genesis() -> Any:
    with _explaining_opengl():
        return require("genesis", feature="Genesis's adapter", package='"tensorgrove[genesis]"')


def _stable_name(entity: Any) -> str:
    """The name that Genesis makes up has a random end, which becomes the entity's position."""
    stem: str = entity.name.removesuffix(f"_{entity.uid.short()}")
    return stem if stem == entity.name else f"{stem}_{entity.idx}"


class GenesisWrapper(Adapter):
    """A built Genesis scene, with a row for each of its environments.

    By default it observes the joints of every entity, drives those of the first, and gives no
    reward. Override `_make_obs`, `_apply_action`, `_compute_reward`, `_compute_terminated`,
    `_compute_done`, `_reset_scene` and `_make_specs` to make a task of `self._scene`.

    Args:
        max_steps: truncate a row after this many steps of the scene.
        frame_skip: repeat each action this often and sum the rewards.
        from_pixels: add the image of the scene's first camera, under `pixels_key`.
        batch_size: if given, it must agree with the scene's `n_envs`.
    """

    libname = "genesis"
    git_url = "https://github.com/Genesis-Embodied-AI/Genesis"
    available_envs = TaskNames(lambda: ["custom_scene"])

    def __init__(
        self,
        scene: Any = None,
        max_steps: int = 1000,
        frame_skip: int = 1,
        from_pixels: bool = False,
        pixels_key: str = "pixels",
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
        allow_done_after_reset: bool = False,
    ) -> None:
        genesis = _genesis()
        if not hasattr(scene, "step"):
            raise TypeError(f"GenesisWrapper needs a genesis.Scene, got {type(scene).__name__}")
        if not scene.is_built:
            raise ValueError("the scene is not built: call scene.build() before wrapping it")
        batch = (scene.n_envs,) if scene.n_envs else ()
        super().__init__(
            device=genesis.device if device is None else device,
            batch_size=batch if batch_size is None else batch_size,
            allow_done_after_reset=allow_done_after_reset,
        )
        if self.batch_size != batch:
            raise ValueError(
                f"batch_size is {list(self.batch_size)}, but the scene has n_envs={scene.n_envs}"
            )
        self._env = self._scene = scene
        self._max_steps, self.frame_skip = max_steps, frame_skip
        self._scene_device = genesis.device
        self._steps = numpy.zeros(batch, numpy.int64)
        self._generator = torch.Generator()
        self._generator.seed()
        self._jointed = {_stable_name(e): e for e in scene.entities if getattr(e, "n_dofs", 0)}
        self._pixels_key = pixels_key if from_pixels else None
        self._make_specs()

        outputs: dict[NestedKey, Route] = {key: ("seen", key) for key in self._observe()}
        outputs.update((key, (key,)) for key in ("reward", "terminated", "truncated"))
        if from_pixels:
            outputs[pixels_key] = (lambda _: self._render_pixels(),)
        # One NaN would spoil the solver's state for every row.
        action = Input(as_tensor=True, finite=True)
        self._connect(outputs, {"action": action}, frame_skip=frame_skip)

    @property
    def _current_step(self) -> torch.Tensor:
        return torch.from_numpy(self._steps)

    def _make_obs(self) -> dict[str, torch.Tensor] | torch.Tensor:
        """The observations by key, or one tensor for the key "observation"."""
        seen = {}
        for name, entity in self._jointed.items():
            seen[f"{name}_qpos"] = entity.get_dofs_position()
            seen[f"{name}_qvel"] = entity.get_dofs_velocity()
        return seen or {"empty_obs": torch.zeros(*self.batch_size, 1)}

    def _apply_action(self, action: torch.Tensor) -> None:
        """Runs before each step of the scene."""
        if (entity := next(iter(self._jointed.values()), None)) is not None:
            count = entity.n_dofs
            entity.control_dofs_position(
                action[..., :count] if action.shape[-1] > count else action
            )

    def _compute_reward(self, action: torch.Tensor) -> torch.Tensor | float | None:
        """A value for each row, or one for all."""
        return 0.0

    def _compute_terminated(self) -> torch.Tensor | bool:
        """Whether the task has ended."""
        return False

    def _compute_done(self) -> torch.Tensor | bool:
        """Whether the episode is cut short. `_current_step` counts each row's steps."""
        return torch.from_numpy(numpy.asarray(self._steps >= self._max_steps))

    def _reset_scene(self, envs_idx: torch.Tensor | None) -> None:
        """Restores those environments, or all. `set_seed` seeds `_generator`, for use here."""
        self._scene.reset(envs_idx=envs_idx)

    def _make_specs(self) -> None:
        batch, seen = self.batch_size, self._observe()
        if self._pixels_key is not None:
            seen[self._pixels_key] = self._first_image()
        self.observation_spec = Composite(
            {key: Unbounded(value.shape, dtype=value.dtype) for key, value in seen.items()},
            shape=batch,
        )
        width = max((entity.n_dofs for entity in self._jointed.values()), default=1)
        self.action_spec = Unbounded((*batch, width), dtype=torch.float32)
        self.reward_spec = Unbounded((*batch, 1), dtype=torch.float32)
        self.done_spec = flag_specs((*batch, 1), batch_size=batch)

    def _render_pixels(self) -> torch.Tensor:
        return torch.from_numpy(self._scene.visualizer.cameras[0].render()[0].copy())

    def _first_image(self) -> torch.Tensor:
        if not self._scene.visualizer.cameras:
            raise ValueError("from_pixels needs a camera: call scene.add_camera() before build()")
        image = self._render_pixels()
        if image.shape[:-3] != self.batch_size:
            raise ValueError(
                f"the camera gives an image of shape {list(image.shape)} for {self._scene.n_envs} "
                "environments. Make the scene with vis_options=VisOptions(split_envs=True)."
            )
        return image

    def _observe(self) -> dict[str, torch.Tensor]:
        seen = self._make_obs()
        named = seen if isinstance(seen, dict) else {"observation": seen}
        return {
            key: value if isinstance(value, torch.Tensor) else torch.as_tensor(value)
            for key, value in named.items()
        }

    def _for_each_row(self, value: torch.Tensor | float | None) -> Any:
        if value is None or isinstance(value, int | float):
            return numpy.full(self._steps.shape, value or 0) if self._steps.ndim else value or 0
        tensor = value if isinstance(value, torch.Tensor) else torch.as_tensor(value)
        is_shared = tensor.shape != self._steps.shape and tensor.numel() == 1
        return tensor.reshape(()).expand(self.batch_size) if is_shared else tensor

    def _outcome(self) -> dict[str, Any]:
        return {
            "seen": self._observe(),
            "terminated": self._for_each_row(self._compute_terminated()),
            "truncated": self._for_each_row(self._compute_done()),
        }

    def _restart(self, rows: torch.Tensor | None, _: object, /, **kwargs: Any) -> Any:
        picked = None if rows is None else rows.flatten().nonzero().flatten().cpu()
        self._current_step[... if picked is None else picked] = 0
        self._reset_scene(picked)
        return self._outcome()

    def _simulate(self, *inputs: Any) -> Any:
        # A scene's step empties the caches, after which even an idle call of torch's is costly.
        (action,) = inputs
        if action.requires_grad or action.device != self._scene_device:
            action = action.detach().to(self._scene_device)
        self._apply_action(action)
        self._scene.step()
        self._steps[...] += 1
        return {"reward": self._for_each_row(self._compute_reward(action)), **self._outcome()}

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            self._generator.manual_seed(seed)

    def _acquire(self) -> bool:
        return False

    def _release(self) -> None:
        self._scene.destroy()


def _start_genesis(device: DeviceLike | None) -> Any:
    """The module, initialised for `device`. A process can do that for only one kind."""
    if "OpenGL" not in sys.modules:
        load_triton_first()
    genesis = _genesis()
    wanted = torch.get_default_device() if device is None else torch.device(device)
    if not genesis._initialized:
        backends = {"cpu": genesis.cpu, "cuda": genesis.cuda, "mps": genesis.metal}
        if wanted.type not in backends:
            raise ValueError(f"Genesis runs on {', '.join(backends)}, not on {wanted}")
        genesis.init(backend=backends[wanted.type], logging_level="warning")
    elif device is not None and wanted.type != genesis.device.type:
        raise RuntimeError(
            f"Genesis already runs on {genesis.device} in this process, and cannot move to {wanted}"
        )
    return genesis


class GenesisEnv(GenesisWrapper):
    """One of tensorgrove's own scenes for Genesis. See GenesisWrapper for the options.

    Other keyword arguments go to `genesis.Scene`.

    Args:
        env_name: "FrankaPush-v0", or the bare scenes "franka_reach" and "franka_grab".
        task_name: accepted for compatibility.
        num_workers: as a keyword above 1, the result is a ParallelEnv of that many.
        pixels_res: the image's width and height.
    """

    available_envs = TaskNames(lambda: list(TASKS))
    _takes_num_workers = True

    def __init__(
        self,
        env_name: str,
        task_name: str | None = None,
        *,
        max_steps: int = 1000,
        frame_skip: int = 1,
        from_pixels: bool = False,
        pixels_key: str = "pixels",
        pixels_res: tuple[int, int] = (320, 320),
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
        allow_done_after_reset: bool = False,
        **scene_kwargs: Any,
    ) -> None:
        if env_name not in TASKS:
            raise ValueError(unknown_task("GenesisEnv", env_name, TASKS))
        batch = [batch_size] if isinstance(batch_size, int) else list(batch_size or ())
        if len(batch) > 1 or 0 in batch:
            raise ValueError(f"batch_size must be [] or hold one positive size, got {batch}")
        genesis = _start_genesis(usable_device(device))
        if from_pixels and batch:
            scene_kwargs.setdefault("vis_options", genesis.options.VisOptions(split_envs=True))
        scene = genesis.Scene(**{"show_viewer": False, **scene_kwargs})
        self.env_name, self.task_name = env_name, task_name
        try:
            self._task = TASKS[env_name](genesis, scene)
            if from_pixels:
                scene.add_camera(
                    res=pixels_res, pos=(1.8, -0.6, 1.0), lookat=(0.3, 0, 0.25), fov=40
                )
            with _explaining_opengl():
                scene.build(n_envs=batch[0] if batch else 0)
            self._task.prepare()
            options = max_steps, frame_skip, from_pixels, pixels_key, device, batch
            super().__init__(scene, *options, allow_done_after_reset)
        except BaseException:
            scene.destroy()
            raise

    def _make_specs(self) -> None:
        super()._make_specs()
        self.action_spec_unbatched = self._task.action_spec()

    def _make_obs(self) -> dict[str, torch.Tensor]:
        return self._task.observe()

    def _apply_action(self, action: torch.Tensor) -> None:
        self._task.act(action)

    def _compute_reward(self, action: torch.Tensor) -> torch.Tensor | float | None:
        return self._task.reward()

    def _compute_terminated(self) -> torch.Tensor | bool:
        return self._task.is_solved()

    def _reset_scene(self, envs_idx: torch.Tensor | None) -> None:
        super()._reset_scene(envs_idx)
        self._task.reset(envs_idx, self._generator)
