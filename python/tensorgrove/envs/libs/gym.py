"""The environments of Gymnasium and of legacy gym, single and vector."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Container
from typing import TYPE_CHECKING, Any, Literal

import numpy
import torch

from tensorgrove import _C, TensorDictBase
from tensorgrove._base._optional import require
from tensorgrove._typing import DeviceLike, ShapeLike
from tensorgrove.envs._adapters._adapter import flag_specs, usable_device
from tensorgrove.envs._adapters._spaces import Layout, kind_of
from tensorgrove.envs._libraries import has_module
from tensorgrove.envs.common import EnvBase
from tensorgrove.envs.gym_like import default_info_dict_reader
from tensorgrove.envs.libs._gym_backend import (
    Backend,
    gym_backend,
    load_backend,
    make_vector,
    set_gym_backend,
    skip_broken_checker,
)
from tensorgrove.envs.libs._gym_rendering import prepare_rendering, start_rendering
from tensorgrove.envs.libs._gym_vector import InfoReader, Rows, VectorSimulator
from tensorgrove.specs import Composite, Unbounded

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["GymEnv", "GymWrapper", "gym_backend", "set_gym_backend"]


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


def _is_vector(env: Any) -> bool:
    return hasattr(env, "single_observation_space")


class GymWrapper(_C.GymBase, EnvBase):
    """A Gymnasium environment behind the EnvBase interface. Unknown attributes are the simulator's.

    Args:
        env: the environment, of Gymnasium or gym. A vector of them gives the batch size
            `[num_envs]`. Keyword arguments of `reset`, such as `seed`, are passed to it.
        categorical_action_encoding: discrete values as positions, where the default is one-hot.
        from_pixels: add its rendering as "pixels". It must have `render_mode="rgb_array"`.
        pixels_only: with `from_pixels`, leave out its own observation.
        frame_skip: repeat each action this often, or until the episode ends, and sum the rewards.
    """

    _translates_values = True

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
            device=usable_device(device),
            batch_size=batch_size,
            allow_done_after_reset=allow_done_after_reset,
            spec_locked=spec_locked,
        )
        _check_simulator(env)
        skip_broken_checker(env)
        is_vector = _is_vector(env)
        shape = (env.num_envs,) if is_vector else ()
        if self.batch_size not in ((), shape):
            raise ValueError(
                f"the simulator has the batch size {list(shape)}, not {list(self.batch_size)}"
            )
        if is_vector and frame_skip > 1:
            raise ValueError(
                "frame_skip cannot stop one row of a vector environment when its episode ends. "
                "Skip frames in its members, as GymEnv(name, num_envs=, frame_skip=) does."
            )
        self.batch_size = shape
        self._env = env
        self.from_pixels = from_pixels
        self.pixels_only = pixels_only
        self.frame_skip = frame_skip
        self.info_dict_reader: list[InfoReader] = []

        one_hot = not categorical_action_encoding
        space = env.single_action_space if is_vector else env.action_space
        action = Layout(space, "action", one_hot=one_hot, is_sampled=True)
        observation, pixels = self._observation_layouts(one_hot)
        reward_shape = getattr(
            getattr(getattr(env, "unwrapped", env), "reward_space", None), "shape", None
        )
        reward_shape = (1,) if is_vector or not reward_shape else reward_shape
        self._link = (action, observation, pixels, reward_shape, operator.index(frame_skip))
        self._connect(*self._link)
        if is_vector:
            self._vector = VectorSimulator(env, action, observation, pixels)
            self.__class__ = _vector_class(type(self))

        observations = Composite()
        for layout in (observation, pixels):
            observations.update({} if layout is None else layout.spec)
        self.observation_spec = self._batched(observations)
        self.full_action_spec = self._batched(action.spec)
        self.reward_spec = Unbounded((*shape, *reward_shape), dtype=torch.float32)
        self.full_done_spec = self._batched(flag_specs((1,)))

    def _batched(self, spec: Composite) -> Composite:
        return spec.expand(self.batch_size) if self.batch_size else spec

    def _observation_layouts(self, one_hot: bool) -> tuple[Layout | None, Layout | None]:
        """The layouts of the simulator's observation and of its rendering, if wanted."""
        is_vector = _is_vector(self._env)
        space = self._env.single_observation_space if is_vector else self._env.observation_space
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
        start_rendering(self._env)
        self._env.reset()
        frame = numpy.asarray(self._env.render()[0] if is_vector else self._env.render())
        image = gym_backend().spaces.Box(0, 255, frame.shape, frame.dtype)
        return None if self.pixels_only else own, Layout(image, "pixels", one_hot=one_hot)

    def _set_seed(self, seed: int | None) -> None:
        # Gymnasium has no other way to seed.
        self._env.reset(seed=seed)
        self._has_been_reset = True

    def set_info_dict_reader(
        self, info_dict_reader: InfoReader | None = None, ignore_private: bool = True
    ) -> Self:
        """Adds entries from each info dict to the outputs. By default, all of them.

        In a vector environment the reader gets one row at a time, and its specs describe one row.
        """
        reader = info_dict_reader or default_info_dict_reader(ignore_private=ignore_private)
        if isinstance(reader, default_info_dict_reader) and reader.info_spec is None:
            reader.infer_specs(self._sample_infos())
        specs = Composite(getattr(reader, "info_spec", None))
        taken = {*self.observation_keys, *self.reward_keys, *self.done_keys, *self.action_keys}
        if clashes := sorted(map(str, taken & set(specs.keys(True, True)))):
            raise ValueError(f"the info entries {clashes} would overwrite the environment's own")
        self.observation_spec = self.full_observation_spec.clone().update(self._batched(specs))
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
        _, _, pixels, *_ = self._link
        if pixels is not None:
            start_rendering(self._env)
        self._has_been_reset = vars(self).pop("_was_reset")

    def extra_repr(self) -> str:
        return f"env={vars(self).get('env_name', self._env)}, {super().extra_repr()}"


