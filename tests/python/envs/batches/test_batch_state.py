"""A batch loses none of its members' inputs or state."""

import contextlib
import sys

import pytest
import torch

from support import transforms
from support.batches import (
    FORK,
    Member,
    Witness,
    assert_members_get_all_inputs,
    assert_same,
    forked,
    in_child,
)
from support.copies import every_copy
from tensorgrove import TensorDict
from tensorgrove.envs import (
    Bounded,
    EnvCreator,
    SerialEnv,
    StepCounter,
    TransformedEnv,
    Unbounded,
    VecNorm,
)


def test_members_get_entries_that_no_spec_names(batch):
    assert_members_get_all_inputs(batch(2, Witness))


def test_a_member_that_is_left_out_shifts_no_other_members_entries(batch):
    class Paid(Member):
        def _step(self, tensordict):
            return super()._step(tensordict).set("reward", tensordict["wage"])

    env = batch(3, Paid)
    given = env.rand_action(env.reset()).set("wage", torch.tensor([[1.0], [2.0], [3.0]]))
    outcome = env.step(given.set("_step", torch.tensor([True, False, True])))
    assert outcome["next", "reward"].flatten().tolist() == [1, 0, 3]


def test_a_policys_tensors_are_not_pickled():
    def act(td):
        extras = {"log_prob": torch.zeros(2), "next": {"memory": torch.ones(2, 256)}}
        return td.update({"action": torch.zeros(2, 1), **extras})

    def main():
        loads = FORK.RawValue("i")

        def count(event, _):
            loads.value += event == "pickle.find_class"

        sys.addaudithook(count)
        with contextlib.closing(forked(2, lambda: Member(3))) as env:
            assert loads.value > 0
            loads.value = 0
            env.rollout(9, act, break_when_any_done=False)
            assert loads.value == 0

    in_child(main)


def normalised():
    return TransformedEnv(Member(), VecNorm(["time"]))


def times(env):
    """What a fixed episode looks like through the normalisation."""
    actions = [env.action_spec.zero()] * 3
    return env.rollout(3, actions=actions)["next"].select("time")


@every_copy
def test_a_copy_normalises_as_the_original_does(batch, duplicate):
    env = batch(2, normalised)
    env.rollout(9)
    env[1].rollout(30)
    with contextlib.closing(duplicate(env)) as twin:
        assert_same(times(twin), times(env))
        twin.rollout(30)
        assert (times(twin) != times(env)).any()


@every_copy
def test_a_copy_has_the_state_of_every_layer(duplicate):
    def layered():
        return TransformedEnv(SerialEnv(1, normalised), StepCounter())

    env = SerialEnv(1, layered)
    env.rollout(9)
    (inner,) = env._envs[0].base_env._envs
    inner.transform.freeze()
    inner.base_env.weight += 4
    twin = duplicate(env)
    assert_same(times(twin), times(env))
    assert twin._envs[0].base_env.weight[0].tolist() == [4, 4]


@every_copy
def test_the_members_of_a_copy_share_statistics_among_themselves_alone(batch, duplicate):
    env = batch(2, EnvCreator(normalised))
    env.rollout(4)
    before = TensorDict(env.state_dict()).clone()
    with contextlib.closing(duplicate(env)) as twin:
        assert_same(TensorDict(twin.state_dict()), before)
        twin[0].rollout(9)
        after = TensorDict(twin.state_dict())
        assert_same(after["worker0"], after["worker1"])
        assert (after != before).any()
    assert_same(TensorDict(env.state_dict()), before)


def test_new_settings_keep_the_statistics(parallel):
    env = parallel(1, normalised)
    env.rollout(9)
    before = TensorDict(env.state_dict()).clone()
    assert_same(TensorDict(env.configure_parallel(daemon=True).state_dict()), before)


def test_a_closed_batch_does_not_pass_new_members_off_as_its_state(batch):
    env = batch(1, normalised)
    env.rollout(3)
    env.close()
    with pytest.raises(RuntimeError, match="before close"):
        env.state_dict()


def narrowed(env):
    env.action_spec = Bounded(0.25, 0.5, (2, 1))
    env.set_spec_lock_(False).observation_spec["time"] = Bounded(0, 99, (2, 1))
    return env


@every_copy
def test_a_copy_has_the_specs_that_were_assigned(batch, duplicate):
    env = narrowed(batch(2, Member))
    with contextlib.closing(duplicate(env)) as twin, contextlib.closing(duplicate(twin)) as third:
        assert third.specs == env.specs
        assert not third.is_spec_locked
        actions = third.rollout(9)["action"]
        assert ((actions >= 0.25) & (actions <= 0.5)).all()


def test_new_members_leave_the_specs_that_were_assigned(batch):
    env = narrowed(batch(2, Member))
    specs = env.specs.clone()
    env.configure_parallel(daemon=True)
    env.close()
    env.reset()
    assert env.specs == specs


def test_specs_that_were_not_assigned_follow_the_members():
    widths = [1]

    def make():
        env = Member()
        env.action_spec = Unbounded(widths[-1])
        return env

    env = SerialEnv(2, make).to("cpu")
    env.close()
    widths.append(3)
    env.start()
    assert env.action_spec.shape == (2, 3)
    env.action_spec = Bounded(0, 1, (2, 3))
    widths.append(4)
    env.update_kwargs({})
    assert env.action_spec.shape == (2, 4)


def test_random_actions_keep_to_the_masks_of_members(batch):
    env = batch(2, lambda: transforms.CASES["mask"].env())
    data = env.rollout(8, break_when_any_done=False)
    assert data["action_mask"].gather(-1, data["action"].unsqueeze(-1)).all()
