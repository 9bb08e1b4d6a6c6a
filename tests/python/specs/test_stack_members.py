"""A change to a member of a stack of unlike specs reaches the stack."""

import pytest
import torch

from support.batches import Member
from support.copies import pickled
from tensorgrove.envs import Bounded, Categorical, Composite, SerialEnv, StackedComposite, Unbounded


def agent(size):
    return Composite(
        view=Unbounded(size), arm=Composite(angle=Bounded(0, 1, 1), grip=Categorical(3))
    )


WAYS = {
    "index": lambda stack: stack[1],
    "negative": lambda stack: stack[-1],
    "ellipsis": lambda stack: stack[..., 1],
    "unbind": lambda stack: stack.unbind(0)[1],
}
CHANGES = {
    "delete": lambda spec: spec.__delitem__("view"),
    "pop nested": lambda spec: spec.pop(("arm", "grip")),
    "add": lambda spec: spec.set("radio", Categorical(4)),
    "replace": lambda spec: spec.set("view", Unbounded(2)),
    "update": lambda spec: spec.update({"arm": {"length": Unbounded(1)}}),
    "in a level": lambda spec: spec["arm"].set("angle", Unbounded(5)),
    "new level": lambda spec: spec.set(("leg", "knee"), Unbounded(1))["leg"].set(
        "hip", Unbounded(1)
    ),
    "bound": lambda spec: setattr(spec["arm", "angle"], "high", 7),
    "space": lambda spec: setattr(spec["arm", "angle"].space, "low", -7),
    "mask": lambda spec: spec["arm", "grip"].update_mask(torch.tensor([False, True, False])),
}


@pytest.mark.parametrize("take", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_member_changes_as_a_lone_spec_does(change, take):
    stack, expected = torch.stack([agent(2), agent(3)]), agent(3)
    member = take(stack)
    for spec in (member, expected):
        change(spec)
    assert member == stack[1] == expected
    assert stack[0] == agent(2)
    assert expected.is_in(stack.rand()[1])


@pytest.mark.parametrize("duplicate", [lambda s: s, lambda s: s.clone(), pickled])
def test_members_that_have_become_equal_stay_live(duplicate):
    stack = StackedComposite(agent(2), agent(3))
    stack[1]["view"] = Unbounded(2)
    stack = duplicate(stack)
    del stack[0]["view"]
    assert ["view" in member for member in stack.unbind(0)] == [False, True]


def test_a_member_that_is_out_of_date_undoes_no_other_change():
    stack = torch.stack([agent(2), agent(3)])
    old = stack[0]
    stack["fuel"] = Unbounded((2, 1))
    stack[0]["radio"] = Categorical(2)
    del old["view"]
    assert set(stack[0].keys()) == set(old.keys()) == {"arm", "fuel", "radio"}


def test_stacks_in_stacks_and_in_composites_are_live():
    teams = torch.stack([torch.stack([agent(2), agent(size)]) for size in (3, 4)])
    world = Composite(teams=teams)
    del world["teams"][1][0]["view"]
    world["teams"][0, 1]["radio"] = Categorical(2)
    assert [[set(teams[i, j].keys()) - {"arm"} for j in (0, 1)] for i in (0, 1)] == [
        [{"view"}, {"view", "radio"}],
        [set(), {"view"}],
    ]


def test_a_member_of_stacked_leaves_is_live():
    stack = torch.stack([Categorical(2), Categorical(9)])
    stack[1].update_mask(torch.arange(9) == 6)
    assert stack.rand((20,))[:, 1].tolist() == [6] * 20


def test_copies_and_what_was_removed_leave_the_stack_alone():
    stack = torch.stack([agent(2), agent(3)])
    del stack[0].clone()["view"]
    del stack[:1]["view"]
    stack[1].pop("arm")["other"] = Unbounded(1)
    assert (stack[0], set(stack[1].keys())) == (agent(2), {"view"})
    dense = torch.stack([agent(2), agent(2)])
    del dense[0]["view"]
    assert dense[0] == agent(2)


def test_a_change_that_cannot_be_stacked_changes_nothing():
    stack = torch.stack([agent(2), agent(3)])
    member = stack[0]
    with pytest.raises(RuntimeError, match="Composite cannot be stacked with a leaf"):
        member["arm"] = Unbounded(1)
    with pytest.raises(RuntimeError, match="fixed"):
        member["view"].shape = (9,)
    stack.lock_()
    with pytest.raises(RuntimeError, match="locked"):
        del member["view"]
    assert member == stack[0] == agent(2)


def test_the_unbatched_spec_of_a_batch_is_a_copy():
    def member(size):
        env = Member(spec_locked=False)
        env.observation_spec["view"] = Unbounded(size)
        return env

    env = SerialEnv(2, [lambda: member(2), lambda: member(3)])
    del env.observation_spec_unbatched["view"]
    assert env.observation_spec[0]["view"].shape == (2,)
