"""The calls whose cost must not grow with their container give what the plain way would.

Nothing here is timed: benchmarks/growth.py does that.
"""

import gc
import heapq
import importlib
import json
import pickle
import random
import tracemalloc
import weakref
from pathlib import Path

import pytest
import torch
from torch.nn.utils import rnn

from support.dispatch import Recording
from tensorgrove import NonTensorStack, TensorDict, TensorDictParams, lazy_stack, pad_sequence
from tensorgrove.specs import Composite, Unbounded

LONG = 300


def peak_bytes(call):
    gc.collect(0)  # or a pass might fall within the call, and its finalizers would count
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_benchmark_calls_every_public_operation(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    calls = importlib.import_module("growth_calls")
    assert calls.missing() == set()
    monkeypatch.setattr(TensorDict, "brand_new", print, raising=False)
    assert calls.missing() == {"brand_new"}


class TestKeys:
    @pytest.mark.parametrize("seed", range(4))
    def test_changes_in_any_order_are_those_of_a_dict(self, seed):
        draw = random.Random(seed)
        model = {f"k{n}": torch.tensor(n) for n in range(LONG)}
        td, copies = TensorDict(model), []
        for step in range(1500):
            key, kind = f"k{draw.randrange(LONG)}", draw.random()
            assert (key in td, td.get(key) is model.get(key)) == (key in model, True)
            if kind < 0.55:
                assert td.pop(key, None) is model.pop(key, None)
            elif kind < 0.8:
                td[key] = model[key] = torch.tensor(step)
            elif kind < 0.96 and key in model:
                new = f"k{draw.randrange(LONG)}"
                td.rename_key_(key, new)
                if new != key:
                    model[new] = model.pop(key)
            elif kind > 0.98 and model:
                assert td.popitem() == model.popitem()
            elif kind > 0.96:
                copies.append((td.copy(), dict(model)))
            assert len(td.keys()) == len(model)
        for kept, expected in [*copies, (td, model)]:
            assert list(kept.items()) == list(expected.items())

    def test_a_refused_removal_changes_no_member(self):
        members = [TensorDict(a=1, b=2), TensorDict(a=3, b=4).lock_()]
        with pytest.raises(RuntimeError, match="locked"):
            del lazy_stack(members)["a"]
        assert list(members[0].keys()) == ["a", "b"]

    def test_popitem_of_a_lazy_stack_takes_the_last_key_that_all_members_have(self):
        key, value = lazy_stack([TensorDict(a=1, b=2, own=0), TensorDict(b=4, a=3)]).popitem()
        assert (key, value.tolist()) == ("b", [2, 4])

    def test_joined_tensors_are_removed_together_or_not_at_all(self):
        td = TensorDict(a=[1], b=[2], c=[3], n={"d": [4], "e": [5]})
        before = list(td.keys(True))
        with pytest.raises(ValueError, match="c"):
            td.cat_tensors("b", ("n", "d"), "a", out_key=("c", "below a tensor"))
        assert list(td.keys(True)) == before
        assert td.cat_tensors("b", ("n", "d"), "a", out_key="all")["all"].tolist() == [2, 4, 1]
        assert list(td.keys(True, True)) == ["c", ("n", "e"), "all"]

    def test_counting_makes_no_list(self):
        td = TensorDict({f"k{n}": torch.zeros(()) for n in range(5000)})
        assert peak_bytes(lambda: len(td.keys())) < 1000

    def test_the_shortcuts_agree_with_the_python_methods(self):
        td = TensorDict(a=torch.ones(2), n={"b": torch.ones(2)}, text="t", batch_size=[2])
        assert list(td.keys()) == list(td.keys(sort=False)) == ["a", "n", "text"]
        assert list(td.keys(True, True)) == list(td.keys(True, leaves_only=True))
        assert list(map(id, td.values())) == list(map(id, td.values(sort=False)))
        assert [(k, id(v)) for k, v in td.items()] == [(k, id(v)) for k, v in td.items(sort=False)]
        for name in ("batch_size", "shape", "ndim", "batch_dims", "device", "is_locked"):
            for each in (td, td.to("cpu").lock_(), td.to("meta"), td[0], lazy_stack([td, td])):
                plain = getattr(TensorDict, name).fget(each)
                assert (getattr(each, name), type(getattr(each, name))) == (plain, type(plain))
        assert [TensorDict({}, [n]).shape for n in range(LONG)] == [(n,) for n in range(LONG)]

    def test_a_composite_keeps_its_order_and_lookups(self):
        draw, model, spec = random.Random(0), {}, Composite()
        for step in range(1000):
            key = f"k{draw.randrange(60)}"
            assert (key in spec, len(spec)) == (key in model, len(model))
            if key in model and draw.random() < (0.9 if step % 400 > 250 else 0.3):
                assert spec.pop(key).shape == (model.pop(key),)
            else:
                spec[key], model[key] = Unbounded(shape=[step]), step
        assert [(key, each.shape[0]) for key, each in spec.items()] == list(model.items())

    @pytest.mark.parametrize("key", ["new", ("n", "new"), "k7"])
    def test_setting_a_parameter_looks_at_no_other(self, key):
        leaves = {f"k{n}": torch.zeros(()) for n in range(3000)}
        params = TensorDictParams(TensorDict({**leaves, "n": leaves}))
        assert peak_bytes(lambda: params.set(key, torch.ones(()))) < 10_000
        assert isinstance(params[key], torch.nn.Parameter)
        assert params[key] == 1


def named(shape):
    count = torch.Size(shape).numel()
    return TensorDict(text=[f"t{n}" for n in range(count)], batch_size=[count]).reshape(shape)


class TestListsOfRows:
    def test_a_subscript_makes_no_new_list(self):
        td, stack = named([5000]), lazy_stack([TensorDict() for _ in range(5000)])

        def read_and_write():
            td[3] = td[4]
            td["text"][5] = td["text"][3]
            stack.append(stack.tensordicts[-1].copy())

        read_and_write()
        assert peak_bytes(read_and_write) < 8000
        assert (td["text"][5], len(stack.tensordicts)) == ("t4", 5002)

    @pytest.mark.parametrize("shape", [[LONG], [LONG, 2]])
    @pytest.mark.parametrize("rows", [slice(None), slice(7, None), slice(None, None, 2)])
    def test_every_kind_of_write_shows(self, shape, rows):
        draw, whole = random.Random(0), named(shape)
        td = whole[rows]
        for step in range(150):
            row, kind = draw.randrange(len(td)), draw.randrange(5)
            if kind == 0:
                td["text"][row] = f"list {step}"
            elif kind == 1:
                whole[draw.randrange(LONG)] = whole[row]
            elif kind == 2:
                whole[row : row + draw.randrange(60)] = TensorDict(text=f"many {step}")
            elif kind == 3 and len(shape) > 1:
                td["text"][row].append("only in this list")
            expected = td.get("text").tolist()
            assert td["text"][row - 1] == expected[row - 1]
            if step % 3 == 0:
                assert td["text"] == expected

    def test_a_list_is_a_snapshot_that_c_code_can_read(self):
        td = named([LONG])
        assert td["text"][0] == "t0"
        kept = td["text"]
        td["text"][0] = "new"
        assert json.dumps(kept) == json.dumps([f"t{n}" for n in range(LONG)])
        assert td["text"][0] == "new"

    def test_a_list_that_a_call_changed_and_returned_is_not_reused(self):
        names = ["a", *(f"row {row}" for row in range(300, 0, -1))]
        td = TensorDict(text=NonTensorStack(*names), batch_size=[301])

        def as_heap(own):
            heapq.heapify(own)
            return own

        # Outside an assert, which would keep the list in a variable.
        least = as_heap(td["text"])[0]
        assert (least, td["text"]) == ("a", names)

    @pytest.mark.parametrize("change", [heapq.heapify, list.reverse, lambda own: own.reverse()])
    def test_a_changed_list_is_not_used_again(self, change):
        td = named([LONG])
        values = td["text"]
        change(values)
        assert values[0]
        del values
        assert td["text"] == [f"t{n}" for n in range(LONG)]

    def test_members_follow_the_stack(self):
        members = [TensorDict(x=n) for n in range(LONG)]
        stack = lazy_stack(members)
        for position in (LONG, 0, 100):
            assert stack.tensordicts[-1] is members[-1]
            members.insert(position, TensorDict(x=-1))
            stack.insert(position, members[position])
            assert list(map(id, stack.tensordicts)) == list(map(id, members))
        stack.tensordicts[0] = None
        assert stack.tensordicts[0] is members[0]
        assert torch.stack(stack.tensordicts)["x"].tolist() == stack["x"].tolist()
        assert type(pickle.loads(pickle.dumps(stack.tensordicts))) is list

    @pytest.mark.parametrize("has_cycle", [False, True])
    def test_the_kept_items_are_freed_with_the_container(self, has_cycle):
        class Note:
            pass

        td = TensorDict(text=[Note() for _ in range(LONG)], batch_size=[LONG])
        td["text"][0].owner = td if has_cycle else None
        alive = weakref.ref(td["text"][0])
        del td
        if has_cycle:
            gc.collect()
        assert alive() is None

    def test_inserts_into_text_are_those_of_a_list(self):
        draw, model, stack = random.Random(0), [], NonTensorStack()
        for n in range(LONG):
            position = draw.randrange(-5, n + 5) if n % 10 == 0 else n
            model.insert(position, f"t{n}")
            stack.insert(position, f"t{n}")
            assert stack[torch.tensor([0, n])].tolist() == [model[0], model[n]]
            assert stack.tolist(as_linked_list=True)[-1] == model[-1]
        view = stack[:]
        stack.extend(["a", "b"])
        assert (stack.tolist(), view.tolist()[:LONG]) == ([*model, "a", "b"], model)
        with pytest.raises(RuntimeError, match="do not fit"):
            stack.append(NonTensorStack("a", "b"))


INDICES = [1, -1, slice(1, 3), torch.tensor([3, 0]), torch.tensor([[2], [0]]), torch.tensor(2)]


class TestPickedMembers:
    @pytest.mark.parametrize("item", INDICES)
    @pytest.mark.parametrize("key", ["x", ("n", "x")])
    @pytest.mark.parametrize("dim", [0, 1])
    def test_reads_and_writes_are_those_of_a_tensor(self, item, key, dim):
        x = torch.rand(5, 5, 2)
        stack = TensorDict(x=x.clone(), batch_size=[5, 5]).to_lazystack(dim)
        td = stack if key == "x" else TensorDict(n=stack, batch_size=[5])
        where = (slice(None),) * dim + (item,)
        part = td.get_at(key, where)
        assert torch.equal(part, x[where])
        part += 1  # a copy
        assert torch.equal(td[key], x)
        for value in (part, 7.0):
            x[where] = value
            assert torch.equal(td.set_at_(key, value, where)[key], x)

    def test_the_other_members_are_not_read(self):
        stack = lazy_stack(
            [TensorDict(x=torch.zeros(2)), TensorDict(x=torch.zeros(3)), TensorDict()]
        )
        assert stack.set_at_("x", torch.ones(3), 1).get_at("x", 1).tolist() == [1, 1, 1]
        assert stack.get_at("x", 2, "absent") == "absent"
        with pytest.raises(IndexError, match="3"):
            stack[:2].set_at_("x", 0, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64, torch.bool])
