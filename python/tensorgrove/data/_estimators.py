"""Returns and advantages, as modules that read and write tensordicts."""

from __future__ import annotations

import contextlib
import numbers
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tensorgrove import _C, NestedKey, TensorDictBase, unravel_key, unravel_key_to_tuple
from tensorgrove._typing import DeviceLike
from tensorgrove.data._returns import Factor
from tensorgrove.data._value_network import ValueNetwork
from tensorgrove.nn import TensorDictModuleBase, dispatch, set_skip_existing
from tensorgrove.nn._skipping import can_skip


class _Keys(NamedTuple):
    """Where each role's entry is. The binding and pickles go by position."""

    advantage: NestedKey
    value_target: NestedKey
    value: NestedKey
    reward: NestedKey
    done: NestedKey
    terminated: NestedKey
    steps_to_next_obs: NestedKey
    valid: NestedKey | None


# An entry has the name of its role, but for the critic's output and the optional mask.
_DEFAULT_KEYS = _Keys._make(_Keys._fields)._replace(value="state_value", valid=None)


class _Options(TypedDict, total=False):
    """The keywords that all estimators take."""

    differentiable: bool
    shifted: bool
    shifted_budget: int
    skip_existing: bool | None
    time_dim: int | None
    group_key: NestedKey | None
    device: DeviceLike | None
    value_chunk_size: int | None
    num_chunks: int | None
    num_chunk: int | None
    value_chunk_dim: int
    vectorized: bool | None
    deactivate_vmap: bool


def _check_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if count is not None and (isinstance(count, bool) or not isinstance(count, int)):
            raise TypeError(f"{name} must be an integer, got {type(count).__name__}")
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, got {count}")


def _as_buffer(name: str, factor: Any, device: DeviceLike | None) -> Tensor:
    if isinstance(factor, Tensor):
        return factor.to(device)
    if not isinstance(factor, numbers.Real):
        raise TypeError(f"{name} must be a number or a tensor, got {type(factor).__name__}")
    if not 0 <= float(factor) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, got {factor}")
    return torch.tensor(float(factor), dtype=torch.float64, device=device)


def _under_next(key: NestedKey) -> NestedKey:
    return ("next", *unravel_key_to_tuple(key))


