"""Indexing and reconfiguring a batch, and what its members are given."""

import functools
import pickle

import numpy
import pytest
import torch

from support.batches import forked
from support.envs import Clocks, ints
from tensorgrove import TensorClass
from tensorgrove.envs import Composite, NonTensor, ParallelEnv, SerialEnv, Unbounded

pytestmark = pytest.mark.one_route


class Note(TensorClass):
    text: str
    length: torch.Tensor


class Diary(Clocks):
    """Adds a letter to the note of its input, which is an observation and no state."""

    def __init__(self):
        super().__init__(9)
        self.observation_spec["note"] = Composite(
            text=NonTensor((), example_data=""), length=Unbounded(()), data_cls=Note
        )

    def _reset(self, tensordict):
        return super()._reset(tensordict).set("note", Note(text="a", length=torch.tensor(1.0)))

    def _step(self, tensordict):
        note = tensordict["note"]
        return (
            super()
            ._step(tensordict)
            .set("note", Note(text=note.text + "b", length=note.length + 1))
        )

    def threads(self):
        return torch.get_num_threads()


@pytest.fixture(scope="module")
def diaries():
    env = forked(3, Diary, envs_per_worker=3)
    yield env
    env.close()


def clocks(*lengths):
    return SerialEnv(len(lengths), [functools.partial(Clocks, length) for length in lengths])


def times(env):
    return [int(time) for time in env.time]


@pytest.mark.parametrize(
    ("index", "members"),
    [
        (1, [1]),
        (-1, [3]),
        (slice(0, 4, 2), [0, 2]),
        ([3, 0], [3, 0]),
        (numpy.array([2]), [2]),
        (torch.tensor([1, 2]), [1, 2]),
    ],
)
def test_a_view_steps_and_resets_its_members_only(index, members):
    env = clocks(5, 6, 7, 8)
    env.rollout(2)
    view = env[index]
    assert isinstance(view, SerialEnv)
    assert view.batch_size == (len(members),)
    assert [int(length) for length in view.lengths] == [5 + member for member in members]
    data = view.rollout(3)
    assert ints(data["next", "time"]) == [[1, 2, 3]] * len(members)
    assert torch.equal(data["next", "reward"], data["action"])
    assert times(env) == [3 if member in members else 2 for member in range(4)]


def test_masks_and_keywords_reach_the_right_members():
    env = clocks(2, 9, 3)
    view = env[[2, 0]]
    assert ints(view.rollout(4, break_when_any_done=False)["time"]) == [[0, 1, 2, 0], [0, 1, 0, 1]]
    view.rollout(9, break_when_all_done=True)
    assert times(env) == [2, 0, 3]
    view.reset(list_of_kwargs=[{"level": 1}, {"level": 2}])
    assert view[1].reset_keywords == [{"level": 2}]
    view.set_seed(5)
    assert view.seed[0] == env[2].seed[0] == 5


def test_closing_a_view_leaves_the_batch_open():
    env = clocks(5, 5)
    first, second = env[0], env[1]
    first.close()
    second.reset()
    with pytest.raises(RuntimeError, match="closed"):
        first.reset()
    env.close()
    with pytest.raises(RuntimeError, match="closed"):
        second.reset()


def test_what_a_view_cannot_be():
    env = clocks(5, 5)
    for index in (2, [0, 0], slice(0), [[0, 1]], 0.5):
        with pytest.raises(IndexError):
            env[index]
    with pytest.raises(NotImplementedError, match="mask"):
        env[torch.tensor([True, False])]
    with pytest.raises(NotImplementedError, match="replaced"):
        env[0] = Clocks(5)
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(env[0])
    with pytest.raises(RuntimeError, match="use the batch"):
        env[0].update_kwargs({})


def test_new_arguments_take_effect_at_once():
    env = SerialEnv(2, Clocks, create_env_kwargs={"lengths": 5})
    env.update_kwargs([{}, {"lengths": 7}])
    assert [int(length) for length in env.lengths] == [5, 7]


def test_a_view_of_workers(diaries):
    diaries.reset()
    view = diaries[1:]
    assert isinstance(view, ParallelEnv)
    assert view.rollout(2)["next", "note"].text == [["ab", "abb"]] * 2
    assert times(diaries) == [0, 2, 2]


def test_members_get_text_and_tensorclasses_back(diaries):
    for env in (diaries, SerialEnv(3, Diary)):
        note = env.rollout(2)["next", "note"]
        assert isinstance(note, Note)
        assert note.text == [["ab", "abb"]] * 3
        assert note.length.tolist() == [[2, 3]] * 3


def test_workers_start_anew_only_if_their_options_change(diaries):
    diaries.rollout(2)
    assert times(diaries.configure_parallel(use_buffers=False, num_sub_threads=1)) == [2, 2, 2]
    with pytest.raises(TypeError, match="threads"):
        diaries.configure_parallel(threads=2)
    assert diaries.configure_parallel(num_sub_threads=2).threads() == [2, 2, 2]
