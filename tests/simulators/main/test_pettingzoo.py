import copy
import sys

import numpy
import pettingzoo
import pytest
import torch
from gymnasium import spaces

from tensorgrove import LazyStackedTensorDict, TensorDict
from tensorgrove.envs import SerialEnv, check_env_specs
from tensorgrove.envs.libs.pettingzoo import PettingZooEnv, PettingZooWrapper
from tensorgrove.envs.testing import check_conformance
from tensorgrove.envs.utils import MarlGroupMapType

TOGETHER = MarlGroupMapType.ALL_IN_ONE_GROUP


def spread(**options):
    return PettingZooEnv("simple_spread_v4", True, **options)


def tictactoe(**options):
    return PettingZooEnv("tictactoe_v3", False, use_mask=True, **options)


class Lives(pettingzoo.ParallelEnv):
    """Runner i is terminated at step i + 1, but the last is truncated. Infos hold the masks."""

    def __init__(self):
        self.metadata, self.render_mode = {}, None
        self.possible_agents = ["runner_0", "runner_1", "runner_2"]

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def look(self):
        mask = numpy.arange(4) == self.time
        info = {"action_mask": mask, "time": self.time, "note": "text"}
        return dict.fromkeys(self.agents, (self.time + 1.0,)), dict.fromkeys(self.agents, info)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.look()

    def step(self, actions):
        assert actions == dict.fromkeys(self.agents, self.time)
        self.time += 1
        observed, infos = self.look()
        leaver = self.agents.pop(0)
        terminated = {agent: agent == leaver != "runner_2" for agent in observed}
        truncated = {agent: agent == leaver == "runner_2" for agent in observed}
        return observed, dict.fromkeys(observed, 1), terminated, truncated, infos


class Echo(pettingzoo.ParallelEnv):
    """Each agent observes its last action."""

    def __init__(self, *own_spaces):
        self.spaces = {f"echo_{at}": space for at, space in enumerate(own_spaces)}
        self.agents = self.possible_agents = list(self.spaces)

    def action_space(self, agent):
        return self.spaces[agent]

    observation_space = action_space

    def reset(self, seed=None, options=None):
        return {agent: space.sample() for agent, space in self.spaces.items()}, {}

    def step(self, actions):
        assert all(actions[agent] in space for agent, space in self.spaces.items())
        no = dict.fromkeys(actions, False)
        return actions, dict.fromkeys(actions, 0.0), no, no, {}


@pytest.mark.filterwarnings("ignore:mpe2 no longer has")
def test_the_example():
    env = PettingZooEnv(
        task="simple_spread_v3",
        parallel=True,
        device="cpu",
    )
    td = env.reset()
    td = env.rollout(max_steps=25)
    assert td["agent", "observation"].shape == (25, 3, 18)
    assert td["agent", "action"].shape == (25, 3)
    assert td["next", "truncated"].flatten().tolist() == [False] * 24 + [True]
    assert not td["next", "terminated"].any()


@pytest.mark.parametrize(
    "make",
    [
        lambda: spread(max_cycles=3),
        lambda: spread(max_cycles=3, continuous_actions=True, return_state=True),
        lambda: PettingZooEnv("mpe/simple_push_v3", False, use_mask=True, max_cycles=3),
    ],
)
def test_conformance_of_particles(make):
    check_conformance(make, ends_by="truncated")


@pytest.mark.parametrize(
    ("make", "flag"),
    [
        (tictactoe, "terminated"),
        (lambda: tictactoe(categorical_actions=False, group_map=TOGETHER), "terminated"),
        (lambda: PettingZooEnv("rps_v2", True, max_cycles=3), "truncated"),
        (lambda: PettingZooWrapper(Lives(), use_mask=True, done_on_any=False), "truncated"),
    ],
)
def test_conformance_of_games(make, flag):
    check_conformance(make, stochastic=False, ends_by=flag)


@pytest.mark.parametrize("continuous", [False, True])
def test_a_parallel_trajectory_is_the_simulators(continuous):
    # The groups are not in the agents' order.
    groups = {"odd": ["agent_1"], "even": ["agent_2", "agent_0"]}
    env = spread(continuous_actions=continuous, group_map=groups, return_state=True)
    env.set_seed(3)
    raw = pettingzoo.make("parallel", "mpe/simple_spread_v4", continuous_actions=continuous)
    raw.reset(seed=3)
    raw.reset()
    places = {name: (group, at) for group in groups for at, name in enumerate(groups[group])}
    for step in env.rollout(25):
        actions = {name: step[group, "action"][at].numpy() for name, (group, at) in places.items()}
        observed, rewards, _, truncated, _ = raw.step(actions)
        assert numpy.array_equal(step["next", "state"], raw.state())
        for name, (group, at) in places.items():
            own = step["next", group][at]
            assert numpy.array_equal(own["observation"], observed[name])
            assert own["reward"].item() == numpy.float32(rewards[name])
            assert own["truncated"].item() == own["done"].item() == truncated[name]


