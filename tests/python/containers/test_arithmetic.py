"""Pointwise methods give the very bits that torch gives for each leaf."""

import math
import operator

import pytest
import torch

from support.containers import as_lists
from support.plain import aligned, assert_leaves, leaves_of, mapped
from tensorgrove import TensorDict

DTYPES = [
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.complex64),
    *(torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool),
]
UNARY = [
    *("abs", "acos", "asin", "atan", "ceil", "cos", "cosh", "erf", "erfc", "exp", "expm1", "floor"),
    *("frac", "lgamma", "log", "log10", "log1p", "log2", "neg", "reciprocal", "round", "sigmoid"),
    *("sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"),
]
PREDICATES = ["isfinite", "isnan", "isneginf", "isposinf", "isreal"]
BINARY = ["add", "sub", "mul", "div", "pow", "clamp_min", "clamp_max", "maximum", "minimum"]
OPERATORS = [
    *("add", "sub", "mul", "truediv", "pow", "mod", "and_", "or_", "xor"),
    *("eq", "ne", "lt", "le", "gt", "ge"),
]
SCALARS = [3, -2, 0.1, 1e30, True]
BATCH = (3, 3)

# What tensors spell differently.
TWINS = {
    "mod": torch.remainder,
    "rsub": torch.rsub,
    "maximum_": torch.Tensor.clamp_min_,
    "minimum_": torch.Tensor.clamp_max_,
}


def sample(dtype):
    """Leaves that are long and short, contiguous and not, with the awkward floats among them."""

    def draw(*shape):
        values = torch.randn(shape, dtype=torch.float64) * 4
        if not (dtype.is_floating_point or dtype.is_complex):
            return values.long().to(dtype)
        awkward = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, 2.5])
        values.view(-1)[torch.randperm(values.numel())[:6]] = awkward.double()
        return values.to(dtype)

    return {"flat": draw(*BATCH), "long": draw(*BATCH, 19), ("n", "strided"): draw(3, 3, 3).mT}


def container(plain):
    return TensorDict(mapped(torch.clone, plain), BATCH)


def assert_same_bits(td, expected):
    assert_leaves(td, expected, BATCH)
    for key, leaf in leaves_of(td).items():
        if leaf.is_floating_point():
            assert ((leaf.signbit() == expected[key].signbit()) | leaf.isnan()).all(), key


def check(function, plain, *operands, twin=None):
    """`function` does to a container what it does to each leaf, or fails and changes nothing."""

    def for_leaf(operand, key):
        if isinstance(operand, dict):
            return operand[key]
        has_batch = isinstance(operand, torch.Tensor) and operand.ndim
        return aligned(operand, plain[key]) if has_batch else operand

    td, after = container(plain), mapped(torch.clone, plain)
    arguments = [container(x) if isinstance(x, dict) else x for x in operands]
    try:
        expected = {
            key: (twin or function)(leaf, *(for_leaf(x, key) for x in operands))
            for key, leaf in after.items()
        }
    except (RuntimeError, TypeError):
        with pytest.raises((RuntimeError, TypeError)):
            function(td, *arguments)
        assert_same_bits(td, plain)
    else:
        result = function(td, *arguments)
        assert (result is td) == (expected["flat"] is after["flat"])
        assert_same_bits(result, expected)
        assert_same_bits(td, after)


def method(name, **options):
    return lambda x, *operands: getattr(x, name)(*operands, **options)


def tensor_operands(dtype):
    same = sample(dtype)
    others = [sample(torch.float64), sample(torch.int32), torch.tensor(1.5, dtype=torch.float64)]
    return [same, same["flat"], *others]


@pytest.mark.parametrize("name", UNARY + [f"{name}_" for name in UNARY] + PREDICATES)
def test_unary_methods(name):
    for dtype in DTYPES:
        check(method(name), sample(dtype))


