import ctypes
import functools
import pickle
import threading

import gymnasium
import mujoco
import numpy
import pytest
import torch

from support.mujoco_tasks import assert_same_bits, play, seeded_rollout
from support.switches import direct_route
from tensorgrove import TensorDict
from tensorgrove.envs import (
    GymEnv,
    GymWrapper,
    ParallelEnv,
    SerialEnv,
    StepCounter,
    ThreadedEnv,
    TransformedEnv,
)

pytestmark = pytest.mark.one_route

hopper = functools.partial(GymEnv, "Hopper-v5", max_episode_steps=15)


def compiled_steps(batch):
    return batch._map_members(lambda env: env._compiled_steps)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_a_batch_equals_its_environments_one_by_one(threads):
    env = hopper(num_envs=5, num_threads=threads)
    data = seeded_rollout(env, 40)
    assert type(env) is ThreadedEnv
    assert compiled_steps(env) == [40] * 5
    assert data["next", "terminated"].any()
    single, seed = hopper(), 0
    with direct_route(False):
        for row in data.unbind(0):
            seed = single.set_seed(seed)
            state = single.reset()
            for step in row.unbind(0):
                result, state = single.step_and_maybe_reset(state.set("action", step["action"]))
                assert_same_bits(step, result)


def test_a_rollout_with_resets_stays_on_the_fast_loop():
    env = hopper(num_envs=2, num_threads=2)
    seeded_rollout(env, 40)
    assert env._fast_steps == 39


def test_worker_processes_take_compiled_steps():
    env = ParallelEnv(2, hopper, envs_per_worker=2, mp_start_method="fork")
    try:
        assert_same_bits(seeded_rollout(env, 20), seeded_rollout(SerialEnv(2, hopper), 20))
        assert compiled_steps(env) == [20, 20]
    finally:
        env.close()


def test_members_that_step_in_python_run_in_turn():
    makers = [
        hopper,
        lambda: GymWrapper(gymnasium.make("Hopper-v5")),
        lambda: GymWrapper(gymnasium.wrappers.ClipReward(gymnasium.make("Hopper-v5"), 0, 0.1)),
    ]
    env = ThreadedEnv(3, makers, num_threads=2)
    assert_same_bits(seeded_rollout(env, 20), seeded_rollout(SerialEnv(3, makers), 20))
    assert compiled_steps(env) == [20, 18, 0]


def test_members_with_transforms_of_their_own_equal_serial_ones():
    def make():
        return TransformedEnv(hopper(), StepCounter(7))

    expected = seeded_rollout(SerialEnv(2, make), 20)
    assert_same_bits(seeded_rollout(ThreadedEnv(2, make, num_threads=2), 20), expected)


def test_members_that_share_a_simulator_take_turns():
    def batch(cls, **options):
        shared = gymnasium.make("HalfCheetah-v5")
        return cls(2, lambda: GymWrapper(shared), **options)

    expected = seeded_rollout(batch(SerialEnv), 10)
    assert_same_bits(seeded_rollout(batch(ThreadedEnv, num_threads=2), 10), expected)


def test_only_the_rows_that_a_mask_picks_are_stepped():
    env = hopper(num_envs=3, num_threads=2)
    env.step(env.rand_action(env.reset()).set("_step", torch.tensor([True, False, True])))
    assert compiled_steps(env) == [1, 0, 1]


def test_an_engine_error_on_a_thread_is_an_exception():
    env = hopper(num_envs=4, num_threads=4)
    expected = seeded_rollout(env, 3)
    members = env._envs
    integrator = members[0].model.opt.integrator
    for member in members[1:3]:
        member.model.opt.integrator = 99
    with pytest.raises(mujoco.FatalError, match="integrator"):
        env.step(env.rand_action())
    assert [member._env._elapsed_steps for member in members] == [4, 3, 3, 4]
    for member in members:
        member.model.opt.integrator = integrator
    assert_same_bits(seeded_rollout(env, 3), expected)


def with_warning_handler(handler, work):
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(ctypes.CFUNCTYPE(None, ctypes.c_char_p)(handler))
    try:
        work()
    finally:
        mujoco.set_mju_user_warning(before)


def test_two_threads_step_at_once_and_can_call_python():
    env = hopper(num_envs=2, num_threads=2)
    env.reset()
    meeting, met = threading.Barrier(2), set()

    def meet(text):
        meeting.wait(timeout=60)
        met.add(threading.get_ident())

    bad = TensorDict(action=torch.full((2, 3), torch.nan), batch_size=[2])
    with_warning_handler(meet, lambda: env.step(bad))
    assert len(met) == 2


def test_a_step_in_mid_step_is_refused():
    env, errors = hopper(), []
    env.reset()

    def step_again(text):
        try:
            env.rand_step()
        except RuntimeError as error:
            errors.append(str(error))

    with_warning_handler(step_again, lambda: play(env, numpy.full(3, numpy.nan, numpy.float32)))
    assert "mid-step" in errors[0]
    assert env._env._elapsed_steps == 1


def test_a_copy_keeps_its_threads():
    env = hopper(num_envs=2, num_threads=2)
    other = pickle.loads(pickle.dumps(env))
    assert (type(other), other._threads) == (ThreadedEnv, 2)
    assert_same_bits(seeded_rollout(other, 5), seeded_rollout(env, 5))


@pytest.mark.parametrize("counts", [{"num_envs": -1}, {"num_threads": 0}])
def test_counts_must_be_positive(counts):
    with pytest.raises(ValueError, match=f"{next(iter(counts))} must be at least 1"):
        hopper(**{"num_envs": 2, "num_threads": 2, **counts})