@pytest.mark.parametrize("index", [..., slice(3, 9000), slice(None, None, 2), torch.tensor([5, 0])])
@pytest.mark.parametrize("number", [0, 1, -0.0])
def test_a_number_is_written_as_torch_writes_it(dtype, index, number):
    x = torch.arange(30_000).reshape(-1, 3).remainder(7).to(dtype)
    td = TensorDict(x=x.clone(), batch_size=[len(x)])
    td[index] = x[index] = number
    assert torch.equal(td["x"].view(torch.uint8), x.view(torch.uint8))


def operator_calls(call):
    with Recording() as recording:
        call()
    return len(recording.operators)


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
@pytest.mark.parametrize("index", [5, slice(4, 9, 2), torch.tensor([7, -2])])
@pytest.mark.filterwarnings("ignore:.*nested tensors.*")
def test_a_few_rows_of_a_nested_tensor(layout, index):
    rows = [torch.rand(n % 3 + 1, 2) for n in range(40)]
    td = TensorDict(x=torch.nested.nested_tensor(rows, layout=layout), batch_size=[40])
    picked = torch.arange(40)[index].reshape(-1).tolist()
    td[index] = td[index].apply(lambda x: x * 2)
    for n, row in enumerate(td["x"].unbind()):
        assert torch.equal(row, rows[n] * (2 if n in picked else 1))


