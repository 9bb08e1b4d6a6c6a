"""Transforms take any dtype, and wrap or cut no number."""

import pytest
import torch

from support.transforms import assert_same, play
from tensorgrove import TensorDict, envs
from tensorgrove.envs import Bounded, Composite, EnvBase, TransformedEnv, Unbounded

X = ["x"]


class Picture(EnvBase):
    """Shows small whole numbers of any dtype. Its rows end after two and three steps."""

    def __init__(self, dtype, is_bounded=True, reward=(1, torch.float32)):
        super().__init__(batch_size=[2])
        self.kind, self.time, self.reward = dtype, torch.zeros(2, 1, dtype=torch.int64), reward
        form = {"shape": (2, 3, 4, 3), "dtype": dtype}
        picture = Bounded(1, 200, **form) if is_bounded else Unbounded(**form)
        other = Unbounded((2, 3, 4, 1), dtype=torch.int32)
        self.observation_spec = Composite(x=picture, other=other, shape=[2])
        self.action_spec = Bounded(-1, 1, (2, 1))
        self.reward_spec = Bounded(0, reward[0], (2, 1), dtype=reward[1])

    def look(self):
        values = torch.arange(1, 37).view(3, 4, 3) + self.time.view(2, 1, 1, 1)
        return TensorDict(x=values.to(self.kind), other=values[..., :1].int(), batch_size=[2])

    def _reset(self, tensordict):
        self.time = self.time * (0 if tensordict is None else ~tensordict["_reset"])
        return self.look()

    def _step(self, tensordict):
        self.time = self.time + 1
        reward = torch.full((2, 1), self.reward[0], dtype=self.reward[1])
        return self.look().update({"reward": reward, "done": self.time >= torch.tensor([[2], [3]])})

    def _set_seed(self, seed):
        pass


MAKERS = {
    "frames": lambda dtype: envs.CatFrames(2, -1, X),
    "padded frames": lambda dtype: envs.CatFrames(3, -1, X, padding="constant"),
    "norm": lambda dtype: envs.ObservationNorm(50, 2, X, standard_normal=True),
    "clip": lambda dtype: envs.ClipTransform(X, low=3, high=20.5),
    "clip to integers": lambda dtype: envs.ClipTransform(
        X, low=torch.tensor(-3), high=torch.tensor(20)
    ),
    "sign": lambda dtype: envs.SignTransform(X),
    "linearise": lambda dtype: envs.LineariseRewards(X),
    "weighted": lambda dtype: envs.LineariseRewards(X, weights=[1, -2, 0.5]),
    "cast": lambda dtype: envs.DTypeCastTransform(dtype, torch.int16, X),
    "flatten": lambda dtype: envs.FlattenObservation(-2, -1, X),
    "permute": lambda dtype: envs.PermuteTransform([-1, -2], X),
    "unsqueeze": lambda dtype: envs.UnsqueezeTransform(-1, in_keys=X),
    "image": lambda dtype: envs.ToTensorImage(in_keys=X),
    "gray": lambda dtype: envs.GrayScale(X),
    "resize": lambda dtype: envs.Resize(2, in_keys=X),
    "crop": lambda dtype: envs.CenterCrop(5, 2, X),
    "cat": lambda dtype: envs.CatTensors(["x", "other"]),
    "running": lambda dtype: envs.VecNorm(X),
    "auto reset": lambda dtype: envs.AutoResetTransform(fill_int=0),
    "skip": lambda dtype: envs.FrameSkipTransform(2),
}


def as_doubles(data):
    return data.apply(lambda tensor: tensor.double())


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64], ids=str)
@pytest.mark.parametrize("is_bounded", [False, True])
@pytest.mark.parametrize("name", MAKERS)
def test_wide_unsigned_integers_act_as_signed_ones(name, is_bounded, dtype):
    def transformed(kind):
        return TransformedEnv(Picture(kind, is_bounded), MAKERS[name](kind))

    env, expected = transformed(dtype), as_doubles(play(transformed(torch.int64), 4))
    rollout = play(env, 4)
    assert_same(as_doubles(rollout), expected)
    assert env.observation_spec.is_in(rollout[:, 1].select(*env.observation_keys))
    if name not in ("running", "auto reset", "skip"):
        assert_same(as_doubles(env.transform.apply_to_rollout(play(Picture(dtype), 4))), expected)


def result(transform, values, dtype):
    return transform(TensorDict(x=torch.tensor(values, dtype=dtype)))["x"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "constant", [torch.tensor(0.1).double(), torch.tensor(0.3), torch.arange(1, 8) / 3]
)
def test_a_norm_rounds_as_torch_does(dtype, constant):
    x = torch.randn(7, dtype=dtype)
    for divides, expected in ((True, (x - constant) / constant), (False, x * constant + constant)):
        norm = envs.ObservationNorm(constant, constant, ["x"], standard_normal=divides)
        assert torch.equal(norm(TensorDict(x=x))["x"], expected)


def test_bounds_beyond_the_range_of_int64_keep_their_order():
    base = Picture(torch.uint64)
    high = torch.tensor(2**64 - 2, dtype=torch.uint64)
    base.observation_spec = Composite(x=Bounded(1, high, (2, 1), dtype=torch.uint64), shape=[2])
    spec = TransformedEnv(base, MAKERS["padded frames"](None)).observation_spec["x"]
    assert (spec.low[0].tolist(), spec.high[0].tolist()) == ([0] * 3, [2**64 - 2] * 3)


