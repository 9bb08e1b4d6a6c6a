"""Jumanji: puzzles, routing and packing in JAX."""

from __future__ import annotations

import importlib
import re
import warnings
from typing import Any

import numpy
import torch

from tensorgrove import TensorDictBase
from tensorgrove._base._optional import require
from tensorgrove._typing import ShapeLike
from tensorgrove.envs._adapters._adapter import TaskNames, take_options, unknown_task
from tensorgrove.envs._adapters._spaces import Path
from tensorgrove.envs.libs._jax import Arrays, JaxAdapter, import_jax, torch_dtype
from tensorgrove.specs import (
    Bounded,
    Categorical,
    MultiCategorical,
    MultiOneHot,
    OneHot,
    TensorSpec,
    Unbounded,
)

# Jumanji's other tasks end with a discount of zero even at their time limit.
_TRUNCATING = ("Connector", "LevelBasedForaging")
# Observations that leave the range which their task declares.
_OUT_OF_RANGE = {"TSP": ("position",)}


def _jumanji() -> Any:
    return require("jumanji", feature="Jumanji's adapter", package='"tensorgrove[jumanji]"')


def _convert_spec(spec: Any, *, one_hot: bool = False) -> TensorSpec:
    specs, dtype, shape = _jumanji().specs, torch_dtype(spec.dtype), tuple(spec.shape)
    if isinstance(spec, specs.DiscreteArray | specs.MultiDiscreteArray):
        counts = numpy.array(spec.num_values, dtype=numpy.int64)
        # Equal choices keep their shape, and so fit a mask with a row for each.
        if (counts == (n := int(counts.max()))).all():
            if one_hot:
                return OneHot(n, (*shape, n), dtype=dtype)
            return Categorical(n, shape, dtype=dtype)
        return (
            MultiOneHot(counts, dtype=dtype) if one_hot else MultiCategorical(counts, dtype=dtype)
        )
    if isinstance(spec, specs.BoundedArray):
        return Bounded(numpy.array(spec.minimum), numpy.array(spec.maximum), shape, dtype=dtype)
    return Unbounded(shape, dtype=dtype)


def _fits(mask_shape: tuple[int, ...], action: Any) -> bool:
    """Whether a mask has a row for each choice. Others are over combinations of all the choices."""
    counts = tuple(numpy.ravel(getattr(action, "num_values", ())))
    is_joint = len(counts) > 1 and mask_shape == counts
    return not is_joint and len(set(counts)) == 1 and mask_shape == (*action.shape, counts[0])


