"""Pickle protocol 5 hands over the memory of large leaves. tests/cluster has the object store."""

import copy
import gc
import io
import pickle
import threading
import weakref

import numpy as np
import pytest
import torch

import tensorgrove
from support.batches import assert_same
from tensorgrove import TensorClass, TensorDict, lazy_stack

ROWS = 1024
# A torch that cannot tell of a write gets a copy of read-only memory at once.
COPIES_ON_WRITE = torch.__version__ >= "2.14"


class Sample(TensorClass):
    x: torch.Tensor
    inner: TensorDict


def sample():
    inner = TensorDict(y=torch.arange(ROWS), batch_size=[ROWS])
    return TensorDict(x=torch.randn(ROWS, 4), inner=inner, batch_size=[ROWS])


def dumped(value):
    buffers = []
    return pickle.dumps(value, 5, buffer_callback=buffers.append), buffers


def stored(buffers, offset=0):
    """Read-only copies, as a store would give, `offset` bytes past torch's alignment."""
    arrays = [torch.empty(offset + len(b.raw()), dtype=torch.uint8).numpy() for b in buffers]
    for array, buffer in zip(arrays, buffers, strict=True):
        array[offset:] = np.frombuffer(buffer.raw(), np.uint8)
    return [memoryview(array[offset:]).toreadonly() for array in arrays]


def inferred():
    with torch.inference_mode():
        return sample()


KINDS = {
    "plain": sample,
    "tensorclass": lambda: Sample.from_tensordict(sample()),
    "lazy": lambda: lazy_stack([sample(), sample()]),
    "consolidated": lambda: sample().consolidate(),
    "rows": lambda: sample()[: ROWS // 2],
    "strided": lambda: sample()[::2],
    "transposed": lambda: sample().view(32, 32).permute(1, 0),
    "bfloat16": lambda: sample().to(torch.bfloat16),
    "inference": inferred,
}


@pytest.mark.parametrize("is_held", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_no_large_leaf_is_copied_into_the_pickle(kind, is_held):
    td = KINDS[kind]()
    held = list(td.values(True, True)) if is_held else []
    letter, buffers = dumped(td)
    assert len(letter) < 2000
    assert sum(len(buffer.raw()) for buffer in buffers) == td.bytes()
    assert not any(map(vars, held))
    for loaded in (
        pickle.loads(letter, buffers=stored(buffers)),
        pickle.loads(letter, buffers=stored(buffers, offset=1)),
        pickle.loads(letter, buffers=[bytes(buffer) for buffer in buffers]),
        pickle.loads(pickle.dumps(td, 5)),
    ):
        assert type(loaded) is type(td)
        assert loaded.is_consolidated() == td.is_consolidated()
        assert_same(loaded, td)


def test_a_write_does_not_reach_the_container_that_was_pickled():
    td = sample()
    letter, buffers = dumped(td)
    pickle.loads(letter, buffers=buffers).zero_()
    assert td["x"].all()


def test_a_leaf_that_the_pickle_holds_elsewhere_stays_one_object():
    x = torch.randn(ROWS)
    first, second = TensorDict(a=x, b=x), TensorDict(c=x)
    letter, buffers = dumped([first, second, x])
    assert len(buffers) == 1
    first, second, bare = pickle.loads(letter, buffers=stored(buffers))
    assert first["a"] is first["b"] is second["c"] is bare
    bare, first = pickle.loads(pickle.dumps([x, TensorDict(a=x)], 5))
    assert first["a"] is bare
    assert (vars(x), vars(bare)) == ({}, {})


def test_other_threads_pickle_and_copy_a_leaf_as_usual_while_it_is_lent():
    x, letters, copies = torch.randn(ROWS), [], []

    def meanwhile():
        letters.append(pickle.dumps(x, 4))
        copies.extend([copy.copy(x), copy.deepcopy(x)])

    class Pausing(pickle.Pickler):
        def persistent_id(self, part):
            if part is x:
                thread = threading.Thread(target=meanwhile)
                thread.start()
                thread.join()

    buffers = []
    Pausing(io.BytesIO(), 5, buffer_callback=buffers.append).dump(TensorDict(x=x))
    assert (len(buffers), len(letters), len(copies)) == (1, 1, 2)
    assert b"tensorgrove" not in letters[0]
    assert all(torch.equal(each, x) and not vars(each) for each in copies)


def test_a_leaf_that_was_offered_in_vain_is_saved_by_torch_later():
    x, file = torch.randn(ROWS), io.BytesIO()
    pickle.dumps([x, TensorDict(x=x)], 5)
    torch.save(x, file)
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), weights_only=True), x)


def test_leaves_that_are_more_than_their_bytes_stay_whole():
    noted = torch.zeros(ROWS)
    noted.unit = "m"
    td = TensorDict(
        noted=noted,
        frozen=torch.nn.Parameter(torch.zeros(ROWS), requires_grad=False),
        trained=torch.zeros(ROWS, requires_grad=True),
        conjugate=torch.full([ROWS], 1j).conj(),
    )
    letter, buffers = dumped(td)
    loaded = pickle.loads(letter, buffers=buffers)
    assert loaded["noted"].unit == "m"
    assert isinstance(loaded["frozen"], torch.nn.Parameter)
    assert loaded["trained"].requires_grad
    assert_same(loaded, td)


