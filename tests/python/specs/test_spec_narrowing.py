"""No number wraps or is cut on its way into a spec's dtype."""

import io
import math
import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit

from support.batches import Member
from support.envs import Echo
from tensorgrove import TensorDict
from tensorgrove.envs import (
    Binary,
    Bounded,
    Categorical,
    Composite,
    GymWrapper,
    MultiCategorical,
    MultiOneHot,
    NativeEnv,
    OneHot,
    SerialEnv,
    Unbounded,
    WorkerError,
    check_env_specs,
    default_info_dict_reader,
)
from tensorgrove.envs._adapters._adapter import Adapter
from tensorgrove.envs._adapters._ports import Input
from tensorgrove.nn import TensorDictModule

WIDE = [torch.uint16, torch.uint32, torch.uint64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, *WIDE]


def limits(dtype):
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


def edges(dtype):
    """The values of `dtype` at and beside the limits of every integer dtype."""
    least, most = limits(dtype)
    near = {end + step for other in INTEGERS for end in limits(other) for step in (-1, 0, 1)}
    return sorted(value for value in near if least <= value <= most)


@pytest.mark.parametrize("target", INTEGERS, ids=str)
@pytest.mark.parametrize("source", INTEGERS, ids=str)
def test_specs_agree_with_pythons_integers(source, target):
    least, most = limits(target)
    values = edges(source)
    given = torch.tensor(values, dtype=source)
    whole = Bounded(*limits(source), (), dtype=source).to(target)
    assert whole.low.item() == max(least, values[0])
    assert whole.high.item() == min(most, values[-1])
    assert Unbounded((), dtype=target).project(given).tolist() == [
        min(max(value, least), most) for value in values
    ]
    inner = Bounded(least + 1, most - 1, (), dtype=target)
    assert inner.project(given).tolist() == [min(max(v, least + 1), most - 1) for v in values]
    for value, tensor in zip(values, given, strict=True):
        if least <= value <= most:
            assert inner.encode(tensor).item() == value
            assert inner.is_in(inner.encode(tensor)) == (least < value < most)
        else:
            with pytest.raises(RuntimeError, match="does not fit"):
                inner.encode(tensor)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_reals_go_to_the_nearest_integer_in_the_spec(dtype):
    least, most = limits(dtype)
    reals = torch.tensor([-math.inf, -1e30, 2.4, 2.6, 1e30, math.inf, math.nan])
    assert Unbounded((), dtype=dtype).project(reals).tolist() == [least, least, 2, 3, most, most, 0]
    spec = Bounded([0.5, -math.inf], [2.5, 1e30], dtype=dtype)
    assert (spec.low.tolist(), spec.high.tolist()) == ([1, least], [2, most])


@pytest.mark.parametrize(("low", "high"), [(300, 400), (-9, -1), (0.2, 0.8), (math.nan, 1)])
def test_bounds_that_admit_no_value_are_refused(low, high):
    with pytest.raises(ValueError, match="uint8"):
        Bounded(low, high, (1,), dtype=torch.uint8)
    spec = Bounded(low, high, (1,))
    with pytest.raises(ValueError, match="uint8"):
        spec.dtype = torch.uint8
    assert spec.dtype == torch.float32


@pytest.mark.parametrize(
    ("spec", "value"),
    [
        (Categorical(3), 1.5),
        (OneHot(3), 1.5),
        (Binary(1, dtype=torch.bool), [2]),
        (Unbounded((), dtype=torch.float16), 70000),
        (Unbounded(()), 1e300),
        (Unbounded(()), 1j),
    ],
)
def test_encode_changes_no_value(spec, value):
    with pytest.raises(RuntimeError, match="encode"):
        spec.encode(value)


