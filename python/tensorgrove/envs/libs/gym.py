"""Gymnasium's environments."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy
import torch

from tensorgrove import _C
from tensorgrove._optional import require
from tensorgrove._typing import DeviceLike, ShapeLike
from tensorgrove.envs._spaces import Layout, kind_of
from tensorgrove.envs.common import EnvBase
from tensorgrove.envs.gym_like import default_info_dict_reader
from tensorgrove.specs import Categorical, Composite, Unbounded

if TYPE_CHECKING:
    from typing_extensions import Self

InfoReader = Callable[[Any, Any], Any]


def _gymnasium() -> Any:
    return require("gymnasium", feature="GymEnv")


def _is_image(space: Any) -> bool:
    if kind_of(space) != "Box" or len(space.shape) != 3 or space.shape[-1] != 3:
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def _check_simulator(env: Any) -> None:
    if not all(
        hasattr(env, name) for name in ("reset", "step", "action_space", "observation_space")
    ):
        hint = " To make one by name, use GymEnv." if isinstance(env, str) else ""
        raise TypeError(
            f"GymWrapper needs a Gymnasium environment, got {type(env).__name__}.{hint}"
        )
    if hasattr(env, "single_observation_space"):
        raise NotImplementedError("GymWrapper takes a single environment, not a vector of them")


class GymWrapper(_C.GymBase, EnvBase):
    """A Gymnasium environment behind the EnvBase interface. Unknown attributes are the simulator's.

    Args:
        env: the environment. Keyword arguments of `reset`, such as `seed`, are passed to it.
        categorical_action_encoding: discrete values as positions, where the default is one-hot.
        from_pixels: add its rendering as "pixels". It must have `render_mode="rgb_array"`.
        pixels_only: with `from_pixels`, leave out its own observation.
        frame_skip: repeat each action this often, or until the episode ends, and sum the rewards.
    """

    def __init__(
        self,
        env: Any,
        categorical_action_encoding: bool = False,
        *,
        from_pixels: bool = False,
        pixels_only: bool = False,
        frame_skip: int = 1,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
        allow_done_after_reset: bool = False,
        spec_locked: bool = True,
    ) -> None:
        super().__init__(
            device=device,
            batch_size=batch_size,
            allow_done_after_reset=allow_done_after_reset,
            spec_locked=spec_locked,
        )
        _check_simulator(env)
        if self.batch_size:
            raise ValueError(f"a single environment has no batch size, got {list(self.batch_size)}")
        self._env = env
        self.from_pixels = from_pixels
        self.pixels_only = pixels_only
        self.frame_skip = frame_skip
        self.info_dict_reader: list[InfoReader] = []

        one_hot = not categorical_action_encoding
        action = Layout(env.action_space, "action", one_hot=one_hot)
        observation, pixels = self._observation_layouts(one_hot)
        reward_shape = getattr(
            getattr(getattr(env, "unwrapped", env), "reward_space", None), "shape", None
        ) or (1,)
        self._link = (action, observation, pixels, reward_shape, operator.index(frame_skip))
        self._connect(*self._link)

        observations = Composite()
        for layout in (observation, pixels):
            observations.update({} if layout is None else layout.spec)
        self.observation_spec = observations
        self.full_action_spec = action.spec
        self.reward_spec = Unbounded(reward_shape, dtype=torch.float32)
        self.full_done_spec = Composite(
            {
                name: Categorical(2, (1,), dtype=torch.bool)
                for name in ("done", "terminated", "truncated")
            }
        )

    def _observation_layouts(self, one_hot: bool) -> tuple[Layout | None, Layout | None]:
        """The layouts of the simulator's observation and of its rendering, if wanted."""
        space = self._env.observation_space
        if _is_image(space):
            self.from_pixels = True
            return Layout(space, "pixels", one_hot=one_hot), None
        names = space.spaces if kind_of(space) == "Dict" else ()
        renames = {} if "observation" in names else {"state": "observation"}
        own = Layout(space, "observation", one_hot=one_hot, renames=renames)
        if not self.from_pixels or "pixels" in names:
            return own, None
        if getattr(self._env, "render_mode", None) != "rgb_array":
            raise ValueError('from_pixels needs an environment made with render_mode="rgb_array"')
        self._env.reset()
        frame = numpy.asarray(self._env.render())
        image = _gymnasium().spaces.Box(0, 255, frame.shape, frame.dtype)
        return None if self.pixels_only else own, Layout(image, "pixels", one_hot=one_hot)

    def _set_seed(self, seed: int | None) -> None:
        # Gymnasium has no other way to seed.
        self._env.reset(seed=seed)
        self._has_been_reset = True

    def set_info_dict_reader(
        self, info_dict_reader: InfoReader | None = None, ignore_private: bool = True
    ) -> Self:
        """Adds entries from each info dict to the outputs. By default, all of them."""
        reader = info_dict_reader or default_info_dict_reader(ignore_private=ignore_private)
        if isinstance(reader, default_info_dict_reader) and reader.info_spec is None:
            reader.infer_specs(self._sample_infos())
        specs = Composite(getattr(reader, "info_spec", None))
        taken = {*self.observation_keys, *self.reward_keys, *self.done_keys, *self.action_keys}
        if clashes := sorted(map(str, taken & set(specs.keys(True, True)))):
            raise ValueError(f"the info entries {clashes} would overwrite the environment's own")
        self.observation_spec = self.full_observation_spec.clone().update(specs)
        self.info_dict_reader.append(reader)
        return self

    def auto_register_info_dict(
        self, ignore_private: bool = True, *, info_dict_reader: InfoReader | None = None
    ) -> Self:
        """The same as `set_info_dict_reader`, for an environment that has no reader yet."""
        if self.info_dict_reader:
            raise RuntimeError("the environment already has an info reader")
        return self.set_info_dict_reader(info_dict_reader, ignore_private)

    def _sample_infos(self) -> list[Any]:
        infos = [self._env.reset()[1], self._env.step(self._env.action_space.sample())[4]]
        self._has_been_reset = False
        return infos

    def close(self, *, raise_if_closed: bool = True) -> None:
        if not self.is_closed:
            super().close()
            self._env.close()

    def __getattr__(self, name: str) -> Any:
        with contextlib.suppress(AttributeError):
            return super().__getattr__(name)
        if not name.startswith("_") and "_env" in vars(self):
            with contextlib.suppress(AttributeError):
                return getattr(self._env, name)
            with contextlib.suppress(AttributeError):
                return getattr(self._env.unwrapped, name)
        raise AttributeError(f"{type(self).__name__} and its simulator have no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_was_reset": self._has_been_reset}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._connect(*self._link)
        self._has_been_reset = vars(self).pop("_was_reset")

    def extra_repr(self) -> str:
        return f"env={vars(self).get('env_name', self._env)}, {super().extra_repr()}"


