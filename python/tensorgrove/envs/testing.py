"""The checks that every environment should pass. They need no test framework."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch

from tensorgrove import LazyStackedTensorDict, TensorDict, TensorDictBase, is_tensor_collection
from tensorgrove._containers._non_tensor import NonTensorLeaf
from tensorgrove.envs.common import EnvBase

__all__ = ["check_conformance"]

_Key = tuple[str | int, ...]
_FLAGS = ("done", "terminated", "truncated")
_SEED, _OTHER_SEEDS = 0, (1, 2, 3)


def check_conformance(
    make_env: Callable[[], EnvBase],
    *,
    steps: int = 4,
    seeds: bool = True,
    stochastic: bool = True,
    partial_resets: bool = True,
    independent_rows: bool = True,
    ends_by: Literal["terminated", "truncated"] | None = None,
    ends_within: int = 1000,
) -> None:
    """Raises an AssertionError that says how an environment breaks the contract, if it does.

    It checks specs, done flags, that no output shares memory with the simulator or with a later
    step, seeding, partial resets of a batch, and closing. It makes one environment, plays a few
    short random episodes, and leaves torch's generator as it was.

    Args:
        make_env: a function of no arguments.
        steps: the length of each of those episodes.
        seeds: false if `set_seed` cannot replay an episode. No two episodes are then compared.
        stochastic: false if the seed has no effect that shows within `steps`.
        partial_resets: false if the rows of a batch can only be reset together.
        independent_rows: false if the rows draw from one generator, so that resetting one changes
            what happens to the others.
        ends_by: also play until an episode ends, which it must do with this flag alone.
        ends_within: the most steps that may take.
    """
    if isinstance(make_env, EnvBase) or not callable(make_env):
        raise TypeError(f"make_env must be a function, got {type(make_env).__name__}")
    if steps < 1:
        raise ValueError(f"steps must be at least 1, got {steps}")
    if ends_by not in (None, "terminated", "truncated"):
        raise ValueError(f'ends_by must be "terminated", "truncated" or None, got {ends_by!r}')
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(_SEED)
        env = make_env()
        try:
            env.check_env_specs()
            episode = _checked_episode(env, steps, _SEED if seeds else None)
            if seeds:
                _check_seeding(env, episode, stochastic)
                _check_outputs_are_copies(env, episode)
            if partial_resets and env.batch_size.numel() > 1:
                _check_partial_reset(env, steps, episode if seeds else None, independent_rows)
            if ends_by is not None:
                _check_ending(env, ends_by, ends_within, _SEED if seeds else None)
        except BaseException:
            with contextlib.suppress(Exception):
                env.close()
            raise
        _check_closing(env)


def _expect(holds: object, check: str, problem: str) -> None:
    if not holds:
        raise AssertionError(f"check_conformance, {check}: {problem}")


def _leaves(data: Any, key: _Key = ()) -> Iterator[tuple[_Key, Any]]:
    """A lazy stack is taken apart, since its members may differ in keys and shapes."""
    if isinstance(data, NonTensorLeaf):
        yield key, data.tolist()
    elif isinstance(data, LazyStackedTensorDict):
        for position, member in enumerate(data.tensordicts):
            yield from _leaves(member, (*key, position))
    elif is_tensor_collection(data):
        for name, value in data.items():
            yield from _leaves(value, (*key, name))
    else:
        yield key, data


def _same(one: Any, other: Any) -> bool:
    if not isinstance(one, torch.Tensor) or not isinstance(other, torch.Tensor):
        return repr(one) == repr(other)
    return one.shape == other.shape and bool((one.eq(other) | one.isnan() & other.isnan()).all())


def _differences(one: TensorDictBase, other: TensorDictBase) -> list[_Key]:
    left, right = dict(_leaves(one)), dict(_leaves(other))
    return [key for key in {**left, **right} if not _same(left.get(key), right.get(key))]


def _start(env: EnvBase, seed: int | None) -> TensorDictBase:
    if seed is not None:
        env.set_seed(seed)
    return env.reset()


def _act(env: EnvBase, data: TensorDictBase, turn: int) -> TensorDictBase:
    """A copy with an action that depends on `turn`, and not on the environment's seed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(turn)
        return env.rand_action(data.clone())


def _play(env: EnvBase, steps: int, seed: int | None) -> Iterator[TensorDictBase]:
    """The output of a reset and then each transition, as the environment returned them."""
    output = _start(env, seed)
    following = output.clone()
    yield output
    for turn in range(steps):
        output, following = env.step_and_maybe_reset(_act(env, following, turn))
        following = following.clone()
        yield output


