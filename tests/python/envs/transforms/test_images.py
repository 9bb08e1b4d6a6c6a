"""Image transforms match a float64 reference, and give the same bits on every CPU route."""

import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from support.switches import direct_route
from support.transforms import World, assert_same
from tensorgrove import TensorDict, envs

MODES = ["bilinear", "bicubic", "nearest", "nearest-exact"]
DTYPES = [torch.float32, torch.uint8]


def noise(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, shape, dtype=torch.uint8, generator=generator)


def to_tensor(dtype, **options):
    return envs.ToTensorImage(dtype.is_floating_point, dtype=dtype, **options)


def applied(transform, image):
    return transform(TensorDict(pixels=image))["pixels"]


class Camera(envs.EnvBase):
    """Shows one image."""

    def __init__(self, image, batch_size=()):
        super().__init__(batch_size=batch_size)
        self.image = image
        spec = envs.Bounded(0, 255, image.shape, dtype=image.dtype)
        self.observation_spec = envs.Composite(pixels=spec, shape=batch_size)

    def _reset(self, tensordict):
        return TensorDict(pixels=self.image, batch_size=self.batch_size)

    def _step(self, tensordict):
        return self._reset(None).update(self.full_done_spec.zero() | self.full_reward_spec.zero())

    def _set_seed(self, seed):
        pass


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.name())
        return func(*args, **(kwargs or {}))


def resizing_matrix(size, wanted, mode):
    """Each row weighs the inputs by their distance from an output's centre."""
    scale = size / wanted
    centres = (numpy.arange(wanted) + 0.5) * scale
    x = abs(numpy.arange(size) + 0.5 - centres[:, None]) / max(scale, 1)
    if mode == "bilinear":
        weights = numpy.maximum(1 - x, 0)
    else:
        near, far = numpy.polyval([1.5, -2.5, 0, 1], x), numpy.polyval([-0.5, 2.5, -4, 2], x)
        weights = numpy.select([x < 1, x < 2], [near, far])
    return weights / weights.sum(1, keepdims=True)


sizes = st.tuples(st.integers(1, 40), st.integers(1, 40))


@given(size=sizes, wanted=sizes, mode=st.sampled_from(MODES[:2]), dtype=st.sampled_from(DTYPES))
def test_resizing_matches_a_float64_reference(size, wanted, mode, dtype):
    image = applied(to_tensor(dtype), noise(*size, 2))
    down, across = (resizing_matrix(*pair, mode) for pair in zip(size, wanted, strict=True))
    expected = down @ image.double().numpy() @ across.T
    actual = applied(envs.Resize(wanted, interpolation=mode), image)
    assert actual.dtype == dtype
    # The centres of the windows are float32, as in torch.
    if dtype == torch.uint8:
        assert abs(actual.numpy() - expected.clip(0, 255)).max() < 0.503
    else:
        assert abs(actual.numpy() - expected).max() < 1e-5


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("wanted", [(84, 84), (210, 33), (1, 1), (420, 171)], ids=str)
def test_resizing_agrees_with_torch(mode, wanted):
    image = noise(1, 1, 210, 160) / 255
    is_smooth = mode.startswith("bi")
    expected = torch.nn.functional.interpolate(image, wanted, mode=mode, antialias=is_smooth)
    actual = applied(envs.Resize(wanted, interpolation=mode), image)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-6 if is_smooth else 0)


def test_bytes_are_scaled_and_weighed_as_by_torch():
    pixels = torch.cat(
        [torch.arange(256).byte().expand(3, 1, 256).movedim(0, -1), noise(9, 256, 3)]
    )
    for dtype, planes in zip(DTYPES, (pixels / 255, pixels), strict=True):
        red, green, blue = planes.unbind(-1)
        image = applied(to_tensor(dtype), pixels)
        assert image.is_contiguous()
        assert image.equal(planes.movedim(-1, 0))
        luma = red * 0.2989 + green * 0.587 + blue * 0.114
        assert applied(envs.GrayScale(), image)[0].equal(luma.to(dtype))


def test_grey_matches_a_float64_reference():
    pixels = noise(7, 21, 3)
    expected = pixels.numpy() @ numpy.array([0.2989, 0.587, 0.114]) / 255
    actual = applied(envs.Compose(envs.ToTensorImage(), envs.GrayScale()), pixels)
    assert abs(actual[0].numpy() - expected).max() < 2e-7


LAYOUTS = [
    lambda *shape: noise(*shape, 3),
    lambda *shape: noise(*shape, 4)[..., 1:],
    lambda *shape: noise(3, *shape).movedim(0, -1),
    lambda *shape: noise(*shape[::-1], 3).permute(2, 1, 0, 3),
    lambda *shape: noise(shape[-1], 1).expand(*shape, 3),
    lambda *shape: noise(*shape, 3) / 7,
]


