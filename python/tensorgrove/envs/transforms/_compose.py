"""A sequence of transforms as one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from typing_extensions import Self

from tensorgrove import _C, TensorDictBase
from tensorgrove.envs.transforms._base import Transform, as_transform
from tensorgrove.envs.transforms._hooks import HOOKS, has_own_hooks


def _chained(name: str, *, backwards: bool = False) -> Any:
    """The method that passes its last argument through that of each member in turn."""

    @functools.wraps(getattr(Transform, name))
    def method(self: Compose, /, *args: Any, **kwargs: Any) -> Any:
        *fixed, value = *args, *kwargs.values()
        for member in reversed(list(self)) if backwards else list(self):
            value = (member if name == "forward" else getattr(member, name))(*fixed, value)
        return value

    return method


class Compose(Transform):
    """Transforms, or functions of a tensordict, one after another. It is edited like a list."""

    def __init__(self, *trsfs: Any, transforms: Any = None) -> None:
        super().__init__()
        self.transforms = torch.nn.ModuleList()
        is_one_list = len(trsfs) == 1 and isinstance(trsfs[0], list)
        self._replace([*(trsfs[0] if is_one_list else trsfs), *(transforms or ())])

    _call = _chained("_call")
    _step = _chained("_step")
    _reset = _chained("_reset")
    _reset_env_preprocess = _chained("_reset_env_preprocess", backwards=True)
    forward = _chained("forward")
    transform_observation_spec = _chained("transform_observation_spec")
    transform_reward_spec = _chained("transform_reward_spec")
    transform_done_spec = _chained("transform_done_spec")
    transform_action_spec = _chained("transform_action_spec")
    transform_state_spec = _chained("transform_state_spec")
    transform_output_spec = _chained("transform_output_spec")
    transform_input_spec = _chained("transform_input_spec")
    transform_env_device = _chained("transform_env_device")
    transform_env_batch_size = _chained("transform_env_batch_size")
    transform_fake_tensordict = _chained("transform_fake_tensordict")

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        for member in reversed(list(self)):
            tensordict = (member.inv if member._prefers_inv() else member._inv_call)(tensordict)
        return tensordict

    def _preempt_reset(self, tensordict: TensorDictBase | None) -> TensorDictBase | None:
        return next((member._preempt_reset(tensordict) for member in self), None)

    def _post_step_mdp_hooks(
        self, tensordict: TensorDictBase, tensordict_: TensorDictBase
    ) -> tuple[TensorDictBase, TensorDictBase]:
        for member in self:
            tensordict, tensordict_ = member._post_step_mdp_hooks(tensordict, tensordict_)
        return tensordict, tensordict_

    def _has_post_step_hook(self) -> bool:
        return super()._has_post_step_hook() or any(each._has_post_step_hook() for each in self)

    def _check_batched_worker_compat(self) -> None:
        for member in self:
            member._check_batched_worker_compat()

    def apply_to_rollout(self, rollout: TensorDictBase) -> TensorDictBase:
        self._check_can_replay("_step", "_reset")
        for member in self:
            rollout = member.apply_to_rollout(rollout)
        return rollout

    def _stages(self) -> list[_C.Stage | Transform]:
        return (
            [self]
            if has_own_hooks(self)
            else [stage for member in self for stage in member._stages()]
        )

    def _watched(self) -> list[Any]:
        own = [type(self), self._modules, self.transforms._modules]
        return [*own, *(source for member in self for source in member._watched())]

    def _attach_new_members(self) -> None:
        for position, given in enumerate(list(self.transforms)):
            if (member := as_transform(given)) is not given:
                self.transforms[position] = member
            if member._holder() is not self:
                self._attach(member)
            member._attach_new_members()

    def _borrows(self, member: Transform) -> bool:
        """Outside any environment, as in a replay buffer, it may run a Compose that has one."""
        is_taken = isinstance(member, Compose) and member.container is not None
        return is_taken and self.container is None

    def _attach(self, member: Transform) -> None:
        if self._borrows(member):
            return
        member.set_container(self)
        vars(member)["_is_listed"] = True

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in HOOKS:
            self._changed()

    def _before(self, target: Transform) -> list[Transform] | None:
        """The transforms that come before `target`, or None if it is not in here."""
        members = list(self)
        for position, member in enumerate(members):
            if member is target:
                return members[:position]
            if isinstance(member, Compose) and (inner := member._before(target)) is not None:
                return [*members[:position], *inner]
        return None

    def _replace(self, given: list[Any]) -> None:
        members = [as_transform(member) for member in given]
        for member in members:
            if any(module is self for module in torch.nn.Module.modules(member)):
                raise ValueError("a Compose cannot contain itself")
            if not self._borrows(member):
                member._check_can_join(self)
        for member in self:
            if isinstance(member, Transform) and member._holder() is self:
                member.reset_parent()
        self.transforms = torch.nn.ModuleList(members)
        self._attach_all()
        self._changed()

    def _attach_all(self) -> None:
        for member in self:
            self._attach(member)

    def _edit(self, change: Callable[[list[Any]], Any]) -> Any:
        members = list(self)
        result = change(members)
        self._replace(members)
        return result

    def append(self, transform: Any) -> None:
        """Adds a transform at the end, or each of those in a Compose."""
        is_flat = type(self) is type(transform) is Compose and transform is not self
        count = len(self)
        self._replace([*self, *(transform if is_flat else [transform])])
        for member in list(self)[count:]:
            member.eval()

    def insert(self, index: int, transform: Any) -> None:
        """Adds a transform before position `index`."""
        if abs(index) > len(self):
            raise ValueError(f"the index {index} is out of range for {len(self)} transforms")
        member = as_transform(transform)
        self._edit(lambda members: members.insert(index, member))
        member.eval()

    def pop(self, index: int | None = None) -> Any:
        """Removes a transform, by default the last, and returns it."""
        return self._edit(lambda members: members.pop(-1 if index is None else index))

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._edit(lambda members: members.__setitem__(index, value))

    def __delitem__(self, index: int | slice) -> None:
        self._edit(lambda members: members.__delitem__(index))

    def __getitem__(self, item: int | slice) -> Any:
        """A member, or a Compose of clones of several."""
        if isinstance(item, slice):
            return Compose(*(member.clone() for member in list(self)[item]))
        return list(self)[item]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.transforms)

    def __len__(self) -> int:
        return len(self.transforms)

    def _check_can_join(self, container: Any) -> None:
        super()._check_can_join(container)
        for member in self:
            member._check_can_join(self)

    def set_container(self, container: Any) -> None:
        super().set_container(container)
        self._attach_all()

    def empty_cache(self) -> None:
        super().empty_cache()
        for member in self:
            member.empty_cache()

    def set_missing_tolerance(self, mode: bool = False) -> None:
        super().set_missing_tolerance(mode)
        for member in self:
            member.set_missing_tolerance(mode)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        for member in self:
            member.to(*args, **kwargs)
        return super().to(*args, **kwargs)

    def init(self, tensordict: Any) -> None:
        for member in self:
            member.init(tensordict)

    def dump(self, **kwargs: Any) -> None:
        for member in self:
            member.dump(**kwargs)

    def close(self) -> None:
        for member in self:
            member.close()

    def clone(self) -> Self:
        clone = super().clone()
        clone.transforms = torch.nn.ModuleList(member.clone() for member in self)
        clone._attach_all()
        return clone

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A shallow copy shares its members, which stay where they are.
        for member in self:
            if member._holder() is None:
                self._attach(member)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self))})"
