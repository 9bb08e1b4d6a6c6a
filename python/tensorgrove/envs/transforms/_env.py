"""An environment seen through transforms."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from typing_extensions import Self

from tensorgrove import _C, TensorDict
from tensorgrove._base._settings import environment_flag
from tensorgrove._typing import DeviceLike
from tensorgrove.envs._agent_actions import install_gathering_step, own_attributes
from tensorgrove.envs._agent_views import AgentViews
from tensorgrove.envs._hooks import is_ours
from tensorgrove.envs.common import EnvBase
from tensorgrove.envs.transforms._agent_views import view_stages
from tensorgrove.envs.transforms._base import Transform, as_transform
from tensorgrove.envs.transforms._compose import Compose
from tensorgrove.envs.transforms._episodes import ActionMask
from tensorgrove.envs.transforms._post_step import StepAndMaybeReset, running_hooks


class TransformedEnv(_C.TransformedBase, EnvBase):
    """`base_env` with its outputs passed through `transform`, and its inputs through the inverse.

    Unknown attributes are the base's. Specs are worked out when first needed.

    Args:
        transform: a Transform, or a function of a tensordict. By default an empty Compose.
        cache_specs: specs are renewed when a built-in transform, a list of keys or of transforms
            or the base's specs change, and by `empty_cache()`. If false, also when any attribute
            of another transform is assigned.
        auto_unwrap: if the base is a TransformedEnv too, take its base and a clone of its
            transform. That is the default, unless `AUTO_UNWRAP_TRANSFORMED_ENV` is "False".
    """

    base_env: EnvBase
    cache_specs = True
    _transform: Transform

    def __init__(
        self,
        base_env: EnvBase,
        transform: Any = None,
        cache_specs: bool = True,
        *,
        auto_unwrap: bool | None = None,
        device: DeviceLike | None = None,
        spec_locked: bool = True,
    ) -> None:
        super().__init__(spec_locked=spec_locked)
        if not isinstance(base_env, EnvBase):
            raise TypeError(f"TransformedEnv needs an environment, got {type(base_env).__name__}")
        own = Compose() if transform is None else as_transform(transform)
        self.cache_specs = cache_specs
        if auto_unwrap is None:
            auto_unwrap = environment_flag("AUTO_UNWRAP_TRANSFORMED_ENV") is not False
        if auto_unwrap and type(base_env) is type(self) is TransformedEnv:
            inner, own, base_env = own, Compose(base_env.transform.clone()), base_env.base_env
            own = own[0] if type(own[0]) is Compose else own
            own.append(inner)
        self.base_env = base_env.to(device)
        self._connect()
        self.transform = own

    def _connect(self) -> None:
        self._finish_specs(self._spec_locked)
        self._set_base(self.base_env)
        self._allow_done_after_reset = self.base_env._allow_done_after_reset
        install_gathering_step(self)

    def _finish_construction(self) -> None:
        """Leaves the specs until they are needed: a transform may not be ready yet."""

    @property
    def transform(self) -> Any:
        """The transform, which is a `Compose` if there are several."""
        return self._transform

    @transform.setter
    def transform(self, transform: Any) -> None:
        new, old = as_transform(transform), self._modules.get("_transform")
        new.set_container(self)
        if isinstance(old, Transform) and old is not new and old._holder() is self:
            old.reset_parent()
        self._transform = new.eval()
        if self.base_env.device is not None:
            new.to(self.base_env.device)
        self.empty_cache()

    def _as_compose(self) -> Compose:
        if not isinstance(self._transform, Compose):
            self._transform.reset_parent()
            self.transform = Compose(self._transform)
        compose: Compose = self.transform
        return compose

    def append_transform(self, transform: Any) -> Self:
        """Adds a transform after the others."""
        self._as_compose().append(transform)
        self.transform = self._transform
        return self

    def insert_transform(self, index: int, transform: Any) -> Self:
        """Adds a transform before the one at `index`."""
        self._as_compose().insert(index, transform)
        self.transform = self._transform
        return self

    def empty_cache(self) -> None:
        """Discards the specs, so that they are recomputed."""
        self._invalidate()
        self._transform._attach_new_members()
        self._transform.empty_cache()
        self._install_post_step_hooks()

    def _list_stages(self) -> list[_C.Stage | Transform]:
        self._transform._attach_new_members()
        self._transform.empty_cache()
        if not isinstance(self._transform, _Borrowed):
            for module in self._all_modules():
                vars(module).pop("_built", None)
        self._install_post_step_hooks()
        stages = self._transform._stages()
        if not (stages and self._agent_views):
            return stages
        # The compiled loop holds transforms weakly.
        first, last = self._view_stages = view_stages(self._all_modules(), self._agent_views)
        return [first, *stages, last]

    def _install_post_step_hooks(self) -> None:
        """This cannot wait for the first step, whose caller has looked the method up by then."""
        if self._with_post_step_hooks():
            vars(self).setdefault("step_and_maybe_reset", StepAndMaybeReset(self))

    def _all_modules(self) -> Iterator[torch.nn.Module]:
        # A transform may have an attribute called `modules`.
        return torch.nn.Module.modules(self._transform)

    def _watched(self) -> list[Any]:
        """The objects whose change renews the specs."""
        watched = [(vars(self), "cache_specs"), *self._transform._watched()]
        if not self.cache_specs:
            watched += [vars(each) for each in self._all_modules() if not is_ours(type(each))]
        return watched

    def _with_post_step_hooks(self) -> list[Transform]:
        base = self.base_env
        inner = base._with_post_step_hooks() if isinstance(base, TransformedEnv) else []
        return [self._transform, *inner] if self._transform._has_post_step_hook() else inner

    def _rollout(self, /, *args: Any, **kwargs: Any) -> TensorDict:
        # Reading a spec applies any change of the transforms.
        _ = self.input_spec
        if "step_and_maybe_reset" not in vars(self):
            return super()._rollout(*args, **kwargs)
        with running_hooks(self):
            return super()._rollout(*args, **kwargs)

    def fake_tensordict(self) -> TensorDict:
        """Zeros in the layout of a transition."""
        fake = super().fake_tensordict()
        result: TensorDict = self.transform.transform_fake_tensordict(fake)
        return result

    def add_truncated_keys(self) -> Self:
        self.base_env.add_truncated_keys()
        return self

    def _become_member(self) -> None:
        self._mark_wrapped()
        self._transform._check_batched_worker_compat()
        self.base_env._become_member()

    def _up_to(self, target: Transform) -> TransformedEnv:
        """An environment that borrows the transforms before `target`."""
        env = TransformedEnv(self.base_env, auto_unwrap=False)
        # Not `self._transform`: a transform may ask for its parent while it is being put there.
        outermost = target
        while isinstance(holder := outermost._holder(), Transform):
            outermost = holder
        if isinstance(outermost, Compose):
            env._transform = _Borrowed(outermost._before(target) or [])
        return env

    @property
    def _batch_locked(self) -> bool:  # type: ignore[override]
        return self.base_env.batch_locked

    @property
    def _supports_set_state(self) -> bool:  # type: ignore[override]
        return self.base_env._supports_set_state

    @property
    def _plays_on(self) -> bool:
        return self.base_env._plays_on

    @property
    def _agent_views(self) -> AgentViews:
        return self.base_env._agent_views

    @property
    def is_closed(self) -> bool:
        return self.base_env.is_closed

    @is_closed.setter
    def is_closed(self, value: bool) -> None:
        self.base_env.is_closed = value

    def set_seed(self, seed: Any = None, static_seed: bool = False) -> Any:
        return self.base_env.set_seed(seed, static_seed=static_seed)

    def _set_seed(self, seed: int | None) -> None:
        self.base_env._set_seed(seed)

    def set_missing_tolerance(self, mode: bool = False) -> None:
        """Sets whether its transforms pass over entries that are missing."""
        self._transform.set_missing_tolerance(mode)

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.base_env.close(raise_if_closed=raise_if_closed)
        self._transform.close()

    def to(self, device: DeviceLike | None) -> Self:  # type: ignore[override]
        if device is not None:
            self.base_env.to(device)
            self._transform.to(device)
            self.empty_cache()
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """That of the transform."""
        return self._transform.state_dict(*args, **kwargs)

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        return self._transform.load_state_dict(state_dict, *args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        # A Module would register the value, and never reach the property.
        if name == "transform":
            object.__setattr__(self, name, value)
        elif name == "base_env" and name in self._modules:
            raise AttributeError("the base of a TransformedEnv cannot be replaced")
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self), name):
            # A property raised an AttributeError. The base's value would hide that.
            return object.__getattribute__(self, name)
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or "base_env" not in vars(self).get("_modules", ()):
                raise
        if name == "rollout_in_workers":
            raise AttributeError(
                "rollout_in_workers would skip the transforms around the batch. "
                "Put them in its environments."
            )
        return getattr(self.base_env, name)

    def __getstate__(self) -> dict[str, Any]:
        masking = (module for module in self._all_modules() if isinstance(module, ActionMask))
        keys = [module.in_keys[0] for module in masking]
        specs = {key: self.full_action_spec.get(key) for key in keys}
        masks = {key: spec.mask for key, spec in specs.items() if hasattr(spec, "mask")}
        attributes = own_attributes(self).items()
        own = {name: it for name, it in attributes if not isinstance(it, StepAndMaybeReset)}
        own.pop("_view_stages", None)
        return {**own, "_masks": masks}

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.nn.Module.__setstate__(self, state)
        self._connect()
        if self._transform.container is None:
            self._transform.set_container(self)
        self._install_post_step_hooks()
        for key, mask in vars(self).pop("_masks").items():
            self.full_action_spec[key].update_mask(mask)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(env={self.base_env!r}, transform={self._transform!r})"


class _Borrowed(Compose):
    """Members that belong to another environment, and stay there."""

    def __init__(self, members: list[Transform]) -> None:
        super().__init__()
        self.transforms = torch.nn.ModuleList(members)

    def _attach(self, member: Transform) -> None:
        pass

    def empty_cache(self) -> None:
        pass

    def clone(self) -> Any:
        return Compose(*(member.clone() for member in self))

    def __repr__(self) -> str:
        return f"Compose({', '.join(map(repr, self))})"
