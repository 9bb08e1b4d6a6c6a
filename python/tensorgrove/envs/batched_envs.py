"""Several environments as one: in this process, in worker processes or on Ray."""

from __future__ import annotations

import abc
import dataclasses
import functools
import operator
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.context import get_spawning_popen
from typing import Any, Literal

import torch
from typing_extensions import Self

from tensorgrove import _C, TensorDictBase
from tensorgrove._base import _late
from tensorgrove._typing import DeviceLike
from tensorgrove.envs._agent_actions import install_gathering_step, own_attributes
from tensorgrove.envs._agent_views import AgentViews, restore_views
from tensorgrove.envs._batch import _sub_envs
from tensorgrove.envs._batch._arguments import (
    for_each,
    refuse_shared_statistics,
    refuse_unknown,
    shares_statistics,
)
from tensorgrove.envs._batch._forwarding import forward
from tensorgrove.envs._batch._pools import Pool, Settings, check_counts
from tensorgrove.envs._batch._processes import WorkerPool, chosen_start_method
from tensorgrove.envs._batch._specs import Specs, assigned_specs, specs_of
from tensorgrove.envs._batch._worker import make_member
from tensorgrove.envs._serialization import ByValue, write
from tensorgrove.envs.common import EnvBase
from tensorgrove.nn import interaction_type

Maker = Callable[..., EnvBase]
Calls = Mapping[int, Callable[[EnvBase], Any]]
Rollout = Callable[[EnvBase, TensorDictBase | None], TensorDictBase]


