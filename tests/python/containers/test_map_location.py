"""What `torch.load` has moved says where it is."""

import pytest
import torch

from support.containers import through_torch_save
from tensorgrove import TensorDict, lazy_stack
from tensorgrove.nn import TensorDictParams
from tensorgrove.specs import Bounded, Categorical, Composite, Unbounded

META = torch.device("meta")


def reloaded(value, map_location="meta", weights_only=False):
    return through_torch_save(value, map_location=map_location, weights_only=weights_only)


def sample():
    entries = {"x": torch.ones(2), "n": {"y": torch.ones(2), "text": "hi"}, "none": {}}
    return TensorDict(entries, [2], device="cpu")


@pytest.mark.parametrize(
    "make",
    [
        sample,
        lambda: sample().lock_(),
        lambda: lazy_stack([sample(), sample()]),
        lambda: TensorDictParams(sample()),
    ],
)
def test_every_level_follows_its_tensors(make):
    td = reloaded(make())
    levels = [td, td["n"], td["none"], td.get(("n", "text")), td["x"]]
    assert {level.device for level in levels} == {META}
    assert reloaded(make(), None).device == torch.device("cpu")


def test_a_container_without_tensors_follows_too():
    td = reloaded(TensorDict(text="hi", device="cpu"), weights_only=True)
    assert td.set("x", torch.ones(1))["x"].device == META
    assert reloaded(TensorDict(device="cpu"), weights_only=True).device == META
    assert reloaded(sample().clear_device_()).device is None


def test_a_container_whose_tensors_part_has_no_device():
    places = iter(["cpu", "meta", "meta"])
    td = TensorDict(a=torch.ones(1), b=torch.ones(1), device="cpu")
    td = reloaded(
        td, lambda storage, _: torch.UntypedStorage(storage.nbytes(), device=next(places))
    )
    assert (td.device, td["a"].is_meta, td["b"].is_meta) == (None, False, True)


def test_specs_follow():
    leaves = {"a": Bounded(-1, 1, (2,)), "b": Unbounded(1), "c": Categorical(3)}
    spec = reloaded(Composite(leaves, device="cpu"))
    assert {each.device for each in (spec, *spec.values(), *spec.zero().values())} == {META}