class TestPadSequence:
    @pytest.mark.parametrize("side", ["left", "right"])
    @pytest.mark.parametrize("dim", [0, 1, -1])
    def test_it_pads_as_torch_does_with_the_same_gradients(self, side, dim):
        sources = [torch.rand(n, 2, 3, requires_grad=True) for n in (3, 0, 5, 3, 1)]
        items = [TensorDict(x=source.movedim(0, dim)) for source in sources]
        padded = pad_sequence(items, dim, -1.5, return_mask=True, padding_side=side)
        expected = rnn.pad_sequence(sources, True, -1.5, side)
        assert torch.equal(padded["masks", "x"], expected[:, :, 0, 0] >= 0)
        expected = expected.movedim(1, dim + (dim >= 0))
        assert torch.equal(padded["x"], expected)
        assert padded["x"].is_contiguous()
        weights = torch.rand_like(expected)
        ours, theirs = (torch.autograd.grad(x, sources, weights) for x in (padded["x"], expected))
        assert all(map(torch.equal, ours, theirs))

    def test_more_items_take_no_more_operators(self):
        items = [TensorDict(x=torch.ones(n % 4), batch_size=[n % 4]) for n in range(400)]
        few, many = (
            operator_calls(lambda part=part: pad_sequence(part, return_mask=True))
            for part in (items[:8], items)
        )
        assert few == many

    def test_mixed_dtypes_are_promoted(self):
        padded = pad_sequence([TensorDict(x=[1]), TensorDict(x=[0.5, 2.0])])
        assert padded["x"].tolist() == [[1, 0], [0.5, 2]]

    @pytest.mark.parametrize(
        ("other", "words"),
        [({"x": torch.ones(1, 3)}, "x"), ({"x": torch.ones(1, 2), "more": [1]}, "more")],
    )
    def test_items_that_differ_otherwise_are_refused(self, other, words):
        with pytest.raises(RuntimeError, match=words):
            pad_sequence([TensorDict(n={"x": torch.ones(2, 2)}), TensorDict(n=other)])
