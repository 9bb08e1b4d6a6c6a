"""Datasets that Minari wrote, and ours as Minari reads them."""

import re
import runpy
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
import torch
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from support.tables import assert_same
from tensorgrove.data import split_episodes
from tensorgrove.datasets import MinariDataset, _minari_files, open_dataset, to_minari
from tensorgrove.envs import GymEnv, GymWrapper

pytestmark = pytest.mark.filterwarnings("ignore:.*(is set to None|env_spec is None)")

BOX = spaces.Box(-1, 1, (2,))
SPACES = {
    "box": (BOX, spaces.Discrete(3, start=-1)),
    "image": (spaces.Box(0, 255, (32, 32, 3), np.uint8), spaces.MultiDiscrete([2, 3])),
    "dict": (
        spaces.Dict(state=BOX, goal=spaces.Dict(on=spaces.MultiBinary(2))),
        spaces.Dict(a=BOX),
    ),
    "tuples": (spaces.Tuple([BOX, spaces.Discrete(4)]), spaces.Tuple([BOX, BOX])),
    "choices": (
        spaces.Tuple([spaces.Discrete(2), spaces.Discrete(5)]),
        spaces.MultiDiscrete([3, 3]),
    ),
    "text": (spaces.Dict(mission=spaces.Text(5), place=BOX), BOX),
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def columns(values):
    if isinstance(values[0], dict):
        return {name: columns([value[name] for value in values]) for name in values[0]}
    if isinstance(values[0], tuple):
        return tuple(map(columns, zip(*values, strict=True)))
    return list(values) if isinstance(values[0], str) else np.stack(values)


class Sampler(gymnasium.Env):
    """Random observations. It terminates after 3 steps, is truncated after 2, and keeps a log."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_space.seed(0)
        self.log = []

    def reset(self, *, seed=None, options=None):
        names = ("observations", "actions", "rewards", "terminations", "truncations")
        self.log.append({name: [] for name in names})
        self.log[-1]["observations"].append(observation := self.observation_space.sample())
        return observation, {}

    def step(self, action):
        episode, is_odd = self.log[-1], len(self.log) % 2 == 1
        time, observation = len(episode["observations"]), self.observation_space.sample()
        outcome = time / 4, is_odd and time == 3, not is_odd and time == 2
        for values, value in zip(episode.values(), (observation, action, *outcome), strict=True):
            values.append(value)
        return observation, *outcome, {}

    def dataset(self, infos=lambda length: None, **options):
        """The log, as Minari itself writes it."""
        buffers = [
            EpisodeBuffer(
                **{name: columns(values) for name, values in episode.items()},
                infos=infos(len(episode["rewards"])),
            )
            for episode in self.log
            if episode["rewards"]
        ]
        options |= {"observation_space": self.observation_space, "action_space": self.action_space}
        return minari.create_dataset_from_buffers("log-v0", buffers, **options)


def played(name, one_hot=False):
    env = GymWrapper(simulator := Sampler(*SPACES[name]), categorical_action_encoding=not one_hot)
    return simulator, env.rollout(10, break_when_any_done=False)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize("name", SPACES)
def test_a_dataset_reads_as_the_rollout_that_it_logs(name, data_format):
    simulator, rollout = played(name)
    simulator.dataset(data_format=data_format, jpeg_encoding=False)
    steps = MinariDataset("log-v0").read().steps
    expected = rollout.exclude("done", "terminated", "truncated").to_dict(convert_tensors=True)
    assert steps.pop("episode").tolist() == [0, 0, 0, 1, 1, 2, 2, 2, 3, 3]
    assert steps.to_dict(convert_tensors=True) == expected


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("name", SPACES)
def test_minari_reads_ours_as_its_own(name, one_hot):
    simulator, rollout = played(name, one_hot)
    theirs = simulator.dataset(jpeg_encoding=False)
    to_minari(rollout, "mine/ours-v0", env=simulator)
    ours = minari.load_dataset("mine/ours-v0")
    assert (ours.total_steps, ours.observation_space) == (10, simulator.observation_space)
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_equal(vars(found), vars(expected))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize("name", SPACES)
def test_reading_the_files_directly_gives_what_minari_gives(name, data_format, monkeypatch):
    def infos(length):
        return {"state": {"x": np.arange(length + 1.0)[:, None]}, "word": ["é"] * (length + 1)}

    dataset = MinariDataset(played(name)[0].dataset(infos, data_format=data_format))
    assert _minari_files.can_read(dataset.source.storage) == (name != "image")
    steps = dataset.read().steps
    assert steps["next", "info", "state", "x"].equal(steps["info", "state", "x"] + 1)
    assert steps["next", "info", "word"] == ["é"] * 10
    monkeypatch.setattr(_minari_files, "can_read", lambda storage: False)
    assert_same(dataset.read().steps, steps)


def test_a_folder_and_a_filtered_dataset(tmp_path):
    source = played("box")[0].dataset()
    assert (
        len(open_dataset(tmp_path / "log-v0")) == len(MinariDataset(tmp_path / "log-v0/data")) == 4
    )
    short = MinariDataset(source.filter_episodes(lambda episode: len(episode) == 2))
    assert (len(short), short[1]["episode"].tolist()) == (2, [3, 3])
    with pytest.raises(FileNotFoundError, match="absent-v0"):
        MinariDataset("absent-v0")


def test_infos_that_fit_no_rows_are_named():
    source = played("box")[0].dataset(lambda length: {"rare": np.zeros(3), "x": np.zeros(length)})
    with pytest.warns(UserWarning, match=r"\['rare'\] were left out"):
        assert list(MinariDataset(source).read().steps["next", "info"].keys()) == ["x"]
    assert "info" not in MinariDataset(source, infos=False)[0]["next"]


def test_a_rollout_of_a_real_task_goes_there_and_back():
    env = GymEnv("CartPole-v1", categorical_action_encoding=True)
    env.set_seed(0)
    rollout = env.rollout(5).update({"info": {"a": torch.arange(5)}, "value": torch.ones(5)})
    rollout["next", "info", "a"] = rollout["info", "a"] + 1
    with pytest.warns(UserWarning, match=r"no place for the entries \['value'\]"):
        dataset = to_minari(split_episodes(rollout), "pole-v0", env="CartPole-v1")
    assert dataset.source.recover_environment().spec.id == "CartPole-v1"
    assert dataset.read().table()["ending"] == ["truncated"]
    for key in ("observation", "action", ("next", "observation"), ("next", "info", "a")):
        assert dataset[0][key].equal(rollout[key])
    with pytest.raises(FileExistsError, match="pole-v0"):
        to_minari(rollout.exclude("value"), "pole-v0", env=env)
    assert len(MinariDataset("pole-v0")) == 1


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda steps: steps[::2], {}, "'observation' of step 1 is not the one"),
        (lambda steps: steps.set_at_("observation", torch.nan, 1), {}, "step 1 is not the one"),
        (lambda steps: steps.set("action", torch.full((10,), 3)), {}, "a choice that is not in"),
        (lambda steps: steps.set("action", torch.ones(10, 2)), {}, r"rows of shape \[2\]"),
        (lambda steps: steps, {"data_format": "tape"}, "tape"),
    ],
)
def test_what_minari_cannot_hold_leaves_no_dataset(tmp_path, change, options, words):
    simulator, rollout = played("box")
    with pytest.raises(ValueError, match=words):
        to_minari(change(rollout), "bad-v0", env=simulator, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.one_route
def test_the_example_clones_a_minari_dataset(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["behaviour_cloning"])
    runpy.run_path(str(Path(__file__).parents[3] / "examples/behaviour_cloning.py"))
    recorded, cloned = re.findall(r"mean return (\S+)", capsys.readouterr().out)
    assert float(cloned) >= 0.9 * float(recorded) > 400
