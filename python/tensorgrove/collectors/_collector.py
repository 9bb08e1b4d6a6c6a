"""Batches of experience of a fixed size. The loop is compiled; this holds its settings."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from typing_extensions import Self

from tensorgrove import _C, TensorDict, TensorDictBase
from tensorgrove._base._undoing import undone_on_error
from tensorgrove._typing import DeviceLike
from tensorgrove.collectors._workers import Workers
from tensorgrove.envs import EnvBase, StepCounter, TransformedEnv
from tensorgrove.envs._agent_views import restore_views
from tensorgrove.envs._policies import adapt_policy, device_of, routing_of
from tensorgrove.nn import InteractionType, set_interaction_type

_STATE_VERSION = 1
_MOST_FRAMES = 2**60


def _count(name: str, value: Any, unlimited: int) -> int:
    if value is None:
        return unlimited
    # Frame counts are often written as 1e6.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"Collector: {name} must be a whole number, got {value!r}") from None
    if abs(count) > _MOST_FRAMES:
        raise ValueError(f"Collector: {name} must be at most 2**60, got {count}")
    return count


def _environment(given: Any, arguments: Mapping[str, Any] | None) -> EnvBase:
    if isinstance(given, EnvBase) and arguments:
        raise TypeError("Collector: create_env_kwargs needs a function that makes the environment")
    env = given if isinstance(given, EnvBase) or not callable(given) else given(**(arguments or {}))
    if not isinstance(env, EnvBase):
        raise TypeError(f"Collector: expected an environment, got {type(env).__name__}")
    return env


def _layers(env: EnvBase) -> Iterator[EnvBase]:
    """A TransformedEnv's state dict leaves out its base, which may have a state too."""
    yield env
    if isinstance(env, TransformedEnv):
        yield from _layers(env.base_env)


def _input_device(policy: Any, wanted: DeviceLike | None) -> torch.device | None:
    own = device_of(policy)
    if wanted is None:
        return None if own is None or own.type == "cpu" else own
    if own is not None and own != torch.empty(0, device=wanted).device:
        raise ValueError(f"Collector: the policy is on {own}. Move it to {wanted} first.")
    return torch.device(wanted)


def _writer_for(buffer: Any) -> Callable[[TensorDictBase], object]:
    if buffer.storage.ndim > 1:
        extend: Callable[[TensorDictBase], object] = buffer.extend
        return extend
    return lambda batch: buffer.extend(batch if batch.ndim == 1 else batch.flatten())


