"""Calls at the edge of the API that programs written for tensordict make."""

import pytest
import torch

from tensorgrove import TensorDict, lazy_stack, unravel_key_list
from tensorgrove.nn import TensorDictModuleBase


def test_a_string_is_no_list_of_keys():
    with pytest.raises(TypeError, match="the one key 'speed'"):
        unravel_key_list("speed")
    assert unravel_key_list(("a", ("b", ("c",)))) == ["a", ("b", "c")]


def test_a_ragged_stack_counts_the_elements_of_its_members():
    stack = lazy_stack([TensorDict(batch_size=[size, 2]) for size in (2, 3)])
    assert (stack.numel(), lazy_stack([stack, stack]).numel()) == (10, 20)


@pytest.mark.parametrize("function", [torch.var, torch.std])
@pytest.mark.parametrize("unbiased", [False, True])
def test_a_lone_flag_is_unbiased(function, unbiased):
    x = torch.arange(6.0).view(2, 3)
    assert function(TensorDict(x=x, batch_size=[2, 3]), unbiased)["x"] == function(x, unbiased)


def test_the_first_cpu_keeps_its_index_and_copies_nothing():
    x = torch.ones(2)
    td = TensorDict(x=x, device="cpu:0")
    assert td.device == torch.device("cpu:0")
    assert td["x"] is x


def test_excluding_nothing_in_place_is_allowed_when_locked():
    td = lazy_stack([TensorDict(x=1, only={"y": 2}), TensorDict(x=3)]).lock_()
    assert td.exclude(inplace=True) is td.exclude("absent", ("only", "z"), inplace=True) is td
    for key in ("x", "only", ("only", "y")):
        with pytest.raises(RuntimeError, match="locked"):
            td.exclude(key, inplace=True)


def test_cat_gives_parts_the_batch_dimensions_of_the_first():
    steps = TensorDict(x=torch.zeros(3, 5), batch_size=[3, 5])
    episodes = TensorDict(x=torch.ones(2, 5), batch_size=[2])
    joined = torch.cat([steps, episodes])
    assert (joined.batch_size, joined["x"].sum(1).tolist()) == ((5, 5), [0, 0, 0, 5, 5])
    assert torch.cat([episodes, steps]).batch_size == (5,)
    assert (steps.batch_size, episodes.batch_size) == ((3, 5), (2,))
    with pytest.raises(RuntimeError, match='"x"'):
        torch.cat([steps, TensorDict(x=torch.ones(2, 4), batch_size=[2])])


@pytest.mark.parametrize(
    ("own", "expected"), [(None, ["row", "time"]), (["row"], ["row", "time"]), (["x"], [None] * 2)]
)
def test_cat_of_parts_with_fewer_dimensions_keeps_the_names_of_the_first(own, expected):
    steps = TensorDict(next={"x": torch.zeros(3, 5)}, batch_size=[3, 5], names=["row", "time"])
    episodes = TensorDict(next={"x": torch.ones(2, 5)}, batch_size=[2], names=own)
    joined = torch.cat([steps, episodes])
    assert joined.names == joined["next"].names == expected
    assert episodes.names == episodes["next"].names == (own or [None])


def test_a_module_has_its_own_copy_of_the_keys_of_its_class():
    class Reader(TensorDictModuleBase):
        in_keys, out_keys = ["a"], ["b"]

    changed = Reader()
    changed.in_keys.append("c")
    changed.out_keys.append("d")
    assert (changed.in_keys, changed.out_keys) == (["a", "c"], ["b", "d"])
    assert (Reader().in_keys, Reader().out_keys) == (["a"], ["b"])
