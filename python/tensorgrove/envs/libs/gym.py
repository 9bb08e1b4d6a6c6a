"""The environments of Gymnasium and of legacy gym, single and vector."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Container
from typing import Any, Literal

import numpy
import torch
from typing_extensions import Self

from tensorgrove import NestedKey
from tensorgrove._typing import DeviceLike
from tensorgrove.envs._adapters._adapter import (
    TaskNames,
    flag_specs,
    take_options,
    threaded_batch,
    usable_device,
)
from tensorgrove.envs._adapters._ports import Input, Item, Output, Route
from tensorgrove.envs._adapters._spaces import (
    Layout,
    dtype_of,
    kind_of,
    register_gym_spec_conversion,
)
from tensorgrove.envs.libs._gym_backend import (
    Backend,
    explaining_missing_packages,
    gym_backend,
    is_legacy,
    load_backend,
    make_simulator,
    set_gym_backend,
    skip_broken_checker,
)
from tensorgrove.envs.libs._gym_infos import InfoReading
from tensorgrove.envs.libs._gym_members import is_kind
from tensorgrove.envs.libs._gym_rendering import resume_rendering, start_rendering
from tensorgrove.envs.libs._gym_vector import VectorSimulator
from tensorgrove.envs.libs._mujoco._gymnasium import plan_gymnasium
from tensorgrove.specs import Bounded, Composite, NonTensor, Unbounded

__all__ = ["GymEnv", "GymWrapper", "gym_backend", "register_gym_spec_conversion", "set_gym_backend"]

_Image = tuple[tuple[int, ...], torch.dtype]

# Options of GymWrapper that GymEnv passes on.
_OPTIONS = ("read_info", "convert_actions_to_numpy", "missing_obs_value", "native_autoreset")


def _is_image(space: Any) -> bool:
    if kind_of(space) != "Box" or len(space.shape) != 3 or space.shape[-1] != 3:
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def observation_place(space: Any) -> tuple[tuple[str, ...], dict[str, str]]:
    """The key of an observation, which is empty for a Dict, and other keys for a Dict's items."""
    if kind_of(space) != "Dict":
        return ("pixels" if _is_image(space) else "observation",), {}
    return (), {} if "observation" in _part_names(space) else {"state": "observation"}


def _check_simulator(env: Any) -> None:
    if not all(
        hasattr(env, name) for name in ("reset", "step", "action_space", "observation_space")
    ):
        hint = " To make one by name, use GymEnv." if isinstance(env, str) else ""
        raise TypeError(
            f"GymWrapper needs a Gymnasium environment, got {type(env).__name__}.{hint}"
        )


def _part_names(space: Any) -> Container[str]:
    return space.spaces if kind_of(space) == "Dict" else ()


def _has_grid_mask(action: Any, observation: Any) -> bool:
    """Whether "action_mask" has a flag for each combination of the choices of a MultiDiscrete."""
    if kind_of(action) != "MultiDiscrete" or "action_mask" not in _part_names(observation):
        return False
    counts = action.nvec.tolist()
    return len(counts) > 1 and list(observation["action_mask"].shape or ()) == counts