class Collector:
    """Runs a policy in an environment, and yields batches of `frames_per_batch` frames.

    A batch has the batch size `[*env.batch_size, time]` and the entries of a rollout. Episodes go
    on from one batch to the next, and ("collector", "traj_ids") numbers them. No gradients are
    computed. The policy is used as it is, so an update of its weights takes effect at once.

    Args:
        create_env_fn: an environment, or a function that makes one.
        policy: a function of a tensordict, or of the observations. The default is random.
        frames_per_batch: counted over all rows of the environment, and rounded up to whole steps.
        total_frames: the batch that reaches it is the last. By default there is no last batch.
        init_random_frames: batches that start before this many frames have random actions, and
            zeros for the policy's other outputs.
        max_frames_per_traj: truncate episodes of this length, by a `StepCounter`.
        reset_at_each_iter: start new episodes with each batch.
        set_truncated: flag the last step of each batch as truncated and done.
        track_traj_ids: whether batches have ("collector", "traj_ids").
        exploration_type: the interaction type while the policy runs.
        postproc: a function of a batch, whose result takes its place.
        replay_buffer: is extended with each batch before that is yielded. A storage of one
            dimension gets it flattened.
        progress: show a progress bar.
        policy_in_workers: with a `ParallelEnv`, each worker runs a copy of the policy on its own
            environments. The copies change only at `update_policy_weights_`.
        device: the default of the next three.
        env_device: the environment is moved there.
        policy_device: where the policy gets its inputs. By default, where its parameters are.
        storing_device: where batches are kept.
        create_env_kwargs: the keyword arguments of `create_env_fn`.
        trust_policy: pass the tensordict to `policy` without looking at its signature.
    """

    def __init__(
        self,
        create_env_fn: EnvBase | Callable[..., EnvBase],
        policy: Callable[..., Any] | None = None,
        *,
        frames_per_batch: int,
        total_frames: int | None = -1,
        init_random_frames: int | None = None,
        max_frames_per_traj: int | None = None,
        reset_at_each_iter: bool = False,
        set_truncated: bool = False,
        track_traj_ids: bool = True,
        exploration_type: InteractionType | str = InteractionType.RANDOM,
        postproc: Callable[[TensorDict], TensorDictBase] | None = None,
        replay_buffer: Any = None,
        progress: bool = False,
        policy_in_workers: bool = False,
        device: DeviceLike | None = None,
        env_device: DeviceLike | None = None,
        policy_device: DeviceLike | None = None,
        storing_device: DeviceLike | None = None,
        create_env_kwargs: Mapping[str, Any] | None = None,
        trust_policy: bool | None = None,
    ) -> None:
        self.total_frames = _count("total_frames", total_frames, -1)
        self.init_random_frames = max(_count("init_random_frames", init_random_frames, 0), 0)
        longest = _count("max_frames_per_traj", max_frames_per_traj, 0)
        self.exploration_type = InteractionType(exploration_type)
        if not (postproc is None or callable(postproc)):
            raise TypeError(f"Collector: postproc must be callable, got {type(postproc).__name__}")
        if not (replay_buffer is None or hasattr(replay_buffer, "sample")):
            raise TypeError(f"Collector: replay_buffer is a {type(replay_buffer).__name__}")
        if isinstance(policy, EnvBase):
            raise TypeError("Collector: the environment comes first, and then the policy")
        self.policy, self.replay_buffer = policy, replay_buffer
        self.env = _environment(create_env_fn, create_env_kwargs)
        self.env.to(device if env_device is None else env_device)
        self._layers = list(_layers(self.env))
        if longest > 0:
            if "step_count" in self.env.full_observation_spec:
                raise ValueError(
                    "Collector: the environment counts its steps already. Give max_steps to its "
                    "StepCounter, in place of max_frames_per_traj."
                )
            # Not unwrapped, which would leave the caller's transforms out of the loop.
            self.env = TransformedEnv(self.env, StepCounter(longest), auto_unwrap=False)
        self._function = policy if trust_policy else adapt_policy(policy, self.env)[0]
        storing_device = device if storing_device is None else storing_device
        options: dict[str, Any] = {
            "frames_per_batch": _count("frames_per_batch", frames_per_batch, 0),
            "init_random_frames": self.init_random_frames,
            "reset_at_each_iter": bool(reset_at_each_iter),
            "set_truncated": bool(set_truncated),
            "track_traj_ids": bool(track_traj_ids),
            "policy_device": _input_device(
                policy, device if policy_device is None else policy_device
            ),
            "storing_device": None if storing_device is None else torch.device(storing_device),
        }
        self._workers = Workers(self.env, self._function, options) if policy_in_workers else None
        self._loop = _C.Collector(
            self.env,
            self._function,
            total_frames=self.total_frames,
            postproc=postproc,
            store=None if replay_buffer is None else _writer_for(replay_buffer),
            source=None if self._workers is None else self._workers.collect,
            **options,
        )
        self.frames_per_batch: int = self._loop.steps_per_batch * self.env.numel()
        self._shows_progress = progress
        self.closed = False

    @property
    def frames(self) -> int:
        """How many frames it has collected."""
        return self._loop.frames

    def next(self) -> TensorDict | None:
        """The next batch, or None once `total_frames` have been collected."""
        if self.closed:
            raise RuntimeError("the collector has been shut down")
        with set_interaction_type(self.exploration_type, thread_local=True):
            batch: TensorDict | None = self._loop.next(routing_of(self._function))
        return restore_views(batch, self.env._agent_views)

    def __iter__(self) -> Iterator[TensorDict]:
        """Yields the batches that are left. After a `break`, another loop goes on from there."""
        if not self._shows_progress:
            while (batch := self.next()) is not None:
                yield batch
            return
        from tqdm.auto import tqdm

        total = len(self) * self.frames_per_batch if self.total_frames >= 0 else None
        with tqdm(total=total, initial=self.frames, unit="frame", unit_scale=True) as bar:
            while (batch := self.next()) is not None:
                bar.update(self.frames - bar.n)
                yield batch

    def __len__(self) -> int:
        """The number of batches, with those that it has yielded."""
        if self.total_frames < 0:
            raise TypeError("a collector with no total_frames has no length")
        return -(-self.total_frames // self.frames_per_batch)

    def __bool__(self) -> bool:
        return True

    def set_seed(self, seed: int, static_seed: bool = False) -> int:
        """Seeds the environment, and starts new episodes. Returns the seed for another one."""
        following: int = self.env.set_seed(seed, static_seed=static_seed)
        self.reset()
        return following

    def reset(self) -> None:
        """Has the next batch start new episodes. Call it after using the environment elsewhere."""
        self._loop.input = None
        if self._workers is not None:
            self._workers.reset()

    def update_policy_weights_(self, policy_or_weights: Any = None) -> None:
        """Gives the policy those weights, if any, and sends its weights to the workers, if any.

        Args:
            policy_or_weights: a module like the policy, its state dict, or a tensordict of that.
        """
        if policy_or_weights is not None:
            weights = policy_or_weights
            if isinstance(weights, torch.nn.Module):
                weights = weights.state_dict()
            elif isinstance(weights, TensorDictBase):
                weights = dict(weights.flatten_keys(".").items())
            self._module().load_state_dict(weights)
        if self._workers is not None:
            self._workers.send_policy()

    def _module(self) -> torch.nn.Module:
        if not isinstance(self.policy, torch.nn.Module):
            raise TypeError("Collector: the policy has no weights, since it is no torch.nn.Module")
        return self.policy

    def state_dict(self) -> OrderedDict[str, Any]:
        """The counts, and the state dicts of the policy and the environment."""
        next_id = (self._workers or self._loop).next_traj_id
        state: OrderedDict[str, Any] = OrderedDict(
            version=_STATE_VERSION,
            frames=self.frames,
            iter=self._loop.batches - 1,
            traj_pool={"traj_id": torch.tensor(next_id)},
            env_state_dict=self._layers[0].state_dict(),
            base_state_dicts=[layer.state_dict() for layer in self._layers[1:]],
        )
        if isinstance(self.policy, torch.nn.Module):
            state["policy_state_dict"] = self.policy.state_dict()
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Goes on from that state, or from that of TorchRL's collector, with new episodes.

        Args:
            strict: is passed on to the policy and the environment.
        """
        wanted = {"frames", "iter", "env_state_dict"}
        if strict and isinstance(self.policy, torch.nn.Module):
            wanted.add("policy_state_dict")
        if missing := wanted - state_dict.keys():
            raise KeyError(f"Collector: the state dict lacks {sorted(missing)}")
        if state_dict.get("version", _STATE_VERSION) > _STATE_VERSION:
            raise ValueError("Collector: the state dict is from a later release of tensorgrove")
        frames, last = (_count(name, state_dict[name], 0) for name in ("frames", "iter"))
        next_id = int(state_dict.get("traj_pool", {}).get("traj_id", 0))
        states = [state_dict["env_state_dict"], *state_dict.get("base_state_dicts", ())]
        parts: list[tuple[Any, Any]] = list(zip(self._layers, states, strict=False))
        if "policy_state_dict" in state_dict:
            # First, since statistics that a worker had none of cannot be taken back.
            parts.insert(0, (self._module(), state_dict["policy_state_dict"]))
        with undone_on_error([part for part, _ in parts]):
            for part, state in parts:
                part.load_state_dict(state, strict=strict)
        self._loop.frames, self._loop.batches = frames, last + 1
        (self._workers or self._loop).next_traj_id = next_id
        self.reset()
        self.update_policy_weights_()

    def shutdown(self, close_env: bool = True) -> None:
        """Ends collection, and closes the environment unless `close_env` is false."""
        self.closed = True
        if close_env:
            self.env.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()

    def __reduce__(self) -> Any:
        raise TypeError("a Collector cannot be pickled or copied. Save its state_dict().")

    def __repr__(self) -> str:
        return (
            f"Collector(frames_per_batch={self.frames_per_batch}, frames={self.frames}, "
            f"total_frames={self.total_frames})"
        )
