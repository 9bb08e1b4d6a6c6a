"""What holds for every built-in transform, alone and in batches."""

import copy
import functools

import pytest
import torch

from support.copies import pickled
from support.envs import ints
from support.transforms import (
    BOTH,
    CASES,
    OBS,
    RAMP,
    World,
    assert_same,
    play,
)
from tensorgrove import TensorDict, envs
from tensorgrove.envs import ParallelEnv, SerialEnv, TransformedEnv, check_env_specs

ROWS = [2, 4, 6]

SINGLE_ONLY = {"noops", "random noops"}
STEPPING = {"skip", *SINGLE_ONLY}
RANDOM = {"prime at random", "mask", "mask one-hot", "random noops"}
RUNNING = {name for name in CASES if name.startswith("running")}
# In a batch these keep one set of statistics for all the rows.
POOLED = {"running", "running, with options", "running, with shapes", "running v2, pooled"}
# This adds a dimension only to an image that has exactly three.
LONE_IMAGE = {"image, unsqueezed"}
# These change what the environment does, which a stored rollout cannot show.
STEERING = {
    *(name for name in CASES if "actions" in name),
    *("count to a limit", "count under other keys", "count agents", "count teams"),
    *("count, leaving done", "to float", "cast up"),
}


def every_case(*exceptions):
    return pytest.mark.parametrize("name", sorted(set(CASES).difference(*exceptions)))


def outside(name, batch=SerialEnv, **options):
    makers = [functools.partial(World, length, **CASES[name].world) for length in ROWS]
    return TransformedEnv(batch(len(ROWS), makers, **options), CASES[name].make(envs))


def inside(name, batch=SerialEnv, **options):
    makers = [functools.partial(CASES[name].env, length) for length in ROWS]
    return batch(len(ROWS), makers, **options)


def assert_specs_hold(env):
    check_env_specs(env)
    rollout = play(env)
    for step in rollout.unbind(-1):
        assert env.full_observation_spec.is_in(step.select(*env.observation_keys))
        assert env.full_observation_spec.is_in(step["next"].select(*env.observation_keys))
        assert env.full_reward_spec.is_in(step["next"].select(*env.reward_keys))


@every_case()
def test_specs_match_the_data_and_the_base_keeps_its_own(name):
    env = CASES[name].env()
    assert_specs_hold(env)
    assert env.base_env.specs == World(**CASES[name].world).specs


@every_case(SINGLE_ONLY)
def test_specs_match_the_data_of_a_batch(name):
    assert_specs_hold(CASES[name].env([[2, 4, 6], [3, 5, 7]]))


@every_case(RANDOM, POOLED, SINGLE_ONLY, LONE_IMAGE)
def test_inside_and_outside_a_batch_are_the_same_as_one_by_one(name):
    expected = torch.stack([play(CASES[name].env(length)) for length in ROWS])
    assert_same(play(inside(name)), expected)
    assert_same(play(outside(name)), expected)


@every_case(RANDOM, POOLED, SINGLE_ONLY, LONE_IMAGE)
def test_rows_that_have_ended_wait_alike_inside_and_outside(name):
    rollouts = [play(make(name), 9, break_when_all_done=True) for make in (inside, outside)]
    assert_same(*rollouts)
    for row, length in zip(rollouts[0], ROWS, strict=True):
        alone = play(CASES[name].env(length), 9, break_when_any_done=True)
        assert_same(row[: len(alone)], alone)


@pytest.mark.one_route
@pytest.mark.parametrize("make", [inside, outside])
@pytest.mark.parametrize("name", ["bookkeeping", "vision", "rename actions"])
def test_worker_processes_change_nothing(name, make):
    env = make(name, ParallelEnv, mp_start_method="fork")
    try:
        assert_same(play(env), play(inside(name)))
    finally:
        env.close()


