"""A pickled adapter goes on where it was, and a new pickle names public modules only."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from support import released_adapters
from support.gym import Countdown
from support.omitting import pickle_without
from support.transforms import assert_same
from tensorgrove import envs

KEPT = Path(__file__).parents[3] / "formats/v1/pickles/adapters.pickle"


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not (module.startswith("tensorgrove") and "._" in module), (module, name)
        return super().find_class(module, name)


class Drawn(Countdown):
    render_mode = "rgb_array"

    def render(self):
        return np.full((4, 5, 3), self.time, np.uint8)


def kept(name):
    with KEPT.open("rb") as file:
        return (pickle if name == "turns" else pickle_without("pettingzoo")).load(file)[name]


def again(value):
    return PublicOnly(io.BytesIO(pickle.dumps(value))).load()


def go_on(env, start):
    torch.manual_seed(1)
    if isinstance(env, envs.PettingZooEnv):  # whose games pickle only their arguments
        return env.rollout(7)
    if "text" in start:  # Echo begins with an unseeded sample, but then shows only its actions
        return env.rollout(3, tensordict=start, auto_reset=False)["next"]
    return env.rollout(7, tensordict=start, auto_reset=False, break_when_any_done=False)


@pytest.mark.parametrize("name", released_adapters.MAKERS)
def test_released_and_new_pickles_go_on_as_the_original_does(name):
    original = released_adapters.started(name)
    released = kept(name)
    twins = [again(original), again(released), released]
    expected = go_on(*original)
    for env, start in twins:
        assert type(env) is type(original[0])
        assert_same(go_on(env, start), expected)


def test_a_finished_row_stays_finished():
    name = "next step"
    for env, start in (kept(name), again(released_adapters.started(name))):
        with pytest.raises(RuntimeError, match=r"rows \[0\] have finished"):
            env.rand_step(start)


@pytest.mark.parametrize(
    "make",
    [
        lambda: envs.GymWrapper(Drawn(3), from_pixels=True),
        lambda: envs.OpenSpielEnv("tic_tac_toe"),
    ],
    ids=["pixels", "open_spiel"],
)
def test_other_adapters_name_public_modules(make):
    envs.check_env_specs(again(make()))
