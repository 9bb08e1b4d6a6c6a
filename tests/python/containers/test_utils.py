"""The helpers in `tensorgrove.utils`."""

import concurrent.futures
import logging

import numpy as np
import pytest
import torch

from support.kinds import Record
from tensorgrove import TensorDict, lazy_stack, utils
from tensorgrove.utils import assert_close, parse_tensor_dict_string, set_printoptions


@pytest.fixture
def logged(monkeypatch, caplog):
    monkeypatch.setattr(utils.logger, "handlers", [caplog.handler])
    assert utils.logger.isEnabledFor(logging.INFO)
    return caplog


def test_assert_close():
    td = TensorDict(a=1.0, n={"b": float("nan")}, s="hi")
    assert assert_close(td, TensorDict(s="hi", n={"b": float("nan")}, a=1.1), rtol=0, atol=0.2)
    assert assert_close(td, TensorDict(a=1.0, c=2), intersection=True)
    with pytest.raises(AssertionError, match=r"\('n', 'b'\) \(mine\)"):
        assert_close(td, td, equal_nan=False, msg="mine")
    with pytest.raises(AssertionError, match="Tensor and NonTensorData"):
        assert_close(TensorDict(a=1), TensorDict(a="1"))
    with pytest.raises(KeyError, match=r"first has \['s'\]"):
        assert_close(td, td.exclude("s"))
    with pytest.raises(TypeError, match="dict"):
        assert_close(td, {})


def test_assert_close_on_uneven_data():
    def lazy(last):
        return lazy_stack([TensorDict(a=[1.0]), TensorDict(a=[2.0, 3.0], b=last)])

    def jagged(sizes):
        rows = list(torch.arange(3.0).split(sizes))
        return TensorDict(a=torch.nested.nested_tensor(rows, layout=torch.jagged), batch_size=[2])

    for make, one, other in ((lazy, 1, 2), (jagged, [1, 2], [2, 1])):
        assert assert_close(make(one), make(one))
        with pytest.raises(AssertionError, match="does not match"):
            assert_close(make(one), make(other))


def test_expanding_to_the_right():
    assert utils.expand_right(torch.arange(2), (2, 3)).tolist() == [[0, 0, 0], [1, 1, 1]]
    assert utils.expand_as_right(TensorDict(batch_size=[1]), torch.ones(2, 3)).shape == (2, 3)
    for shape in ([3], [2, 3, 1]):
        with pytest.raises(RuntimeError, match=r"\[2, 3\]"):
            utils.expand_as_right(torch.ones(shape), torch.ones(2, 3))


@pytest.mark.parametrize(
    ("dtype", "holds"),
    [
        (torch.bool, {"bool"}),
        (torch.uint8, {"integer"}),
        (torch.bfloat16, {"floating", "inexact"}),
        (torch.complex64, {"inexact"}),
    ],
)
def test_dtype_tests(dtype, holds):
    for name in ("bool", "integer", "floating", "inexact"):
        test, tensor = getattr(utils, f"is_{name}"), torch.zeros(1, dtype=dtype)
        assert test(tensor) is test("key", tensor) is (name in holds)


def test_keys():
    keys = ["a", ("a", ("b", ("c",))), ("a", 1), ("a", ()), 1]
    assert list(map(utils.unravel_key_to_tuple, keys)) == [("a",), ("a", "b", "c"), (), (), ()]
    sequences = [[], ["a", ("b", "c")], ["a", 1], [()], {"a"}]
    assert list(map(utils.is_seq_of_nested_key, sequences)) == [True, True, False, False, False]


@pytest.mark.parametrize(
    "index",
    [
        ...,
        (0, ..., None, 1),
        (..., torch.ones(4, 5, dtype=torch.bool)),
        (np.array([[0, 1]]), ...),
        (True, ..., [[0, 1]]),
    ],
)
def test_an_ellipsis_is_written_out(index):
    x = torch.randn(2, 3, 4, 5)
    written = utils.convert_ellipsis_to_idx(index, x.shape)
    assert not any(part is ... for part in written)
    assert torch.equal(x[written], x[index])