@pytest.mark.parametrize(
    "name", [*BINARY, *(f"{name}_" for name in BINARY), "mod", "rsub", "bitwise_and", "logical_and"]
)
def test_binary_methods(name):
    takes_numbers = not name.startswith(("maximum", "minimum", "logical"))
    scalars = SCALARS[:-1] if name == "rsub" else SCALARS * takes_numbers
    for dtype in DTYPES:
        for operand in tensor_operands(dtype) + scalars:
            check(method(name), sample(dtype), operand, twin=TWINS.get(name))


@pytest.mark.parametrize("name", [*OPERATORS, "iadd", "isub", "imul", "itruediv", "ipow"])
def test_operators(name):
    for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.bool):
        for operand in tensor_operands(dtype) + SCALARS:
            check(getattr(operator, name), sample(dtype), operand)


@pytest.mark.parametrize("name", sorted(set(OPERATORS) - {"mod"}))
def test_operators_with_the_container_on_the_right(name):
    def reflected(x, y):
        return getattr(operator, name)(y, x)

    # For `3 / x` and `3**x` a tensor takes shortcuts, which may round otherwise.
    def twin(x, y):
        return reflected(x, torch.as_tensor(y))

    for dtype in (torch.float32, torch.int64):
        for operand in (3, 0.1, sample(dtype)["flat"]):
            check(reflected, sample(dtype), operand, twin=twin)


@pytest.mark.parametrize("function", [operator.neg, operator.abs, operator.invert, torch.tanh])
def test_unary_operators_and_functions(function):
    for dtype in DTYPES:
        check(function, sample(dtype))


@pytest.mark.parametrize("name", ["add", "add_", "sub", "sub_", "rsub"])
@pytest.mark.parametrize("alpha", [3, 0.3])
def test_alpha(name, alpha):
    for dtype in DTYPES:
        twin = (lambda x, y: torch.rsub(x, y, alpha=alpha)) if name == "rsub" else None
        for operand in (sample(dtype), 2):
            check(method(name, alpha=alpha), sample(dtype), operand, twin=twin)


@pytest.mark.parametrize("name", ["addcmul", "addcmul_", "addcdiv", "addcdiv_"])
def test_fused_products(name):
    for dtype in DTYPES:
        check(method(name, value=3), sample(dtype), sample(dtype), sample(dtype))


@pytest.mark.parametrize("name", ["lerp", "lerp_"])
def test_lerp(name):
    for dtype in DTYPES:
        for weight in (0.3, sample(dtype), sample(dtype)["flat"]):
            check(method(name), sample(dtype), sample(dtype), weight)


def test_clamp():
    for dtype in (torch.float32, torch.int64):
        for bounds in [(-1, 2), (None, 0.5), (3, 1), (sample(dtype), sample(dtype))]:
            check(method("clamp"), sample(dtype), *bounds)


def test_numbers_are_bounds_for_maximum_and_minimum():
    td = TensorDict(x=[-1.0, 4.0], batch_size=[2])
    assert as_lists(td.maximum(0).minimum_(3)) == {"x": [0, 3]}


def test_each_leaf_is_promoted_on_its_own():
    plain = {str(dtype): torch.ones(BATCH, dtype=dtype) for dtype in DTYPES}
    for factor in (2, 0.5):
        assert_same_bits(container(plain) * factor, mapped(lambda x, k=factor: x * k, plain))


def test_batch_sizes_broadcast():
    column = TensorDict(x=torch.arange(6).view(2, 1, 3), batch_size=[2, 1])
    row = TensorDict(x=torch.arange(12).view(4, 3), batch_size=[4])
    assert_leaves(column + row, {"x": column["x"] + row["x"]}, (2, 4))
    assert_leaves(column * torch.arange(4), {"x": column["x"] * torch.arange(4)[:, None]}, (2, 4))
    for operand in (row[:3], torch.ones(3)):
        with pytest.raises(RuntimeError, match=r"\[3\]"):
            row + operand


