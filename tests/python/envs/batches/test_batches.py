"""SerialEnv and ParallelEnv, when all goes well. Most tests run on both."""

import functools
import os
import random
import sys

import numpy as np
import pytest
import torch

from support.batches import (
    FORK,
    KINDS,
    TRIGGER,
    Member,
    Scribe,
    Team,
    Trail,
    assert_gone,
    assert_same,
    forked,
    in_child,
    members,
    pids,
    play,
)
from support.copies import every_copy
from support.envs import ints
from tensorgrove import LazyStackedTensorDict, NonTensorStack, TensorDict
from tensorgrove.envs import (
    Bounded,
    Compose,
    GymEnv,
    ParallelEnv,
    RewardSum,
    SerialEnv,
    StepCounter,
    TensorDictPrimer,
    TransformedEnv,
    Unbounded,
    WorkerError,
    check_env_specs,
    step_mdp,
)
from tensorgrove.nn import TensorDictModule


def column(*values):
    return torch.tensor(values).unsqueeze(-1)


def counted_cart_pole():
    return TransformedEnv(GymEnv("CartPole-v1"), Compose(StepCounter(15), RewardSum()))


def test_specs_gain_the_batch_dimension(batch):
    env, one = batch(3, counted_cart_pole), counted_cart_pole()
    assert (env.batch_size, env.num_workers, env.batch_locked) == ((3,), 3, True)
    assert env.output_spec == one.output_spec.expand(3)
    assert env.input_spec == one.input_spec.expand(3)
    assert env.done_keys == one.done_keys
    check_env_specs(env, break_when_any_done="both")


def test_a_batch_equals_its_members_run_one_by_one(batch):
    env = batch(3, counted_cart_pole)
    following = env.set_seed(7)
    data = env.rollout(60, break_when_any_done=False)
    assert data["next", "terminated"].any()
    assert data["next", "truncated"].any()
    seed = 7
    for row in data.unbind(0):
        one = counted_cart_pole()
        seed = one.set_seed(seed)
        assert_same(row, one.rollout(60, actions=row["action"], break_when_any_done=False))
    assert seed == following


def seeded_rollout(env):
    torch.manual_seed(env.set_seed(3))
    return env.rollout(40, break_when_any_done=False)


