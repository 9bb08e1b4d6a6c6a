"""Finding episodes, their layouts and their files, beside a plain loop."""

import pickle
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tensorgrove
from support.tables import assert_same
from tensorgrove import TensorDict
from tensorgrove.collectors import Collector
from tensorgrove.data import Episodes, episode_ids, split_episodes
from tensorgrove.envs import NativeEnv


def steps_of(done, **entries):
    done = torch.tensor(done, dtype=torch.bool)
    number = torch.arange(done.numel()).view(done.shape)
    outcome = {"done": done[..., None], "reward": number[..., None] / 2}
    entries = {key: torch.tensor(value) for key, value in entries.items()}
    return TensorDict({"number": number, "next": outcome, **entries}, done.shape)


def sample():
    """Episodes of 2, 1 and 3 steps, with every kind of entry."""
    steps = steps_of([0, 1, 1, 0, 0, 0])
    steps["image"] = torch.arange(24).view(6, 2, 2).transpose(1, 2).to(torch.uint16)
    steps["agents"] = TensorDict(action=torch.arange(12.0).view(6, 2), batch_size=[6, 2])
    steps["note"], steps["task"] = list("abcdef"), "walk"
    return steps


def by_loop(steps):
    """The numbers of each episode's steps."""
    episodes = []
    for row in steps:
        unfinished = {}
        for step in row:
            label = int(step.get("episode", 0))
            if label not in unfinished or step["is_init"]:
                episodes.append([])
                unfinished[label] = episodes[-1]
            unfinished[label].append(int(step["number"]))
            if step["next", "done"]:
                del unfinished[label]
    return episodes


@given(st.integers(1, 3), st.integers(1, 8), st.booleans(), st.booleans(), st.data())
def test_any_steps_split_as_a_loop_splits_them(rows, time, has_ids, is_time_first, data):
    def draw(values):
        row = st.lists(st.sampled_from(values), min_size=time, max_size=time)
        return data.draw(st.lists(row, min_size=rows, max_size=rows))

    ids = {"episode": draw([0, 0, 1, 2])} if has_ids else {}
    steps = steps_of(draw([0, 0, 1]), is_init=draw([0, 0, 0, 1]), **ids)
    expected = by_loop(steps)
    if is_time_first:
        steps = steps.refine_names(None, "time").transpose(0, 1)
    episodes, found = split_episodes(steps), episode_ids(steps)
    assert [episode["number"].tolist() for episode in episodes] == expected
    assert [
        sorted(steps["number"][found == at].tolist()) for at in range(len(expected))
    ] == expected
    assert episodes.table()["return"].tolist() == [sum(own) / 2 for own in expected]
    padded = episodes.padded(-1)
    longest = max(map(len, expected))
    assert padded["number"].tolist() == [own + [-1] * (longest - len(own)) for own in expected]
    assert padded["mask"].equal(padded["number"] >= 0)
    assert not padded["next", "done"][~padded["mask"]].any()
    for form in (episodes.steps, padded):
        assert_same(episodes.merge(form), steps)


def test_padding_that_an_entry_cannot_hold_is_refused():
    steps = TensorDict(pixels=torch.ones(3, dtype=torch.uint8), batch_size=[3])
    steps["next", "done"] = torch.tensor([[True], [False], [True]])
    with pytest.raises(RuntimeError, match=r"(?s)uint8 cannot hold -1.*pixels"):
        split_episodes(steps).padded(-1)


def test_every_kind_of_entry_is_padded_and_comes_back():
    episodes = split_episodes(steps := sample())
    assert episodes.steps["image"].data_ptr() == steps["image"].data_ptr()
    padded = episodes.padded(mask_key=("my", "mask"))
    assert padded["note"] == [["a", "b", None], ["c", None, None], list("def")]
    assert (padded["task"], padded["agents"].shape) == ("walk", (3, 3, 2))
    assert padded["image"][1].tolist() == [[[8, 10], [9, 11]], *[[[0, 0], [0, 0]]] * 2]
    assert_same(Episodes.from_padded(episodes.padded()).steps, steps)


def test_jagged_episodes_are_views_that_come_back():
    episodes = split_episodes(steps := sample())
    jagged = episodes.jagged()
    assert jagged["number"].values().data_ptr() == steps["number"].data_ptr()
    assert jagged[2]["number"].tolist() == [3, 4, 5]
    assert (jagged["number"] + jagged["number"] * jagged["next", "reward"][..., 0]).is_nested
    back = episodes.merge(jagged)
    assert back["note"] == steps["note"]
    assert back["agents", "action"].equal(steps["agents", "action"])
    assert Episodes.from_jagged(jagged[1:]).lengths.tolist() == [1, 3]


def test_gradients_pass_through_padding_and_back():
    steps = steps_of([[0, 1, 0], [0, 0, 0]])
    steps["x"] = x = torch.ones(2, 3, requires_grad=True)
    episodes = split_episodes(steps)
    result = TensorDict(total=episodes.padded()["x"].cumsum(1), batch_size=[3, 3])
    total = episodes.merge(result)["total"]
    assert total.tolist() == [[1, 2, 1], [1, 2, 3]]
    total.sum().backward()
    assert x.grad.tolist() == [[2, 1, 1], [3, 2, 1]]


