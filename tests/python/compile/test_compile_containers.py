"""Containers under torch.compile give what they give in eager code, or break the graph."""

import numpy as np
import pytest
import torch
from torch._dynamo.exc import Unsupported

import tensorgrove
from support.compiling import assert_same_as_eager, compiled, counted, summary
from tensorgrove import MetaData, NonTensorData, TensorDict, UnbatchedTensor, lazy_stack

pytestmark = pytest.mark.one_route


class Note:
    pass


def sample(rows=4, prefix="t"):
    leaves = {"a": torch.arange(rows * 3.0).view(rows, 3), "n": {"b": torch.ones(rows)}}
    texts = {"text": prefix, "rows": [f"{prefix}{row}" for row in range(rows)]}
    return TensorDict({**leaves, **texts}, [rows], names=["row"])


def numbers(rows=4):
    return sample(rows).exclude("text", "rows")


def ragged():
    members = [TensorDict(a=torch.full((2, 3), 1.0 + n), own=torch.ones(2, n + 1)) for n in (0, 1)]
    return lazy_stack([member.auto_batch_size_(1) for member in members], 1)


def read_set_build_and_slice(td):
    td["c"] = td["a"] * td["n", "b"].unsqueeze(-1)
    td.set(("m", "d"), td.get("c") + td.batch_size[0])
    built = TensorDict({"x": td["c"], "inner": td["m"]}, td.batch_size, device="cpu")
    return built[1:3]


def rearrange(td):
    td.rename_key_("a", ("n", "a"))
    del td["n", "b"]
    td.set("rows", td.get("rows").clone())
    td[0] = td.clone()[1]
    return torch.cat([td.clone(), torch.stack(td.unbind(0))]).reshape(2, -1).lock_()


def walk(td):
    total = sum(value.sum() for value in td.values(True, True))
    keys = [key for key in td.keys(True) if key in td]
    return td.apply(lambda x, y: x + y + total + len(keys) + len(td), td).select("a", "text")


def convert(td):
    note = Note()
    built = TensorDict({"array": np.ones((4, 2)), "numbers": [1, 2, 3, 4], "note": note}, [4])
    assert built["note"] is note
    return built.exclude("note").update(td.exclude("rows"))[np.array([3, 0])]


def recover(td):
    try:
        return td.select("absent")
    except KeyError:
        return td.exclude("a")


def apply_with_options(td):
    scaled = td.named_apply(lambda key, x: x * len(key), nested_keys=True)
    td.apply_(lambda x, y: x + y, scaled)
    some = td.apply(lambda x, y: x if y is None else None, td.select("a"), default=None)
    return some, td.apply(lambda x: x.clone(), call_on_nested=True, device="cpu")


def choose_leaves(td):
    is_leaf = tensorgrove.is_leaf_nontensor
    flat = td.flatten_keys("/", is_leaf=lambda cls: True)
    return list(td.keys(True, True, is_leaf)), "rows" in td.keys(True, True, is_leaf), flat


def use_text(td):
    td = td.clone()
    td["rows"][1] = "changed"
    td["new"] = NonTensorData([1, 2])
    td["meta"] = MetaData({"k": 1})
    td[2] = td.select("a")[2].set("text", "other")
    stacked = torch.stack([td.select("meta", "new"), td.select("meta", "new")])
    return td["a"] * len(td["rows"][0]), td.flip(0), td.get("rows").tolist(), stacked[1]


def ask(td):
    facts = td.entry_class("a"), td.entry_class("n"), td.depth, td.dtype, td.sorted_keys, td.numel()
    return td["a"] + 1, facts, tensorgrove.unravel_key((("n",), "b")), td.to_dict()


def write_back(td):
    with td.unsqueeze(0) as wide, wide.flatten_keys() as flat:
        flat["n.c"] = flat["a"] * 2
    copy = td.copy()
    with copy.lock_():
        with copy.unlock_():
            copy["d"] = td["a"] + 1
        was_locked = copy.is_locked
    return copy, was_locked


@pytest.mark.parametrize(
    "function",
    [
        *(read_set_build_and_slice, rearrange, walk, convert, recover),
        *(apply_with_options, choose_leaves, use_text, ask, write_back),
    ],
)
def test_one_graph_gives_the_eager_result_and_the_eager_changes(function):
    assert_same_as_eager(function, sample)


def test_lazy_stacks_stay_lazy_and_their_members_get_the_writes():
    def function(stack):
        stack["b"] = stack["a"].sum(-1)
        stack.append(stack[:, 0].clone())
        stack[0, 1]["a"].zero_()
        return stack.apply(torch.neg).unsqueeze(0), stack.select("a", "b").contiguous()

    assert_same_as_eager(function, ragged)


