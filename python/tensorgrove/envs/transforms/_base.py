"""The base class of transforms, with the hooks that a subclass written in Python fills in."""

from __future__ import annotations

import contextlib
import copy
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, TypeVar, cast

import torch
from typing_extensions import Self

from tensorgrove import _C, NestedKey, TensorDictBase, is_tensor_collection, unravel_key_list
from tensorgrove._base import _late
from tensorgrove._base._torch_private import pytree
from tensorgrove.envs.transforms._hooks import note_hooks, overrides
from tensorgrove.nn import dispatch
from tensorgrove.specs import Composite

Keys = Sequence[NestedKey] | NestedKey | None
Method = TypeVar("Method", bound=Callable[..., Any])
KEY_LISTS = ("_in_keys", "_out_keys", "_in_keys_inv", "_out_keys_inv")


def as_keys(keys: Any) -> list[NestedKey]:
    """A list of keys, from one, from several or from None."""
    if keys is None:
        return []
    return unravel_key_list([keys] if isinstance(keys, (str, tuple)) and keys else list(keys))


def _keys_property(name: str, doc: str) -> Any:
    def get(self: Transform) -> list[NestedKey]:
        keys: list[NestedKey] | None = vars(self).get(name)
        return [] if keys is None else keys

    def set(self: Transform, keys: Keys) -> None:
        vars(self)[name] = as_keys(keys)

    return property(get, set, doc=doc)


def taking_tensors(source: str = "in_keys", dest: str = "out_keys") -> Callable[[Method], Method]:
    """`dispatch`, for a method that keeps its type."""
    return cast(Callable[[Method], Method], dispatch(source=source, dest=dest))


def inferred(infer: Callable[[Any], Any]) -> Any:
    """A property that `infer` computes, unless another value than None has been assigned."""
    name = infer.__name__

    def get(self: Transform) -> Any:
        return infer(self) if (given := vars(self).get(name)) is None else given

    def set(self: Transform, value: Any) -> None:
        vars(self)[name] = value

    return property(get, set, doc=infer.__doc__)