class JumanjiWrapper(JaxAdapter):
    """A Jumanji environment, batched by vmap. Its state, under `"state"`, feeds the next step.

    Args:
        categorical_action_encoding: choices are positions. If false, they are one-hot.
        jit: compile `reset` and `step`.
        batch_locked: if false, the default without `batch_size`, inputs may have any batch size.
        use_mask: where `action_mask` fits the action, random actions obey it, and one that it
            forbids is an error. If false, such moves meet the task's own rule for them.
        frame_skip: repeat each action this often and sum the rewards. A row stops at its end.
        from_pixels: add `pixels`, drawn by `render`, beside the other observations.
        pixels_only: accepted for compatibility.
    """

    libname = "jumanji"
    git_url = "https://github.com/instadeepai/jumanji"
    available_envs = TaskNames(lambda: sorted(_jumanji().registered_environments()))

    def __init__(
        self,
        env: Any,
        categorical_action_encoding: bool = True,
        jit: bool = True,
        *,
        batch_size: ShapeLike | None = None,
        batch_locked: bool | None = None,
        use_mask: bool = True,
        frame_skip: int = 1,
        from_pixels: bool = False,
        pixels_only: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(env, _jumanji().Environment):
            raise TypeError(f"JumanjiWrapper needs a jumanji.Environment, got {type(env).__name__}")
        super().__init__(batch_size=batch_size, **options)
        self._batch_locked = batch_size is not None if batch_locked is None else batch_locked
        task = type(env.unwrapped)
        self._truncates = task.__name__ in _TRUNCATING or not task.__module__.startswith("jumanji.")
        self._out_of_range = [
            name for base in task.__mro__ for name in _OUT_OF_RANGE.get(base.__name__, ())
        ]
        action = env.action_spec
        spec = _convert_spec(action, one_hot=not categorical_action_encoding)
        self._attach(env, spec, (tuple(action.shape), action.dtype), frame_skip=frame_skip, jit=jit)

        if from_pixels:
            shape = self._draw_all(self._start(self._key, ())[1]).shape
            self.observation_spec["pixels"] = Bounded(
                0, 255, (*self.batch_size, *shape), dtype=torch.uint8
            )
        mask = self._layout.get(("action_mask",))
        is_masked = use_mask and mask is not None and _fits(mask[0], action)
        self._connect_leaves(
            bounded=not numpy.issubdtype(action.dtype, numpy.floating),
            more={"pixels": (self._draw_all,)} if from_pixels else None,
            masks={"action": "action_mask"} if is_masked else None,
        )

    @property
    def jit(self) -> bool:
        """Whether resets and steps are compiled by JAX."""
        return self._jit

    @property
    def key(self) -> Any:
        """The JAX key that the next reset draws from."""
        return self._key

    @key.setter
    def key(self, key: Any) -> None:
        self._key = key

    def render(
        self,
        tensordict: TensorDictBase,
        matplotlib_backend: str | None = None,
        as_numpy: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The state of the first row as an image: uint8, of shape [height, width, 3]."""
        if matplotlib_backend is not None:
            importlib.import_module("matplotlib").use(matplotlib_backend)
        row = (0,) * tensordict.ndim
        image = self._draw([tensordict[path][row].cpu() for path in self._state_paths], **kwargs)
        return image if as_numpy else torch.from_numpy(image)

    def _draw(self, state: Arrays, **kwargs: Any) -> Any:
        pyplot, as_array = importlib.import_module("matplotlib.pyplot"), import_jax().numpy.array
        with warnings.catch_warnings():
            # The stock viewers try to show a window, and do not return their image.
            warnings.filterwarnings("ignore", message=".* is non-interactive")
            self._env.render(self._state_of([as_array(leaf) for leaf in state]), **kwargs)
        canvas = pyplot.gcf().canvas
        canvas.draw()
        return numpy.array(canvas.buffer_rgba())[..., :3].copy()

    def _draw_all(self, arrays: Arrays) -> Any:
        leaves = dict(zip(self._layout, arrays, strict=True))
        batch = tuple(leaves["terminated",].shape)
        state = [leaves[path] for path in self._state_paths]
        images = [self._draw([leaf[row] for leaf in state]) for row in numpy.ndindex(batch)]
        return numpy.stack(images).reshape(*batch, *images[0].shape)

    def _entries(self, result: Any) -> dict[str, Any]:
        state, timestep = result
        seen, trees = timestep.observation, import_jax().tree_util
        fields = trees.tree_leaves_with_path(seen, is_leaf=lambda node: node is not seen)
        entries = {trees.keystr(path, simple=True) or "observation": leaf for path, leaf in fields}
        reward = import_jax().numpy.broadcast_to(timestep.reward, self._env.reward_spec.shape)
        entries.update(state=state, reward=reward, terminated=timestep.last())
        if self._truncates:
            entries["truncated"] = timestep.last() & (timestep.discount != 0).any()
            entries["terminated"] &= ~entries["truncated"]
        return entries

    def _leaf_spec(self, path: Path, shape: tuple[int, ...], dtype: torch.dtype) -> TensorSpec:
        declared, array = self._env.observation_spec, _jumanji().specs.Array
        for name in () if isinstance(declared, array) and path == ("observation",) else path:
            declared = getattr(declared, "_specs", {}).get(name)
        if isinstance(declared, array) and path[-1] not in self._out_of_range:
            spec = _convert_spec(declared)
            if (spec.shape, spec.dtype) == (shape, dtype):
                return spec
        return super()._leaf_spec(path, shape, dtype)


class JumanjiEnv(JumanjiWrapper):
    """A Jumanji environment made by name. See JumanjiWrapper for the options.

    Other keyword arguments go to `jumanji.make`. `"TSP50-v1"` is `"TSP-v1"` with 50 cities, and
    likewise for any other number.
    """

    _takes_num_workers = True

    def __init__(self, env_name: str, **kwargs: Any) -> None:
        jumanji, name = _jumanji(), env_name
        own = ("categorical_action_encoding", "jit", "batch_locked", "use_mask")
        options = take_options(kwargs, *own, "from_pixels", "pixels_only")
        if name not in self.available_envs:
            tour = re.fullmatch(r"TSP([1-9][0-9]*)-v[01]", str(name))
            if tour is None:
                raise ValueError(unknown_task("Jumanji", name, self.available_envs))
            generators = importlib.import_module("jumanji.environments.routing.tsp.generator")
            name = "TSP-v1"
            kwargs.setdefault("generator", generators.UniformGenerator(int(tour[1])))
        super().__init__(jumanji.make(name, **kwargs), **options)
        self.env_name = env_name