def test_identities_are_kept():
    def function(td, items):
        td["n", "c"] = td["a"] + 1
        return td.copy().set_non_tensor("items", items), td["n"], td.clone()

    td, items = sample().set_non_tensor("list", [Note()]), ["x"]
    child = td["n"]
    # An older Dynamo cannot trace the `deepcopy` of the list.
    copy, returned, clone = compiled(function, fullgraph=torch.__version__ >= "2.14")(td, items)
    assert td["n"] is returned is child
    assert copy["a"] is td["a"]
    assert copy["list"] is td["list"] is not clone["list"]
    assert copy["items"] is items


def write_to_a_view(td):
    view = td[1:]
    view[:-1] = view[1:] * 2
    return td.clone()


def write_to_a_view_of_a_copy(td):
    copy = td.clone()
    copy.reshape(2, 2).transpose(0, 1)[0, 1] = td[0].set("text", "other")
    return copy


def write_under_a_view(td):
    copy = td.clone()
    view = copy[::2]
    copy[2] = copy[1]
    return view


@pytest.mark.parametrize(
    "function", [write_to_a_view, write_to_a_view_of_a_copy, write_under_a_view]
)
def test_text_and_tensors_reach_the_same_views(function):
    assert_same_as_eager(function, sample, fullgraph=False, backend="eager")


@pytest.mark.parametrize("cut", [slice(None), slice(None, None, 2)])
def test_a_view_that_leaves_the_graph_still_shares_its_text(cut):
    def function(td):
        td.lock_()
        return td[1:].unsqueeze(0), td["a"] + 1

    results = []
    for call in (compiled(function, backend="eager"), function):
        whole = sample(8)
        call(whole[cut])[0][0, 1] = sample(prefix="new")[0]
        results.append(summary(whole))
    assert results[0] == results[1]
    assert "new0" in whole["rows"]


@pytest.mark.parametrize(
    ("backend", "view"),
    [
        ("aot_eager", lambda td: td[1:, ::2]),
        ("eager", lambda td: td.transpose(0, 1)[1].split(2)[1]),
        ("eager", lambda td: td.copy().flatten_keys().reshape(-1)[3:].unflatten_keys()),
        ("eager", lambda td: td.clone()[1:]),
        ("eager", lambda td: td[torch.tensor([1, 0])]),
    ],
)
def test_a_view_shares_one_value_for_all_rows_whatever_their_number(backend, view):
    fast = compiled(view, dynamic=True, backend=backend)
    for rows in (4, 7):
        results = []
        for call in (fast, view):
            td = TensorDict(x=torch.zeros(rows, 3), n={"text": "old"}, batch_size=[rows, 3])
            call(td)[0] = {"x": 1.0, "n": {"text": "new"}}
            results.append((td["x"].tolist(), td.get(("n", "text")).tolist()))
        assert results[0] == results[1]


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_compiled_write_refuses_what_its_entry_cannot_hold(backend):
    def function(td, values):
        td[:2] = {"count": values}

    fast = compiled(function, backend=backend)
    td = TensorDict(count=[0, 0, 0], batch_size=[3])
    fast(td, torch.tensor([1.0, 2.0]))
    with pytest.raises(RuntimeError, match="int64 cannot hold"):
        fast(td, torch.tensor([3.0, 0.5]))
    assert td["count"].tolist() == [1, 2, 0]


def test_a_block_may_begin_after_the_graph_has_ended():
    td = numbers()
    with compiled(lambda td: td.set("c", td["a"] + 1).reshape(2, 2))(td) as square:
        square["d"] = torch.eye(2)
    assert td["d"].tolist() == [1, 0, 0, 1]
    with compiled(lambda td: td.set("e", td["a"] + 1).lock_())(td):
        assert td.is_locked
    assert not td.is_locked


def test_a_block_that_fails_writes_nothing_back():
    def function(td):
        try:
            with td.reshape(2, 2) as square:
                square["d"] = square["a"] + 1
                square["absent"]
        except KeyError:
            return td["a"] + 1

    assert_same_as_eager(function, numbers)


def test_other_values_and_other_text_do_not_recompile():
    def function(td):
        return torch.stack([td[1:].clone() * 2, td.roll(1, 0)[:-1]]).exclude("n")

    fast, counter = counted(function)
    for prefix in "abc":
        assert summary(fast(sample(prefix=prefix))) == summary(function(sample(prefix=prefix)))
    # Before torch 2.12, Dynamo cannot ask a string's type without fixing its value.
    assert counter.frame_count == (1 if torch.__version__ >= "2.12" else 3)


def test_text_that_decides_the_result_is_guarded():
    def function(left, right):
        return torch.cat([left, right]), (left == right)["a"]

    fast = compiled(function)
    for prefix in "tu":
        pair = sample().exclude("rows"), sample(prefix=prefix).exclude("rows")
        assert summary(fast(*pair)) == summary(function(*pair))


