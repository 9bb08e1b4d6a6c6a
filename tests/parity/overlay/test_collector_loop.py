"""TorchRL's Collector gives the same batches on our loop as on its own."""

import copy
import itertools

import pytest
import torch
from tensordict.nn import TensorDictModule
from torchrl import collectors, data, envs, modules, objectives
from torchrl.weight_update import WeightStrategy

from support.bits import assert_same_bits
from tensorgrove.nn import capture


class OwnLoop(collectors.Collector):
    """An override of a part of the loop, which must therefore be TorchRL's."""

    def _update_traj_ids(self, env_output):
        super()._update_traj_ids(env_output)


def make_env():
    lengths = [{"max_episode_steps": steps} for steps in (3, 4, 9)]
    base = envs.SerialEnv(
        3, lambda **it: envs.GymEnv("Pendulum-v1", **it), create_env_kwargs=lengths
    )
    env = envs.TransformedEnv(base, envs.Compose(envs.RewardSum(), envs.InitTracker()))
    env.set_seed(0)
    return env


def make_actor():
    network = torch.nn.Sequential(modules.MLP(3, 2, num_cells=[8]), modules.NormalParamExtractor())
    return modules.ProbabilisticActor(
        TensorDictModule(network, ["observation"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=modules.TanhNormal,
        return_log_prob=True,
    )


def another_tensordict(td):
    return td.select("observation").set("action", td["collector", "traj_ids"].unsqueeze(-1) / 99)


OPTIONS = {
    "defaults": {},
    "one step": {"frames_per_batch": 3},
    "random policy": {"policy": None},
    "a function that reads the ids": {"policy": another_tensordict},
    "random frames": {"init_random_frames": 30},
    "resets": {"reset_at_each_iter": True, "set_truncated": True},
    "a limit": {"max_frames_per_traj": 2},
    "no ids": {"track_traj_ids": False},
    "no buffers": {"use_buffers": False},
    "a device": {"device": "cpu"},
    "split": {"split_trajs": True},
    "deterministic": {"exploration_type": envs.ExplorationType.DETERMINISTIC},
    "whole trajectories": {"trajs_per_batch": 2, "traj_format": "cat"},
}


def batches_of(cls, options):
    torch.manual_seed(0)
    collector = cls(make_env(), **{"policy": make_actor(), "frames_per_batch": 30, **options})
    batches = iter(collector)
    found = list(itertools.islice(batches, 3))
    collector.reset(index=1)
    found += itertools.islice(batches, 2)
    return found, collector.state_dict(), "_tensorgrove_loop" in vars(collector)


@pytest.mark.filterwarnings("ignore:split_trajs")
@pytest.mark.parametrize("name", OPTIONS)
def test_batches_and_state_are_those_of_its_own_loop(name):
    *ours, took_ours = batches_of(collectors.Collector, OPTIONS[name])
    *theirs, also_took_ours = batches_of(OwnLoop, OPTIONS[name])
    assert (took_ours, also_took_ours) == (True, False)
    assert_same_bits(ours, theirs)
    assert [it.device for it in ours[0]] == [it.device for it in theirs[0]]


class NotingDevices(envs.Transform):
    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def _step(self, tensordict, next_tensordict):
        self.seen.append(("environment", tensordict.device))
        return next_tensordict


@pytest.mark.filterwarnings("ignore:A policy device was provided")
@pytest.mark.parametrize("use_buffers", [True, False])
@pytest.mark.parametrize("policy_device", [None, "cpu"])
@pytest.mark.parametrize("env_device", [None, "cpu"])
def test_the_policy_and_the_environment_see_their_devices(env_device, policy_device, use_buffers):
    def devices(cls):
        def policy(td):
            seen.append(("policy", td.device))
            return td.set("action", torch.zeros(1))

        seen = []
        env = envs.GymEnv("Pendulum-v1", max_episode_steps=2, device=env_device)
        options = {"policy_device": policy_device, "use_buffers": use_buffers, "total_frames": 6}
        env = env.append_transform(NotingDevices(seen))
        batches = list(cls(env, policy, frames_per_batch=3, **options))
        return seen, [batch.device for batch in batches]

    assert devices(collectors.Collector) == devices(OwnLoop)


@pytest.mark.parametrize("extend_buffer", [True, False])
def test_a_replay_buffer_gets_the_same_rows(extend_buffer):
    def rows(cls):
        torch.manual_seed(0)
        buffer = data.ReplayBuffer(storage=data.LazyTensorStorage(99))
        options = {"replay_buffer": buffer, "extend_buffer": extend_buffer, "total_frames": 20}
        env = envs.GymEnv("Pendulum-v1", max_episode_steps=3)
        env.set_seed(0)
        list(cls(env, make_actor(), frames_per_batch=10, **options))
        return buffer[:].contiguous()

    assert_same_bits(rows(collectors.Collector), rows(OwnLoop))


def test_an_interrupted_batch_is_followed_by_new_episodes():
    calls = itertools.count()

    def policy(td):
        if next(calls) == 7:
            raise KeyboardInterrupt
        return td.set("action", torch.zeros(1))

    env = envs.GymEnv("Pendulum-v1").append_transform(envs.StepCounter())
    collector = collectors.Collector(env, policy, frames_per_batch=4)
    collector.rollout()
    with pytest.raises(KeyboardInterrupt):
        collector.rollout()
    assert collector.rollout()["step_count"].flatten().tolist() == [0, 1, 2, 3]


@pytest.mark.filterwarnings("ignore:trajs_per_batch is set")
def test_an_evaluator_waits_for_the_statistics_of_its_frozen_normaliser():
    def make():
        transforms = envs.Compose(envs.StepCounter(9), envs.VecNormV2(["observation"], decay=1.0))
        return envs.TransformedEnv(envs.GymEnv("Pendulum-v1"), transforms)

    policy = TensorDictModule(torch.nn.Linear(3, 1), ["observation"], ["action"])
    training, evaluation = make(), make()
    training.rollout(9, policy)
    evaluator = collectors.Evaluator(evaluation, policy, max_steps=9, num_trajectories=1)
    with pytest.raises(RuntimeError, match="no statistics"):
        evaluator.evaluate()
    evaluation.set_seed(0)
    statistics = WeightStrategy().extract_weights(training.transform[1])
    metrics = evaluator.evaluate(weights_dict={"env.transform[1]": statistics})
    evaluator.shutdown()
    training.transform[1].freeze()
    training.set_seed(0)
    expected = training.rollout(9, policy)["next", "reward"].sum().item()
    assert metrics["eval/reward"] == pytest.approx(expected)


def critic(*keys):
    return modules.ValueOperator(modules.MLP(2 + len(keys), 1, num_cells=[8]), list(keys))


LOSSES = {
    "PPO": lambda: objectives.ClipPPOLoss(make_actor(), critic("observation")),
    "SAC": lambda: objectives.SACLoss(
        make_actor(), critic("observation", "action"), target_entropy=-1.0
    ),
    "TD3": lambda: objectives.TD3Loss(
        modules.Actor(modules.MLP(3, 1, num_cells=[8])),
        critic("observation", "action"),
        bounds=(-2, 2),
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_captured_update_with_its_losses_has_the_eager_bits(name):
    def trained(wrap):
        torch.manual_seed(0)
        loss = LOSSES[name]()
        target = None if name == "PPO" else objectives.SoftUpdate(loss, tau=0.1)
        optimizer = torch.optim.Adam(loss.parameters())

        @wrap
        def update(batch):
            terms = loss(batch)
            optimizer.zero_grad()
            sum(value for key, value in terms.items() if key.startswith("loss_")).backward()
            optimizer.step()
            if target is not None:
                target.step()

        collector = collectors.Collector(
            make_env(), make_actor(), frames_per_batch=12, total_frames=120
        )
        for batch in collector:
            batch.update({key: torch.randn(3, 4, 1) for key in ("advantage", "value_target")})
            update(batch.flatten())
        return update, copy.deepcopy([it.detach() for it in (*loss.parameters(), *loss.buffers())])

    captured, state = trained(capture)
    assert_same_bits(state, trained(lambda it: it)[1])
    assert captured._recordings.replays >= 5, captured.why_not_captured()
