"""What the simulators written in JAX share: pure functions, batched by vmap and compiled once."""

from __future__ import annotations

import abc
import functools
import math
import operator
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy
import torch
from torch.utils.dlpack import from_dlpack

from tensorgrove import NestedKey, TensorDictBase
from tensorgrove._base._optional import require
from tensorgrove.envs._adapters._adapter import Adapter, flag_specs
from tensorgrove.envs._adapters._ports import Input, Route
from tensorgrove.envs._adapters._spaces import Path
from tensorgrove.specs import Composite, TensorSpec, Unbounded

Arrays = Sequence[Any]

# Torch can do little with these, so their bits are kept in signed integers.
_SIGNED = {"uint16": "int16", "uint32": "int32", "uint64": "int64"}
_FLAGS = ("terminated", "truncated")


@functools.cache
def import_jax() -> Any:
    return require("jax", feature="This simulator")


def torch_dtype(dtype: Any) -> torch.dtype:
    """The dtype of the tensor that holds an array of `dtype`."""
    name = numpy.dtype(dtype).name
    return torch.from_numpy(numpy.zeros(0, _SIGNED.get(name, name))).dtype


def _leaves(tree: Any) -> dict[Path, Any]:
    trees = import_jax().tree_util
    return {
        tuple(trees.keystr((item,), simple=True) for item in path): leaf
        for path, leaf in trees.tree_leaves_with_path(tree)
    }