@pytest.mark.parametrize("index", [(..., ...), (0, 0, ...)])
def test_a_bad_ellipsis(index):
    with pytest.raises(RuntimeError, match="index"):
        utils.convert_ellipsis_to_idx(index, [2])


def layout(td):
    return td.batch_size, {
        key: (entry.shape, entry.dtype, entry.device) if torch.is_tensor(entry) else layout(entry)
        for key, entry in td.items()
    }


def printable():
    x = torch.ones(3, 2)
    dtypes = [torch.bool, torch.uint8, torch.bfloat16, torch.complex64, torch.float8_e4m3fn]
    deep = TensorDict(empty={}, x=torch.ones(3, 2, 1, device="meta"), batch_size=[3, 2])
    return [
        TensorDict(),
        TensorDict({str(dtype): x.to(dtype) for dtype in dtypes}, [3], device="cpu"),
        TensorDict({"a b": x, "é, (c": x, "None": x, "device": deep}, [3]),
        TensorDict(w=torch.nn.Parameter(x), r=Record(x, x, deep, batch_size=[3]), batch_size=[3]),
        Record(x, None, deep, batch_size=[3]),
        lazy_stack([TensorDict(a=x, n={"b": 1})] * 2),
    ]


@pytest.mark.parametrize("compact", [True, False])
@pytest.mark.parametrize(
    "pasted",
    [
        lambda text: text,
        lambda text: text.replace("\n", " \r\n\t"),
        lambda text: f"\ufeff>>> print(td)\n{text}\n>>> TensorDict(batch_size=[9])",
    ],
)
def test_a_repr_is_read_back(compact, pasted):
    for td in printable():
        with set_printoptions(compact=compact):
            parsed = parse_tensor_dict_string(pasted(repr(td)))
        assert (layout(parsed), parsed.device) == (layout(td), td.device)


@pytest.mark.parametrize("compact", [True, False])
def test_a_repr_that_cannot_be_rebuilt_is_refused(compact):
    with set_printoptions(compact=compact):
        texts = [
            repr(TensorDict(s="text")),
            repr(lazy_stack([TensorDict(a=[1]), TensorDict(a=[1, 2])])),
            repr(lazy_stack([TensorDict(a=1), TensorDict(a=1, b=2)])),
        ]
        whole = repr(TensorDict(a=[1], n={"b": [2]}, batch_size=[1], device="cpu"))
    texts += [whole.replace("cpu", "abacus"), *(whole[:end] for end in range(len(whole)))]
    for text in texts:
        with pytest.raises(ValueError, match="parse_tensor_dict_string"):
            parse_tensor_dict_string(text)


def test_timeit(logged, monkeypatch):
    @utils.timeit("fn")
    def recurse(depth):
        return recurse(depth - 1) if depth else "done"

    utils.timeit.erase()
    with monkeypatch.context() as patch:
        patch.setattr(utils.time, "perf_counter", iter([0, 1, 2, 5, 10, 10.5]).__next__)
        assert recurse(1) == "done"
        with utils.timeit("block"):
            pass
    utils.timeit.print("run")
    utils.timeit.erase()
    utils.timeit.print()
    assert logged.messages == ["run block: 500 ms x 1 = 0.5 s", "run fn: 3000 ms x 2 = 6 s"]


def test_a_future_gives_its_tensordict_or_its_error():
    td = TensorDict()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert utils.TensorDictFuture([pool.submit(td.set, "a", 1)], td).result()["a"] == 1
        with pytest.raises(KeyError, match="b"):
            utils.TensorDictFuture([pool.submit(td.del_, "b")], td).result()


def test_print_directory_tree(tmp_path, logged):
    (root := tmp_path / "root").mkdir()
    (root / "sub").mkdir()
    (root / "sub/data").write_bytes(bytes(1536))
    (root / "loop").symlink_to(root)
    lines = ["Directory size: 1.50 KB", "root/", "    loop/", "    sub/", "        data"]
    assert utils.print_directory_tree(root).splitlines() == logged.messages == lines
    with pytest.raises(FileNotFoundError, match="absent"):
        utils.print_directory_tree(root / "absent")
