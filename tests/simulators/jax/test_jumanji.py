import copy

import jax
import jumanji
import numpy
import pytest
import torch
from jumanji.environments.routing.connector.generator import UniformRandomGenerator

from tensorgrove import TensorDict
from tensorgrove.envs.libs.jumanji import JumanjiEnv, JumanjiWrapper
from tensorgrove.envs.testing import check_conformance


@pytest.fixture(scope="module")
def tours():
    return JumanjiEnv("TSP5-v1", batch_size=[3])


def small_connector(**options):
    generator = UniformRandomGenerator(grid_size=5, num_agents=2)
    return JumanjiEnv("Connector-v3", generator=generator, time_limit=3, **options)


def test_the_example():
    env = JumanjiEnv("TSP50-v1", batch_size=[64], device="cpu")
    td = env.reset()
    td = env.rollout(max_steps=50)
    assert td.shape == torch.Size([64, 50])
    assert torch.equal(td["action"].sort().values, torch.arange(50).int().expand(64, 50))
    assert td["next", "terminated"][:, -1].all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: JumanjiEnv("TSP5-v1"),
        lambda: JumanjiEnv("TSP5-v1", batch_size=[2, 3], categorical_action_encoding=False),
        lambda: small_connector(batch_size=[3]),
    ],
    ids=["single", "one-hot", "agents"],
)
def test_conformance(make):
    check_conformance(make)


def test_the_trajectory_is_the_simulators():
    raw = jumanji.make("Snake-v1")
    env = JumanjiWrapper(raw, batch_size=[4])
    env.set_seed(4087425277)
    td = env.rollout(12)
    keys = jax.random.split(jax.random.PRNGKey(4087425277), 5)[1:]
    state, timestep = jax.jit(jax.vmap(raw.reset))(keys)
    step = jax.jit(jax.vmap(raw.step))
    assert td.shape[1] > 5
    for ours in td.unbind(1):
        assert numpy.array_equal(ours["grid"], timestep.observation.grid)
        state, timestep = step(state, ours["action"].numpy())
        assert numpy.array_equal(ours["next", "reward"][:, 0], timestep.reward)
        assert numpy.array_equal(ours["next", "done"][:, 0], timestep.last())
        assert numpy.array_equal(ours["next", "state", "key"].numpy().view("uint32"), state.key)


def test_keys_and_specs(tours):
    td = tours.reset()
    fields = {"coordinates", "position", "trajectory", "action_mask"}
    assert set(td.keys()) == {*fields, "state", "done", "terminated"}
    assert (td["position"] == -1).all()
    assert tours.observation_spec.is_in(td)
    assert (tours.action_spec.shape, tours.action_spec.dtype) == ((3,), torch.int32)
    assert (tours.num_cities, tours.env_name) == (5, "TSP5-v1")


def test_an_earlier_state_can_be_stepped_again(tours):
    start = tours.reset().set("action", torch.tensor([0, 1, 2]))
    first = tours.step(start.clone())["next"]
    assert (tours.step(start.clone())["next"] == first).all()
    tours.reset()
    for _ in range(10):
        assert (tours.rand_action(first)["action"] != start["action"]).all()


def test_without_a_batch_size_it_takes_any():
    env = JumanjiEnv("TSP5-v1")
    td = env.reset(TensorDict(batch_size=[2, 3]))
    td = env.step(td.set("action", torch.full((2, 3), 4)))
    assert td["next", "reward"].shape == (2, 3, 1)
    assert (td["next", "position"] == 4).all()
    assert env.rollout(10).shape == (5,)


def test_a_forbidden_move_is_an_error_unless_the_mask_is_off(tours):
    stay = [torch.zeros(3, dtype=torch.int32)] * 2
    with pytest.raises(RuntimeError, match="action.*mask"):
        tours.rollout(2, actions=stay)
    td = JumanjiEnv("TSP5-v1", batch_size=[3], use_mask=False).rollout(2, actions=stay)
    assert td["next", "done"][..., 0].tolist() == [[False, True]] * 3


def test_a_row_with_no_legal_move_can_still_act(tours):
    td = tours.reset()
    td["action_mask"][0] = False
    assert tours.rand_step(td)["next", "position"][0] == td["action"][0]


def test_a_time_limit_that_keeps_its_discount_truncates():
    env = small_connector()
    td = env.rollout(10, lambda td: td.set("action", torch.zeros(2, dtype=torch.int32)))["next"]
    assert td["truncated"].flatten().tolist() == [False, False, True]
    assert not td["terminated"].any()
    assert td["reward"].shape == (3, 2)


def test_a_mask_over_combinations_is_only_observed():
    env = JumanjiEnv("Minesweeper-v0", batch_size=[2])
    td = env.step(env.reset().set("action", torch.tensor([[1, 2], [3, 4]])))
    assert (~td["next", "action_mask"]).nonzero().tolist() == [[0, 1, 2], [1, 3, 4]]


def test_skipped_frames_stop_at_each_rows_end():
    def play(frame_skip, steps):
        env = JumanjiEnv("TSP5-v1", batch_size=[3], use_mask=False, frame_skip=frame_skip)
        return env.rollout(steps, actions=[torch.ones(3, dtype=torch.int32)] * steps)["next"]

    skipped, plain = play(4, 1)[:, 0], play(1, 4)
    assert plain.shape == (3, 2)
    torch.testing.assert_close(skipped["reward"], plain["reward"].sum(1))
    assert (skipped["state"] == plain["state"][:, -1]).all()


def test_a_copy_and_an_uncompiled_one_play_alike(tours):
    others = copy.deepcopy(tours), JumanjiEnv("TSP5-v1", batch_size=[3], jit=False)
    tours.set_seed(1)
    expected = tours.rollout(2)
    for other in others:
        other.set_seed(1)
        td = other.rollout(2, actions=expected["action"].unbind(1))
        torch.testing.assert_close(td["next", "reward"], expected["next", "reward"])


def test_pixels_show_each_row():
    env = JumanjiEnv("TSP5-v1", batch_size=[2], from_pixels=True)
    td = env.reset()
    assert (td["pixels"].shape[-1], td["pixels"].dtype) == (3, torch.uint8)
    assert not torch.equal(*td["pixels"])
    assert (env.render(td[1]) != td["pixels"][1]).float().mean() < 0.001


def test_bad_input(tours):
    with pytest.raises(ValueError, match="'Snak-v1'.*'Snake-v1'"):
        JumanjiEnv("Snak-v1")
    with pytest.raises(TypeError, match="jumanji.Environment"):
        JumanjiWrapper("Snake-v1")
    with pytest.raises(ValueError, match="frame_skip"):
        JumanjiEnv("TSP5-v1", frame_skip=0)
    with pytest.raises(RuntimeError, match="action.*shape"):
        tours.step(tours.reset().set("action", torch.zeros(3, 2, dtype=torch.int32)))
    with pytest.raises(RuntimeError, match="action.*holds 5"):
        tours.step(tours.reset().set("action", torch.full((3,), 5)))
    with pytest.raises(KeyError, match="state"):
        tours.rand_step(tours.reset().exclude("state"))
