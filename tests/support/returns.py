"""Seeded trajectories, and returns computed from their definitions in float64."""

import itertools

import numpy
import torch


def transitions(*shape, dtype=torch.float32, seed=0):
    """The arguments of `generalized_advantage_estimate`, but for the factors."""
    generator = torch.Generator(torch.get_default_device()).manual_seed(seed)
    names = "state_value", "next_state_value", "reward"
    steps = {name: torch.randn(shape, generator=generator).to(dtype) for name in names}
    chance = torch.rand(shape, generator=generator)
    return {**steps, "done": chance < 0.2, "terminated": chance < 0.1}


def entries(steps):
    """Those as the entries of a tensordict."""
    outcome = {name: steps[name] for name in ("reward", "done", "terminated")}
    return {
        "state_value": steps["state_value"],
        "next": {**outcome, "state_value": steps["next_state_value"]},
    }


def _by_definition(estimate, gamma, steps, time_dim):
    """Calls `estimate` for each step, with the columns from there to the end of its episode."""
    shape = steps["reward"].shape
    given = {**steps, "gamma": torch.as_tensor(gamma, dtype=torch.float64).expand(shape)}
    arrays = {
        name: it.detach().cpu().double().movedim(time_dim, -1).numpy() for name, it in given.items()
    }
    result = numpy.zeros(arrays["reward"].shape)
    for *row, start in itertools.product(*map(range, result.shape)):
        ends = numpy.flatnonzero(arrays["done"][tuple(row)][start:])
        span = slice(start, start + ends[0] + 1 if len(ends) else None)
        rest = {name: array[tuple(row)][span] for name, array in arrays.items()}
        following = numpy.where(rest["terminated"], 0, rest["next_state_value"])
        discounts = numpy.cumprod([1, *rest["gamma"]])
        result[(*row, start)] = estimate(rest, following, discounts)
    return torch.as_tensor(result).movedim(-1, time_dim)


def advantages(gamma, lmbda, steps, time_dim=-2):
    """The weighted sum of one-step errors."""

    def estimate(rest, following, discounts):
        errors = rest["reward"] + rest["gamma"] * following - rest["state_value"]
        return (errors * discounts[:-1] * lmbda ** numpy.arange(len(errors))).sum()

    return _by_definition(estimate, gamma, steps, time_dim)


def lambda_returns(gamma, lmbda, steps, time_dim=-2):
    """The weighted mean of the n-step returns, of which the longest takes the remaining weight."""

    def estimate(rest, following, discounts):
        n_step = numpy.cumsum(rest["reward"] * discounts[:-1]) + discounts[1:] * following
        weights = float(lmbda) ** numpy.arange(len(n_step))
        weights[:-1] *= 1 - lmbda
        return (weights * n_step).sum()

    return _by_definition(estimate, gamma, steps, time_dim)
