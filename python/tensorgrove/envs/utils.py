"""Functions on environments and their transitions."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch

from tensorgrove import NestedKey, TensorDictBase, is_tensor_collection
from tensorgrove._C import step_mdp
from tensorgrove._containers._non_tensor import NonTensorLeaf
from tensorgrove.envs._inference import make_composite_from_td
from tensorgrove.envs._libraries import get_available_libraries
from tensorgrove.envs._marl import MarlGroupMapType, check_marl_grouping
from tensorgrove.envs.common import EnvBase
from tensorgrove.nn import InteractionType, interaction_type, set_interaction_type
from tensorgrove.specs import Composite, TensorSpec

__all__ = [
    "ACTION_MASK_ERROR",
    "PARTIAL_MISSING_ERR",
    "SUPPORTED_LIBRARIES",
    "ExplorationType",
    "MarlGroupMapType",
    "RandomPolicy",
    "check_env_specs",
    "check_marl_grouping",
    "clear_mpi_env_vars",
    "exploration_type",
    "get_available_libraries",
    "make_composite_from_td",
    "make_tensordict",
    "set_exploration_type",
    "step_mdp",
    "terminated_or_truncated",
]

ExplorationType = InteractionType
exploration_type = interaction_type
set_exploration_type = set_interaction_type

# For adapters of other simulators to raise.
ACTION_MASK_ERROR = RuntimeError(
    'the action is one that "action_mask" forbids. To sample allowed ones, add the ActionMask '
    "transform, outside of any batch."
)
PARTIAL_MISSING_ERR = 'give a "_reset" mask for every group of done flags, or for none'

SUPPORTED_LIBRARIES = get_available_libraries()


def check_env_specs(
    env: EnvBase,
    return_contiguous: bool | None = None,
    check_dtype: bool = True,
    seed: int | None = None,
    tensordict: TensorDictBase | None = None,
    break_when_any_done: bool | Literal["both"] | None = None,
) -> None:
    """Takes a few random steps, and raises an AssertionError if they disagree with the specs."""
    if not isinstance(env, EnvBase):
        found = f"the class {env.__name__}" if isinstance(env, type) else type(env).__name__
        raise TypeError(f"check_env_specs: expected an environment, got {found}")
    EnvBase.check_env_specs(
        env, return_contiguous, check_dtype, seed, tensordict, break_when_any_done
    )


@torch.no_grad()
def make_tensordict(
    env: EnvBase, policy: Callable[[TensorDictBase], TensorDictBase] | None = None
) -> TensorDictBase:
    """Zeros in the layout of a real first transition, with all that `policy` writes."""
    first = env.reset()
    chosen = env.rand_action(first) if policy is None else first.update(policy(first))
    return env.step(chosen).clone().zero_()


class RandomPolicy:
    """Writes a sample of `action_spec` under `action_key`, or a Composite's under its own keys."""

    def __init__(
        self, action_spec: TensorSpec | None = None, action_key: NestedKey = "action"
    ) -> None:
        self.action_spec = None if action_spec is None else action_spec.clone()
        self.action_key = action_key

    def set_action_spec_from_env(self, env: EnvBase) -> None:
        """Takes the environment's action spec, unless there is one already."""
        own = self.action_spec
        self.action_spec = env.full_action_spec.clone() if own is None else own

    def __call__(self, td: TensorDictBase) -> TensorDictBase:
        if (spec := self.action_spec) is None:
            raise RuntimeError("RandomPolicy has no action_spec: see set_action_spec_from_env")
        drawn: Any = spec.rand()
        names_its_keys = isinstance(spec, Composite)
        return td.update(drawn) if names_its_keys else td.set(self.action_key, drawn)


def _ends(data: Any, spec: Any) -> Iterator[tuple[TensorDictBase, torch.Tensor]]:
    """Each level of `data` that has done flags, with their union."""
    flags = []
    for name, item in (data if spec is None else spec).items():
        if isinstance(item, Composite):
            yield from _ends(data[name], item)
        elif spec is not None:
            flags.append(data[name] if name in data else item.zero())
        elif name in ("done", "terminated", "truncated"):
            flags.append(item)
        elif is_tensor_collection(item) and not isinstance(item, NonTensorLeaf):
            yield from _ends(item, None)
    if flags:
        yield data, functools.reduce(torch.logical_or, flags, torch.zeros_like(flags[0]))


def terminated_or_truncated(
    data: TensorDictBase,
    full_done_spec: TensorSpec | None = None,
    key: NestedKey | None = "_reset",
    write_full_false: bool = False,
) -> bool:
    """Whether any done flag is set. If so, each level's union of flags is written under `key`.

    Args:
        full_done_spec: names the flags. By default they are all entries called "done",
            "terminated" or "truncated".
        key: None writes nothing.
        write_full_false: write the unions even if no flag is set. Otherwise `key` is then removed.
    """
    ends = list(_ends(data, full_done_spec))
    is_done = any(union.any() for _, union in ends)
    if key is not None:
        for level, union in ends:
            if is_done or write_full_false:
                level.set(key, union)
            else:
                level.pop(key, None)
    return is_done


@contextlib.contextmanager
def clear_mpi_env_vars() -> Iterator[None]:
    """Hides MPI's environment variables, so that a child does not take itself for an MPI rank."""
    names = [name for name in os.environ if name.startswith(("OMPI_", "PMI_"))]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)
