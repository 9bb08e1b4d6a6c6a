import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from support.envs import Clocks
from tensorgrove import TensorDict, nn
from tensorgrove.envs import Categorical, Composite, GymEnv, NonTensor
from tensorgrove.envs.utils import (
    ExplorationType,
    MarlGroupMapType,
    RandomPolicy,
    check_env_specs,
    check_marl_grouping,
    clear_mpi_env_vars,
    exploration_type,
    get_available_libraries,
    make_composite_from_td,
    make_tensordict,
    set_exploration_type,
    terminated_or_truncated,
)


def in_another_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(exploration_type).result()


def test_exploration_types_are_strings():
    assert ExplorationType is nn.InteractionType
    assert ExplorationType("Random") is ExplorationType.from_str("RANDOM") is ExplorationType.RANDOM
    assert f"{ExplorationType.MODE}" == str(ExplorationType.MODE) == ExplorationType.MODE == "mode"
    assert pickle.loads(pickle.dumps(ExplorationType.MEAN)) is ExplorationType.MEAN
    for bad in ("greedy", 3):
        with pytest.raises(ValueError, match=str(bad)):
            set_exploration_type(bad)


def test_the_exploration_type_nests_and_survives_an_error():
    with set_exploration_type():
        with pytest.raises(KeyError), nn.set_interaction_type("mean"):
            raise KeyError
        with set_exploration_type(None):
            assert exploration_type() is None
        assert nn.interaction_type() == in_another_thread() == "deterministic"
    assert exploration_type() is None


def test_the_exploration_type_decorates_functions_and_generators():
    @set_exploration_type("mode")
    def generate():
        yield exploration_type()

    assert set_exploration_type("mean")(exploration_type)() == "mean"
    assert [(inside, exploration_type()) for inside in generate()] == [("mode", None)]


def test_the_exploration_type_can_be_one_threads_own():
    with set_exploration_type("mean"):
        with set_exploration_type("random", thread_local=True):
            with set_exploration_type("mode"):
                assert (exploration_type(), in_another_thread()) == ("mode", "mean")
            assert exploration_type() == "random"
        with set_exploration_type("median"):
            assert in_another_thread() == "median"


def test_specs_from_a_tensordict():
    td = TensorDict(
        a=torch.zeros(2, 3, dtype=torch.int8),
        nested=TensorDict(b=torch.zeros(2, 4), text="hello", batch_size=[2, 4]),
        batch_size=[2],
    )
    spec = make_composite_from_td(td)
    assert (spec.zero() == td).all()
    assert (spec["a"].dtype, spec["nested"].shape) == (torch.int8, (2, 4))
    assert isinstance(spec["nested", "text"], NonTensor)
    dynamic = make_composite_from_td(td, dynamic_shape=True)
    assert (dynamic["a"].shape, dynamic["nested", "b"].shape) == ((2, -1), (2, 4))
    assert make_composite_from_td(TensorDict(x=1))["x"].shape == (1,)
    assert make_composite_from_td(TensorDict(x=1), unsqueeze_null_shapes=False)["x"].shape == ()


def test_flags_are_joined_at_each_level():
    td = TensorDict(done=[False, False], team={"done": [True, False], "truncated": [False, True]})
    assert terminated_or_truncated(td, key=None) is True
    assert "_reset" not in td
    assert terminated_or_truncated(td)
    assert (td["_reset"].tolist(), td["team", "_reset"].tolist()) == ([0, 0], [1, 1])
    td["_reset"].fill_(True)
    assert not td["done"].any()


def test_only_the_flags_of_a_spec_count():
    flag = Categorical(2, (1,), dtype=torch.bool)
    spec = Composite(done=flag, team=Composite(lost=flag, absent=flag))
    td = TensorDict(done=[False], truncated=[True], _reset=[True], team={"lost": [False]})
    assert terminated_or_truncated(td, spec) is False
    assert "_reset" not in td
    assert not terminated_or_truncated(td, spec, "over", write_full_false=True)
    assert td["team", "over"].tolist() == [False]
    assert terminated_or_truncated(td.set(("team", "lost"), [True]), spec)


def test_the_usual_groupings_are_valid():
    maps = [kind.get_group_map(["a", "b"]) for kind in MarlGroupMapType]
    assert maps == [{"agents": ["a", "b"]}, {"a": ["a"], "b": ["b"]}]
    for groups in maps:
        check_marl_grouping(groups, ["a", "b"])


@pytest.mark.parametrize(
    ("groups", "agents", "words"),
    [
        ({}, "", "at least one"),
        ({"x": "a"}, "aa", "share a name: .'a'"),
        ({"x": "ab", "y": ""}, "ab", "empty: .'y'"),
        ({"x": "ac"}, "a", "not agents: .'c'"),
        ({"x": "ab", "y": "b"}, "ab", "twice: .'b'"),
        ({"x": "a"}, "ab", "no group: .'b'"),
    ],
)
def test_a_bad_grouping_is_named(groups, agents, words):
    with pytest.raises(ValueError, match=words):
        check_marl_grouping({name: list(group) for name, group in groups.items()}, list(agents))


def test_mpi_variables_are_hidden_for_a_while(monkeypatch):
    names = {"OMPI_RANK", "PMI_SIZE", "NOT_PMI_SIZE"}
    for name in names:
        monkeypatch.setenv(name, "1")
    with clear_mpi_env_vars():
        assert names & set(os.environ) == {"NOT_PMI_SIZE"}
    assert names <= set(os.environ)


def test_installed_simulators_are_found():
    assert get_available_libraries()["gymnasium"] is True


def test_a_random_policy_samples_its_spec():
    env, policy = GymEnv("Pendulum-v1"), RandomPolicy()
    with pytest.raises(RuntimeError, match="no action_spec"):
        policy(TensorDict())
    policy.set_action_spec_from_env(env)
    assert len(env.rollout(5, policy)["action"].unique()) == 5
    assert RandomPolicy(env.action_spec, ("arm", "torque"))(TensorDict())["arm", "torque"].ndim == 1


@pytest.mark.parametrize(("given", "words"), [(GymEnv, "the class GymEnv"), ("CartPole-v1", "str")])
def test_only_an_environment_has_its_specs_checked(given, words):
    with pytest.raises(TypeError, match=f"expected an environment, got {words}$"):
        check_env_specs(given)


def test_make_tensordict_shows_what_a_policy_writes():
    env = Clocks([2, 3])
    zeros = make_tensordict(env, lambda td: env.rand_action(td).set("value", torch.ones(2)))
    assert {"value", ("next", "reward")} <= set(zeros.keys(True))
    assert not zeros.any()
    assert env.time.all()
    assert "action" in make_tensordict(env)
