"""Collection in the workers of a ParallelEnv, each of which runs a copy of the policy."""

from __future__ import annotations

import functools
import pickle
import uuid
import weakref
from dataclasses import dataclass
from typing import Any

import torch

from tensorgrove import _C, TensorDictBase
from tensorgrove.envs import EnvBase, ParallelEnv
from tensorgrove.envs._policies import routing_of
from tensorgrove.envs._serialization import write
from tensorgrove.nn import InteractionType, interaction_type, set_interaction_type

_IDS = ("collector", "traj_ids")


@dataclass
class _Request:
    owner: str
    options: dict[str, Any]
    steps: int
    is_random: bool
    interaction: InteractionType | None
    # The pickled policy, if the worker has none or an older one.
    policy: bytes | None
    restarts: bool


@dataclass
class _State:
    """What a worker keeps between batches."""

    owner: str
    policy: Any = None
    input: TensorDictBase | None = None
    next_traj_id: int = 0


# By the worker's first environment, since its batch is made anew for each request.
_states: weakref.WeakKeyDictionary[EnvBase, _State] = weakref.WeakKeyDictionary()


def _collect(request: _Request, env: Any, _start: None) -> TensorDictBase:
    first = env._envs[0]
    if request.restarts:
        _states[first] = _State(request.owner)
    state = _states.get(first)
    if state is None or state.owner != request.owner:
        raise RuntimeError(
            "the workers were restarted, or used by another collector. The next batch starts new "
            "episodes."
        )
    if request.policy is not None:
        state.policy = pickle.loads(request.policy)
    loop = _C.Collector(env, state.policy, **request.options)
    loop.input, loop.next_traj_id = state.input, state.next_traj_id
    with set_interaction_type(request.interaction, thread_local=True):
        batch: TensorDictBase = loop.collect(
            request.steps, request.is_random, routing_of(state.policy)
        )
    state.input, state.next_traj_id = loop.input, loop.next_traj_id
    return batch


class Workers:
    """Asks the workers of `env` for batches. `options` are those of the compiled collector."""

    def __init__(self, env: EnvBase, policy: Any, options: dict[str, Any]) -> None:
        if not isinstance(env, ParallelEnv):
            raise TypeError(
                f"Collector: policy_in_workers needs a ParallelEnv, got a {type(env).__name__}. "
                "Put transforms, such as a StepCounter, in its environments."
            )
        self._env, self._policy, self._options = env, policy, options
        self._owner = uuid.uuid4().hex
        # The first id of the present episodes, and one that is above all so far.
        self._first_traj_id = self.next_traj_id = 0
        self._restarts = True
        self.send_policy()

    def send_policy(self) -> None:
        """Has the next request take the policy along, as it is now."""
        self._pickled, self._is_sent = write(self._policy), False

    def reset(self) -> None:
        self._restarts = True

    def collect(self, steps: int, is_random: bool) -> TensorDictBase:
        # It stays set if the request fails, since some workers may have stepped.
        restarts, self._restarts = self._restarts, True
        if restarts:
            self._env._reopen()
            self._first_traj_id = self.next_traj_id
        policy = self._pickled if restarts or not self._is_sent else None
        request = _Request(
            self._owner, self._options, steps, is_random, interaction_type(), policy, restarts
        )
        batch = self._env._call_workers(functools.partial(_collect, request), None)
        self._restarts, self._is_sent = False, True
        if (ids := batch.get(_IDS)) is not None:
            # Each worker counts from zero, so their ids are interleaved.
            workers = (
                torch.arange(len(ids), device=ids.device) // self._env._settings.envs_per_worker
            )
            ids = ids * (workers[-1] + 1) + workers.view(-1, *[1] * (ids.ndim - 1))
            batch.set(_IDS, ids + self._first_traj_id)
            self.next_traj_id = self._first_traj_id + int(ids.max()) + 1
        return batch