def test_a_real_dtype_must_tell_all_options_apart():
    with pytest.raises(ValueError, match="cannot tell"):
        Categorical(2051, dtype=torch.float16)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-(2**63), 2**63 - 1, torch.int64),
        (-(2**62), 2**63 - 1, torch.int64),
        (5, 2**55, torch.int64),
        (0, 2**64 - 1, torch.uint64),
        (2**64 - 8, 2**64 - 1, torch.uint64),
        (0, 2**32 - 1, torch.uint32),
    ],
)
def test_samples_are_uniform_over_wide_ranges(low, high, dtype):
    torch.manual_seed(0)
    values = Bounded(low, high, (), dtype=dtype).rand((4000,)).tolist()
    assert low <= min(values) <= max(values) <= high
    quarters = np.bincount([4 * (value - low) // (high - low + 1) for value in values])
    last_bits = np.bincount([value % 4 for value in values])
    assert np.abs(np.concatenate([quarters, last_bits]) - 1000).max() < 130


def specs_of(dtype):
    return Composite(
        bounded=Bounded([0, 3], [limits(dtype)[1] - 1, 9], dtype=dtype),
        unbounded=Unbounded(2, dtype=dtype),
        categorical=Categorical(5, dtype=dtype),
        multi=MultiCategorical(torch.tensor([2, 5], dtype=dtype), dtype=dtype),
        binary=Binary(2, dtype=dtype),
        one_hot=OneHot(3, dtype=dtype),
        multi_one_hot=MultiOneHot([2, 3], dtype=dtype),
    )


@pytest.mark.parametrize("dtype", WIDE, ids=str)
def test_wide_unsigned_specs_have_every_method(dtype):
    spec = specs_of(dtype)
    value = spec.rand((4,))
    assert spec.is_in(value)
    spec.type_check(value)
    for key, leaf in spec.items():
        assert leaf.project(value[key]).tolist() == value[key].tolist()
        assert leaf.encode(leaf.to_numpy(value[key])).tolist() == value[key].tolist()
        assert leaf.one().long().min() == leaf.zero().long().max() + 1
    stack = torch.stack([spec, spec.clone()])
    assert stack[torch.tensor([1, 0])][0] == stack.expand(3, 2).reshape(6)[5] == spec
    assert spec.to(torch.int64)["bounded"].low.tolist() == [0, 3]
    assert spec["multi"].enumerate().shape == (10, 2)
    assert spec["one_hot"].enumerate().tolist() == torch.eye(3).tolist()
    spec["bounded"].shape = (3, 2)
    file = io.BytesIO()
    torch.save(spec, file)
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=False) == spec
    assert pickle.loads(pickle.dumps(spec)) == spec


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_wide_unsigned_values_cross_a_batch(batch, dtype):
    most = np.iinfo(dtype).max

    def make(limit):
        simulator = Echo(spaces.Box(most - 5, most, (2,), dtype))
        # Gymnasium samples through doubles, which cannot tell the largest values apart.
        simulator.observation_space.sample = lambda: np.full(2, most, dtype)
        env = GymWrapper(TimeLimit(simulator, limit))
        env.register_buffer("largest", env.action_spec.high)
        return env

    env = batch(2, [lambda: make(2), lambda: make(3)])
    check_env_specs(env)
    for flags in ({"break_when_any_done": False}, {"break_when_all_done": True}):
        data = env.rollout(7, **flags)
        assert data["next", "observation"].tolist() == data["action"].tolist()
        assert min(data["observation"].flatten().tolist()) >= most - 5
    assert env.state_dict()["worker1"]["largest"].tolist() == [most, most]


class Keeper(Adapter):
    def __init__(self, space):
        super().__init__()
        self._env, self.seen = None, []
        self.action_spec = GymWrapper(Echo(space)).action_spec
        self._connect({"reward": ()}, {"action": Input(finite=True)})

    def _restart(self, rows, tensordict, /):
        return 0.0

    def _simulate(self, action):
        self.seen.append(action)
        return 0.0

    def _set_seed(self, seed):
        pass


def single(space):
    env = GymWrapper(Echo(space))
    return env, env.seen


def vector(space):
    simulator = Echo(space)
    return GymWrapper(SyncVectorEnv([lambda: simulator])), simulator.seen


def serial(space):
    env, seen = single(space)
    return SerialEnv(1, lambda: env), seen


def adapter(space):
    env = Keeper(space)
    return env, env.seen


@pytest.mark.parametrize("make", [single, vector, serial, adapter])
@pytest.mark.parametrize(
    ("dtype", "bad"),
    [
        (np.uint8, torch.tensor(300)),
        (np.uint8, torch.tensor(-1, dtype=torch.int8)),
        (np.uint64, torch.tensor(-1)),
        (np.int32, torch.tensor(0.5)),
        (np.int64, torch.tensor(math.nan)),
        (np.float16, torch.tensor(1e5)),
    ],
    ids=str,
)
def test_an_action_reaches_a_simulator_whole_or_not_at_all(make, dtype, bad):
    env, seen = make(spaces.Box(0, 9, (1,), dtype))
    # The third step is past the first, which takes another route.
    actions = iter([torch.full_like(bad, 7), torch.full_like(bad, 8), bad])
    policy = TensorDictModule(lambda: next(actions).expand(env.action_spec.shape), [], ["action"])
    with pytest.raises(RuntimeError, match='"action" has values that do not fit'):
        env.rollout(3, policy)
    assert [(action.dtype, action.item()) for action in seen] == [(dtype, 7), (dtype, 8)]


@pytest.mark.parametrize("make", [single, adapter, lambda _: (NativeEnv("CartPole-v1"), [])])
def test_one_hot_scores_may_be_unsigned_but_not_nan(make):
    env, _ = make(spaces.Discrete(2))
    env.step(env.reset().set("action", torch.tensor([0, 1], dtype=torch.uint16)))
    with pytest.raises(RuntimeError, match="NaN"):
        env.step(env.reset().set("action", torch.tensor([math.nan, 1])))


def test_an_output_that_would_change_its_sign_is_refused(batch):
    class Signed(Member):
        def __init__(self):
            super().__init__()
            self.observation_spec["level"] = Unbounded((), dtype=torch.uint8)

        def _reset(self, tensordict):
            return super()._reset(tensordict).set("level", torch.tensor(-1, dtype=torch.int8))

    with pytest.raises((RuntimeError, WorkerError), match="uint8 cannot hold"):
        batch(1, Signed).reset()
    reader = default_info_dict_reader(["level"], [Unbounded((), dtype=torch.uint8)])
    with pytest.raises(RuntimeError, match="'level'"):
        reader({"level": np.int8(-1)}, TensorDict())
