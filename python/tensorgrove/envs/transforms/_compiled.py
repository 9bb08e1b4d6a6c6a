"""The bases of the built-in transforms. They hold the settings, from which a C++ stage is made.

An environment runs the stage directly. The hooks here are for a transform that is used alone, and
for a subclass that overrides some of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, cast

import torch
from typing_extensions import Self

from tensorgrove import _C, TensorDict, TensorDictBase
from tensorgrove.envs.transforms._base import (
    KEY_LISTS,
    Keys,
    Transform,
    as_keys,
    taking_tensors,
    tolerating,
)
from tensorgrove.envs.transforms._hooks import (
    HOOKS,
    has_own_hooks,
    has_property,
    overrides,
    refuse_uncalled,
)
from tensorgrove.specs import Composite

Action = Callable[[TensorDictBase], TensorDictBase]


def as_constant(value: Any) -> Any:
    """Python's numbers as a real tensor: of the default dtype, unless that would round them."""
    if value is None or isinstance(value, torch.Tensor):
        return value
    exact = torch.as_tensor(value, dtype=torch.float64)
    rounded = exact.to(torch.get_default_dtype())
    # A constant with dimensions would pass its dtype on to the data.
    return rounded if exact.ndim or rounded.double().equal(exact) else exact


def _spec_hook(role: str) -> Any:
    def hook(self: Compiled, /, *args: Any, **kwargs: Any) -> Any:
        (specs,) = *args, *kwargs.values()
        if isinstance(specs, Composite):
            return self._stage.transform_role(self, role, specs)
        is_input = role in ("action", "state")
        keys = (self.in_keys_inv, self.out_keys_inv) if is_input else (self.in_keys, self.out_keys)
        if not all(keys):
            return specs
        return self._stage.transform_role(self, role, Composite({keys[0][0]: specs}))[keys[1][0]]

    return hook


class Compiled(Transform):
    """A built-in transform. A change of any setting takes effect at once, in the specs too."""

    # The name of the nearest built-in class, which picks the C++ factory.
    _KIND: ClassVar[str]
    # The settings that can change in place, beside its keys: tensors, lists and Composites.
    _MUTABLE: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith(f"{__package__}."):
            cls._KIND = cls.__name__

    def _configure(
        self,
        in_keys: Keys = None,
        out_keys: Keys = None,
        in_keys_inv: Keys = None,
        out_keys_inv: Keys = None,
        /,
        *,
        buffers: Mapping[str, torch.Tensor | None] | None = None,
        **settings: Any,
    ) -> None:
        """The body of each `__init__`. The out keys default to the in keys."""
        refuse_uncalled(type(self))
        Transform.__init__(self)
        vars(self).update(
            settings,
            _in_keys=as_keys(in_keys),
            _out_keys=as_keys(in_keys if out_keys is None else out_keys),
            _in_keys_inv=as_keys(in_keys_inv),
            _out_keys_inv=as_keys(in_keys_inv if out_keys_inv is None else out_keys_inv),
        )
        for name, buffer in (buffers or {}).items():
            self.register_buffer(name, buffer)
        self._compile()

    def _compile(self) -> _C.Stage:
        vars(self).pop("_built", None)
        stage = _C.make_stage(self._KIND, self)
        stage.is_tolerant = self.missing_tolerance
        if not self._is_volatile():
            vars(self)["_built"] = stage
        return stage

    def _is_volatile(self) -> bool:
        """Whether the stage must be made anew for each call.

        A subclass may compute a setting in a property. And a kept stage would hide from the garbage
        collector a cycle through the hooks of a tensor that requires a gradient.
        """
        public = (name.lstrip("_") for name in KEY_LISTS)
        names = (*vars(self), *self._MUTABLE, *public, "frozen", "missing_tolerance")
        return has_property(type(self), names) or any(
            getattr(getattr(self, name), "requires_grad", False) for name in self._MUTABLE
        )

    def _mutable_settings(self) -> list[Any]:
        """What can change without an assignment, as by `to_module` or `functional_call`."""
        own = vars(self)
        found = [type(self), *(own[name] for name in KEY_LISTS if isinstance(own[name], list))]
        for name in self._MUTABLE:
            value = getattr(self, name)
            if isinstance(value, (torch.Tensor, Composite)):
                found += [value, *([(own, name)] if name in own else [])]
            elif isinstance(value, list):
                found += [value, *(item for item in value if isinstance(item, list))]
        return [*found, self._buffers, self._parameters] if self._MUTABLE else found

    @property
    def _stage(self) -> _C.Stage:
        stage: _C.Stage | None = vars(self).get("_built")
        return stage if stage is not None and stage.is_current() else self._compile()

    def _run(self, hook: str, *args: Any) -> TensorDictBase:
        """Calls that method of the stage, outside any graph of `torch.compile`."""
        result: TensorDictBase
        if torch.compiler.is_dynamo_compiling():
            result = torch.compiler.disable(Compiled._run)(self, hook, *args)
        else:
            result = getattr(self._stage, hook)(self, *args)
        return result

    def _stages(self) -> list[_C.Stage | Transform]:
        return [self] if has_own_hooks(self) or self._is_volatile() else [self._stage]

    def _watched(self) -> list[Any]:
        # A subclass may change its buffers at each step, which must not renew the specs each time.
        if has_own_hooks(self) or has_property(type(self), self._MUTABLE):
            return super()._watched()
        return self._mutable_settings()

    def _changed(self) -> None:
        vars(self).pop("_built", None)
        super()._changed()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_buffers", ()) and not isinstance(
            value, (torch.Tensor, type(None))
        ):
            value = torch.as_tensor(value) if isinstance(value, bool) else as_constant(value)
        super().__setattr__(name, value)
        is_hook = name in (*HOOKS, "enable_inv_on_reset", "__class__")
        if is_hook or (name != "training" and not has_own_hooks(self)):
            self._changed()
        elif name != "training":
            # A subclass may count steps in an attribute, which must not renew the specs each time.
            vars(self).pop("_built", None)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._changed()
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._changed()

    def set_missing_tolerance(self, mode: bool = False) -> None:
        super().set_missing_tolerance(mode)
        if (stage := vars(self).get("_built")) is not None:
            stage.is_tolerant = bool(mode)

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        return self._run("call", next_tensordict)

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        with tolerating(self):
            return self._call(tensordict_reset)

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self._run("invert", tensordict)

    def _reset_env_preprocess(self, tensordict: TensorDictBase | None) -> TensorDictBase | None:
        return super()._reset_env_preprocess(self._run("before_reset", tensordict))

    @taking_tensors()
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self._run("forward", tensordict)

    def apply_to_rollout(self, rollout: TensorDictBase) -> TensorDictBase:
        if has_own_hooks(self) and not isinstance(self, Episodic):
            return super().apply_to_rollout(rollout)
        self._check_can_replay("_call", "_step", "_reset")
        return self._run("replay", rollout.copy())

    transform_observation_spec = _spec_hook("observation")
    transform_reward_spec = _spec_hook("reward")
    transform_done_spec = _spec_hook("done")
    transform_action_spec = _spec_hook("action")
    transform_state_spec = _spec_hook("state")