@pytest.mark.parametrize("lengths", [4, ROWS], ids=str)
@every_case(STEPPING, STEERING, RUNNING, LONE_IMAGE, {"prime at random", "lives"})
def test_a_stored_rollout_becomes_what_would_have_been_recorded(name, lengths):
    raw = play(World(lengths, **CASES[name].world))
    if name.startswith("mask"):
        raw = play(CASES[name].env(lengths))
    before, env = raw.clone(), CASES[name].env(lengths)
    expected = play(env)
    assert_same(env.transform.apply_to_rollout(raw), expected)
    # Only an environment can say where its flags and vectors are.
    if "groups" not in CASES[name].world and name != "cat of all":
        assert_same(env.transform.clone().apply_to_rollout(raw), expected)
    assert_same(raw, before)


def test_stored_episodes_end_at_terminated_and_truncated_if_there_is_no_done():
    step = torch.arange(6).unsqueeze(1)
    after = {"reward": torch.ones(6, 1), "terminated": step == 1, "truncated": step == 4}
    data = envs.Compose(envs.RewardSum(), envs.StepCounter(9))(TensorDict({"next": after}, [6]))
    assert data["next", "episode_reward"].flatten().tolist() == [1, 2, 1, 2, 3, 1]
    assert data["step_count"].flatten().tolist() == [0, 1, 0, 1, 2, 0]
    assert ints(data["next", "done"]) == [0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize("name", sorted(RUNNING - {"running v2, stateless"}))
def test_running_statistics_stand_still_for_a_stored_rollout(name):
    env = CASES[name].env()
    play(env)
    expected = play(TransformedEnv(World(**CASES[name].world), env.transform.frozen_copy()))
    for _ in range(2):
        assert_same(env.transform.apply_to_rollout(play(World(**CASES[name].world))), expected)


@pytest.mark.parametrize("name", sorted(STEPPING))
def test_transforms_that_take_steps_refuse_a_stored_rollout(name):
    transform = CASES[name].make(envs)
    with pytest.raises(RuntimeError, match=type(transform).__name__):
        transform.apply_to_rollout(play(World()))


@pytest.mark.one_route
@every_case()
def test_a_copy_of_an_environment_goes_on_from_mid_episode(name):
    env = CASES[name].env(7)
    td = env.step_mdp(play(env, 2)[-1])
    twins = [copy.deepcopy(env), pickled(env)]
    options = {"auto_reset": False, "break_when_any_done": False}
    expected = play(env, tensordict=td.clone(), **options)
    for twin in twins:
        assert twin.transform.container is twin
        assert_same(play(twin, tensordict=td.clone(), **options), expected)


@pytest.mark.one_route
@every_case()
def test_a_clone_serves_another_environment(name):
    env = CASES[name].env()
    clone = env.transform.clone()
    assert type(clone) is type(env.transform)
    assert clone.parent is None
    assert type(clone).__name__ in repr(clone)
    assert_same(play(TransformedEnv(World(**CASES[name].world), clone)), play(env))


@pytest.mark.parametrize("name", [*sorted(RUNNING), "scale", "norm", "bookkeeping", "vision"])
def test_a_state_dict_carries_all_that_was_learnt(name):
    env, other = CASES[name].env(), CASES[name].env()
    play(env)
    other.load_state_dict(pickled(env.state_dict()))
    env.set_seed(1)
    other.set_seed(1)
    assert_same(play(other), play(env))


def test_a_state_dict_fills_a_norm_that_has_no_statistics():
    norm = envs.ObservationNorm(in_keys=OBS)
    norm.load_state_dict(envs.ObservationNorm(RAMP, 2 * RAMP, OBS).state_dict())
    assert norm(TensorDict(observation=torch.ones(3)))["observation"].tolist() == [1.5, 3, 6]


@pytest.mark.parametrize(
    ("make", "attribute", "first", "second"),
    [
        (envs.StepCounter, "max_steps", 3, 2),
        (envs.StepCounter, "max_steps", None, 2),
        (envs.FrameSkipTransform, "frame_skip", 1, 2),
        (lambda noops: envs.NoopResetEnv(noops, False), "noops", 1, 2),
        (lambda loc: envs.ObservationNorm(loc, RAMP, OBS), "loc", RAMP, -RAMP),
        (lambda scale: envs.RewardScaling(0.0, scale), "scale", RAMP[0], RAMP[2]),
        (lambda top: envs.RewardClipping(-1.0, top), "clamp_max", RAMP[0], RAMP[2]),
        (lambda low: envs.ClipTransform(OBS, low=low), "low", RAMP[0], -RAMP[2]),
        (lambda n: envs.CatFrames(n, -1, OBS), "N", 2, 3),
        (lambda keys: envs.SignTransform(OBS, keys), "out_keys", ["a"], ["b"]),
    ],
)
def test_an_attribute_can_change_after_use(make, attribute, first, second):
    env, fresh = TransformedEnv(World(), make(first)), TransformedEnv(World(), make(second))
    play(env)
    setattr(env.transform, attribute, second)
    env.set_seed(0)
    assert_same(play(env), play(fresh))
    assert env.specs == fresh.specs


def test_specs_follow_statistics_that_are_found_later():
    env = TransformedEnv(World(), envs.ObservationNorm(in_keys=OBS))
    env.transform.init_stats(20)
    assert_specs_hold(env)
    high = 4 * env.transform.scale + env.transform.loc
    torch.testing.assert_close(env.observation_spec["observation"].high, high)


def test_a_buffer_can_change_in_place():
    env = TransformedEnv(World(), envs.ObservationNorm(0.0, 1.0, OBS, ["moved"]))
    play(env)
    env.transform.loc.fill_(10)
    rollout = play(env)
    torch.testing.assert_close(rollout["moved"], rollout["observation"] + 10)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("sum", "episode_reward"),
        ("scale", "reward"),
        ("clip rewards", "reward"),
        ("clip", "observation"),
        ("linearise with weights", "total"),
        ("to float", "precise"),
        ("norm to a copy", "normal"),
        ("norm of actions", "observation"),
        ("cat", "observation_vector"),
        ("frames", "observation"),
        ("frames, padded", "history"),
        ("gray", "planes"),
        ("resize", "planes"),
        ("crop", "planes"),
        ("skip", "reward"),
    ],
)
def test_gradients_reach_the_action(name, key):
    def outcome(action):
        env = CASES[name].env()
        rollout = env.rollout(6, lambda td: td.set("action", action), break_when_any_done=False)
        return rollout["next", key].double().square().mean()

    action, nudge = torch.tensor([0.3, -0.2], requires_grad=True), torch.tensor([5e-3, 0])
    (gradient,) = torch.autograd.grad(outcome(action), action)
    slope = (outcome(action + nudge) - outcome(action - nudge)).item() / 1e-2
    assert gradient[0] != 0
    assert gradient[0].item() == pytest.approx(slope, rel=0.02, abs=2e-4)


