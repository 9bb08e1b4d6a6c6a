"""Functions on environments and their transitions."""

from typing import Literal

from tensorgrove import TensorDictBase
from tensorgrove._C import step_mdp
from tensorgrove.envs.common import EnvBase

__all__ = ["check_env_specs", "step_mdp"]


def check_env_specs(
    env: EnvBase,
    return_contiguous: bool | None = None,
    check_dtype: bool = True,
    seed: int | None = None,
    tensordict: TensorDictBase | None = None,
    break_when_any_done: bool | Literal["both"] | None = None,
) -> None:
    """Takes a few random steps, and raises an AssertionError if they disagree with the specs."""
    EnvBase.check_env_specs(
        env, return_contiguous, check_dtype, seed, tensordict, break_when_any_done
    )