class GymWrapper(InfoReading):
    """A Gymnasium environment behind the EnvBase interface. Unknown attributes are the simulator's.

    Args:
        env: the environment, of Gymnasium or gym. A vector of them gives the batch size
            `[num_envs]`. Keyword arguments of `reset`, such as `seed`, are passed to it.
        categorical_action_encoding: discrete values as positions, where the default is one-hot.
        from_pixels: add its rendering as "pixels". It must have `render_mode="rgb_array"`.
        pixels_only: with `from_pixels`, leave out its own observation.
        frame_skip: repeat each action this often, or until the episode ends, and sum the rewards.
        read_info: add the numbers in its info dicts as observations. By default that is done for
            a vector environment that resets in the same step.
        convert_actions_to_numpy: if false, the simulator gets tensors.
        missing_obs_value: accepted for compatibility. No last observation is ever missing.
        native_autoreset: accepted for compatibility. Each episode begins with a reset.
    """

    libname = "gym"
    git_url = "https://github.com/Farama-Foundation/Gymnasium"
    available_envs = TaskNames(lambda: sorted(gym_backend().envs.registry))
    _gives_arrays = True

    def __init__(
        self,
        env: Any,
        categorical_action_encoding: bool = False,
        *,
        from_pixels: bool = False,
        pixels_only: bool = False,
        frame_skip: int = 1,
        read_info: bool | None = None,
        convert_actions_to_numpy: bool = True,
        missing_obs_value: Any = None,
        native_autoreset: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        _check_simulator(env)
        skip_broken_checker(env)
        is_vector = hasattr(env, "single_observation_space")
        self._take_batch_size((env.num_envs,) if is_vector else ())
        if is_vector and frame_skip > 1:
            raise ValueError(
                "frame_skip cannot stop one row of a vector environment when its episode ends. "
                "Skip frames in its members, as GymEnv(name, num_envs=, frame_skip=) does."
            )
        self._env = env
        self.from_pixels = from_pixels or _is_image(self._space("observation"))
        self.pixels_only, self.frame_skip = pixels_only, frame_skip
        self._gives_arrays, self.info_dict_reader = convert_actions_to_numpy, []
        self._describe(not categorical_action_encoding, from_pixels, frame_skip)
        if read_info or (read_info is None and self._vector and self._vector.resets_in_same_step):
            self._read_all_numbers()

    @staticmethod
    def get_library_name(env: Any) -> str:
        """Either "gymnasium" or "gym": the package whose spaces `env` has."""
        return "gym" if is_legacy(env.action_space) else "gymnasium"

    @property
    def lib(self) -> Any:
        """The package of the simulator: Gymnasium or gym."""
        return load_backend(self.get_library_name(self._env))

    def _describe(self, one_hot: bool, renders: bool, frame_skip: int) -> None:
        """Sets the specs and the ports."""
        image = self._start_rendering() if renders else None
        is_grid = _has_grid_mask(self._space("action"), self._space("observation"))
        # The arguments of `_connect_spaces`, kept for copies.
        self._options = one_hot, image, frame_skip, is_grid
        for name, spec in self._connect_spaces(*self._options).items():
            setattr(self, str(name), spec.clone())

    def _space(self, role: str) -> Any:
        """The space of the action or the observation, for one row."""
        return getattr(self._env, f"single_{role}_space" if self.batch_size else f"{role}_space")

    def _start_rendering(self) -> _Image | None:
        """Returns the form of a rendered frame, or None if the observation has pixels already."""
        space = self._space("observation")
        if _is_image(space) or "pixels" in _part_names(space):
            return None
        if getattr(self._env, "render_mode", None) != "rgb_array":
            raise ValueError('from_pixels needs an environment made with render_mode="rgb_array"')
        start_rendering(self._env)
        self._env.reset()
        frame = numpy.asarray(self._env.render()[0] if self.batch_size else self._env.render())
        return frame.shape, dtype_of(frame)

    def _connect_spaces(
        self, one_hot: bool, image: _Image | None, frame_skip: int, is_grid: bool = False
    ) -> Composite:
        """Derives the ports from the simulator's spaces, and returns the specs that they go by."""
        env, batch = self._env, tuple(self.batch_size)
        observed, routes = self._observations(one_hot, image)
        routes["reward"] = (Item(1, 5),)
        outputs = {key: Output(route, detached=True) for key, route in routes.items()}
        for at, flag in enumerate(("terminated", "truncated"), 2):
            # Optional, since a reset returns no flags, which `allow_done_after_reset` reads.
            outputs[flag] = Output((at,) if batch else (at, bool), optional=True, detached=True)
        space = self._space("action")
        path = () if kind_of(space) == "Dict" else ("action",)
        action = Layout(space, path, one_hot=one_hot, batch=batch, is_sampled=True, is_grid=is_grid)
        inputs: dict[NestedKey, Input] = {
            key: way if self._gives_arrays else Input(as_tensor=True, advice=way.advice)
            for key, way in action.inputs.items()
        }
        reward_space = getattr(getattr(env, "unwrapped", env), "reward_space", None)
        reward_shape = (not batch and getattr(reward_space, "shape", None)) or (1,)
        specs = Composite(
            full_observation_spec=observed,
            full_action_spec=action.spec,
            full_reward_spec=Composite(reward=Unbounded(reward_shape, dtype=torch.float32)),
            full_done_spec=flag_specs((1,)),
        )
        specs = self._batched(specs)
        if batch:
            has_objects = any(isinstance(spec, NonTensor) for spec in observed.values(True, True))
            self._vector = VectorSimulator(env, has_objects=has_objects, renders=image is not None)
        self._connect(
            outputs,
            inputs,
            frame_skip,
            direct_step=None if self._vector and self._vector.tracks_endings else "_env.step",
            direct_reset=None if batch else "_env.reset",
            arguments=None if isinstance(action.pattern, int) else (action.pattern,),
            specs=specs,
            needs_resets=bool(batch),
            reads_infos=True,
        )
        return specs

    def _observations(
        self, one_hot: bool, image: _Image | None
    ) -> tuple[Composite, dict[NestedKey, Route]]:
        env, space = self._env, self._space("observation")
        spec, routes = Composite(), dict[NestedKey, Route]()
        if image is None or not self.pixels_only:
            names = _part_names(space)
            for name in ("reward", "done", "terminated", "truncated"):
                if name in names:
                    raise ValueError(f'the observation\'s key "{name}" is already taken')
            path, renames = observation_place(space)
            batch = tuple(self.batch_size)
            layout = Layout(space, path, one_hot=one_hot, batch=batch, renames=renames)
            spec = layout.spec
            routes = {path: (0, *route) for path, route in layout.routes.items()}
        if image is not None:
            spec["pixels"] = Bounded(0, 255, image[0], dtype=image[1])
            routes["pixels"] = (lambda _: env.render(),)
        return spec, routes

    def _restart(self, rows: torch.Tensor | None, _: object, /, **kwargs: Any) -> Any:
        if self._vector is not None:
            picks = None if rows is None else rows.cpu().numpy()
            return self._vector.reset(picks, kwargs, bool(self.info_dict_reader))
        return self._env.reset(**kwargs)

    def _simulate(self, action: Any) -> Any:
        if self._vector is None:
            return self._env.step(action)
        return self._vector.step(action, self._finished_rows, bool(self.info_dict_reader))

    def _plan_steps(self) -> object:
        return plan_gymnasium(self._env)

    def _set_seed(self, seed: int | None) -> None:
        # Gymnasium has no other way to seed.
        self._restart(None, None, seed=seed)
        self._has_been_reset = True

    def _acquire(self) -> bool:
        inner = getattr(self._env, "unwrapped", self._env)
        if self._vector is not None:
            # Other vectors have ended their processes or threads.
            if not is_kind(inner, "SyncVectorEnv", "CartPoleVectorEnv"):
                return False
            inner.closed = False
        resume_rendering(self._env)
        return True

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if not name.startswith("_") and "_env" in vars(self):
                with contextlib.suppress(AttributeError):
                    return getattr(self._env.unwrapped, name)
            raise

    def __getstate__(self) -> dict[str, Any]:
        # A deep copy would fail halfway, and its copies of the pipes would close the originals.
        if is_kind(getattr(self._env, "unwrapped", self._env), "AsyncVectorEnv"):
            raise TypeError(
                "an AsyncVectorEnv has processes, so it cannot be copied or pickled. "
                "Use a ParallelEnv, which can."
            )
        # `_reconnect` makes the ports and the vector's driver anew.
        state = super().__getstate__()
        del state["_ports"]
        if (vector := state.pop("_vector", None)) is not None:
            state["_episodes"] = vector.ended, vector.beginnings
        return state

    def _reconnect(self) -> None:
        state = vars(self)
        if "_link" in state:
            _upgrade(state)
        self._connect_spaces(*self._options)
        if self._vector is not None:
            self._vector.ended, self._vector.beginnings = state.pop("_episodes")
        if self._options[1] is not None:
            start_rendering(self._env)

    def extra_repr(self) -> str:
        return f"env={vars(self).get('env_name', self._env)}, {super().extra_repr()}"


def _upgrade(state: dict[str, Any]) -> None:
    """Converts the attributes of a GymWrapper that release 0.1.0 pickled."""
    action, _, pixels, _, frame_skip = state.pop("_link")
    image = None if pixels is None else (pixels.spec["pixels"].shape, pixels.spec["pixels"].dtype)
    state["_options"] = action._one_hot, image, frame_skip
    if (vector := state.pop("_vector", None)) is None:
        return
    state["_was_reset"] = vector.has_started
    state["_was_finished"] = numpy.flatnonzero(vector.spent).tolist()
    # It kept first observations as entries. A SyncVectorEnv has them as they were returned.
    own = vars(state["_env"])
    begun = own.get("_observations", own.get("observations"))
    is_kept = vector._beginnings is not None and begun is not None
    state["_episodes"] = vector._ended, (begun, vector._beginnings[1]) if is_kept else None


def _new_vector_env(cls: type[GymWrapper]) -> GymWrapper:
    """The pickles of vector environments from release 0.1.0 call this."""
    return cls.__new__(cls)


class GymEnv(GymWrapper):
    """A Gymnasium environment made by name. See GymWrapper for the options.

    Other keyword arguments go to `gymnasium.make`.

    Args:
        num_envs: make a vector environment of this many.
        vectorization_mode: "async" gives each of those a process, and "sync" none.
        num_threads: with `num_envs`, the result is a ThreadedEnv with that many threads.
        num_workers: above 1, the result is a ParallelEnv of that many such environments.
        backend: "gymnasium" or "gym". The default is `gym_backend()`.
    """

    _takes_num_workers = True
    # The arguments of `make_simulator`. The pickles of release 0.1.0 lack them.
    _recipe: dict[str, Any] | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if kwargs.get("num_envs") and "num_threads" in kwargs:
            return threaded_batch(cls, *args, **kwargs)  # type: ignore[return-value]
        return super().__new__(cls, *args, **kwargs)

    def __init__(
        self,
        env_name: str,
        *,
        categorical_action_encoding: bool = False,
        from_pixels: bool = False,
        pixels_only: bool = True,
        frame_skip: int = 1,
        device: DeviceLike | None = None,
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
        options = take_options(make_kwargs, *_OPTIONS)
        library = load_backend(backend).__name__
        recipe: dict[str, Any] = {
            "backend": library,
            "name": env_name,
            "num_envs": num_envs or 0,
            "mode": vectorization_mode,
            "frame_skip": frame_skip,
            "renders": from_pixels,
            "options": make_kwargs,
        }
        with explaining_missing_packages(library, env_name):
            env, repeats = make_simulator(**recipe)
            super().__init__(
                env,
                categorical_action_encoding,
                from_pixels=from_pixels,
                pixels_only=pixels_only,
                frame_skip=repeats,
                device=device,
                **options,
            )
        self.env_name, self._recipe = env_name, recipe
        self.frame_skip = frame_skip

    def rebuild_with_kwargs(self, **new_kwargs: Any) -> None:
        """Replaces the simulator with a new one, made with these arguments over the earlier ones.

        Its specs replace the environment's, and it must be reset and is unseeded.
        """
        if self._recipe is None:
            raise RuntimeError("this environment was pickled without the arguments that made it")
        recipe = {**self._recipe, "options": {**self._recipe["options"], **new_kwargs}}
        env, repeats = make_simulator(**recipe)
        self.close()
        self._env, self._recipe, self.is_closed = env, recipe, False
        self._describe(self._options[0], recipe["renders"], repeats)
        self._has_been_reset = False
        for reader in self.info_dict_reader:
            self._add_specs_of(reader)

    def _acquire(self) -> bool:
        if super()._acquire():
            return True
        if self._recipe is None:
            return False
        self._env, _ = make_simulator(**self._recipe)
        self._connect_spaces(*self._options)
        self._has_been_reset = False
        return True