@pytest.mark.parametrize("name", ["sub", "sub_", "div", "pow_", "__lt__"])
def test_leaves_pair_by_key(name):
    first = {"a": torch.tensor(1.0), ("n", "b"): torch.tensor(2.0), ("n", "c"): torch.tensor(5.0)}
    second = {
        key: torch.tensor(value)
        for key, value in zip(reversed(first), (4.0, 3.0, 0.5), strict=True)
    }
    expected = mapped(lambda x, y: getattr(x.clone(), name)(y), first, second)
    assert_leaves(getattr(TensorDict(first), name)(TensorDict(second)), expected)


def test_keys_that_one_side_lacks():
    left, right = TensorDict(a=5, n={"b": 7, "c": 9}), TensorDict(n={"d": 2, "b": 3})
    with pytest.raises(KeyError, match='"a"'):
        left - right
    with pytest.raises(KeyError, match='"d"'):
        left.select(("n", "b")) - right
    assert as_lists(left.sub(right, default="intersection")) == {"n": {"b": 4}}
    assert as_lists(left.sub(right, default=torch.tensor(1))) == {
        "a": 4,
        "n": {"b": 4, "c": 8, "d": -1},
    }


def test_in_place_forms_ignore_the_extra_keys_of_their_operand():
    assert as_lists(TensorDict(a=1).add_(TensorDict(extra=5, a=2))) == {"a": 3}


def test_text_passes_through():
    td = TensorDict(x=[1, 2], text=["a", "b"], batch_size=[2])
    assert as_lists(-(td + td).mul_(2)) == {"x": [-4, -8], "text": ["a", "b"]}


@pytest.mark.parametrize(
    ("last", "operand", "error"),
    [
        (torch.ones(2).long(), 0.5, RuntimeError),
        (torch.ones(2), TensorDict(first=[1.0, 1.0], batch_size=[2]), KeyError),
        (
            torch.ones(2),
            TensorDict(first=[1, 1], last=torch.ones(2, 3), batch_size=[2]),
            RuntimeError,
        ),
        (torch.ones(2, requires_grad=True), 1, RuntimeError),
        (torch.ones(1).expand(2), 1, RuntimeError),
    ],
    ids=["dtype", "key", "shape", "gradient", "expanded"],
)
def test_in_place_forms_are_all_or_nothing(last, operand, error):
    td = TensorDict(first=torch.ones(2), last=last, batch_size=[2])
    with pytest.raises(error, match='"last"'):
        td.add_(operand)
    assert as_lists(td) == {"first": [1, 1], "last": [1, 1]}


def test_a_tensor_under_two_keys_is_updated_once():
    tied = torch.tensor([1.0, 2.0])
    td = TensorDict({"a": tied, "n": {"b": tied}}, [2])
    td.add_(1).mul_(td).neg_()
    assert tied.tolist() == [-4, -9]


def test_operands_that_share_memory_with_the_target_are_read_as_they_were():
    td = TensorDict(a=[1.0, 2.0], b=[10.0, 20.0], batch_size=[2])
    td += TensorDict(a=td["b"], b=td["a"], batch_size=[2])
    assert as_lists(td) == {"a": [11, 22], "b": [11, 22]}
    td -= td["a"]
    assert as_lists(td) == {"a": [0, 0], "b": [0, 0]}
    ramp = TensorDict(x=[1, 2, 3, 4], batch_size=[4])
    ramp[1:].add_(ramp[:-1])
    assert as_lists(ramp) == {"x": [1, 3, 5, 7]}


def test_out_is_filled_when_a_tensor_comes_first():
    td = TensorDict(x=[1.0, 2.0], batch_size=[2])
    out = TensorDict(x=[0.0, 0.0], batch_size=[2])
    assert torch.sub(torch.tensor(10.0), td, out=out) is out
    assert as_lists(out) == {"x": [9, 8]}


def test_an_operand_of_another_type_is_refused():
    with pytest.raises(TypeError, match="str"):
        TensorDict(x=1) + "text"