class _RegisteredNames:
    def __get__(self, instance: object, owner: type) -> list[str]:
        return sorted(_gymnasium().registry)


class GymEnv(GymWrapper):
    """A Gymnasium environment made by name. See GymWrapper for the options.

    Other keyword arguments go to `gymnasium.make`.
    """

    available_envs = _RegisteredNames()

    def __init__(
        self,
        env_name: str,
        *,
        categorical_action_encoding: bool = False,
        from_pixels: bool = False,
        pixels_only: bool = True,
        frame_skip: int = 1,
        device: DeviceLike | None = None,
        batch_size: ShapeLike | None = None,
        allow_done_after_reset: bool = False,
        spec_locked: bool = True,
        **make_kwargs: Any,
    ) -> None:
        if not isinstance(env_name, str):
            raise TypeError(f"GymEnv needs a name, got {type(env_name).__name__}. Try GymWrapper.")
        gymnasium = _gymnasium()
        if env_name.startswith("ALE/"):
            require("ale_py", feature=env_name, package="ale-py")
        make_kwargs.setdefault("disable_env_checker", True)
        if from_pixels:
            make_kwargs.setdefault("render_mode", "rgb_array")
        # Atari skips frames itself. MuJoCo's `frame_skip` is something else: its time step.
        registered = gymnasium.registry.get(env_name)
        skips_itself = (
            registered is not None
            and "frameskip" in registered.kwargs
            and "frameskip" not in make_kwargs
        )
        if skips_itself:
            make_kwargs["frameskip"] = frame_skip
        try:
            super().__init__(
                gymnasium.make(env_name, **make_kwargs),
                categorical_action_encoding,
                from_pixels=from_pixels,
                pixels_only=pixels_only,
                frame_skip=1 if skips_itself else frame_skip,
                device=device,
                batch_size=batch_size,
                allow_done_after_reset=allow_done_after_reset,
                spec_locked=spec_locked,
            )
        except gymnasium.error.DependencyNotInstalled as error:
            # Gymnasium's message has the install command, but its class is no ImportError.
            raise ImportError(f"{env_name} needs a package that is missing. {error}") from error
        self.env_name = env_name
        self.frame_skip = frame_skip