def test_our_own_helpers_are_not_guarded():
    names = []

    def listed(guards):
        names.extend(guard.name for guard in guards)
        return [True] * len(guards)

    options = {"guard_filter_fn": listed}
    function = torch.compile(
        lambda td: td.clone(), backend=lambda graph, _, **__: graph, options=options
    )
    assert function(TensorDict(a=torch.ones(2)))["a"].tolist() == [1, 1]
    assert any("_settings" in name for name in names)
    assert not any("_compile" in name for name in names)


def test_a_switch_is_guarded():
    def function(td):
        return torch.stack([td, td + 1])

    fast = compiled(function)
    for is_lazy in (False, True):
        with tensorgrove.set_lazy_legacy(is_lazy):
            assert summary(fast(numbers())) == summary(function(numbers()))


@pytest.mark.parametrize("dynamic", [True, None])
def test_the_batch_size_stays_symbolic(dynamic):
    def function(td):
        parts = [td[1:].exclude("text"), td.flip(0).exclude("text")]
        joined = torch.cat(parts).unsqueeze(0).expand(2, -1).set("note", "shared").reshape(-1)
        return joined.apply(lambda x: x * len(td)).sum(0), TensorDict(x=td["a"], batch_size=len(td))

    def make(rows):
        return sample(rows).exclude("rows")

    fast, counter = counted(function, dynamic=dynamic)
    for rows in (4, 5, 9, 12):
        assert summary(fast(make(rows))) == summary(function(make(rows)))
    assert counter.frame_count == (1 if dynamic else 2)


def test_a_mask_selects_any_number_of_rows_in_one_graph():
    def function(td, limit):
        mask = td["a"][:, 0] > limit
        td.masked_fill_(~mask, -1)
        return td[mask].apply(torch.neg)

    fast, counter = counted(function)
    for limit in torch.tensor([1.0, 4.0, 99.0]):
        assert summary(fast(numbers(), limit)) == summary(function(numbers(), limit))
    assert counter.frame_count == 1


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        return result * 2 if func is torch.Tensor.clone else result


def with_leaf(leaf):
    return lambda: numbers().set("odd", leaf())


def held():
    parent = TensorDict(child=numbers()).lock_()
    return parent["child"], parent


def unlock_if_possible(td, parent):
    try:
        td.unlock_()
    except RuntimeError:
        return td["a"] + 1


UNTRACEABLE = {
    "any": (lambda td: td["a"] + 1 if td.any() else td["a"], numbers),
    "text by tensor": (lambda td: td.add_(1)[td["n", "b"].long()], sample),
    "shared text": (lambda td: td.update_(td.flip(0)), sample),
    "text by mask": (lambda td: td[td["a"][:, 0] > 4], sample),
    "values": (lambda td: (td * 2).tolist(convert_tensors=True), numbers),
    "repr": (lambda td: repr(td * 2), numbers),
    "unbatched": (lambda td: (td * 2)[0], with_leaf(lambda: UnbatchedTensor(torch.ones(4)))),
    "subclass": (lambda td: td.clone(), with_leaf(lambda: torch.ones(4).as_subclass(Doubling))),
    "held lock": (unlock_if_possible, held),
}


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_what_cannot_be_traced_breaks_the_graph_or_says_why(name):
    if name == "subclass" and torch.__version__ < "2.14":
        pytest.skip("when Dynamo compiles a __torch_function__ by itself, it applies it twice")
    function, make = UNTRACEABLE[name]
    assert_same_as_eager(function, make, fullgraph=False, backend="eager")
    with pytest.raises(Unsupported, match="tensorgrove cannot trace"):
        assert_same_as_eager(function, make)


def test_an_error_that_depends_on_values_is_not_swallowed():
    def function(td, rows):
        td[rows] = 0

    fast = compiled(function, backend="eager")
    fast(numbers(), torch.tensor([0]))
    with pytest.raises(IndexError):
        fast(numbers(), torch.tensor([7]))


def test_mapped_leaves_are_read_and_written(tmp_path):
    def function(td):
        td[0] = td[1] * 2
        return td[:2] + 1

    mapped, plain = numbers().memmap_(tmp_path), numbers().cpu().lock_()
    assert summary(compiled(function, backend="eager")(mapped)) == summary(function(plain))
    assert tensorgrove.load_memmap(tmp_path)["a"].equal(plain["a"])


def test_loaded_leaves_are_inputs_of_a_lowered_graph(tmp_path):
    def function(td):
        return td["a"].T @ td["a"].view(-1, 3)

    numbers().save(tmp_path)
    assert compiled(function)(tensorgrove.load(tmp_path)).equal(function(numbers().cpu()))


def test_a_nested_region_takes_containers():
    @torch.compiler.nested_compile_region
    def double(td):
        return td * 2

    assert_same_as_eager(lambda td: double(double(td)), numbers)