class JaxAdapter(Adapter):
    """A simulator with pure `reset(key)` and `step(state, action)`, written for one row.

    Its whole state is published under `"state"`, and is read from there by the next step.
    """

    @abc.abstractmethod
    def _entries(self, result: Any) -> dict[str, Any]:
        """What `reset` or `step` returned, as observations, "state", "reward" and flags."""

    def _leaf_spec(self, path: Path, shape: tuple[int, ...], dtype: torch.dtype) -> TensorSpec:
        """The spec of an observation, for one row."""
        return Unbounded(shape, dtype=dtype)

    def _attach(
        self,
        env: Any,
        action_spec: TensorSpec,
        action: tuple[tuple[int, ...], Any],
        *,
        frame_skip: int,
        jit: bool = True,
        requires_grad: bool = False,
    ) -> None:
        """Sets the specs. `action` is the shape and dtype that the simulator takes for one row."""
        if operator.index(frame_skip) < 1:
            raise ValueError(f"frame_skip must be at least 1, got {frame_skip}")
        jax = import_jax()
        self._env, self._action, self._jit = env, action, jit
        self.frame_skip, self._differentiates = frame_skip, requires_grad
        on_cuda = self.device is not None and self.device.type == "cuda"
        self._on_gpu = on_cuda and jax.default_backend() == "gpu"
        self._key = jax.random.PRNGKey(0)

        # Only traced: nothing is compiled before the first reset.
        example = jax.eval_shape(lambda key: self._entries(env.reset(key)), self._key)
        self._state_tree = jax.tree.structure(example["state"])
        self._layout = {path: (leaf.shape, leaf.dtype) for path, leaf in _leaves(example).items()}
        self._state_paths = [path for path in self._layout if path[0] == "state"]

        batch, flags = self.batch_size, [name for name in _FLAGS if name in example]
        observed = Composite()
        for path, (shape, dtype) in self._layout.items():
            if path[0] not in ("reward", *flags):
                observed[path] = self._leaf_spec(path, shape, torch_dtype(dtype))
        self.observation_spec_unbatched = observed
        self.state_spec_unbatched = Composite(state=observed["state"].clone())
        self.reward_spec_unbatched = Unbounded(example["reward"].shape or (1,), dtype=torch.float32)
        self.action_spec_unbatched = action_spec
        self.done_spec = flag_specs((*batch, 1), "done", *flags, batch_size=batch)

    def _connect_leaves(
        self,
        *,
        bounded: bool = False,
        more: Mapping[NestedKey, Route] | None = None,
        masks: Mapping[NestedKey, NestedKey] | None = None,
    ) -> None:
        """Routes start from the arrays of `_layout`, in its order."""
        as_tensor = self._differentiates or self._on_gpu
        outputs: dict[NestedKey, Route] = {path: (at,) for at, path in enumerate(self._layout)}
        inputs: dict[NestedKey, Input] = {"action": Input(as_tensor=as_tensor, bounded=bounded)}
        inputs.update((path, Input(as_tensor=as_tensor)) for path in self._state_paths)
        self._connect({**outputs, **(more or {})}, inputs, masks=dict(masks or {}))

    def _state_of(self, arrays: Arrays) -> Any:
        """The simulator's state for one row, from the entries under "state"."""
        layouts = (self._layout[path] for path in self._state_paths)
        return self._state_tree.unflatten(
            array.reshape(shape).view(dtype)
            for array, (shape, dtype) in zip(arrays, layouts, strict=True)
        )

    def _over_rows(self, function: Callable[..., Any], batch: Sequence[int], *inputs: Any) -> Any:
        """The arrays of the entries that `function` gives for each row."""
        rows = (x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in inputs)
        leaves = _leaves(import_jax().vmap(function)(*rows))
        return tuple(
            leaves[path]
            .astype(dtype)
            .view(_SIGNED.get(dtype.name, dtype))
            .reshape((*batch, *leaves[path].shape[1:]))
            for path, (_, dtype) in self._layout.items()
        )

    def _play(self, action: Any, *state: Any) -> dict[str, Any]:
        """One row's step, repeated `frame_skip` times or until it is done."""
        jax = import_jax()
        shape, dtype = self._action
        action = action.reshape(shape).astype(dtype)

        def repeat(last: dict[str, Any], _: None) -> tuple[dict[str, Any], None]:
            is_over = last["terminated"] | last.get("truncated", False)
            kept = jax.tree.map(lambda leaf: leaf, last)  # A step may write into its input's dicts.
            new = self._entries(self._env.step(last["state"], action))
            new["reward"] += last["reward"]
            return jax.tree.map(functools.partial(jax.numpy.where, is_over), kept, new), None

        entries = self._entries(self._env.step(self._state_of(state), action))
        if self.frame_skip > 1:
            entries, _ = jax.lax.scan(repeat, entries, length=self.frame_skip - 1)
        return entries

    @functools.cached_property
    def _start(self) -> Any:
        jax = import_jax()

        def start(key: Any, batch: tuple[int, ...]) -> tuple[Any, Arrays]:
            keys = jax.random.split(key, 1 + math.prod(batch))
            rows = keys[1:].reshape(*batch, *key.shape)
            return keys[0], self._over_rows(
                lambda k: self._entries(self._env.reset(k)), batch, rows
            )

        return jax.jit(start, static_argnums=1) if self._jit else start

    @functools.cached_property
    def _advance(self) -> Any:
        jax = import_jax()

        def advance(*inputs: Any) -> Any:
            batch = inputs[0].shape[: inputs[0].ndim - len(self._action[0])]
            return self._over_rows(self._play, batch, *map(jax.numpy.asarray, inputs))

        return jax.jit(advance) if self._jit else advance

    @functools.cached_property
    def _pull_back(self) -> Any:
        """Gradients for the real inputs, from those of the real outputs. It takes the step again,
        which costs less memory than keeping all that the step computed."""
        jax = import_jax()

        def is_real(array: Any) -> bool:
            return bool(jax.numpy.issubdtype(array.dtype, jax.numpy.floating))

        def pull_back(inputs: Arrays, gradients: list[Any]) -> list[Any]:
            _, pull = jax.vjp(lambda *xs: list(filter(is_real, self._advance(*xs))), *inputs)
            return [g if is_real(x) else None for g, x in zip(pull(gradients), inputs, strict=True)]

        return jax.jit(pull_back)

    def _to_jax(self, tensor: torch.Tensor) -> Any:
        if self._on_gpu:
            return import_jax().dlpack.from_dlpack(tensor.detach().to(self.device).contiguous())
        # A copy, since JAX may read it later and in another thread.
        return tensor.detach().cpu().numpy().copy()

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            self._key = import_jax().random.PRNGKey(seed)
            self._is_seeded = True

    def _become_member(self) -> None:
        # From one default seed, all members of a batch would play the same episodes.
        if "_is_seeded" not in vars(self):
            self._set_seed(secrets.randbits(31))

    def _restart(
        self, rows: torch.Tensor | None, tensordict: TensorDictBase | None, /, **kwargs: Any
    ) -> Any:
        batch = self.batch_size if tensordict is None else tensordict.batch_size
        self._key, arrays = self._start(self._key, tuple(batch))
        return list(map(from_dlpack, arrays)) if self._on_gpu else arrays

    def _simulate(self, *inputs: Any) -> Any:
        if self._differentiates:
            return _DifferentiableStep.apply(self, *inputs)
        if self._on_gpu:
            return list(map(from_dlpack, self._advance(*map(self._to_jax, inputs))))
        return self._advance(*inputs)

    def __getstate__(self) -> dict[str, Any]:
        compiled = ("_start", "_advance", "_pull_back")
        return {key: value for key, value in super().__getstate__().items() if key not in compiled}


class _DifferentiableStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, env: JaxAdapter, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = tuple(map(from_dlpack, env._advance(*map(env._to_jax, inputs))))
        ctx.env, ctx.is_real = env, [output.is_floating_point() for output in outputs]
        ctx.save_for_backward(*inputs)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        env, inputs = ctx.env, ctx.saved_tensors
        real = [
            env._to_jax(g) for g, is_real in zip(gradients, ctx.is_real, strict=True) if is_real
        ]
        results = env._pull_back([env._to_jax(x) for x in inputs], real)
        return None, *(
            None if result is None else from_dlpack(result).to(x.device, copy=True)
            for result, x in zip(results, inputs, strict=True)
        )