def test_integer_constants_do_not_wrap():
    three, many = torch.tensor(3), torch.tensor(300)
    assert result(envs.ObservationNorm(three, three, X), [200], torch.uint8).item() == 603
    assert result(envs.RewardScaling(many, three, X, None, True), [0], torch.uint8).item() == -100
    assert result(envs.ClipTransform(X, high=many), [200], torch.uint8).item() == 200
    with pytest.raises(ValueError, match="uint8"):
        result(envs.ClipTransform(X, low=many), [200], torch.uint8)


def test_large_integers_are_shifted_before_they_are_rounded():
    norm = envs.ObservationNorm(2**40 + 1, 1, X, standard_normal=True)
    assert result(norm, [2**40 + 3], torch.int64).tolist() == [2]


@pytest.mark.parametrize("values", [1.0, [1.0]], ids=str)
@pytest.mark.parametrize(
    "make",
    [
        lambda: envs.ObservationNorm(0, 0.1, X),
        lambda: envs.RewardScaling(0.1, 0, X),
        lambda: envs.ClipTransform(X, high=0.1),
        lambda: envs.RewardClipping(None, 0.1, X),
    ],
)
def test_a_python_number_keeps_its_digits_and_the_data_its_dtype(make, values):
    assert result(make(), values, torch.float64).item() == 0.1
    assert result(make(), values, torch.float32).dtype == torch.float32


def test_weights_and_images_keep_their_digits():
    assert result(envs.LineariseRewards(X, weights=[0.1]), [1], torch.float64).item() == 0.1
    image = envs.ToTensorImage(dtype=torch.float64, in_keys=X)
    assert result(image, [[[1]]], torch.uint8).item() == 1 / 255
    assert result(envs.Resize(2, in_keys=X), [[2**24 + 1]], torch.int32).eq(2**24 + 1).all()


def test_a_small_scale_is_kept():
    for make in (envs.ObservationNorm, envs.RewardScaling):
        assert result(make(0, 1e-9, X), [1], torch.float64).item() == 1e-9


@pytest.mark.parametrize(
    ("value", "source", "target"),
    [
        (300, torch.int64, torch.uint8),
        (-1, torch.int8, torch.uint32),
        (float("nan"), torch.float32, torch.int64),
        (1e5, torch.float32, torch.float16),
    ],
)
def test_a_cast_refuses_a_value_out_of_range(value, source, target):
    data = TensorDict(x=torch.tensor([value], dtype=source))
    for cast in (
        envs.DTypeCastTransform(source, target),
        envs.DTypeCastTransform(source, target, X),
        envs.DTypeCastTransform(target, source, in_keys_inv=X).inv,
    ):
        with pytest.raises(ValueError, match="outside the range"):
            cast(data)


def test_a_cast_narrows_bounds_to_its_range():
    cast = envs.DTypeCastTransform(torch.int64, torch.int8, X)
    spec = TransformedEnv(Picture(torch.int64), cast).observation_spec["x"]
    assert (spec.low.unique().item(), spec.high.unique().item()) == (1, 127)


@pytest.mark.parametrize(
    "make",
    [
        lambda value: envs.CatFrames(2, -1, X, padding="constant", padding_value=value),
        lambda value: envs.AutoResetTransform(fill_bool=value),
        lambda value: envs.TensorDictPrimer(
            y=Unbounded(1, dtype=torch.uint8), default_value=value, expand_specs=True
        ),
    ],
)
@pytest.mark.parametrize("value", [-1, 0.5, 256])
def test_a_filler_must_be_a_value_of_the_dtype(make, value):
    with pytest.raises(ValueError, match=f"{value}, which is no value of.*uint8"):
        play(TransformedEnv(Picture(torch.uint8), make(value)))


def test_an_image_is_not_cut_to_integers():
    with pytest.raises(TypeError, match="real dtype"):
        result(envs.ToTensorImage(dtype=torch.uint8, in_keys=X), [[[200]]], torch.uint8)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.uint16], ids=str)
def test_the_overshoot_of_a_cubic_does_not_wrap(dtype):
    limits, resize = torch.iinfo(dtype), envs.Resize(1, 16, "bicubic", X)
    row = result(resize, [[limits.min] * 2 + [limits.max] * 2], dtype)[0].long()
    assert row.diff().ge(0).all()


def test_integers_are_not_joined_in_half_precision():
    data = TensorDict(a=torch.tensor([70_000]), b=torch.ones(1).half())
    assert envs.CatTensors(["a", "b"])(data)["observation_vector"].tolist() == [70_000, 1]


@pytest.mark.parametrize(
    "reward", [(200, torch.uint8), (40_000, torch.uint16), (40_000, torch.float16)], ids=str
)
def test_sums_of_rewards_have_room(reward):
    for transform, key in [
        (envs.RewardSum(), "episode_reward"),
        (envs.FrameSkipTransform(2), "reward"),
    ]:
        env = TransformedEnv(Picture(torch.uint8, reward=reward), transform)
        after = play(env, 2)["next"][:, -1]
        assert after[key][0].item() == 2 * reward[0]
        assert env.reward_spec.is_in(after["reward"])
        envs.check_env_specs(env)