@pytest.mark.parametrize("make", [envs.VecNorm, envs.VecNormV2])
def test_running_statistics_keep_no_graph(make):
    env = TransformedEnv(World(), make(BOTH))
    action = torch.zeros(2, requires_grad=True)
    for _ in range(2):
        env.rollout(3, lambda td: td.set("action", action))["next", "reward"].sum().backward()
    assert action.grad.isfinite().all()
    assert not env.transform.loc["reward"].requires_grad


@pytest.mark.parametrize(
    "make",
    [
        lambda keys: envs.RewardSum(keys),
        lambda keys: envs.RewardScaling(0, 1, keys),
        lambda keys: envs.RewardClipping(0, 1, keys),
        lambda keys: envs.SignTransform(keys),
        lambda keys: envs.SignTransform(in_keys_inv=keys),
        lambda keys: envs.ClipTransform(keys, low=0),
        lambda keys: envs.LineariseRewards(keys),
        lambda keys: envs.DoubleToFloat(keys),
        lambda keys: envs.ObservationNorm(0, 1, keys),
        lambda keys: envs.VecNormV2(keys),
        lambda keys: envs.CatTensors([*OBS, *keys]),
        lambda keys: envs.CatFrames(2, -1, keys),
        lambda keys: envs.FlattenObservation(-2, -1, keys),
        lambda keys: envs.UnsqueezeTransform(-1, in_keys=keys),
        lambda keys: envs.PermuteTransform([-1], keys),
        lambda keys: envs.ToTensorImage(in_keys=keys),
        lambda keys: envs.GrayScale(keys),
        lambda keys: envs.Resize(2, in_keys=keys),
        lambda keys: envs.CenterCrop(2, in_keys=keys),
        lambda keys: envs.RenameTransform(keys, ["new"]),
        lambda keys: envs.ExcludeTransform(*keys),
        lambda keys: envs.ActionMask(mask_key=keys[0]),
        lambda keys: envs.EndOfLifeTransform(done_key=keys[0], eol_attribute="lives"),
    ],
)
def test_a_missing_key_is_named(make):
    with pytest.raises((KeyError, ValueError), match="not.*there"):
        play(TransformedEnv(World(action="OneHot"), make([("not", "there")])))


