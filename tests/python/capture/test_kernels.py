"""Each operator is replayed with the bits that it has eagerly, on any layout and value."""

import math

import pytest
import torch
from torch.nn import functional

from support.bits import assert_same_call
from tensorgrove.nn import capture

pytestmark = pytest.mark.one_route

UNARY = """
    abs atanh ceil cos erf erfinv exp expm1 floor log log1p neg reciprocal relu round rsqrt sigmoid
    sign sin sqrt square tanh trunc clone isfinite isnan tan sum mean amax amin max min argmax
    argmin aminmax double long bool half contiguous flatten nan_to_num
""".split()  # noqa: SIM905
ACTIVATIONS = """
    elu gelu hardtanh leaky_relu mish relu6 selu silu softplus hardswish logsigmoid dropout
""".split()  # noqa: SIM905
BINARY = "add sub mul div eq ne lt le gt ge pow clamp_min clamp_max".split()  # noqa: SIM905
ALONG = "sum mean amax amin max min argmax argmin softmax log_softmax logsumexp cumsum sort".split()  # noqa: SIM905


def positions(x):
    return x.nan_to_num().argmax(-1, keepdim=True)


def in_place(x, y):
    z = x.clone().add_(y).mul_(2).tanh_().clamp_(-0.5, 0.5).relu_()
    z[..., :1] = 3
    return z.transpose_(0, -1), torch.add(x, y, out=torch.empty(0, dtype=x.dtype))


def constants(x, _):
    filled = torch.tensor([1.0, 2.0]).mul_(x.sum())
    return filled, torch.zeros_like(x).add_(x), x + torch.arange(x.shape[-1]), x.new_ones(2)


def of_two(f):
    def whole(x):
        return x.nan_to_num().clamp(-9, 9).long()

    return lambda x, y: (f(x, y), f(x, y[..., :1]), f(x, y.double().sum()), f(whole(x), y))


def with_each(f, *numbers):
    return lambda x, _: [f(x, number) for number in numbers]


FUNCTIONS = {
    **{name: lambda x, _, name=name: getattr(x, name)() for name in UNARY},
    **{name: lambda x, _, name=name: getattr(functional, name)(x) for name in ACTIVATIONS},
    **{f"{name} of two": of_two(getattr(torch, name)) for name in [*BINARY, "maximum", "minimum"]},
    **{f"{name} by a number": with_each(getattr(torch, name), 2, 0, 0.1) for name in BINARY},
    **{f"{name} along": with_each(getattr(torch, name), -1, 0) for name in ALONG},
    "reflected": lambda x, _: (1 - x, 2 / x, 2**x),
    "scaled": lambda x, y: (x.add(y, alpha=0.3), x.addcmul(x, y), x.addcdiv(x, y), x.lerp(y, 0.3)),
    "rounded division": lambda x, y: x.div(y, rounding_mode="floor"),
    "clamp": lambda x, y: (x.clamp(-0.0, 0.5), x.clamp(1, -1), x.clamp(y, y + 1), x.clamp(max=0)),
    "integers": lambda x, y: (positions(x) * 3 - positions(y) + 1, positions(x) / 2),
    "flags": lambda x, y: [
        f(x > 0, y > 0) for f in (torch.logical_and, torch.logical_or, torch.bitwise_or, torch.add)
    ],
    "quantifiers": lambda x, _: ((x > 1).any(), (x > -2).all(-1), (~(x > 0)).any(0), (x > 0).sum()),
    "where": lambda x, y: (x.where(x > y, y), torch.where(x > 0, 1, y), x.masked_fill(y > 0, -2)),
    "pick": lambda x, y: (x.gather(-1, positions(y)), x.scatter(-1, positions(y), 7.0)),
    "one_hot": lambda x, _: functional.one_hot(positions(x), x.shape[-1]),
    "join": lambda x, y: (torch.cat([x, y.double()], -1), torch.stack([x, y, x])),
    "views": lambda x, y: (x[..., :1], x, *(x + y).chunk(2, -1), y.sum().expand(3)),
    "products": lambda x, y: (
        x @ y.transpose(0, -1).reshape(x.shape[-1], -1),
        x @ y.flatten()[: x.shape[-1]],
    ),
    "random": lambda x, _: (torch.rand_like(x), torch.randn(x.shape), torch.randint(5, x.shape)),
    "multinomial": lambda x, _: [
        x.nan_to_num().tanh().softmax(-1).multinomial(n, replacement=True) for n in (1, 3)
    ],
    "in place": in_place,
    "constants": constants,
}
# The shape, the dtype, and how the tensor is laid out.
FORMS = [
    ((6,), torch.float32, torch.clone),
    ((5, 19), torch.float32, torch.clone),
    ((3, 70), torch.float64, torch.clone),
    ((9, 4), torch.float32, lambda x: x.t().contiguous().t()),
    ((2, 33), torch.float32, lambda x: x.repeat(1, 2)[:, 1::2]),
]
SPECIAL = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-42, 1e30, 1.0])


def draw(shape, dtype, is_special):
    values = torch.randn(shape, dtype=dtype)
    if is_special:
        return SPECIAL[torch.randint(len(SPECIAL), shape)].to(dtype).where(values > 0, values)
    return values


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_operator_is_replayed_exactly(name):
    function = FUNCTIONS[name]
    for shape, dtype, lay_out in FORMS:
        captured = capture(function)
        for trial in range(8):
            # Casting infinities and NaNs to integers is undefined.
            x, y = (lay_out(draw(shape, dtype, trial > 5 and name != "long")) for _ in range(2))
            assert_same_call(lambda: captured(x, y), lambda: function(x, y))  # noqa: B023
        assert (captured.why_not_captured(), captured._recordings.replays) == (None, 4)


LAYERS = {
    "linear": (lambda: torch.nn.Linear(17, 64), [(17,), (1, 17), (33, 17), (2, 3, 17)]),
    "one output": (lambda: torch.nn.Linear(64, 1), [(64,), (9, 64)]),
    "one input, no bias": (lambda: torch.nn.Linear(1, 8, bias=False), [(1,), (9, 1)]),
    "wide": (lambda: torch.nn.Linear(300, 400), [(40, 300)]),
    "layer norm": (lambda: torch.nn.LayerNorm(8), [(3, 8)]),
    "convolution": (lambda: torch.nn.Conv2d(2, 3, 3), [(2, 2, 6, 6)]),
    "gru": (lambda: torch.nn.GRU(4, 8, 2), [(3, 2, 4)]),
    "lstm": (lambda: torch.nn.LSTM(4, 8), [(3, 2, 4)]),
    "lstm cell": (lambda: torch.nn.LSTMCell(4, 8), [(2, 4)]),
    "attention": (lambda: torch.nn.TransformerEncoderLayer(8, 2, 16), [(3, 2, 8)]),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_a_layer_is_replayed_exactly(name, dtype):
    make, shapes = LAYERS[name]
    layer = make().to(dtype)
    for shape in shapes:
        captured = capture(layer)
        for _ in range(6):
            x = torch.randn(shape, dtype=dtype)
            assert_same_call(lambda: captured(x), lambda: layer(x))  # noqa: B023
        assert (captured.why_not_captured(), captured._recordings.replays) == (None, 2)