class Mapped(Compiled):
    """One that is a function of each tensor, so that a subclass can override `_apply_transform`."""

    _call = Transform._call
    _inv_call = Transform._inv_call

    def _apply_transform(self, obs: torch.Tensor) -> torch.Tensor:
        return cast(torch.Tensor, self._run("map", obs, False))

    def _inv_apply_transform(self, state: torch.Tensor) -> torch.Tensor:
        return cast(torch.Tensor, self._run("map", state, True))

    @taking_tensors()
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return (Transform if has_own_hooks(self) else Compiled).forward(self, tensordict)


class Episodic(Compiled):
    """One that treats steps and resets differently."""

    # Whether first observations pass through `_call` too.
    _RESETS_BY_CALL: ClassVar[bool] = False

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        if (pending := vars(self).get("_pending")) is None:
            return super()._call(next_tensordict)
        result: TensorDictBase = pending(next_tensordict)
        return result

    def _through_call(self, action: Action, data: TensorDictBase) -> TensorDictBase:
        """Runs `action`, which an override of `_call` reaches through `super()`."""
        if not overrides(self, "_call"):
            return action(data)
        vars(self)["_pending"] = action
        try:
            return self._call(data)
        finally:
            vars(self).pop("_pending", None)

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        return self._through_call(lambda data: self._run("step", tensordict, data), next_tensordict)

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        given = tensordict_reset.empty() if tensordict is None else tensordict

        def restart(data: TensorDictBase) -> TensorDictBase:
            return self._run("reset", given, data)

        if self._RESETS_BY_CALL:
            return self._through_call(restart, tensordict_reset)
        return restart(tensordict_reset)


class Stateful(Episodic):
    """One that remembers something between steps, in `_state`."""

    _state: TensorDict

    def _is_shared(self) -> bool:
        return any(leaf.is_shared() and leaf.is_cpu for leaf in self._state.values(True, True))

    def clone(self) -> Self:
        """A copy with a state of its own, unless that is in shared memory."""
        clone = super().clone()
        if not self._is_shared():
            clone._state = self._state.clone()
        return clone

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        if not self._is_shared() and not self._state.is_empty():
            self._state = self._state.apply(lambda leaf: self._converted(leaf, fn), device=None)
        return super()._apply(fn, recurse)

    def _converted(
        self, leaf: torch.Tensor, fn: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        """Applies `to`, `float` and the like to a tensor of the state."""
        return fn(leaf)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_state": self._state.detach()}