def test_a_flag_with_no_spec_is_named():
    world = World()
    world.full_done_spec = envs.Composite(done=world.full_done_spec["done"], unset=None)
    with pytest.raises(ValueError, match='"unset" needs a spec'):
        play(TransformedEnv(world, envs.EndOfLifeTransform(done_key="unset")))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: envs.StepCounter(0), "max_steps"),
        (lambda: envs.FrameSkipTransform(0), "frame_skip"),
        (lambda: envs.SignTransform(OBS, ["a", "b"]), "out_keys"),
        (lambda: envs.ClipTransform(OBS, low=2, high=1), "low"),
        (lambda: envs.CatFrames(0, -1, OBS), "N"),
        (lambda: envs.CatFrames(2, -1, OBS, padding="mirror"), "mirror"),
        (lambda: envs.CatFrames(2, -2, OBS), "observation"),
        (lambda: envs.Resize(2, interpolation="guess"), "guess"),
        (lambda: envs.Resize(2, in_keys=OBS), "observation"),
        (lambda: envs.GrayScale(["pixels"]), "pixels"),
        (lambda: envs.ToTensorImage(in_keys=OBS), "observation"),
        (lambda: envs.PermuteTransform([-1, -2], OBS), "observation"),
        (lambda: envs.FlattenObservation(-2, -1, OBS), "observation"),
        (lambda: envs.UnsqueezeTransform(-3, in_keys=OBS), "observation"),
        (lambda: envs.CatTensors(["observation", "pixels"]), "pixels"),
        (lambda: envs.ObservationNorm(in_keys=OBS), "init_stats"),
        (lambda: envs.ObservationNorm(torch.zeros(5), torch.ones(5), OBS), "observation"),
        (lambda: envs.LineariseRewards(["reward"], weights=RAMP), "weights"),
        (lambda: envs.ActionMask(mask_key="observation"), '"action"'),
        (lambda: envs.EndOfLifeTransform(eol_attribute="hearts"), "hearts"),
    ],
)
def test_a_bad_argument_is_named(make, message):
    errors = (AttributeError, IndexError, RuntimeError, TypeError, ValueError)
    with pytest.raises(errors, match=message):
        play(TransformedEnv(World([3, 4, 5], keys=("observation", "pixels")), make()))


def test_a_call_that_fails_writes_nothing():
    td = TensorDict(a=torch.tensor(-5.0))
    with pytest.raises(KeyError, match="absent"):
        envs.SignTransform(["a", "absent"])(td)
    assert td["a"] == -5


def test_noops_start_each_row_of_a_batch_a_step_in():
    env = inside("noops")
    env.reset()
    assert [int(time) for time in env.time] == [1, 1, 1]


@pytest.mark.parametrize("make", [inside, outside])
@pytest.mark.parametrize("name", ["mask", "mask one-hot"])
def test_random_actions_obey_the_mask_of_their_row(name, make):
    rollout = make(name).rollout(30, break_when_any_done=False)
    action = rollout["action"]
    chosen = action if name == "mask one-hot" else torch.nn.functional.one_hot(action, 4).bool()
    assert rollout["action_mask"][chosen].all()
