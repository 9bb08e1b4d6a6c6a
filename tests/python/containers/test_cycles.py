"""Cycles through what containers share are collected, and nothing that is in use ever is."""

import gc
import random
import weakref

import pytest
import torch

from tensorgrove import NonTensorData, TensorDict, from_module


class Owner:
    def hook(self, gradient):
        return gradient * 2


def text_in_views(owner):
    td = TensorDict(owner=NonTensorData(owner), batch_size=[4])
    return td, td[:2], td.view(2, 2)


def text_in_rows(owner):
    td = TensorDict(n={"owner": [owner, "text"]}, batch_size=[2])
    return td, td[0], td.to_lazystack()


def unseen_child(owner):
    td = TensorDict(n={"deep": {"owner": owner}}, batch_size=[2])
    return td, td.select("n"), td.select("n")[0], TensorDict(td)


def hooked_parameter(owner):
    model = torch.nn.Linear(2, 2)
    model.weight.register_hook(owner.hook)
    params = from_module(model)
    return params, model, params.copy()


def attribute(owner):
    td = TensorDict(n={"x": torch.zeros(2)})
    td["n", "x"].owner = owner
    return td.set("again", td["n", "x"]), td.select("n")


SHAPES = [text_in_views, text_in_rows, unseen_child, hooked_parameter, attribute]


def cycle(shape):
    owner = Owner()
    owner.parts = shape(owner)
    return owner


@pytest.mark.parametrize("shape", SHAPES)
def test_a_cycle_lives_as_long_as_any_part_is_held(shape):
    for position in range(len(shape(Owner()))):
        owner = cycle(shape)
        held, reference = owner.parts[position], weakref.ref(owner)
        del owner
        gc.collect()
        assert reference().parts[position] is held
        del held
        gc.collect()
        assert reference() is None


def test_a_tensor_that_only_holds_its_own_container_is_freed():
    td = TensorDict(x=torch.zeros(2))
    td["x"].parent = td
    memory = torch.multiprocessing.reductions.StorageWeakRef(td["x"].untyped_storage())
    del td
    gc.collect()
    assert memory.expired()


def test_a_hook_outlives_its_cycle_while_autograd_needs_it():
    owner = Owner()
    owner.td = TensorDict(x=torch.ones(1, requires_grad=True))
    owner.td["x"].register_hook(owner.hook)
    loss, reference = owner.td["x"].sum(), weakref.ref(owner)
    del owner
    gc.collect()
    loss.backward()
    assert reference().td["x"].grad.item() == 2


def test_a_finaliser_may_keep_its_object():
    kept = []

    class Kept(Owner):
        def __del__(self):
            kept.append(self.parts[0])

    owner = Kept()
    owner.parts = attribute(owner)
    del owner
    gc.collect()
    assert kept[0]["again"].owner.parts[0] is kept[0]


@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.parametrize("shape", [text_in_views, unseen_child, attribute])
@pytest.mark.usefixtures("no_collector")
def test_owners_may_change_as_a_collection_begins(shape, moves):
    owner, taken = cycle(shape), TensorDict()
    reference = weakref.ref(owner)

    def take(phase, _):
        if phase == "start" and taken.is_empty():
            source = reference().parts[0]
            taken.update(source.unsqueeze(0) if shape is text_in_views else source)
            if moves:
                source.clear()

    gc.callbacks.append(take)
    try:
        del owner
        gc.collect()
    finally:
        gc.callbacks.remove(take)
    assert reference().parts


def test_exactly_what_can_be_reached_survives():
    rng = random.Random(0)
    owners = [Owner() for _ in range(200)]
    links = {at: rng.sample(range(200), rng.choice([0, 1, 1, 2])) for at in range(200)}
    for at, targets in links.items():
        owners[at].parts = [rng.choice(SHAPES)(owners[target]) for target in targets]
    references = [weakref.ref(owner) for owner in owners]
    reached = rng.sample(range(200), 5)
    roots = [owners[at] for at in reached]
    for at in reached:
        reached += set(links[at]) - set(reached)
    del owners
    gc.collect()
    assert [at for at in range(200) if references[at]()] == sorted(reached)
    assert all(hasattr(owner, "parts") for owner in roots)