class _VectorHooks(GymWrapper):
    """What a GymWrapper of a vector environment does in place of the compiled hooks."""

    _declared_class: type[GymWrapper]

    def _reset(self, tensordict: Any = None, **kwargs: Any) -> Any:
        rows = self._rows(tensordict, "_reset")
        if not rows.any():
            return self.full_observation_spec.zero()
        return self._vector.reset(rows, kwargs, self.info_dict_reader)

    def _step(self, tensordict: Any) -> Any:
        rows = self._rows(tensordict, "_step")
        if rows is self._vector.all_rows:
            return self._vector.step(tensordict, rows, self.info_dict_reader)
        # A transform may have ended an episode that the simulator knows nothing of.
        is_over = self._vector.spent | (self._rows(tensordict, "done") & ("done" in tensordict))
        if paused := numpy.flatnonzero(~rows & ~is_over).tolist():
            raise RuntimeError(
                f"step: a vector environment moves all its rows, so the rows {paused} cannot be "
                "left out before they are done. A SerialEnv or a ParallelEnv can do that."
            )
        output = self._vector.step(tensordict, rows, self.info_dict_reader)
        idle = torch.from_numpy(~rows)
        output[idle] = self._standing_still(tensordict)[idle]
        return output

    def _set_seed(self, seed: int | None) -> None:
        self._vector.reset(self._vector.all_rows, {"seed": seed})

    def _sample_infos(self) -> list[Any]:
        vector, infos = self._vector, list[Any]()
        readers = [lambda info, _: infos.append(info)]
        vector.reset(vector.all_rows, {}, readers)
        with torch.random.fork_rng(devices=[]):
            vector.step(self.full_action_spec.rand(), vector.all_rows, readers)
        vector.has_started = False
        return infos

    def _rows(self, tensordict: TensorDictBase | None, key: str) -> Rows:
        """The rows that the mask under `key` selects, which are all if there is none."""
        if self.is_closed:
            raise RuntimeError("the environment is closed")
        mask = None if tensordict is None else tensordict.get(key, None)
        if mask is None:
            return self._vector.all_rows
        if mask.dtype != torch.bool or mask.numel() != self._vector.all_rows.size:
            raise RuntimeError(
                f"the mask {key!r} must have one boolean for each of {self.batch_size[0]} rows, "
                f"got {mask.dtype} of shape {list(mask.shape)}"
            )
        rows: Rows = mask.cpu().numpy().flatten()
        return rows

    def _standing_still(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The outcome of no step: the input's observations and flags, and no reward."""
        outcome: TensorDictBase = self.full_observation_spec.zero().cpu()
        outcome.update(self.full_done_spec.zero())
        for key in (*self.observation_keys, *self.done_keys):
            old, blank = tensordict.get(key, None), outcome.get(key)
            # A transform may have given the entry another form.
            if old is not None and _form_of(old) == _form_of(blank):
                outcome.set(key, old)
        return outcome.update(self.full_reward_spec.zero())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _new_vector_env, (self._declared_class,), self.__getstate__()


def _form_of(value: Any) -> tuple[Any, ...]:
    return value.shape, value.dtype if isinstance(value, torch.Tensor) else None


@functools.cache
def _vector_class(cls: type[GymWrapper]) -> type[GymWrapper]:
    """`cls` over the vector hooks, which its own overrides then reach through `super()`.

    Were the hooks in GymWrapper itself, single environments would lose their compiled loop.
    """
    if issubclass(cls, _VectorHooks):
        return cls
    bases = (_VectorHooks,) if cls is GymWrapper else (cls, _VectorHooks)
    return type(cls.__name__, bases, {"_declared_class": cls, "__module__": cls.__module__})


def _new_vector_env(cls: type[GymWrapper]) -> GymWrapper:
    return cls.__new__(_vector_class(cls))


def _register_atari(name: str, registry: Container[str]) -> None:
    """Importing ale_py registers its games, under older names such as "Pong-v4" too."""
    is_atari = name.startswith("ALE/") or "NoFrameskip-" in name
    if is_atari or (name not in registry and ":" not in name and has_module("ale_py")):
        require("ale_py", feature=name, package='"tensorgrove[atari]"')


class _RegisteredNames:
    def __get__(self, instance: object, owner: type) -> list[str]:
        return sorted(gym_backend().envs.registry)


class GymEnv(GymWrapper):
    """A Gymnasium environment made by name. See GymWrapper for the options.

    Other keyword arguments go to `gymnasium.make`.

    Args:
        num_envs: make a vector environment of this many.
        vectorization_mode: "async" gives each of those a process, and "sync" none.
        num_workers: above 1, the result is a ParallelEnv of that many such environments.
        backend: "gymnasium" or "gym". The default is `gym_backend()`.
    """

    _takes_num_workers = True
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
        num_envs: int | None = 0,
        vectorization_mode: Literal["async", "sync"] = "async",
        backend: Backend | None = None,
        **make_kwargs: Any,
    ) -> None:
        if not isinstance(env_name, str):
            raise TypeError(f"GymEnv needs a name, got {type(env_name).__name__}. Try GymWrapper.")
        if operator.index(num_envs or 0) < 0:
            raise ValueError(f"num_envs cannot be negative, got {num_envs}")
        if operator.index(frame_skip) < 1:
            raise ValueError(f"frame_skip must be at least 1, got {frame_skip}")
        usable_device(device)
        library = load_backend(backend)
        _register_atari(env_name, library.envs.registry)
        make_kwargs.setdefault("disable_env_checker", True)
        registered = library.envs.registry.get(env_name)
        is_mujoco = "gymnasium.envs.mujoco" in str(getattr(registered, "entry_point", ""))
        if from_pixels:
            make_kwargs.setdefault("render_mode", "rgb_array")
            prepare_rendering(is_mujoco=is_mujoco)
        # Atari skips frames itself. MuJoCo's `frame_skip` is something else: its time step.
        skips_itself = (
            registered is not None
            and "frameskip" in registered.kwargs
            and "frameskip" not in make_kwargs
        )
        if skips_itself:
            make_kwargs["frameskip"] = frame_skip
        repeats = 1 if skips_itself else frame_skip
        try:
            if num_envs:
                env = make_vector(
                    library,
                    env_name,
                    num_envs,
                    vectorization_mode,
                    repeats,
                    make_kwargs,
                    uses_opengl=is_mujoco and from_pixels,
                )
            else:
                env = library.make(env_name, **make_kwargs)
            super().__init__(
                env,
                categorical_action_encoding,
                from_pixels=from_pixels,
                pixels_only=pixels_only,
                frame_skip=1 if num_envs else repeats,
                device=device,
                batch_size=batch_size,
                allow_done_after_reset=allow_done_after_reset,
                spec_locked=spec_locked,
            )
        except library.error.DependencyNotInstalled as error:
            # Gymnasium's message has the install command, but its class is no ImportError.
            advice = 'Install it with: pip install "tensorgrove[mujoco]"' if is_mujoco else error
            raise ImportError(f"{env_name} needs a package that is missing. {advice}") from error
        self.env_name = env_name
        self.frame_skip = frame_skip