class BatchedEnvBase(_C.BatchBase, EnvBase):
    """The batch size is `num_workers` followed by that of the environments.

    An unknown attribute gives a list of each environment's value, and an unknown method calls each.
    Keywords of `reset` go to each, and `list_of_kwargs` has some for each alone.

    Args:
        num_workers: the number of environments.
        create_env_fn: a function that makes one, or a list with a function for each.
        create_env_kwargs: its keyword arguments, or a list with those of each.
        device: where outputs are put. By default, where the environments put them.
    """

    _is_local: bool
    # Why it is closed, if its workers were lost.
    _loss: str | None = None
    # The environments' own specs. Any that differs from them was assigned to the batch.
    _member_specs: Specs | None = None
    _member_views: AgentViews

    num_sub_threads = property(lambda env: env._settings.threads, doc="That option's value.")
    daemon = property(lambda env: env._settings.daemon, doc="That option's value.")
    shutdown_timeout = property(
        lambda env: env._settings.shutdown_timeout, doc="That option's value."
    )

    def __init__(
        self,
        num_workers: int,
        create_env_fn: Maker | Sequence[Maker],
        *,
        create_env_kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        device: DeviceLike | None = None,
        num_sub_threads: int = 1,
        mp_start_method: str | None = None,
        daemon: bool = False,
        shutdown_timeout: float = 10.0,
        envs_per_worker: int = 1,
        backend: Literal["multiprocessing", "ray"] = "multiprocessing",
        actor_options: Mapping[str, Any] | None = None,
        placement_timeout: float = 300.0,
        spec_locked: bool = True,
        **ignored: Any,
    ) -> None:
        super().__init__(spec_locked=spec_locked)
        self.is_closed = True
        refuse_unknown(type(self).__name__, ignored)
        check_counts(num_workers=num_workers)
        functions = for_each("create_env_fn", create_env_fn, num_workers)
        if any(isinstance(function, EnvBase) for function in functions):
            raise TypeError(
                "create_env_fn must be a function that makes an environment, not an environment"
            )
        if backend == "ray" and not self._is_local:
            refuse_shared_statistics(functions)
        self.num_workers = num_workers
        # One wrapper for each distinct function, so that a copy's members share its state too.
        distinct = {id(function): ByValue(function) for function in functions}
        self.create_env_fn = [distinct[id(function)] for function in functions]
        self.create_env_kwargs = [
            dict(kwargs or {})
            for kwargs in for_each("create_env_kwargs", create_env_kwargs, num_workers)
        ]
        self._device = device
        self._settings = Settings(
            envs_per_worker,
            mp_start_method or chosen_start_method() or "spawn",
            num_sub_threads,
            daemon,
            shutdown_timeout,
            backend,
            dict(actor_options or {}),
            placement_timeout,
        )
        self.start()

    @abc.abstractmethod
    def _start(self, makers: list[Callable[[], Any]]) -> None: ...

    @abc.abstractmethod
    def _call_members(self, calls: Calls) -> list[Any]:
        """Calls each function on the environment of that number, wherever that runs."""

    @abc.abstractmethod
    def _call_workers(self, function: Rollout, start: TensorDictBase | None) -> TensorDictBase:
        """Calls `function` on each worker's own batch and rows of `start`; joins the results."""

    def start(self) -> None:
        """Makes the environments, if it is closed. They are new, and unseeded."""
        if self.is_closed:
            assigned = assigned_specs(self, self._member_specs)
            pairs = zip(self.create_env_fn, self.create_env_kwargs, strict=True)
            self._start([functools.partial(function, **kwargs) for function, kwargs in pairs])
            self._loss = None
            try:
                self._member_specs = specs_of(self)
                self._assign(assigned)
                first, *others = self._map_members(operator.attrgetter("_agent_views"))
                self._member_views = first if all(it == first for it in others) else {}
                install_gathering_step(self)
                _sub_envs.delegate(
                    self, set().union(*self._map_members(_sub_envs.overridden_methods))
                )
            except BaseException:
                self.close()
                raise

    def _assign(self, specs: Specs) -> None:
        for name, spec in specs.items():
            setattr(self, name, spec)

    def _reopen(self) -> None:
        if self.is_closed and self._loss is not None:
            raise RuntimeError(
                f"the environment is closed: {self._loss}. Call start() to begin anew."
            )
        self.start()

    def update_kwargs(self, kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Changes `create_env_kwargs`. If the batch is open, its environments are made anew.

        The new ones' specs replace those of the batch, even if these were assigned.
        """
        for own, new in zip(
            self.create_env_kwargs, for_each("kwargs", kwargs, self.num_workers), strict=True
        ):
            own.update(new)
        self._member_specs = None
        self._restart()

    def configure_parallel(
        self,
        *,
        mp_start_method: str | None = None,
        num_sub_threads: int | None = None,
        daemon: bool | None = None,
        shutdown_timeout: float | None = None,
        **ignored: Any,
    ) -> Self:
        """Changes the constructor's options. If that changes anything, workers start anew.

        Their environments get the state that a copy would.
        """
        refuse_unknown("configure_parallel", ignored)
        given: dict[str, Any] = {
            "start_method": mp_start_method,
            "threads": num_sub_threads,
            "daemon": daemon,
            "shutdown_timeout": shutdown_timeout,
        }
        changes = {name: value for name, value in given.items() if value is not None}
        before, self._settings = self._settings, dataclasses.replace(self._settings, **changes)
        if self._settings != before and not self._is_local:
            states = self._member_states()
            self._restart()
            self._restore(states, keeps_shared=True)
        return self

    def _restart(self) -> None:
        if not self.is_closed:
            self.close()
            self.start()

    def _member_states(self) -> list[_sub_envs.State]:
        return [] if self.is_closed else self._map_members(_sub_envs.state_of)

    def _restore(self, states: list[_sub_envs.State], *, keeps_shared: bool) -> None:
        restore = functools.partial(_sub_envs.restore, keeps_shared=keeps_shared)
        if states:
            self._call_members({at: functools.partial(restore, it) for at, it in enumerate(states)})

    def _owns_process(self, member: int) -> bool:
        return not self._is_local and member % self._settings.envs_per_worker == 0

    def _map_members(self, function: Callable[[EnvBase], Any]) -> list[Any]:
        return self._call_members(dict.fromkeys(range(self.num_workers), function))

    @property
    def _supports_set_state(self) -> bool:  # type: ignore[override]
        self._reopen()
        return all(self._map_members(operator.attrgetter("_supports_set_state")))

    @property
    def _plays_on(self) -> bool:
        if "_members_play_on" not in vars(self):
            self._reopen()
            self._members_play_on = any(self._map_members(operator.attrgetter("_plays_on")))
        return self._members_play_on

    @property
    def _agent_views(self) -> AgentViews:
        return self._member_views

    def _reset_arguments(self, member: int, arguments: dict[str, Any]) -> dict[str, Any] | None:
        shared = dict(arguments)
        own = for_each("list_of_kwargs", shared.pop("list_of_kwargs", None) or {}, self.num_workers)
        return {**shared, **own[member]} or None

    def set_seed(self, seed: Any = None, static_seed: bool = False) -> Any:
        """Seeds each environment with the seed that the one before it returned."""
        self._reopen()
        for member in range(self.num_workers):
            call = functools.partial(
                _sub_envs.set_seed,
                seed,
                static_seed=static_seed,
                owns_process=self._owns_process(member),
            )
            (seed,) = self._call_members({member: call})
        return seed

    def _set_seed(self, seed: int | None) -> None:
        self.set_seed(seed)

    def rollout_in_workers(
        self,
        max_steps: int,
        policy: Callable[..., Any] | None = None,
        *,
        auto_reset: bool = True,
        tensordict: TensorDictBase | None = None,
        set_truncated: bool = False,
        auto_cast_to_device: bool = False,
        trust_policy: bool = False,
    ) -> TensorDictBase:
        """As `rollout(..., break_when_any_done=False)`, but each worker runs the policy itself.

        Each gets a copy of `policy` as it is now, and calls it without gradients on a batch of its
        own environments. Only the trajectories come back, so changes to the copies are lost.
        """
        if tensordict is not None and tensordict.batch_size[:1] != (self.num_workers,):
            raise RuntimeError(
                f"rollout_in_workers: the batch size {list(tensordict.batch_size)} does not start "
                f"with the number of environments, {self.num_workers}"
            )
        options = {
            "max_steps": operator.index(max_steps),
            "policy": policy,
            "auto_reset": auto_reset,
            "set_truncated": set_truncated,
            "auto_cast_to_device": auto_cast_to_device,
            "trust_policy": trust_policy,
        }
        if auto_reset:
            self._reopen()
        data = self._call_workers(
            functools.partial(_sub_envs.rollout, options, interaction_type()), tensordict
        )
        return restore_views(data, self._agent_views)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """That of each environment, under "worker0" and so on."""
        if args or kwargs:
            return super().state_dict(*args, **kwargs)
        if self.is_closed:
            raise RuntimeError(
                "state_dict: the batch is closed, and its environments are gone with their state. "
                "Take it before close(), or call start() for that of new ones."
            )
        states = self._map_members(operator.methodcaller("state_dict"))
        return OrderedDict((f"worker{member}", state) for member, state in enumerate(states))

    def load_state_dict(self, state_dict: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Takes what `state_dict` gives, or one state for all environments."""
        self._reopen()
        is_by_member = "worker0" in state_dict
        names = [f"worker{member}" for member in range(self.num_workers)]
        states = [state_dict[name] if is_by_member else state_dict for name in names]
        calls = (functools.partial(_sub_envs.load_state, state, kwargs) for state in states)
        self._call_members(dict(enumerate(calls)))

    def to(self, device: DeviceLike | None) -> Self:  # type: ignore[override]
        self._device = self._device if device is None else device
        return super().to(device)

    def __len__(self) -> int:
        return self.num_workers

    def __getitem__(self, index: Any) -> BatchedEnvBase:
        """Some of the environments as a batch, live. An integer gives a batch of one."""
        self._reopen()
        return _late.view_of(self, index)

    def __setitem__(self, index: Any, source: Any) -> None:
        raise NotImplementedError("the environments of a batch cannot be replaced")

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or hasattr(type(self), name) or "_settings" not in vars(self):
                raise
        if self.is_closed:
            raise AttributeError(
                f"{name!r} cannot be looked up in the environments, since the batch is closed"
            )
        return forward(self._map_members, (name,), self._is_local)

    def __getstate__(self) -> dict[str, Any]:
        """The arguments, assigned specs and members' state dicts. A copy has new environments."""
        left_out = ("_envs", "_pool", "_member_specs", *_sub_envs.delegated_methods(self))
        state = {name: it for name, it in own_attributes(self).items() if name not in left_out}
        creators = [maker for maker in self.create_env_fn if shares_statistics(maker.function)]
        # While a process is being spawned, shared memory is passed to it and not copied.
        keeps_shared = get_spawning_popen() is not None
        return {
            **state,
            "_spec_locked": self.is_spec_locked,
            "_assigned": assigned_specs(self, self._member_specs),
            "_copied": (self._member_states(), creators, keeps_shared),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.nn.Module.__setstate__(self, state)
        states, creators, keeps_shared = vars(self).pop("_copied", ([], [], False))
        # Unpickled here once: in each worker, a creator would have statistics of its own.
        for creator in creators:
            creator.load()
        self.is_closed = True
        self.start()
        self._assign(vars(self).pop("_assigned", {}))
        self._restore(states, keeps_shared=keeps_shared)
        self._finish_construction()


def _as_one_batch(
    function: Rollout, envs: list[EnvBase], start: TensorDictBase | None
) -> TensorDictBase:
    makers: list[Any] = [functools.partial(operator.getitem, envs, at) for at in range(len(envs))]
    batch = SerialEnv(len(envs), makers)
    try:
        return function(batch, start)
    finally:
        batch._detach()


class SerialEnv(BatchedEnvBase):
    """A batch whose environments run one after another in this process. See BatchedEnvBase."""

    _is_local = True
    _envs: Sequence[EnvBase] = ()
    # The threads for compiled steps. With none, each environment does its whole step in turn.
    _threads = 0

    def _start(self, makers: list[Callable[[], Any]]) -> None:
        envs: list[EnvBase] = []
        self._envs = envs
        try:
            envs.extend(map(make_member, makers))
            self._attach(envs, self._device, self._threads)
        except BaseException:
            self.close()
            raise

    def _call_members(self, calls: Calls) -> list[Any]:
        if self.is_closed:
            raise RuntimeError("the environment is closed")
        return [function(self._envs[member]) for member, function in calls.items()]

    def _call_workers(self, function: Rollout, start: TensorDictBase | None) -> TensorDictBase:
        return function(self, start)

    def close(self, *, raise_if_closed: bool = True) -> None:
        self._detach()
        envs, self._envs = self._envs, ()
        for env in envs:
            env.close()


class ThreadedEnv(SerialEnv):
    """A SerialEnv that runs its environments' compiled steps on threads, without the GIL.

    All else runs in turn in the caller's thread: resets, rendering, and any environment that has
    transforms of its own or whose `step_route` is not "compiled".

    Args:
        num_threads: how many, with the caller's. Results do not depend on it.
    """

    def __init__(
        self,
        num_workers: int,
        create_env_fn: Maker | Sequence[Maker],
        *,
        num_threads: int,
        **options: Any,
    ) -> None:
        check_counts(num_threads=num_threads)
        vars(self)["_threads"] = operator.index(num_threads)
        super().__init__(num_workers, create_env_fn, **options)


class ParallelEnv(BatchedEnvBase):
    """A batch whose environments run in worker processes. See BatchedEnvBase for the rest.

    Args:
        envs_per_worker: how many environments share a process.
        backend: "ray" makes the workers actors, on the cluster that Ray is connected to or else on
            a local one.
        actor_options: Ray's options for each actor, such as `{"num_cpus": 1}`.
        placement_timeout: the seconds that Ray gets to find room for the actors and start them.
        mp_start_method: "spawn", "fork" or "forkserver". The default is the one that the program
            has given to `multiprocessing.set_start_method`, or else "spawn".
        num_sub_threads: the torch threads of each worker.
        daemon: make the workers daemons, which cannot start processes of their own.
        shutdown_timeout: the seconds that workers get to close before they are killed.
        serial_for_single: give a SerialEnv if there is just one environment.
    """

    _is_local = False
    _pool: Pool | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if (
            kwargs.get("serial_for_single")
            and (args[0] if args else kwargs.get("num_workers")) == 1
        ):
            return SerialEnv(*args, **kwargs)  # type: ignore[return-value]
        return super().__new__(cls)

    def _start(self, makers: list[Callable[[], Any]]) -> None:
        pool: Pool
        if self._settings.backend == "ray":
            from tensorgrove.envs._batch._ray_actors import ActorPool

            pool = ActorPool(self, self._settings)
        else:
            pool = WorkerPool(self, self._settings)
        pool.start(makers, self._device)
        self._pool = pool

    def _lose(self, reason: str) -> None:
        self._loss, self._pool = reason, None
        self._detach()

    def _open_pool(self) -> Pool:
        if self._pool is None:
            raise RuntimeError("the environment is closed")
        return self._pool

    def _call_members(self, calls: Calls) -> list[Any]:
        return self._open_pool().call_members(calls)

    def _call_workers(self, function: Rollout, start: TensorDictBase | None) -> TensorDictBase:
        pool = self._open_pool()
        job = write(functools.partial(_as_one_batch, function))
        starts = [None if start is None else start[it.start : it.stop] for it in pool.env_ranges]
        parts = pool.call_workers(job, starts)
        return _sub_envs.join(self, (row for part in parts for row in part.unbind(0)))

    def close(self, *, raise_if_closed: bool = True) -> None:
        pool, self._pool = self._pool, None
        self._detach()
        if pool is not None:
            pool.stop(self._settings.shutdown_timeout)