def test_a_collectors_batches_give_whole_episodes_in_any_arrangement():
    env = NativeEnv("Pendulum-v1", 2, max_episode_steps=4)
    batches = list(Collector(env, None, frames_per_batch=6, total_frames=18))
    for steps in (torch.cat(batches, 1), torch.cat([batch.reshape(-1) for batch in batches])):
        episodes = split_episodes(steps)
        assert sorted(episodes.lengths.tolist()) == [1, 1, 4, 4, 4, 4]
        for episode in episodes:
            assert episode["observation"][1:].equal(episode["next", "observation"][:-1])


def test_the_table_has_endings_and_each_groups_return():
    steps = steps_of([0, 1, 1, 0])
    steps["next", "terminated"] = torch.tensor([False, True, False, False])
    steps["next", "agents", "reward"] = torch.ones(4, 2, 1)
    table = split_episodes(steps).table()
    assert table.to_dict(convert_tensors=True) == {
        "length": [2, 1, 1],
        "return": [0.5, 1, 1.5],
        "agents": {"return": [[2, 2], [1, 1], [1, 1]]},
        "done": [True, True, False],
        "terminated": [True, False, False],
        "ending": ["terminated", "truncated", "unfinished"],
    }


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (slice(1, None), [2, 3, 4, 5]),
        (slice(None, None, -2), [3, 4, 5, 0, 1]),
        ([-1, 1, 1], [3, 4, 5, 2, 2]),
        (torch.tensor([True, False, True]), [0, 1, 3, 4, 5]),
        ([], []),
    ],
)
def test_some_episodes(index, expected):
    taken = split_episodes(sample())[index]
    assert taken.steps["number"].tolist() == expected
    assert len(taken.padded()) == len(taken.table()) == len(taken)


def test_no_steps_are_no_episodes():
    episodes = split_episodes(steps_of([[0, 1]])[:, :0])
    assert (len(episodes), episodes.padded().shape) == (0, (0, 0))


@pytest.mark.parametrize("kind", ["lazy", "mapped", "h5"])
def test_other_containers(tmp_path, kind):
    steps = steps_of([[0, 1, 0], [1, 0, 0]])
    other = {
        "lazy": lambda: tensorgrove.lazy_stack(steps.unbind(0)),
        "mapped": lambda: steps.save(tmp_path),
        "h5": lambda: steps.to_h5(tmp_path / "steps.h5"),
    }[kind]()
    assert split_episodes(other).padded()["number"].tolist() == [[0, 1], [2, 0], [3, 0], [4, 5]]
    assert other[other["next", "done"]]["number"].tolist() == [1, 3]


def test_a_done_flag_is_a_mask():
    steps = steps_of([[0, 1], [1, 0]])
    done = steps["next", "done"].clone()
    steps[done] = steps[done].apply(torch.zeros_like)
    assert steps["number"].tolist() == [[0, 0], [0, 3]]
    steps[~done] = 1
    assert steps["number"].tolist() == [[1, 0], [0, 1]]
    with pytest.raises(IndexError, match="too many"):
        steps[done.expand(2, 2, 2)]


@pytest.mark.parametrize("name", ["folder", "archive.tdz"])
def test_many_episodes_are_a_handful_of_files(tmp_path, name):
    steps = steps_of([0, 0, 1, 0, 1] * 50_000)
    split_episodes(steps).save(tmp_path / name)
    assert sum(path.is_file() for path in tmp_path.rglob("*")) < 10
    loaded = Episodes.load(tmp_path / name)
    assert len(loaded) == 100_000
    assert loaded[-1]["number"].tolist() == [249_998, 249_999]
    assert isinstance(loaded.steps["number"], tensorgrove.MemoryMappedTensor)


def test_the_first_format_and_pickles_open():
    saved = Episodes.load(Path(__file__).parents[2] / "formats/v1/episodes.tdz")
    for episodes in (saved, pickle.loads(pickle.dumps(split_episodes(sample())))):
        assert [episode["note"] for episode in episodes] == [["a", "b"], ["c"], ["d", "e", "f"]]


def resized():
    episodes = split_episodes(sample())
    episodes.steps.batch_size = []
    return episodes.padded()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: split_episodes(sample().exclude("next")), "neither"),
        (lambda: split_episodes(sample()[0]), "dimension for time"),
        (lambda: split_episodes(sample(), done_key="over"), "over"),
        (lambda: split_episodes(sample(), id_key="image"), "an integer for each step"),
        (lambda: split_episodes(sample()).padded(mask_key="note"), "another mask_key"),
        (lambda: split_episodes(sample()).padded(float("nan")), "number"),
        (lambda: split_episodes(sample()).merge(sample()[1:]), "have 6 steps"),
        (lambda: split_episodes(sample())[3], "no episode 3"),
        (lambda: Episodes(sample(), [1, 6]), "start with 0"),
        (lambda: Episodes(sample(), [0, 4, 2, 6]), "episode 1 has no steps"),
        (lambda: Episodes(sample(), [0, 7]), "7 steps"),
        (lambda: Episodes(sample(), [0.0, 6.0]), "integers"),
        (lambda: Episodes.from_jagged(sample()), "nested"),
        (resized, "batch size"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises((IndexError, KeyError, RuntimeError, ValueError), match=words):
        call()