class Transform(torch.nn.Module):
    """Changes the data and the specs of an environment.

    A subclass that is a function of one tensor overrides `_apply_transform`. Others override
    `_call` or `_step`. Both need `_reset` to act on first observations too, and a
    `transform_..._spec` method for what they change.

    Args:
        in_keys, out_keys: the outputs that it reads, and where it writes them.
        in_keys_inv, out_keys_inv: inputs as the environment takes them and as the policy has them.
    """

    invertible = False
    enable_inv_on_reset = False

    in_keys = _keys_property("_in_keys", "The outputs that it reads.")
    out_keys = _keys_property("_out_keys", "Where it writes what it makes of them.")
    in_keys_inv = _keys_property("_in_keys_inv", "Inputs, as the environment takes them.")
    out_keys_inv = _keys_property("_out_keys_inv", "The same inputs, as the policy has them.")

    _missing_tolerance = False
    _container: Callable[[], Any] | None = None
    # Whether its container is a Compose that has it in its list.
    _is_listed = False
    _original_hooks: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        note_hooks(cls)

    def __init__(
        self,
        in_keys: Keys = None,
        out_keys: Keys = None,
        in_keys_inv: Keys = None,
        out_keys_inv: Keys = None,
    ) -> None:
        super().__init__()
        names = ("in_keys", "out_keys", "in_keys_inv", "out_keys_inv")
        for name, keys in zip(names, (in_keys, out_keys, in_keys_inv, out_keys_inv), strict=True):
            if keys is not None:
                setattr(self, name, keys)

    def _apply_transform(self, obs: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _apply_transform")

    def _inv_apply_transform(self, state: torch.Tensor) -> torch.Tensor:
        if self.invertible:
            raise NotImplementedError(f"{type(self).__name__} does not define _inv_apply_transform")
        return state

    def _map(
        self, data: TensorDictBase, function: Callable[[Any], Any], sources: Any, targets: Any
    ) -> TensorDictBase:
        if len(sources) != len(targets):
            raise ValueError(
                f"{type(self).__name__}: the keys {sources} and {targets} do not pair up"
            )
        for source, target in zip(sources, targets, strict=True):
            if (value := data.get(source)) is not None:
                data.set(target, function(value))
            elif not self.missing_tolerance:
                raise KeyError(f"{type(self).__name__}: there is no entry {source!r}")
        return data

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        """Transforms the outcome of a step."""
        return self._map(next_tensordict, self._apply_transform, self.in_keys, self.out_keys)

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        """The same as `_call`, for a transform that needs the step's input too."""
        return self._call(next_tensordict)

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        """Transforms the outcome of a reset. `tensordict` has the reset masks."""
        return tensordict_reset

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Turns the policy's input into the environment's."""
        if not self.in_keys_inv:
            return tensordict
        return self._map(tensordict, self._inv_apply_transform, self.out_keys_inv, self.in_keys_inv)

    def _reset_env_preprocess(self, tensordict: TensorDictBase | None) -> TensorDictBase | None:
        """Turns the input of a reset into the environment's."""
        if not self.enable_inv_on_reset or tensordict is None:
            return tensordict
        with tolerating(self):
            return self._inv_call(tensordict)

    def _preempt_reset(self, tensordict: TensorDictBase | None) -> TensorDictBase | None:
        """For the first transform only: observations to use instead of resetting the base."""
        return None

    def _post_step_mdp_hooks(
        self, tensordict: TensorDictBase, tensordict_: TensorDictBase
    ) -> tuple[TensorDictBase, TensorDictBase]:
        """Changes a transition and the next input, in `rollout` and `step_and_maybe_reset`."""
        return tensordict, tensordict_

    def _check_batched_worker_compat(self) -> None:
        """Raises if it cannot work inside a member of a batch."""

    def _prefers_inv(self) -> bool:
        """Whether inputs pass through `inv`. Within a Compose, an own `_inv_call` comes first."""
        is_member = isinstance(self._holder(), Transform)
        return overrides(self, "inv") and not (is_member and overrides(self, "_inv_call"))

    @taking_tensors()
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Transforms the entries of stored data that `in_keys` names, or those tensors."""
        return self._map(tensordict, self._apply_transform, self.in_keys, self.out_keys)

    @taking_tensors("out_keys_inv", "in_keys_inv")
    def inv(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The inverse transform, on a shallow copy, or of the tensors that `out_keys_inv` names."""
        if is_tensor_collection(tensordict):
            return self._inv_call(tensordict.copy())
        # A replay buffer may hold any pytree.
        return self._inv_call(pytree.tree_map(lambda leaf: leaf, tensordict))

    def apply_to_rollout(self, rollout: TensorDictBase) -> TensorDictBase:
        """What an environment with this transform would have recorded, also under "next".

        `rollout` is left as it is.
        """
        self._check_can_replay("_step")
        outcome = self._call(rollout["next"].copy())
        with tolerating(self):
            return self._call(rollout.exclude("next").copy()).set("next", outcome)

    def _check_can_replay(self, *hooks: str) -> None:
        """Raises if one of those is overridden, since a stored rollout would miss it."""
        for hook in () if overrides(self, "apply_to_rollout") else hooks:
            if overrides(self, hook):
                raise NotImplementedError(
                    f"{type(self).__name__} overrides {hook}, and so needs an apply_to_rollout of "
                    "its own"
                )

    # Specs. Each method gets a copy, which it may change.

    def transform_observation_spec(self, observation_spec: Any) -> Any:
        """The specs of the observations, given those inside the transform."""
        return observation_spec

    def transform_reward_spec(self, reward_spec: Any) -> Any:
        """The specs of the rewards, given those inside the transform."""
        return reward_spec

    def transform_done_spec(self, done_spec: Any) -> Any:
        """The specs of the done flags, given those inside the transform."""
        return done_spec

    def transform_action_spec(self, action_spec: Any) -> Any:
        """The specs of the actions that the policy gives, given those inside the transform."""
        return action_spec

    def transform_state_spec(self, state_spec: Any) -> Any:
        """The specs of the inputs other than actions, given those inside the transform."""
        return state_spec

    def _transform_roles(self, specs: Composite, *roles: str) -> Composite:
        specs = specs.clone()
        for role in roles:
            if (key := f"full_{role}_spec") in specs:
                specs[key] = getattr(self, f"transform_{role}_spec")(specs[key])
        return specs

    def transform_output_spec(self, output_spec: Composite) -> Composite:
        """Transforms the specs of observations, rewards and done flags."""
        return self._transform_roles(output_spec, "observation", "reward", "done")

    def transform_input_spec(self, input_spec: Composite) -> Composite:
        """Transforms the specs of the state and of actions."""
        return self._transform_roles(input_spec, "state", "action")

    def transform_env_device(self, device: torch.device | None) -> torch.device | None:
        """The device of the transformed environment, given that of its base."""
        return device

    def transform_env_batch_size(self, batch_size: torch.Size) -> torch.Size:
        """The batch size of the transformed environment, given that of its base."""
        return batch_size

    def transform_fake_tensordict(self, fake_tensordict: TensorDictBase) -> TensorDictBase:
        """Gives the environment's `fake_tensordict` what the specs do not say."""
        return fake_tensordict

    def _transform_specs(self, inputs: Composite, outputs: Composite) -> tuple[Any, ...]:
        header = (
            self.transform_env_batch_size(inputs.shape),
            self.transform_env_device(inputs.device),
        )
        outputs = self.transform_output_spec(outputs)
        return self.transform_input_spec(inputs), outputs, *header

    def _stages(self) -> list[_C.Stage | Transform]:
        """What the compiled loop runs for this transform."""
        return [self]

    def _watched(self) -> list[Any]:
        """The objects that its environment checks for changes. See bindings/envs/snapshot.h."""
        lists = [vars(self)[name] for name in KEY_LISTS if name in vars(self)]
        names = (*KEY_LISTS, "inv", "_inv_call", "_post_step_mdp_hooks")
        return [
            *(keys for keys in lists if isinstance(keys, list)),
            *((vars(self), name) for name in names),
        ]

    def _attach_new_members(self) -> None:
        """Becomes the container of transforms that were put straight into its `transforms`."""

    def _has_post_step_hook(self) -> bool:
        return overrides(self, "_post_step_mdp_hooks")

    @property
    def container(self) -> _late.TransformedEnv | None:
        """The environment that it belongs to."""
        holder = self._holder()
        return holder.container if isinstance(holder, Transform) else holder

    @property
    def parent(self) -> _late.TransformedEnv | None:
        """What it transforms: the base environment with the transforms before this one."""
        if self._is_listed and self._holder() is None:
            return None
        if vars(self).get("_parent") is None and (env := self.container) is not None:
            vars(self)["_parent"] = env._up_to(self)
        return vars(self).get("_parent")

    def _holder(self) -> Any:
        holder = None if self._container is None else self._container()
        if self._is_listed and holder is not None:
            return holder if any(member is self for member in holder.transforms) else None
        return holder

    def _check_can_join(self, container: Any) -> None:
        if self.container is not None and self._holder() is not container:
            raise AttributeError(
                f"this {type(self).__name__} belongs to an environment. Use its clone()."
            )

    def set_container(self, container: Any) -> None:
        """Makes it part of an environment or a `Compose`. It can belong to only one."""
        self._check_can_join(container)
        # Weak, so that an environment and its workers go as soon as nobody uses them.
        vars(self)["_container"] = None if container is None else weakref.ref(container)
        vars(self).pop("_is_listed", None)
        self.empty_cache()

    def reset_parent(self) -> None:
        """Takes it out of its environment."""
        vars(self).update(_container=None, _is_listed=False)
        self.empty_cache()

    def empty_cache(self) -> None:
        """Discards what it derived from its environment."""
        vars(self).pop("_parent", None)

    def _changed(self) -> None:
        if (env := self.container) is not None:
            env.empty_cache()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "_post_step_mdp_hooks":
            self._changed()

    @property
    def missing_tolerance(self) -> bool:
        """Whether entries that are missing are passed over."""
        return self._missing_tolerance

    def set_missing_tolerance(self, mode: bool = False) -> None:
        """Sets whether entries that are missing are passed over."""
        vars(self)["_missing_tolerance"] = mode

    def init(self, tensordict: TensorDictBase) -> None:
        """A hook for collectors, which does nothing by default."""

    def dump(self, **kwargs: Any) -> None:
        """A hook for transforms that record, which does nothing by default."""

    def close(self) -> None:
        """Called when its environment is closed."""

    def clone(self) -> Self:
        """A copy that belongs to no environment. Parameters and buffers are shared."""
        clone = copy.copy(self)
        for name in vars(self).keys() & {"_parameters", "_buffers", "_modules", *KEY_LISTS}:
            vars(clone)[name] = copy.copy(vars(self)[name])
        return clone

    def __getstate__(self) -> dict[str, Any]:
        derived = ("_container", "_is_listed", "_parent", "_built", "_compiled_call_impl")
        return {name: value for name, value in vars(self).items() if name not in derived}

    def extra_repr(self) -> str:
        return f"keys={self.in_keys}" if self.in_keys else ""


note_hooks(Transform)


@contextlib.contextmanager
def tolerating(transform: Transform, mode: bool = True) -> Iterator[None]:
    """Sets `missing_tolerance` for a while."""
    before = transform.missing_tolerance
    transform.set_missing_tolerance(mode)
    try:
        yield
    finally:
        transform.set_missing_tolerance(before)


class ObservationTransform(Transform):
    """A transform whose `in_keys` default to "observation" and "pixels"."""

    def __init__(
        self,
        in_keys: Keys = None,
        out_keys: Keys = None,
        in_keys_inv: Keys = None,
        out_keys_inv: Keys = None,
    ) -> None:
        in_keys = ["observation", "pixels"] if in_keys is None else in_keys
        super().__init__(in_keys, out_keys, in_keys_inv, out_keys_inv)


class _Function(Transform):
    """A function of a tensordict, as a transform of outputs."""

    def __init__(self, func: Callable[[TensorDictBase], TensorDictBase]) -> None:
        super().__init__()
        self.func = func

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        return self.func(next_tensordict)

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        return self.func(tensordict_reset)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self.func(tensordict)


def as_transform(transform: Any) -> Transform:
    if isinstance(transform, Transform):
        return transform
    if isinstance(transform, type) or not callable(transform):
        raise ValueError(f"expected a Transform or a function of a tensordict, got {transform!r}")
    return _Function(transform)
