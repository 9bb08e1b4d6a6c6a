"""Ways for an environment to come by its specs, and to be asked about them."""

import copy

import pytest
import torch

from support.envs import Clocks
from tensorgrove import TensorDict
from tensorgrove.envs import (
    Bounded,
    Categorical,
    Compose,
    Composite,
    EnvBase,
    SerialEnv,
    StepCounter,
    Transform,
    TransformedEnv,
    Unbounded,
    step_mdp,
)


class Growing(EnvBase):
    """It sets no specs. Its trail gets longer, and its team has a batch of its own."""

    def _reset(self, tensordict):
        team = TensorDict(rank=torch.zeros(2, dtype=torch.int64), batch_size=[2])
        return TensorDict(trail=torch.zeros(1, 3), team=team)

    def _step(self, tensordict):
        trail = torch.cat([tensordict["trail"], tensordict["move"].view(1, 3)])
        return TensorDict(trail=trail, team=tensordict["team"].clone(), reward=torch.ones(1))

    def _set_seed(self, seed):
        pass


def move(td):
    return td.set("move", torch.ones(3))


def test_specs_are_worked_out_from_two_steps():
    env = Growing().auto_specs_(move, action_key="move", observation_key=["trail", "team"])
    assert env.observation_spec["trail"].shape == (-1, 3)
    assert env.observation_spec["team"].shape == (2,)
    assert env.observation_spec["team", "rank"].dtype == torch.int64
    assert env.action_keys == ["move"]
    assert env.reward_keys == ["reward"]
    assert env.is_spec_locked
    env.check_env_specs(seed=0)


def test_an_output_with_no_role_changes_no_spec():
    env = Growing()
    with pytest.raises(RuntimeError, match="rank"):
        env.auto_specs_(move, action_key="move", observation_key="trail")
    assert env.observation_keys == env.action_keys == []


def test_a_leaf_becomes_the_observation():
    env = Clocks(3)
    env.observation_spec = Unbounded(4)
    assert env.observation_keys == ["observation"]


def test_specs_that_the_class_holds_are_copied():
    class Ready(Growing):
        _input_spec = Composite(full_action_spec=Composite(action=Bounded(0, 1, 2)))

    assert Ready().action_spec == Bounded(0, 1, 2)
    assert not Ready._input_spec.locked


def test_truncated_keys_are_added_where_they_are_missing():
    env = Clocks([5, 5]).add_truncated_keys()
    assert env.rollout(2, set_truncated=True)["next", "truncated"][:, -1].all()
    assert env.is_spec_locked
    assert env.add_truncated_keys().done_keys == [
        "done",
        "terminated",
        "truncated",
    ]


def test_all_actions_keeps_to_the_mask():
    env = Clocks(3)
    env.action_spec = Categorical(3, mask=torch.tensor([True, False, True]))
    assert env.all_actions()["action"].tolist() == [0, 2]
    assert env.cardinality() == 3


def test_facts_about_the_batch():
    env = Clocks([[1, 2, 3]] * 2)
    assert (env.numel(), env.batch_dims, env.ndimension()) == (6, 2, 2)
    assert env.input_spec_unbatched["full_action_spec", "action"] == Bounded(-1, 1, 1)
    assert env.output_spec_unbatched.shape == ()
    with pytest.raises(RuntimeError, match="batch_locked"):
        env.batch_locked = False
    with pytest.raises(ValueError, match="batch_size"):
        Growing(batch_size=(-1,))


def test_step_mdp_leaves_no_empty_level():
    data = TensorDict(
        {"team": {"action": 1}, "idle": {}, "next": {"team": {"reward": 1}, "seen": {"x": 1}}}
    )
    keys = {"action_keys": ("team", "action"), "reward_keys": ("team", "reward")}
    assert list(step_mdp(data, **keys).keys()) == ["seen"]


def test_a_level_of_rewards_alone_does_not_come_into_the_next_input():
    class Paid(Clocks):
        def _step(self, tensordict):
            return super()._step(tensordict).rename_key_("reward", ("team", "reward"))

    env = Paid(9)
    env.reward_spec = Composite(team={"reward": Unbounded(1)})
    data = env.rollout(3)
    assert type(data) is TensorDict
    assert "team" not in data


class Unpaid(Clocks):
    def _step(self, tensordict):
        return super()._step(tensordict).exclude("reward")


def test_only_a_declared_reward_is_required():
    env = Unpaid(2)
    batch = SerialEnv(2, lambda: Unpaid(2).append_transform(StepCounter()))
    for each in (env, copy.deepcopy(env), batch):
        data = each.rollout(3, break_when_any_done=False)
        assert data.shape[-1] == 3
        assert "reward" not in data["next"]
    env.reward_spec = Unbounded(1)
    with pytest.raises(KeyError, match="reward"):
        env.rollout(3)


class Stateful(Clocks):
    """Its state is no observation, and a reset can restore it."""

    _supports_set_state = True

    def __init__(self):
        super().__init__(9)
        self.state_spec = Composite(hidden=Unbounded(1))

    def _reset(self, tensordict, set_state=False):
        hidden = tensordict["hidden"] if set_state else torch.zeros(1)
        return super()._reset(tensordict).set("hidden", hidden)

    def _step(self, tensordict):
        return super()._step(tensordict).set("hidden", tensordict["hidden"] + 1)


def test_a_step_may_give_the_next_state():
    Stateful().check_env_specs()


def test_a_batch_restores_a_state_if_its_members_can():
    start = TensorDict(hidden=[[3.0], [4.0]], batch_size=[2])
    assert SerialEnv(2, Stateful).reset(start, set_state=True)["hidden"].tolist() == [[3], [4]]
    with pytest.raises(NotImplementedError, match="restore"):
        SerialEnv(2, [Stateful, lambda: Clocks(9)]).reset(start, set_state=True)


def test_steps_of_other_shapes_cannot_be_contiguous():
    env = Growing()
    assert env.rollout(1, move, return_contiguous=True).shape == (1,)
    assert env.rollout(3, move).shape == (3,)
    with pytest.raises(RuntimeError, match="return_contiguous"):
        env.rollout(3, move, return_contiguous=True)


def test_asking_to_compile_is_harmless():
    env = Clocks(3, compile={"warmup": 2})
    assert env.compile(warmup=1, fullgraph=True).eager() is env
    assert len(env.rollout(9)) == 3
    with pytest.raises(TypeError, match="compile"):
        Clocks(3, compile="yes")


def test_a_transform_has_its_parent_as_soon_as_it_is_placed():
    class Curious(Transform):
        def set_container(self, container):
            super().set_container(container)
            self.seen = self.parent and self.parent.observation_keys

    alone, second = Curious(), Curious()
    TransformedEnv(Clocks(3), alone)
    TransformedEnv(Clocks(3), Compose(StepCounter(), second))
    assert (alone.seen, second.seen) == (["time"], ["step_count", "time"])