def test_a_game_in_turns_is_the_simulators():
    torch.manual_seed(0)
    data = PettingZooEnv("classic/connect_four_v3", False, use_mask=True).rollout(50)
    raw = pettingzoo.make("aec", "classic/connect_four_v3")
    raw.reset()
    for step in data:
        player = raw.agent_selection
        assert [step[name, "mask"].item() for name in raw.agents] == [
            name == player for name in raw.agents
        ]
        assert numpy.array_equal(step[player, "action_mask"][0], raw.observe(player)["action_mask"])
        raw.step(step[player, "action"].item())
        for name in raw.agents:
            own = step["next", name][0]
            seen = raw.observe(name)["observation"]
            assert numpy.array_equal(own["observation", "observation"], seen)
            assert own["reward"].item() == raw.rewards[name]
            assert own["terminated"].item() == raw.terminations[name]
    assert data["next", "terminated"][-1]
    assert data["next", player, "reward"][-1].item() == 1


@pytest.mark.parametrize("parallel", [True, False])
def test_agents_that_leave(parallel):
    raw = Lives() if parallel else pettingzoo.utils.parallel_to_aec(Lives())
    env = PettingZooWrapper(raw, group_map=TOGETHER, use_mask=True, done_on_any=False)
    data = env.rollout(20)
    # In turns, the three rounds take three, two and one steps.
    assert len(data) == (3 if parallel else 6)
    rounds = data["next"] if parallel else data["next"][[2, 4, 5]]
    agents = rounds["agents"]
    assert agents["observation"][..., 0].tolist() == [[2, 2, 2], [0, 3, 3], [0, 0, 4]]
    assert agents["reward"][..., 0].tolist() == [[1, 1, 1], [0, 1, 1], [0, 0, 1]]
    assert agents["terminated"][..., 0].tolist() == [[1, 0, 0], [1, 1, 0], [1, 1, 0]]
    assert agents["truncated"][..., 0].tolist() == [[0, 0, 0], [0, 0, 0], [0, 0, 1]]
    assert agents["mask"].tolist() == [[0, 1, parallel], [0, 0, 1], [0, 0, 0]]
    assert agents["info", "time"].tolist() == [[1, 1, 1], [0, 2, 2], [0, 0, 3]]
    assert list(agents["info"].keys()) == ["time"]
    assert rounds["done"].tolist() == rounds["truncated"].tolist() == [[0], [0], [1]]
    assert not rounds["terminated"].any()
    with pytest.raises(RuntimeError, match="all agents have left"):
        env.rand_step()


def test_a_parallel_episode_ends_with_its_first_agent():
    assert PettingZooWrapper(Lives()).rollout(9)["next", "terminated"].tolist() == [[True]]
    with pytest.raises(ValueError, match="runner_0.*use_mask=True"):
        PettingZooWrapper(Lives(), done_on_any=False).rollout(9)


def test_groups():
    def groups(parallel=True, **options):
        return PettingZooEnv("simple_adversary_v3", parallel, use_mask=True, **options).group_map

    names = ["adversary_0", "agent_0", "agent_1"]
    apart = {name: [name] for name in names}
    assert groups() == {"adversary": names[:1], "agent": names[1:]}
    assert groups(parallel=False) == groups(group_map=MarlGroupMapType.ONE_GROUP_PER_AGENT) == apart
    with pytest.raises(ValueError, match="in no group.*agent_1"):
        groups(group_map={"some": names[:2]})
    with pytest.raises(TypeError, match="group_map"):
        groups(group_map="agents")


