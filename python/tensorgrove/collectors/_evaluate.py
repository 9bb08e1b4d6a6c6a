"""Plays whole episodes with a policy, and reports their returns and lengths."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy
import torch

from tensorgrove import NestedKey, TensorDict, TensorDictBase, unravel_key_to_tuple
from tensorgrove._base._staging import staged_file
from tensorgrove.collectors._preserving import preserved_env, preserved_policy, seed_generators
from tensorgrove.collectors._video import check_can_record, frame_rate, video_writer
from tensorgrove.envs import EnvBase, TransformedEnv
from tensorgrove.envs.batched_envs import BatchedEnvBase
from tensorgrove.envs.libs._gym_rendering import start_rendering
from tensorgrove.nn import InteractionType, set_interaction_type

Film = Callable[[TensorDictBase], None]

# An episode is played as several rollouts. The first shows how much memory a step takes.
_FIRST_STEPS = 8
_USUAL_STEPS = 64
_MOST_STEPS = 4096
_MOST_BYTES = 32 << 20


def _on_first_simulator(function: Callable[[EnvBase], Any], env: EnvBase) -> Any:
    """Calls `function` on what is behind the transforms and the first row, wherever that runs."""
    if isinstance(env, TransformedEnv):
        return _on_first_simulator(function, env.base_env)
    if isinstance(env, BatchedEnvBase):
        return env._call_members({0: functools.partial(_on_first_simulator, function)})[0]
    return function(env)


def _render(env: EnvBase) -> Any:
    if getattr(env, "render_mode", None) != "rgb_array":
        return None
    start_rendering(getattr(env, "_env", env))
    image = env.render()  # type: ignore[operator]
    return numpy.asarray(image[0] if env.ndim else image)


@contextlib.contextmanager
def _filming(env: EnvBase, path: Path, key: NestedKey, fps: float | None) -> Iterator[Film]:
    """A function that adds a frame of the first row, given the output of a reset or a step."""
    rate = fps or _on_first_simulator(frame_rate, env)
    with staged_file(path) as staged, video_writer(staged, path.suffix.lower(), rate) as write:

        def film(output: TensorDictBase) -> None:
            image = output[(0,) * env.ndim].get(key, None)
            is_raw = isinstance(image, torch.Tensor) and image.dtype == torch.uint8
            if is_raw and image.shape[2:] == (3,):
                write(image.numpy(force=True))
            elif (image := _on_first_simulator(_render, env)) is not None:
                write(image)
            else:
                raise ValueError(
                    f"evaluate: a video needs uint8 images of shape [height, width, 3] under "
                    f'{key!r}, as from_pixels=True gives, or a render_mode of "rgb_array"'
                )

        yield film


def _ending_keys(env: EnvBase) -> list[tuple[str, ...]]:
    """The flags that end an episode: those of the groups that no other group encloses."""
    keys = [unravel_key_to_tuple(key) for key in env.done_keys]
    groups = {key[:-1] for key in keys}
    return [key for key in keys if not any(key[:end] in groups for end in range(len(key) - 1))]


def _return_key(reward_key: NestedKey) -> tuple[str, ...]:
    *group, name = unravel_key_to_tuple(reward_key)
    return (*group, "return" if name == "reward" else f"{name}_return")


class _Round:
    """The first episode after a reset, in each of the first `rows` rows of the flattened batch."""

    def __init__(self, env: EnvBase, rows: int) -> None:
        self._env = env
        self._ending_keys = _ending_keys(env)
        self._rows = rows
        self.done = torch.zeros(rows, dtype=torch.bool, device="cpu")
        self.length = torch.zeros(rows, dtype=torch.int64, device="cpu")
        self.returns: dict[tuple[str, ...], torch.Tensor] = {}

    def _read(self, outcomes: TensorDictBase, key: NestedKey) -> torch.Tensor:
        value: torch.Tensor = outcomes[key].cpu()
        return value.reshape(self._env.numel(), *value.shape[self._env.ndim :])[: self._rows]

    def add(self, outcomes: TensorDictBase) -> None:
        """Counts the "next" entries of a rollout."""
        ends = torch.zeros(self._rows, outcomes.shape[-1], dtype=torch.bool, device="cpu")
        for flag in self._ending_keys:
            ends |= self._read(outcomes, flag).reshape(*ends.shape, -1).bool().any(-1)
        is_over = self.done[:, None] | (ends.cumsum(1) > ends.long())
        for key in self._env.reward_keys:
            reward = self._read(outcomes, key).double()
            mask = is_over.view(*is_over.shape, *[1] * (reward.ndim - 2))
            total = reward.masked_fill(mask, 0).sum(1)
            total = total.squeeze(-1) if total.ndim > 1 else total
            self.returns[_return_key(key)] = total + self.returns.get(_return_key(key), 0)
        self.length += (~is_over).sum(1)
        self.done |= ends.any(1)

    def play(self, policy: Any, max_steps: float, film: Film | None) -> TensorDict:
        env, taken, most = self._env, 0, _FIRST_STEPS
        start = env.reset()
        if film:
            film(start)
        # One row stops where its episode ends. A batch goes on, to stay in the fast loop.
        is_single = env.numel() == 1
        while taken < max_steps and not self.done.all():
            films = film if not self.done[0] else None
            wanted = 1 if films else most if is_single else max(_USUAL_STEPS, taken // 2)
            steps = int(min(wanted, most, max_steps - taken))
            data = env.rollout(
                steps, policy, auto_reset=False, tensordict=start, break_when_any_done=is_single
            )
            self.add(data["next"])
            last = data[..., -1].clone()
            if films:
                films(last["next"])
            start = env.step_mdp(last)
            taken += steps
            most = min(_MOST_STEPS, max(1, _MOST_BYTES // max(1, last.bytes())))
        entries: dict[Any, Any] = {**self.returns, "length": self.length, "done": self.done}
        return TensorDict(entries, [self._rows])


def _at_least(least: int, name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"evaluate: {name} must be an integer, got {type(value).__name__}")
    if operator.index(value) < least:
        raise ValueError(f"evaluate: {name} must be at least {least}, got {value}")
    return operator.index(value)


def evaluate(
    env: EnvBase,
    policy: Callable[..., Any] | None = None,
    episodes: int = 10,
    *,
    video: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    max_steps: int | None = None,
    interaction_type: InteractionType | str | None = InteractionType.DETERMINISTIC,
    pixels_key: NestedKey = "pixels",
    fps: float | None = None,
) -> TensorDict:
    """Plays whole episodes, and returns a row for each with its "return", "length" and "done".

    The policy runs in evaluation mode, without gradients. Running normalisers are frozen, and let
    rewards pass unchanged. Their statistics, the buffers and modes of modules, and the global
    generators of torch, NumPy and Python are afterwards as they were.

    Args:
        env: it is reset, so its episodes in progress are lost. Each row of a batch plays an equal
            share of the episodes.
        policy: whatever `rollout` takes. The default is random.
        episodes: how many.
        video: an .mp4, .webm or .gif file for the episodes of the first row.
        seed: seeds the environment, and the global generators for the length of the call.
        max_steps: cuts an episode at this length. Its "done" is then false.
        interaction_type: how the policy takes an action from a distribution.
        pixels_key: where the video's images are. If they are not there, the simulator renders them.
        fps: the video's frames a second. By default real time, if the simulator knows it, or 30.
    """
    if not isinstance(env, EnvBase):
        raise TypeError(f"evaluate needs an environment, got {type(env).__name__}")
    if env.numel() == 0:
        raise ValueError(f"evaluate: the batch size {list(env.batch_size)} has no rows")
    episodes = _at_least(1, "episodes", episodes)
    limit = math.inf if max_steps is None else _at_least(1, "max_steps", max_steps)
    if fps is not None and not 0.001 <= fps <= 1000:
        raise ValueError(f"evaluate: fps must be between 0.001 and 1000, got {fps}")
    if video is not None:
        check_can_record(Path(video))
    with (
        set_interaction_type(interaction_type, thread_local=True),
        torch.no_grad(),
        preserved_env(env),
        preserved_policy(policy),
        contextlib.nullcontext()
        if video is None
        else _filming(env, Path(video), pixels_key, fps) as film,
    ):
        if seed is not None:
            seed_generators(_at_least(0, "seed", seed))
            env.set_seed(seed)
        # Taking whichever episodes end first would favour short ones.
        rounds = [
            _Round(env, min(env.numel(), episodes - played)).play(policy, limit, film)
            for played in range(0, episodes, env.numel())
        ]
    return TensorDict.cat(rounds)