class ValueEstimatorBase(TensorDictModuleBase):
    """Writes the "advantage" and the "value_target" of each step of a batch of trajectories.

    It reads "reward", "done" and "terminated" under "next". Each step is discounted by `gamma`, to
    the power of its "steps_to_next_obs" if there is such an entry.

    Args:
        gamma: the discount: a number from 0 to 1, or a tensor that broadcasts to the values.
        value_network: a module that writes "state_value". Its results are stored at the root and
            under "next". With None, they must be there already.
        differentiable: let the results carry the gradients of the data. They never carry those of
            the network's parameters.
        shifted: call the network once, on about half as many inputs. An outcome is left out if it
            equals the input of the following step.
        shifted_budget: with `shifted`, the least number of inputs beyond one for each step. More
            are used where a row needs them.
        skip_existing: do nothing if the results are there, and let the network use values that are.
        time_dim: a batch dimension. By default the one named "time", or else the last.
        group_key: an entry of integers. Standardising is done within each group of equal ones.
        device: where `gamma` is kept.
        value_chunk_size, num_chunks, value_chunk_dim: split the network's input into parts of that
            size, or into that many, along that batch dimension. `num_chunk` is `num_chunks`.
        vectorized, deactivate_vmap: TorchRL's choices between ways to the same result. Here there
            is one way, which uses no `vmap`.
    """

    _method: ClassVar[str]
    gamma: Tensor
    value_network: Any
    # A plain tuple, so that pickles name no private class.
    _keys: tuple[Any, ...] = tuple(_DEFAULT_KEYS)
    average_gae = average_rewards = auto_reset_env = False

    def __init__(
        self,
        *,
        gamma: Factor,
        value_network: Any = None,
        differentiable: bool = False,
        shifted: bool = False,
        shifted_budget: int = 1,
        skip_existing: bool | None = None,
        time_dim: int | None = None,
        group_key: NestedKey | None = None,
        device: DeviceLike | None = None,
        value_chunk_size: int | None = None,
        num_chunks: int | None = None,
        num_chunk: int | None = None,
        value_chunk_dim: int = 0,
        vectorized: bool | None = None,
        deactivate_vmap: bool = False,
    ) -> None:
        super().__init__()
        if value_network is not None and not self.is_tdmodule_compatible(value_network):
            raise TypeError(
                f"value_network needs in_keys and out_keys, which a {type(value_network).__name__} "
                'lacks. Use TensorDictModule(network, ["observation"], ["state_value"]).'
            )
        if not isinstance(shifted, bool):
            raise ValueError(f"shifted must be True or False, got {shifted!r}")
        _check_counts(shifted_budget=shifted_budget, value_chunk_size=value_chunk_size)
        _check_counts(num_chunks=num_chunks, num_chunk=num_chunk)
        if len({num_chunks, num_chunk} - {None}) + (value_chunk_size is not None) > 1:
            raise ValueError("give only one of value_chunk_size, num_chunks and num_chunk")
        self.register_buffer("gamma", _as_buffer("gamma", gamma, device))
        # No submodule: its parameters and its mode are not the estimator's to save or change.
        vars(self)["value_network"] = value_network
        self.differentiable, self.skip_existing = differentiable, skip_existing
        self.shifted, self.shifted_budget = shifted, shifted_budget
        self.time_dim, self.group_key = time_dim, group_key
        self.value_chunk_size, self.value_chunk_dim = value_chunk_size, value_chunk_dim
        self.num_chunks = num_chunks or num_chunk
        self.vectorized, self.deactivate_vmap = vectorized, deactivate_vmap

    def set_keys(self, **keys: NestedKey) -> None:
        """Renames entries, such as `value=("agents", "state_value")`.

        The names are `advantage`, `value_target`, `value`, `steps_to_next_obs` and `valid`, and
        below "next", `reward`, `done` and `terminated`. `valid` is a mask that is false for
        padding, which gets zeros and counts for nothing. By default there is none.
        """
        for name, key in keys.items():
            if name not in _Keys._fields:
                raise KeyError(f"set_keys: {name!r} is none of {', '.join(_Keys._fields)}")
            if not unravel_key_to_tuple(key):
                raise ValueError(f"set_keys: {name} must be a string or a tuple, got {key!r}")
        plain: dict[str, Any] = {name: unravel_key(key) for name, key in keys.items()}
        if "value" in plain and self.value_network is not None:
            self._check_network_writes(plain["value"])
        self._keys = tuple(self.tensor_keys._replace(**plain))

    @property
    def tensor_keys(self) -> _Keys:
        """The keys in use, as attributes with the names that `set_keys` takes."""
        return _Keys._make(self._keys)

    def _check_network_writes(self, key: NestedKey) -> None:
        if key not in self.value_network.out_keys:
            raise KeyError(
                f"the value network writes {self.value_network.out_keys}, and not {key!r}. "
                "Name its value with set_keys(value=...)."
            )

    @property  # type: ignore[misc]
    def in_keys(self) -> list[NestedKey]:
        """The keys that are read."""
        keys, network = self.tensor_keys, self.value_network
        inputs = [keys.value] if network is None else network.in_keys
        outcomes = map(_under_next, (keys.reward, keys.done, keys.terminated, *inputs))
        return [*inputs, *outcomes, *filter(None, (self.group_key, keys.valid))]

    @property
    def out_keys_source(self) -> list[NestedKey]:
        """The keys of the advantage and the value target."""
        return [self.tensor_keys.advantage, self.tensor_keys.value_target]

    def _lmbda(self) -> Factor:
        return 1

    def _network(self) -> ValueNetwork:
        key = self.tensor_keys.value
        self._check_network_writes(key)
        chunking = self.value_chunk_size, self.num_chunks, self.value_chunk_dim
        return ValueNetwork(self.value_network, key, *chunking)

    def _values(
        self,
        data: TensorDictBase,
        params: TensorDictBase | None,
        target_params: TensorDictBase | None,
        time_dim: int | None,
    ) -> tuple[Tensor | None, Tensor | None]:
        """The values before and after each step, unless they are to be read from `data`."""
        if self.value_network is None:
            if params is not None or target_params is not None:
                raise ValueError("params and target_params need a value_network")
            return None, None
        network, dim = self._network(), _C.time_dim_of(data, time_dim)
        target_params = params if target_params is None else target_params
        if self.shifted and target_params is not params:
            raise ValueError("shifted=True calls the network once, so it takes no target_params")
        if self.shifted and 0 not in data.batch_size:
            value, next_value = network.both_in_one_call(data, params, dim, self.shifted_budget)
            return value, next_value.detach()
        value = network.before(data, params)
        with torch.no_grad():
            return value, network.after(data, target_params)

    @dispatch()
    def forward(
        self,
        tensordict: TensorDictBase,
        *,
        params: TensorDictBase | None = None,
        target_params: TensorDictBase | None = None,
        time_dim: int | None = None,
    ) -> TensorDictBase:
        """Adds the results to `tensordict`, and returns it. If it fails, nothing is added.

        Args:
            params: parameters for the network to use in place of its own.
            target_params: those for the next values. By default `params`.
            time_dim: replaces the constructor's.
        """
        skips = self.skip_existing
        with contextlib.nullcontext() if skips is None else set_skip_existing(skips):
            if can_skip(tensordict, (), self.out_keys_source):
                return tensordict
            time_dim = self.time_dim if time_dim is None else time_dim
            with torch.set_grad_enabled(self.differentiable and torch.is_grad_enabled()):
                values = self._values(tensordict, params, target_params, time_dim)
                self._run(tensordict, time_dim, *values, writes=True)
        return tensordict

    def _run(
        self,
        data: TensorDictBase,
        time_dim: int | None,
        value: Tensor | None,
        next_value: Tensor | None,
        *,
        writes: bool,
    ) -> Tensor:
        gamma, lmbda = self.gamma, self._lmbda()
        return _C.run_estimator(self, data, gamma, lmbda, time_dim, value, next_value, writes)

    def value_estimate(
        self,
        tensordict: TensorDictBase,
        target_params: TensorDictBase | None = None,
        next_value: Tensor | None = None,
        time_dim: int | None = None,
    ) -> Tensor:
        """The value target alone, with the gradients of the data. Nothing is written.

        Args:
            target_params: parameters for the network to use in place of its own.
            next_value: the values after each step, in place of the network's or the stored ones.
            time_dim: replaces the constructor's.
        """
        if target_params is not None and (self.value_network is None or next_value is not None):
            raise ValueError("target_params need a value_network, and no next_value")
        if self.value_network is not None and next_value is None:
            next_value = self._network().after(tensordict, target_params)
        time_dim = self.time_dim if time_dim is None else time_dim
        return self._run(tensordict, time_dim, None, next_value, writes=False)