def test_unequal_agents_in_one_group():
    env = PettingZooEnv("simple_speaker_listener_v4", True, group_map=TOGETHER)
    check_env_specs(env)
    agents = env.rand_step(env.reset())["next", "agents"]
    assert isinstance(agents, LazyStackedTensorDict)
    assert [agent["observation"].shape for agent in agents] == [(3,), (11,)]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.Box(0, 1, ()),
        spaces.MultiBinary(3),
        spaces.MultiDiscrete([2, 3], start=[1, 4]),
        spaces.MultiDiscrete([3, 3]),
        spaces.Tuple([spaces.Discrete(2, start=5), spaces.Discrete(3)]),
        spaces.Dict(a=spaces.Discrete(2), b=spaces.Tuple([spaces.Box(0, 1), spaces.Discrete(4)])),
    ],
)
def test_values_of_any_space_come_back(space):
    env = PettingZooWrapper(Echo(space, space), categorical_actions=False)
    check_env_specs(env)
    data = env.rollout(5)
    assert (data["echo", "action"] == data["next", "echo", "observation"]).all()


def test_masks_hold_in_a_batch():
    data = SerialEnv(2, tictactoe).rollout(40, break_when_any_done=False)
    for player in ("player_1", "player_2"):
        own = data[player]
        assert own["action_mask"].gather(-1, own["action"].unsqueeze(-1)).all()
        assert not own["action_mask"].all()
    assert data["next", "done"].sum() >= 8


def test_frame_skip_sums_rewards():
    actions = TensorDict(agent=TensorDict(action=torch.tensor([1, 2, 3]), batch_size=3))
    single = spread(seed=0).rollout(2, actions=[actions] * 2)["next", "agent"]
    double = spread(seed=0, frame_skip=2).rollout(1, actions=[actions])["next", "agent"]
    assert torch.equal(double["observation"][0], single["observation"][1])
    assert torch.equal(double["reward"][0], single["reward"].sum(0))


def test_a_copy_plays_on_alone():
    env = PettingZooWrapper(Lives(), use_mask=True)
    env.rand_step()
    twin = copy.deepcopy(env)
    assert (twin.rand_step() == env.rand_step()).all()


def test_bad_actions_do_not_reach_the_simulator():
    env = tictactoe()
    td = env.rand_action(env.reset())
    td["player_1", "action"] = td["player_2", "action"] = torch.tensor([4])
    env.step(td)
    td["player_1", "action"] = torch.tensor([0])
    for action, message in [([4], "mask does not allow"), ([9], "0 to 8"), ([[1, 2]], "shape")]:
        with pytest.raises(RuntimeError, match=f"player_2.*{message}"):
            env.step(td.set(("player_2", "action"), torch.tensor(action)))
    assert env.agent_selection == "player_2"


def test_bad_arguments():
    with pytest.raises(RuntimeError, match="Did you mean 'tictactoe_v3'"):
        PettingZooEnv("tictacto_v3", False)
    with pytest.raises(ValueError, match="use_mask=True"):
        PettingZooEnv("tictactoe_v3", False)
    with pytest.raises(ValueError, match="no form with parallel=True"):
        PettingZooEnv("tictactoe_v3", True)
    with pytest.raises(ValueError, match="frame_skip"):
        tictactoe(frame_skip=2)
    with pytest.raises(RuntimeError, match="batch size"):
        spread(batch_size=[2])
    with pytest.raises(TypeError, match="ParallelEnv"):
        PettingZooWrapper("tictactoe_v3")


def test_a_superseded_particle_task_warns():
    with pytest.warns(UserWarning, match="simple_tag_v1, so mpe/simple_tag_v4") as caught:
        PettingZooEnv("simple_tag_v1", True)
    assert caught[0].filename == __file__


def test_missing_packages_are_named(monkeypatch):
    assert {"classic/chess_v6", "mpe/simple_v3"} <= set(PettingZooEnv.available_envs)
    monkeypatch.setitem(sys.modules, "pettingzoo.classic.chess.chess", None)
    with pytest.raises(ImportError, match=r"pettingzoo\[classic\]"):
        PettingZooEnv("chess_v6", False, use_mask=True)
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    assert PettingZooEnv.available_envs == []
    with pytest.raises(ImportError, match=r"tensorgrove\[pettingzoo\]"):
        spread()


@pytest.mark.parametrize("lengths", [(12, 12), (12, 14)])
def test_random_text_is_drawn_for_each_agent_and_step(lengths):
    env = PettingZooWrapper(Echo(*(spaces.Text(length, min_length=length) for length in lengths)))

    def words():
        torch.manual_seed(0)
        return [agent["action"] for step in env.rollout(4) for agent in step["echo"]]

    assert len(set(words())) == 8
    assert list(map(len, words())) == [*lengths] * 4
    assert words() == words()
