"""Specs and numbers are made where torch makes new tensors."""

import pytest
import torch

from tensorgrove import TensorDict, envs

SPECS = [
    lambda **where: envs.Unbounded((2,), **where),
    lambda **where: envs.Bounded(-1, 1, (2,), **where),
    lambda **where: envs.Categorical(3, **where),
    lambda **where: envs.MultiCategorical([2, 3], **where),
    lambda **where: envs.Binary(3, **where),
    lambda **where: envs.OneHot(3, **where),
    lambda **where: envs.MultiOneHot([2, 3], **where),
]


@pytest.fixture(params=["accelerator", "meta"])
def default(request, device):
    with torch.device("meta" if request.param == "meta" else device.type):
        yield torch.empty(0).device


@pytest.mark.parametrize("make", SPECS)
def test_specs(default, make):
    assert make().device == make().zero().device == default
    assert make(device="cpu").rand().is_cpu


@pytest.mark.parametrize("value", [1, 2.5, True, [1, 2], (1.5, 2.5)])
def test_numbers(default, value):
    td = TensorDict(a=value, n={"b": value}).set("c", value).update({"d": value})
    assert {leaf.device for leaf in td.values(True, True)} == {default}


@pytest.mark.parametrize("value", [1, 2.5, [1, 2]])
def test_a_containers_own_device_comes_first(default, value):
    td = TensorDict(a=value, n={"b": value}, device="cpu").set("c", value).update({"d": value})
    td.set_("a", value).update_({"c": value})
    assert [leaf.tolist() for leaf in td.values(True, True)] == [value] * 4


def test_numbers_join_the_tensors_of_a_list(default):
    assert TensorDict(a=[1.0, torch.ones((), device="cpu")])["a"].tolist() == [1, 1]


def test_a_default_device_does_not_stop_fusion(device, counted):
    with device:
        td = TensorDict({str(at): torch.ones(3) for at in range(5)})
        with counted() as events:
            (td + td).clone()
    assert events.counts() == (0, 2)