@given(
    size=sizes,
    wanted=sizes,
    layout=st.sampled_from(LAYOUTS),
    mode=st.sampled_from(MODES),
    dtype=st.sampled_from(DTYPES),
    steps=st.sampled_from(["tg", "tr", "gr", "tgr", "trg", "tgrr"]),
)
def test_a_fused_chain_equals_its_members_on_either_route(size, wanted, layout, mode, dtype, steps):
    image = layout(2, *size)
    makers = {
        "t": lambda: to_tensor(dtype) if image.dtype == torch.uint8 else envs.ToTensorImage(),
        "g": envs.GrayScale,
        "r": lambda: envs.Resize(wanted, interpolation=mode),
    }
    shown = image if "t" in steps else image.movedim(-1, -3)
    chain = envs.Compose(*(makers[step]() for step in steps))
    fused = envs.TransformedEnv(Camera(shown, [2]), chain).reset()["pixels"]
    assert fused.is_contiguous()
    for direct in (False, True):
        with direct_route(direct):
            assert applied(chain, shown.contiguous()).equal(fused)
            assert applied(chain, shown[1]).equal(fused[1])


def usual_chain(dtype=torch.float32):
    return envs.Compose(
        to_tensor(dtype), envs.GrayScale(), envs.Resize(4, 5), envs.CatFrames(3, -3)
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_rollouts_and_stored_data_have_the_same_bits(dtype):
    def base():
        return envs.SerialEnv(2, [lambda n=n: World(n, ("pixels",)) for n in (3, 5)])

    def run(env, **options):
        torch.manual_seed(0)
        return env.rollout(9, break_when_any_done=False, **options)

    expected = usual_chain(dtype).apply_to_rollout(run(base()))
    assert expected["pixels"].dtype == dtype
    for options in ({}, {"callback": lambda *_: None}):
        env = envs.TransformedEnv(base(), usual_chain(dtype))
        assert_same(run(env, **options), expected, tolerance=0)


def test_the_usual_chain_is_one_operator_with_the_same_bits_in_any_mode():
    env = envs.TransformedEnv(Camera(noise(30, 20, 3)), usual_chain())
    expected = env.reset()["pixels"]
    with Calls() as calls:
        assert env.reset()["pixels"].equal(expected)
    assert calls.names.count("tensorgrove::transform_image") == 1
    with torch.inference_mode():
        assert env.reset()["pixels"].equal(expected)


def test_a_chain_keeps_the_entries_that_lie_between_its_members():
    pixels = noise(9, 9, 3)
    chain = envs.Compose(
        envs.ToTensorImage(out_keys=["colour"]),
        envs.GrayScale(["colour"], ["grey"]),
        envs.Resize(4, in_keys=["grey"]),
    )
    first = envs.TransformedEnv(Camera(pixels), chain).reset()
    expected = chain(TensorDict(pixels=pixels))
    assert_same(first.select("pixels", "colour", "grey"), expected, tolerance=0)


def test_a_fused_chain_follows_its_settings_and_names_the_member_that_fails():
    env = envs.TransformedEnv(base := Camera(noise(9, 9, 3)), usual_chain()[:3])
    assert env.reset()["pixels"].shape == (1, 4, 5)
    env.transform[2].w = 2
    assert env.reset()["pixels"].shape == (1, 2, 5)
    base.image = noise(9, 9, 4)
    with pytest.raises(TypeError, match=r"GrayScale.*pixels"):
        env.reset()


def test_gradients_fake_tensors_and_vmap_go_through_aten():
    chain, image = envs.Compose(envs.GrayScale(), envs.Resize(3, 2)), noise(2, 3, 6, 8) / 255
    expected = applied(chain, image)
    result = applied(chain, leaf := image.clone().requires_grad_())
    result.sum().backward()
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(leaf.grad.sum(), torch.tensor(12 * 0.9999))
    torch.testing.assert_close(
        torch.vmap(lambda x: applied(envs.GrayScale(), x))(image), applied(envs.GrayScale(), image)
    )
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        for each in (image, mode.from_tensor(image)):
            assert applied(chain, each).shape == expected.shape


def test_a_nan_spreads_no_further_than_its_windows():
    image = torch.zeros(1, 20, 20)
    image[0, 0, 0] = torch.nan
    assert applied(envs.Resize(10), image).isnan().sum() == 1


def test_threads_change_nothing():
    images, previous = noise(7, 240, 320, 3), torch.get_num_threads()
    chain, results = envs.Compose(envs.ToTensorImage(), envs.Resize(9)), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            results.append(applied(chain, images))
    finally:
        torch.set_num_threads(previous)
    assert results[0].equal(results[1])


@pytest.mark.parametrize(
    "arguments",
    [
        (noise(2, 4, 4), torch.uint8, False, True, 4, 4, 0),
        (noise(0, 4), torch.uint8, False, False, 4, 4, 0),
        (noise(4, 4), torch.int64, False, False, 4, 4, 0),
        (noise(4, 4), torch.uint8, False, False, 0, 4, 0),
        (noise(4, 4), torch.uint8, False, False, 2, 2, 9),
    ],
)
def test_the_operator_checks_its_arguments(arguments):
    with pytest.raises(RuntimeError, match="do not suit"):
        torch.ops.tensorgrove.transform_image(*arguments)