class GAE(ValueEstimatorBase):
    """Generalized advantage estimation. See ValueEstimatorBase for the other arguments.

    Args:
        lmbda: the weight of later steps, as a number from 0 to 1 or a tensor.
        average_gae: give the advantages the mean 0 and the standard deviation 1.
        auto_reset_env: the last observation of an episode is unknown, so a truncated one is
            continued by the value before its last step.
    """

    _method = "gae"
    lmbda: Tensor

    def __init__(
        self,
        *,
        gamma: Factor,
        lmbda: Factor,
        value_network: Any = None,
        average_gae: bool = False,
        auto_reset_env: bool = False,
        **options: Unpack[_Options],
    ) -> None:
        super().__init__(gamma=gamma, value_network=value_network, **options)
        self.register_buffer("lmbda", _as_buffer("lmbda", lmbda, options.get("device")))
        self.average_gae, self.auto_reset_env = average_gae, auto_reset_env

    def _lmbda(self) -> Factor:
        return self.lmbda

    def value_estimate(  # type: ignore[override]
        self,
        tensordict: TensorDictBase,
        params: TensorDictBase | None = None,
        target_params: TensorDictBase | None = None,
        time_dim: int | None = None,
    ) -> Tensor:
        """The value target alone. Nothing is written. The arguments are those of `forward`."""
        time_dim = self.time_dim if time_dim is None else time_dim
        values = self._values(tensordict, params, target_params, time_dim)
        return self._run(tensordict, time_dim, *values, writes=False)


class TD1Estimator(ValueEstimatorBase):
    """The discounted return, continued by the last value unless the episode has terminated.

    See ValueEstimatorBase for the other arguments.

    Args:
        average_rewards: first give a copy of the rewards the mean 0 and the standard deviation 1.
    """

    _method = "td_lambda"

    def __init__(
        self,
        *,
        gamma: Factor,
        value_network: Any = None,
        average_rewards: bool = False,
        **options: Unpack[_Options],
    ) -> None:
        super().__init__(gamma=gamma, value_network=value_network, **options)
        self.average_rewards = average_rewards


class TD0Estimator(ValueEstimatorBase):
    """The reward plus the discounted next value. The arguments are those of TD1Estimator."""

    _method = "td0"

    def __init__(
        self,
        *,
        gamma: Factor,
        value_network: Any = None,
        average_rewards: bool = False,
        **options: Unpack[_Options],
    ) -> None:
        super().__init__(gamma=gamma, value_network=value_network, **options)
        self.average_rewards = average_rewards


class TDLambdaEstimator(ValueEstimatorBase):
    """The lambda-return. See TD1Estimator for the other arguments.

    Args:
        lmbda: the weight of later steps, from 0 for TD0Estimator's result to 1 for TD1Estimator's.
    """

    _method = "td_lambda"
    lmbda: Tensor

    def __init__(
        self,
        *,
        gamma: Factor,
        lmbda: Factor,
        value_network: Any = None,
        average_rewards: bool = False,
        **options: Unpack[_Options],
    ) -> None:
        super().__init__(gamma=gamma, value_network=value_network, **options)
        self.register_buffer("lmbda", _as_buffer("lmbda", lmbda, options.get("device")))
        self.average_rewards = average_rewards

    def _lmbda(self) -> Factor:
        return self.lmbda
