"""Returns and advantages, as functions of tensors."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from tensorgrove import _C

Factor = float | Tensor


def generalized_advantage_estimate(
    gamma: Factor,
    lmbda: Factor,
    state_value: Tensor,
    next_state_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor | None = None,
    *,
    time_dim: int = -2,
) -> tuple[Tensor, Tensor]:
    """The advantage and the value target of each step, by GAE.

    Args:
        gamma, lmbda: the discount, and the weight of later steps. Each is a number from 0 to 1, or
            a tensor that broadcasts to the values.
        state_value, next_state_value: the values before and after each step, of one shape.
        reward, done, terminated: of that shape too, or of size 1 in dimensions that share them.
            `done` marks the end of an episode, and `terminated` an end whose next value is not
            used. By default all that is done has terminated.
        time_dim: the dimension of the steps.
    """
    estimate: tuple[Tensor, Tensor] = _C.estimate_tensors(
        "gae", gamma, lmbda, state_value, next_state_value, reward, done, terminated, time_dim
    )
    return estimate


def _td_lambda(rolling_gamma: bool | None, *arguments: Any) -> tuple[Tensor, Tensor]:
    if rolling_gamma is not None and not rolling_gamma:
        raise NotImplementedError(
            "rolling_gamma=False is not supported: each step is discounted by its own gamma"
        )
    estimate: tuple[Tensor, Tensor] = _C.estimate_tensors("td_lambda", *arguments)
    return estimate


def td_lambda_return_estimate(
    gamma: Factor,
    lmbda: Factor,
    next_state_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor | None = None,
    rolling_gamma: bool | None = None,
    *,
    time_dim: int = -2,
) -> Tensor:
    """The lambda-return of each step. See `generalized_advantage_estimate` for the arguments.

    Args:
        rolling_gamma: each step is discounted by its own `gamma`. False is refused.
    """
    return _td_lambda(
        rolling_gamma, gamma, lmbda, None, next_state_value, reward, done, terminated, time_dim
    )[1]


def td_lambda_advantage_estimate(
    gamma: Factor,
    lmbda: Factor,
    state_value: Tensor,
    next_state_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor | None = None,
    rolling_gamma: bool | None = None,
    time_dim: int = -2,
) -> Tensor:
    """`td_lambda_return_estimate`, less `state_value`."""
    values = state_value, next_state_value
    return _td_lambda(rolling_gamma, gamma, lmbda, *values, reward, done, terminated, time_dim)[0]


def td1_return_estimate(
    gamma: Factor,
    next_state_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor | None = None,
    rolling_gamma: bool | None = None,
    *,
    time_dim: int = -2,
) -> Tensor:
    """`td_lambda_return_estimate` with `lmbda` 1: only an episode's last value counts."""
    return td_lambda_return_estimate(
        gamma, 1, next_state_value, reward, done, terminated, rolling_gamma, time_dim=time_dim
    )


def td1_advantage_estimate(
    gamma: Factor,
    state_value: Tensor,
    next_state_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor | None = None,
    rolling_gamma: bool | None = None,
    time_dim: int = -2,
) -> Tensor:
    """`td1_return_estimate`, less `state_value`."""
    return td_lambda_advantage_estimate(
        gamma, 1, state_value, next_state_value, reward, done, terminated, rolling_gamma, time_dim
    )


def td0_return_estimate(
    gamma: Factor,
    next_state_value: Tensor,
    reward: Tensor,
    terminated: Tensor | None = None,
    *,
    done: Tensor | None = None,
) -> Tensor:
    """The reward plus the discounted next value. See `generalized_advantage_estimate`."""
    target: Tensor = _C.estimate_tensors(
        "td0", gamma, 0, None, next_state_value, reward, done, terminated, 0
    )[1]
    return target


def td0_advantage_estimate(
    gamma: Factor,
    state_value: Tensor,
    next_state_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor | None = None,
) -> Tensor:
    """`td0_return_estimate`, less `state_value`."""
    advantage: Tensor = _C.estimate_tensors(
        "td0", gamma, 0, state_value, next_state_value, reward, done, terminated, 0
    )[0]
    return advantage


def reward2go(reward: Tensor, done: Tensor, gamma: Factor, *, time_dim: int = -2) -> Tensor:
    """The discounted sum of the rewards from each step to the end of its episode, or of the data.

    See `generalized_advantage_estimate` for the arguments.
    """
    return _C.reward2go(reward, done, gamma, time_dim)