@pytest.mark.parametrize("envs_per_worker", [1, 2, 5, 9])
def test_packing_changes_the_processes_and_not_the_results(parallel, envs_per_worker):
    env = parallel(5, counted_cart_pole, envs_per_worker=envs_per_worker)
    assert_same(seeded_rollout(env), seeded_rollout(SerialEnv(5, counted_cart_pole)))
    found = pids(parallel(5, Member, envs_per_worker=envs_per_worker))
    assert found == [found[i - i % envs_per_worker] for i in range(5)]
    assert len({os.getpid(), *found}) == 1 + -(-5 // envs_per_worker)


def test_single_steps_equal_a_rollout(batch):
    env = batch(3, counted_cart_pole)
    data = seeded_rollout(env)
    for fused in (True, False):
        env.set_seed(3)
        td = env.reset()
        for expected in data.unbind(1):
            td["action"] = expected["action"]
            if fused:
                transition, td = env.step_and_maybe_reset(td)
            else:
                transition = env.step(td)
                td = env.maybe_reset(step_mdp(transition))
            assert_same(transition, expected)


def test_seeds_are_chained(batch):
    env, one = batch(3, Member), Member()
    chain = [11]
    for _ in range(3):
        chain.append(one.set_seed(chain[-1]))
    assert (env.set_seed(11), env.seed) == (chain[-1], chain[:-1])
    assert (env.set_seed(5, static_seed=True), env.seed) == (5, [5, 5, 5])


def test_workers_draw_their_own_numbers_until_seeded(parallel, monkeypatch):
    def draw():
        return torch.rand(()).item(), np.random.rand(), random.random()

    # The suite fixes NumPy's entropy, which forked workers would share.
    monkeypatch.setattr(np.random.bit_generator, "randbits", random.SystemRandom().getrandbits)
    env = parallel(2, Member)
    assert len({number for own in env.call(draw) for number in own}) == 6
    env.set_seed(1)
    first = env.call(draw)
    env.set_seed(1)
    assert env.call(draw) == first
    assert len({number for own in first for number in own}) == 6


def test_only_what_is_done_is_reset(batch):
    data = batch(*members(2, 3, 9)).rollout(5, break_when_any_done=False)
    assert ints(data["time"]) == [[0, 1, 0, 1, 0], [0, 1, 2, 0, 1], [0, 1, 2, 3, 4]]
    assert ints(data["next", "time"]) == [[1, 2, 1, 2, 1], [1, 2, 3, 1, 2], [1, 2, 3, 4, 5]]
    assert torch.equal(data["next", "reward"], data["action"])
    assert not data["done"].any()


def test_a_rollout_that_stops_resets_nothing(batch):
    env = batch(*members(2, 3, 9))
    assert env.rollout(9).batch_size == (3, 2)
    assert ints(torch.stack(env.time)) == [2, 2, 2]


def test_finished_members_wait_until_all_are_done(batch):
    env = batch(*members(2, 4, 3))
    data = env.rollout(9, break_when_all_done=True)
    assert ints(data["next", "time"]) == [[1, 2, 2, 2], [1, 2, 3, 4], [1, 2, 3, 3]]
    assert ints(torch.stack(env.time)) == [2, 4, 3]


@pytest.mark.parametrize("mask", [(0, 1, 0), (1, 0, 1), (0, 0, 1), (0, 0, 0), (1, 1, 1)])
def test_partial_resets(batch, mask):
    env = batch(3, Member)
    td = step_mdp(env.rollout(2)[:, -1]).set("_reset", column(*mask).bool())
    td = env.reset(td)
    expected = [0 if chosen else 2 for chosen in mask]
    assert ints(td["time"]) == ints(torch.stack(env.time)) == expected
    assert "_reset" not in td


@pytest.mark.parametrize("mask", [(0, 1, 0), (1, 0, 1), (0, 0, 0), (1, 1, 1)])
def test_partial_steps(batch, mask):
    env = batch(3, Member)
    td = step_mdp(play(env, env.reset(), 5, 5, 5)).set("_step", torch.tensor(mask).bool())
    outcome = play(env, td, 1, 1, 1)["next"]
    assert ints(outcome["time"]) == ints(torch.stack(env.time)) == [1 + m for m in mask]
    assert ints(outcome["reward"]) == list(mask)


def test_reset_keywords(batch):
    env = batch(3, Member)
    env.reset(level=1)
    assert env.reset_keywords == [{"level": 1}] * 3
    own = [{"side": side} for side in "abc"]
    td = env.reset(list_of_kwargs=own, level=2)
    assert env.reset_keywords == [{"side": side, "level": 2} for side in "abc"]
    assert own == [{"side": side} for side in "abc"]
    env.reset(td.set("_reset", column(False, True, False)), list_of_kwargs=own[::-1])
    assert [len(keywords) for keywords in env.reset_keywords] == [2, 1, 2]
    env.reset()
    assert env.reset_keywords == [{}] * 3
    with pytest.raises((ValueError, RuntimeError), match="list_of_kwargs"):
        env.reset(list_of_kwargs=own[:2])


def test_keywords_for_the_makers(batch):
    same = batch(2, Member, create_env_kwargs={"lengths": 4})
    each = batch(2, Member, create_env_kwargs=[{"lengths": 5}, {"lengths": 6}])
    assert [ints(torch.stack(env.lengths)) for env in (same, each)] == [[4, 4], [5, 6]]
    same.update_kwargs([{}, {"lengths": 7}])
    same.close()
    same.start()
    assert ints(torch.stack(same.lengths)) == [4, 7]


@pytest.mark.parametrize(
    ("arguments", "options", "error", "text"),
    [
        ((0, Member), {}, ValueError, "num_workers"),
        ((3, [Member] * 2), {}, RuntimeError, "create_env_fn"),
        ((3, Member), {"create_env_kwargs": [{}] * 2}, RuntimeError, "create_env_kwargs"),
        ((2, dict), {}, (TypeError, WorkerError), "dict"),
        ((2, Member()), {}, TypeError, "not an environment"),
        ((2, Member), {"use_bufers": False}, TypeError, "use_bufers"),
        (members(2, [2, 2]), {}, (ValueError, RuntimeError), "batch size"),
    ],
)
def test_bad_arguments(batch, arguments, options, error, text):
    with pytest.raises(error, match=text):
        batch(*arguments, **options)


def test_options_of_workers(parallel):
    assert type(parallel(1, Member, serial_for_single=True)) is SerialEnv
    assert type(parallel(2, Member, serial_for_single=True)) is ParallelEnv
    assert parallel(1, Member).call(torch.get_num_threads) == [1]
    assert parallel(1, Member, num_sub_threads=2).call(torch.get_num_threads) == [2]
    with pytest.raises(ValueError, match="envs_per_worker"):
        parallel(2, Member, envs_per_worker=0)
    with pytest.raises(ValueError, match="clone"):
        parallel(2, Member, mp_start_method="clone")


def test_attributes_and_methods_are_those_of_the_members(batch):
    env = batch(*members(4, 5, 6))
    td = env.reset()
    assert ints(torch.stack(env.lengths)) == [4, 5, 6]
    assert env.wind(1, times=2) == [2, 2, 2]
    assert ints(play(env, td, 0, 0, 0)["next", "time"]) == [3, 3, 3]
    with pytest.raises(AttributeError, match="lenghts"):
        _ = env.lenghts
    assert TransformedEnv(env, StepCounter()).wind(1) == [4, 4, 4]


def test_state_dict(batch):
    env = batch(3, Member)
    state = env.state_dict()
    assert list(state) == ["worker0", "worker1", "worker2"]
    env.load_state_dict({key: {"weight": torch.full((2,), i)} for i, key in enumerate(state)})
    assert [own["weight"].tolist() for own in env.state_dict().values()] == [[0, 0], [1, 1], [2, 2]]
    env.load_state_dict({"weight": torch.full((2,), 7)})
    assert torch.stack(env.weight).tolist() == [[7, 7]] * 3


def test_members_with_batch_dimensions(batch):
    env = batch(*members([2, 3], [9, 1], [9, 9]))
    assert env.action_spec.shape == (3, 2, 1)
    data = env.rollout(4, break_when_any_done=False)
    assert ints(data["time"]) == [
        [[0, 1, 0, 1], [0, 1, 2, 0]],
        [[0, 1, 2, 3], [0, 0, 0, 0]],
        [[0, 1, 2, 3], [0, 1, 2, 3]],
    ]
    assert torch.equal(data["next", "reward"], data["action"])


def test_a_step_mask_reaches_members_with_batch_dimensions(batch):
    env = batch(3, functools.partial(SerialEnv, 2, Member))
    mask = torch.tensor([[True, False], [False, False], [True, True]])
    outcome = env.rand_step(env.reset().set("_step", mask))["next"]
    assert ints(outcome["time"]) == ints(torch.stack([torch.stack(own) for own in env.time]))
    assert ints(outcome["time"]) == mask.tolist()


def test_members_with_nested_flags(batch):
    lengths = ([2, 3], [9, 9], [9, 1])
    env = batch(*members(*lengths, kind=Team))
    assert env.reset_keys == [("agents", "_reset")]
    data = env.rollout(5, break_when_any_done=False)
    assert data["agents"].batch_size == (3, 5, 2)
    assert ints(data["agents", "time"][0]) == [[0, 0], [1, 1], [0, 2], [1, 0], [0, 1]]
    for row, own in zip(data.unbind(0), lengths, strict=True):
        actions = row["agents", "action"]
        assert_same(row, Team(own).rollout(5, actions=actions, break_when_any_done=False))


@pytest.mark.parametrize("inner", ["serial", "parallel"])
def test_batches_of_batches(batch, inner):
    env = batch(2, functools.partial(KINDS[inner], 2, counted_cart_pole))
    flat = SerialEnv(4, counted_cart_pole)
    assert env.set_seed(1) == flat.set_seed(1)
    data = env.rollout(30, break_when_any_done=False)
    assert data.batch_size == (2, 2, 30)
    data = data.flatten(0, 1)
    assert_same(data, flat.rollout(30, actions=data["action"].unbind(1), break_when_any_done=False))


def test_text_goes_both_ways(batch):
    env = batch(3, [functools.partial(Scribe, *own) for own in (("a", 2), ("b", 9), ("c", 1))])

    def policy(td):
        return env.rand_action(td).set("word", NonTensorStack(*"xyz"))

    data = env.rollout(3, policy, break_when_any_done=False)
    assert data.get("text").tolist() == [["a", "ax", "a"], ["b", "by", "byy"], ["c", "c", "c"]]
    assert data.get(("next", "text")).tolist() == [
        ["ax", "axx", "ax"],
        ["by", "byy", "byyy"],
        ["cz", "cz", "cz"],
    ]
    assert ints(data["time"]) == [[0, 1, 0], [0, 1, 2], [0, 0, 0]]


def test_shapes_that_vary(batch):
    env = batch(3, [functools.partial(Trail, *own) for own in ((1, 2), (2, 9), (0, 9))])
    assert env.observation_spec["trail"].shape == (3, -1)
    data = env.rollout(3, break_when_any_done=False)
    assert isinstance(data, LazyStackedTensorDict)
    for key, sizes in [
        ("trail", [[1, 2, 1], [1, 3, 5], [1, 1, 1]]),
        (("next", "trail"), [[2, 3, 2], [3, 5, 7], [1, 1, 1]]),
    ]:
        found = [[data[i, t][key].tolist() for t in range(3)] for i in range(3)]
        assert found == [[list(range(size)) for size in row] for row in sizes]
    assert ints(data["next", "time"]) == [[1, 2, 1], [1, 2, 3], [1, 2, 3]]


@pytest.mark.parametrize("last", ["Acrobot-v1", "Pendulum-v1"])
def test_unequal_members(batch, last):
    names = ("CartPole-v1", "MountainCar-v0", last)
    env = batch(3, [functools.partial(GymEnv, name, max_episode_steps=4) for name in names])
    env.set_seed(0, static_seed=True)
    data = env.rollout(10, break_when_any_done=False)
    assert isinstance(data, LazyStackedTensorDict)
    assert data["next", "reward"].shape == (3, 10, 1)
    for i, name in enumerate(names):
        one = GymEnv(name, max_episode_steps=4)
        assert env.observation_spec[i] == one.observation_spec
        one.set_seed(0)
        expected = one.rollout(10, actions=data[i]["action"], break_when_any_done=False)
        assert_same(data[i], expected)


def test_members_with_keys_of_their_own(batch):
    env = batch(2, [lambda: Member(2), lambda: TransformedEnv(Member(9), RewardSum())])
    data = env.rollout(3, actions=torch.ones(3, 2, 1), break_when_any_done=False)
    assert ints(data["next", "time"]) == [[1, 2, 1], [1, 2, 3]]
    assert ints(data[1]["next", "episode_reward"]) == [1, 2, 3]
    assert "episode_reward" not in data[0]


def test_outputs_that_no_spec_lists_or_of_another_dtype(batch):
    def embellish(outcome):
        outcome.update({"time": outcome["time"].double(), "note": {"extra": torch.ones(2)}})

    env = batch(3, lambda: Member(hook=embellish))
    td = env.reset()
    outcome = play(env, td, TRIGGER, TRIGGER, TRIGGER)["next"]
    assert (outcome["time"].dtype, ints(outcome["time"])) == (torch.float32, [1, 1, 1])
    assert outcome["note", "extra"].tolist() == [[1, 1]] * 3
    assert ["note" in own for own in play(env, td, 0, TRIGGER, 0)["next"]] == [False, True, False]
    assert "note" not in play(env, td, 0, 0, 0)["next"]


def test_members_get_observations_and_state_with_their_actions(batch):
    class Stateless(Member):
        def __init__(self):
            super().__init__()
            self.state_spec["pace"] = Unbounded(1)

        def _step(self, tensordict):
            return super()._step(tensordict).set("time", tensordict["time"] + tensordict["pace"])

    env = batch(3, Stateless)
    start = env.reset().update({"time": column(10.0, 20, 30), "pace": column(1.0, 2, 3)})
    data = env.rollout(3, auto_reset=False, tensordict=start)
    assert ints(data["next", "time"]) == [[11, 12, 13], [22, 24, 26], [33, 36, 39]]


def test_members_keep_their_own_bounds(batch):
    def bounded(low):
        env = Member()
        env.action_spec = Bounded(low, low + 1, 1)
        return env

    env = batch(3, bounded, create_env_kwargs=[{"low": low} for low in (0, 10, 20)])
    assert ints(env.rollout(4)["action"].floor()) == [[0] * 4, [10] * 4, [20] * 4]


def test_results_are_never_overwritten(batch):
    env = batch(*members(2, 3))
    td, kept = env.reset(), []
    for _ in range(6):
        transition, td = env.step_and_maybe_reset(env.rand_action(td))
        kept += [(result, result.clone()) for result in (transition, td.copy())]
    env.reset()
    env.close()
    for result, snapshot in kept:
        assert_same(result, snapshot)


def test_a_member_may_keep_its_actions(batch):
    class Hoarder(Member):
        def _step(self, tensordict):
            self.actions = [*getattr(self, "actions", []), tensordict["action"]]
            return super()._step(tensordict)

    env = batch(2, Hoarder)
    data = env.rollout(4)
    assert torch.equal(torch.stack([torch.stack(own) for own in env.actions]), data["action"])


def test_strided_actions_and_entries_of_the_policy(batch):
    env = batch(3, Member)
    td = env.reset().update({"action": torch.arange(6.0).view(3, 2)[:, 1:], "mine": torch.ones(3)})
    transition, following = env.step_and_maybe_reset(td)
    assert ints(transition["next", "reward"]) == [1, 3, 5]
    assert "mine" in transition
    assert "mine" in following
    assert "mine" not in transition["next"]


def test_gradients_pass_through_a_serial_batch():
    gain = torch.tensor([[1.0], [2.0]], requires_grad=True)
    env = SerialEnv(*members(2, 9))
    data = env.rollout(4, lambda time: gain * time, break_when_any_done=False)
    data["next", "reward"].sum().backward()
    assert ints(gain.grad) == [0 + 1 + 0 + 1, 0 + 1 + 2 + 3]


def test_workers_take_actions_that_need_gradients(parallel):
    gain = torch.ones(2, 1, requires_grad=True)
    data = parallel(2, Member).rollout(3, lambda time: gain * time)
    assert ints(data["next", "reward"]) == [[0, 1, 2]] * 2
    data["action"].sum().backward()
    assert ints(gain.grad) == [3, 3]


def test_recurrent_state_is_carried_and_cleared(batch):
    def primed(length):
        return TransformedEnv(Member(length), TensorDictPrimer(memory=Unbounded(1)))

    def policy(td):
        return td.set("action", td["memory"]).set(("next", "memory"), td["memory"] + 10)

    data = batch(*members(2, 3, 9, kind=primed)).rollout(4, policy, break_when_any_done=False)
    assert ints(data["memory"]) == [[0, 10, 0, 10], [0, 10, 20, 0], [0, 10, 20, 30]]
    assert torch.equal(data["next", "memory"], data["memory"] + 10)


def test_the_device_is_the_batch_s_own(batch):
    assert batch(2, Member).rollout(2).device is None
    assert batch(2, lambda: Member(device="cpu")).rollout(2).device == torch.device("cpu")
    env = batch(2, Member, device="cpu")
    assert env.rollout(2).device == env.observation_spec.device == torch.device("cpu")
    assert env.reset().device == torch.device("cpu")


@every_copy
def test_a_copy_has_members_of_its_own(batch, duplicate):
    env = batch(*members(2, 3))
    td = env.reset()
    twin = duplicate(env)
    assert (type(twin), twin.specs) == (type(env), env.specs)
    assert ints(twin.rollout(9, break_when_all_done=True)["next", "time"]) == [[1, 2, 2], [1, 2, 3]]
    twin.close()
    assert ints(play(env, td, 0, 0)["next", "time"]) == [1, 1]


def test_one_environment_is_not_used_as_two_members(batch):
    one = Member()
    with pytest.raises((ValueError, WorkerError), match="several members"):
        batch(2, lambda: one, envs_per_worker=2)


@pytest.mark.parametrize("envs_per_worker", [1, 2])
def test_steps_are_not_pickled(envs_per_worker):
    def main():
        loads = FORK.RawValue("i")

        def count(event, _):
            if event == "pickle.find_class":
                loads.value += 1

        sys.addaudithook(count)
        env = forked(3, counted_cart_pole, envs_per_worker=envs_per_worker)
        env.rollout(20, break_when_any_done=False)
        assert loads.value > 0, "the specs were pickled, so the hook must have seen them"
        loads.value = 0
        data = env.rollout(50, break_when_any_done=False)
        env.rand_step(env.reset(step_mdp(data[:, -1]).set("_reset", column(True, False, False))))
        env.rollout(50, break_when_all_done=True)
        assert loads.value == 0
        env.close()

    in_child(main)


def test_closing_closes_the_members(batch, tmp_path):
    class Tidy(Member):
        def close(self, **options):
            if self.time > 0:
                (tmp_path / str(int(self.lengths))).touch()

    env = batch(*members(4, 5, 6, kind=Tidy))
    env.rollout(1)
    env.close()
    assert env.is_closed
    assert sorted(path.name for path in tmp_path.iterdir()) == ["4", "5", "6"]


def test_a_closed_batch_starts_again(batch):
    env = batch(3, counted_cart_pole)
    first = seeded_rollout(env)
    env.close()
    env.start()
    assert_same(seeded_rollout(env), first)
    env.close()
    assert_same(seeded_rollout(env), first)
    assert not env.is_closed


def test_closing_one_batch_leaves_another(parallel):
    first, second = parallel(2, Member), parallel(2, Member)
    workers, td = pids(first), second.reset()
    first.close()
    assert_gone(workers)
    assert ints(play(second, td, 0, 0)["next", "time"]) == [1, 1]


def test_an_input_of_another_batch_size_is_refused(batch):
    env = batch(3, Member)
    env.reset()
    with pytest.raises(RuntimeError, match="batch size"):
        env.step(TensorDict(action=torch.zeros(2, 1), batch_size=[2]))
    with pytest.raises((KeyError, WorkerError), match="action"):
        env.step(env.reset())


def test_closing_in_mid_rollout_is_an_error(batch):
    env = batch(3, Member)

    def policy(time):
        if time[0] == 3:
            env.close()
        return time

    with pytest.raises(RuntimeError, match="closed"):
        env.rollout(9, TensorDictModule(policy, ["time"], ["action"]))


def test_options_can_be_changed_through_transforms_and_read_back():
    env = TransformedEnv(SerialEnv(2, Member))
    assert env.configure_parallel(num_sub_threads=2, shutdown_timeout=3) is env
    assert (env.num_sub_threads, env.shutdown_timeout, env.daemon) == (2, 3, False)
    with pytest.raises(NotImplementedError, match="Member does not support"):
        TransformedEnv(Member()).configure_parallel(daemon=True)