def through_numpy(td):
    td["x"].numpy()[0] = 7


WRITES = {
    "operator": lambda td: td["x"].add_(1),
    "out": lambda td: torch.neg(td["x"], out=td["x"]),
    "view": lambda td: td[3]["x"].fill_(7),
    "row": lambda td: td.__setitem__(3, td[4]),
    "rows": lambda td: td.__setitem__(torch.tensor([1, 2]), td[5:7]),
    "update_": lambda td: td.update_(torch.ones_like(td)),
    "zero_": lambda td: td.zero_(),
    "arithmetic": lambda td: td.mul_(2),
    "mask": lambda td: td.masked_fill_(torch.arange(ROWS) < 9, 7),
    "stack": lambda td: torch.stack(td.clone().flip(0).unbind(0), out=td),
    "numpy": through_numpy,
    "dlpack": lambda td: torch.from_dlpack(td["x"]).fill_(7),
    "storage": lambda td: td["x"].untyped_storage().__setitem__(slice(0, 64), 0),
    "shared": lambda td: td["x"].share_memory_().fill_(7),
}


@pytest.mark.parametrize("kind", ["plain", "consolidated"])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_never_reaches_read_only_memory(write, kind):
    original = KINDS[kind]()
    letter, buffers = dumped(original)
    store = stored(buffers)
    writer, reader = (pickle.loads(letter, buffers=store) for _ in range(2))
    earlier_view, expected = writer[:9], original.clone()
    WRITES[write](writer)
    WRITES[write](expected)
    assert (expected != original).any()
    assert_same(writer, expected)
    assert_same(earlier_view, expected[:9])
    assert_same(reader, original)
    assert list(map(bytes, store)) == list(map(bytes, buffers))


def test_read_only_memory_is_read_in_place_and_passed_on_read_only():
    letter, buffers = dumped(TensorDict(x=torch.zeros(ROWS, dtype=torch.int32)))
    (memory,) = stored(buffers)
    td = pickle.loads(letter, buffers=[memory])
    assert (td["x"].sum(), (td + 1)["x"][0], copy.deepcopy(td)["x"][0]) == (0, 1, 0)
    letter, buffers = dumped(td)
    pickle.loads(letter, buffers=buffers)["x"][1:] += 1
    assert not any(memory)
    memory.obj[:4] = 255
    assert td["x"][0] == -1 or not COPIES_ON_WRITE


def test_threads_that_write_at_once_all_reach_one_copy():
    letter, buffers = dumped(TensorDict(x=torch.zeros(4, 1 << 18), batch_size=[4]))
    store = stored(buffers)
    for _ in range(10):
        x, barrier = pickle.loads(letter, buffers=store)["x"], threading.Barrier(4)

        def write(row, barrier=barrier):
            barrier.wait()
            row.fill_(1)

        threads = [threading.Thread(target=write, args=(row,)) for row in x]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert x.all()
    assert not store[0].obj.any()


def test_memory_lives_as_long_as_what_uses_it():
    letter, buffers = dumped(TensorDict(x=torch.ones(ROWS)))
    gc.collect()
    array = torch.empty(ROWS).numpy()
    array[:] = np.frombuffer(buffers[0], np.float32)
    part, lender = pickle.loads(letter, buffers=[array])["x"][5:], weakref.ref(array)
    del array
    assert (lender() is not None) == COPIES_ON_WRITE
    assert part.sum() == ROWS - 5
    del part
    assert lender() is None


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda array: array[:-8], "cannot have"), (lambda array: array[::2], "contiguous")],
)
def test_a_buffer_that_does_not_fit_is_refused(spoil, message):
    letter, (buffer,) = dumped(TensorDict(x=torch.ones(ROWS)))
    with pytest.raises(ValueError, match=message):
        pickle.loads(letter, buffers=[spoil(np.frombuffer(buffer, np.uint8))])


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_in_band_the_format_is_the_documented_one(protocol):
    class Raw(pickle.Unpickler):
        def find_class(self, module, name):
            if (module, name) == ("tensorgrove", "_unpack"):
                return lambda packed: packed
            if name == "TensorDict":
                return type(name, (), {})
            return super().find_class(module, name)

    data = bytes(range(256)) * 16
    td = TensorDict(x=torch.tensor([*data], dtype=torch.uint8).view(64, 64).T.clone())
    state = vars(Raw(io.BytesIO(pickle.dumps(td, protocol))).load())
    assert state["version"] == 1
    if tensorgrove.direct_route():
        assert state["entries"] == {"x": (torch.uint8, (64, 64), (1, 64), data)}
        assert type(state["entries"]["x"][3]) is bytes
    entries = tensorgrove._unpack({"x": (torch.uint8, (64, 64), (1, 64), data)})
    assert torch.equal(entries["x"], td["x"])