def _checked_episode(env: EnvBase, steps: int, seed: int | None) -> list[TensorDictBase]:
    """Copies of the outputs of an episode, with a step to spare for `_check_partial_reset`."""
    outputs, copies = [], []
    for turn, output in enumerate(_play(env, steps + 1, seed)):
        outputs.append(output)
        copies.append(output.clone())
        _check_flags(output["next"] if turn else output)
    env.reset()
    for turn, (output, copy) in enumerate(zip(outputs, copies, strict=True)):
        changed = _differences(output, copy)
        source = f"step {turn}" if turn else "the reset"
        _expect(not changed, "aliasing", f"{changed} from {source} changed in a later call")
    return copies


def _check_flags(outcome: TensorDictBase) -> None:
    leaves = dict(_leaves(outcome))
    for key, terminated in leaves.items():
        if key[-1] == "terminated" and (done := leaves.get((*key[:-1], "done"))) is not None:
            either = terminated | leaves.get((*key[:-1], "truncated"), False)
            problem = f'{(*key[:-1], "done")} is not the union of "terminated" and "truncated"'
            _expect(_same(done, either), "flags", problem)


def _first_differences(env: EnvBase, episode: list[TensorDictBase], seed: int) -> list[_Key]:
    for output, expected in zip(_play(env, len(episode) - 1, seed), episode, strict=True):
        if changed := _differences(output, expected):
            return changed
    return []


def _check_seeding(env: EnvBase, episode: list[TensorDictBase], stochastic: bool) -> None:
    changed = _first_differences(env, episode, _SEED)
    problem = f"{changed} differ between two episodes with the same seed and actions"
    _expect(not changed, "seeding", f"{problem}. If that cannot be helped, pass seeds=False.")
    _expect(
        not stochastic or any(_first_differences(env, episode, seed) for seed in _OTHER_SEEDS),
        "seeding",
        "different seeds give the same episode. If they should, pass stochastic=False.",
    )


def _check_outputs_are_copies(env: EnvBase, episode: list[TensorDictBase]) -> None:
    for output, expected in zip(_play(env, len(episode) - 1, _SEED), episode, strict=True):
        changed = _differences(output, expected)
        _expect(not changed, "aliasing", f"writing into earlier outputs changed {changed}")
        for _, value in _leaves(output):
            if isinstance(value, torch.Tensor):
                value.detach().fill_(101)


def _reset_masks(env: EnvBase, rows: tuple[slice, ...]) -> TensorDictBase:
    masks = TensorDict(batch_size=env.batch_size)
    for key in env.reset_keys:
        level = () if isinstance(key, str) else key[:-1]
        mask = env.full_done_spec[(*level, "done")].zero()
        mask[rows] = True
        masks.set(key, mask)
    return masks


def _check_partial_reset(
    env: EnvBase, steps: int, episode: list[TensorDictBase] | None, independent_rows: bool
) -> None:
    """Resets the last row before the last step of `episode`."""
    lead = (slice(None),) * next(dim for dim, size in enumerate(env.batch_size) if size > 1)
    last, others = (*lead, slice(-1, None)), (*lead, slice(None, -1))
    before = _start(env, None if episode is None else _SEED)
    for turn in range(steps):
        _, before = env.step_and_maybe_reset(_act(env, before, turn))
    before = before.clone()
    after = env.reset(before.clone().update(_reset_masks(env, last)))
    changed = _differences(before[others], after[others])
    _expect(not changed, "partial reset", f"{changed} changed in rows that were not reset")
    outcome = env.step(_act(env, after, steps))["next"]
    if episode is None:
        return
    undisturbed = episode[-1]["next"]
    _expect(
        # A row that had just begun an episode may well go on in the same way.
        episode[-2]["next"][last]["done"].any() or _differences(outcome[last], undisturbed[last]),
        "partial reset",
        "the row that was reset went on as if it had not been",
    )
    changed = _differences(outcome[others], undisturbed[others]) if independent_rows else []
    _expect(
        not changed,
        "partial reset",
        f"resetting one row changed {changed} in the others' next step. If they share a "
        "generator, pass independent_rows=False.",
    )


def _check_ending(env: EnvBase, ends_by: str, limit: int, seed: int | None) -> None:
    transitions = _play(env, limit, seed)
    next(transitions)
    for transition in transitions:
        outcome = transition["next"]
        _check_flags(outcome)
        flags = [(key, value) for key, value in _leaves(outcome) if key[-1] in _FLAGS]
        # An agent's own flags do not end the episode.
        depth = min(len(key) for key, _ in flags)
        raised = {key[-1] for key, value in flags if len(key) == depth and value.any()}
        if raised:
            found = sorted(map(str, raised - {"done"}))
            _expect(found == [ends_by], "flags", f"an episode ended as {found}, not {ends_by!r}")
            return
    _expect(False, "flags", f"no episode ended within {limit} steps")


def _check_closing(env: EnvBase) -> None:
    env.close()
    _expect(env.is_closed, "closing", "is_closed is false after close()")
    try:
        env.close()
    except Exception as error:
        raise AssertionError(
            f"check_conformance, closing: closing twice raised {error!r}"
        ) from error
