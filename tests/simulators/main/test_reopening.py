"""A closed adapter starts again at its next reset or seed."""

import pytest
import torch

from tensorgrove import envs

MAKERS = {
    "Gymnasium": lambda: envs.GymEnv("CartPole-v1", from_pixels=True),
    "MuJoCo": lambda: envs.GymEnv("Reacher-v5", from_pixels=True, width=32, height=32),
    "Atari": lambda: envs.GymEnv("ALE/Pong-v5"),
    "DM Control": lambda: envs.DMControlEnv(
        "cartpole", "swingup", from_pixels=True, render_kwargs={"width": 32, "height": 32}
    ),
    "EnvPool": lambda: envs.MultiThreadedEnv(2, "CartPole-v1"),
    "OpenSpiel": lambda: envs.OpenSpielEnv("kuhn_poker"),
    "PettingZoo": lambda: envs.PettingZooEnv("tictactoe_v3", parallel=False, use_mask=True),
    "VMAS": lambda: envs.VmasEnv("balance", num_envs=2),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_it_plays_as_before(make):
    def play():
        torch.manual_seed(env.set_seed(0))
        return env.rollout(3)

    env = make()
    play()  # VMAS begins an episode with the info of the one before
    before = play()
    env.close()
    assert (play() == before).all()
    env.close()
    assert env.rollout(1).shape[-1] == 1
    assert env.lib.__name__ in (env.libname, "gymnasium")
    env.close()
