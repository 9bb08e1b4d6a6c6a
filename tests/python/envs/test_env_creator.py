"""How the members of a batch are made, and what they share."""

import pickle
import sys

import pytest

from support.batches import (
    Member,
    assert_same,
)
from support.envs import ints
from tensorgrove.envs import (
    EnvCreator,
    TransformedEnv,
    VecNorm,
    VecNormV2,
)


def test_a_creator_makes_environments_with_its_keywords():
    creator = EnvCreator(lambda lengths: Member(lengths), {"lengths": 4})
    variant = creator.make_variant(lengths=6)
    made = [make() for make in (creator, variant, pickle.loads(pickle.dumps(creator)))]
    assert [int(env.lengths) for env in made] == [4, 6, 4]
    assert creator() is not made[0]


def assert_share_statistics(env, creator):
    """What the members of `env` see moves the mean in an environment made here."""
    here = creator()
    before = float(here.transform.loc["time"])
    env.reset()
    env.wind(1000)
    env.rand_step(env.fake_tensordict().exclude("next"))
    assert float(here.transform.loc["time"]) > before + 50


@pytest.mark.parametrize("norm", [VecNorm, VecNormV2])
def test_a_creator_shares_running_statistics(batch, norm):
    creator = EnvCreator(lambda: TransformedEnv(Member(), norm(["time"], decay=0.999)))
    assert_share_statistics(batch(3, creator), creator)


def test_a_creator_may_keep_statistics_apart(parallel):
    creator = EnvCreator(lambda: TransformedEnv(Member(), VecNorm(["time"])), share_memory=False)
    before = creator().transform.loc.clone()
    parallel(2, creator).rollout(20)
    assert_same(creator().transform.loc, before)


@pytest.mark.one_route
@pytest.mark.parametrize("method", [None, "forkserver"], ids=["spawn", "forkserver"])
def test_fresh_interpreters_take_lambdas_and_share_statistics(parallel, method):
    limit = sys.getrecursionlimit()
    length = 4
    creator = EnvCreator(lambda: TransformedEnv(Member(length), VecNorm(["time"], decay=1.0)))
    sys.setrecursionlimit(limit + 1)
    try:
        env = parallel(2, creator, mp_start_method=method, envs_per_worker=2)
        assert limit + 1 not in env.call(sys.getrecursionlimit), "a fork would have kept it"
    finally:
        sys.setrecursionlimit(limit)
    assert ints(env.rollout(9)["next", "done"]) == [[0, 0, 0, 1]] * 2
    assert_share_statistics(env, creator)


def test_init_takes_the_state_of_a_new_first_environment():
    creator = EnvCreator(lambda: TransformedEnv(Member(9), VecNorm(["time"])))

    def first_observation():
        return creator().reset()["time"]

    expected = first_observation()
    creator().rollout(5)
    assert first_observation() != expected
    assert creator.init_() is creator
    assert first_observation() == expected
