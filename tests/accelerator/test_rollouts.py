"""Steps on a device give what they give on the CPU, with few waits and launches."""

import pytest
import torch

from support import transforms
from tensorgrove import TensorDict, data, envs
from tensorgrove.collectors import Collector
from tensorgrove.nn import TensorDictModule

GO_ON = {"break_when_any_done": False}


class Clocks(envs.EnvBase):
    """Row `i` ends after `lengths[i]` steps. It reuses its buffers, and does its work unseen."""

    def __init__(self, lengths, device, unseen, restarts=False):
        lengths = torch.tensor(lengths, device=device)
        super().__init__(batch_size=lengths.shape, device=device)
        self.lengths, self.unseen, self.restarts = lengths.unsqueeze(-1), unseen, restarts
        self.time = torch.zeros(self.lengths.shape, device=device)
        self.ended = self.time.bool()
        time = envs.Unbounded(self.time.shape)
        self.observation_spec = envs.Composite(time=time, shape=self.batch_size)
        self.action_spec = envs.Bounded(-1, 1, self.time.shape)

    def outputs(self, **more):
        entries = {"time": self.time, "done": self.ended, "terminated": self.ended, **more}
        return TensorDict(entries, self.batch_size, device=self.device)

    def _reset(self, tensordict):
        with self.unseen():
            mask = None if tensordict is None else tensordict.get("_reset")
            self.time.zero_() if mask is None else self.time.masked_fill_(mask, 0)
            self.ended.zero_()
        return self.outputs()

    def _step(self, tensordict):
        with self.unseen():
            torch.ge(self.time.add_(1), self.lengths, out=self.ended)
            if self.restarts:
                self.time.masked_fill_(self.ended, 0)
        return self.outputs(reward=tensordict["action"])

    def _set_seed(self, seed):
        pass


class Overriding(Clocks):
    def step_and_maybe_reset(self, tensordict):
        transition, following = super().step_and_maybe_reset(tensordict)
        transition["next", "reward"].mul_(2)
        return transition, following


def clocks(lengths, device, unseen=torch.no_grad, kind=Clocks, restarts=False, stages=()):
    env = kind(lengths, device, unseen, restarts, auto_reset=restarts)
    for stage in stages:
        env = env.append_transform(stage())
    return env


def negating(td):
    return td.set("action", -td["time"])


def meddling(td):
    """Writes to its input, which must not reach the step before."""
    return td.set("action", td["time"].mul_(0.5))


THREE = (lambda: envs.StepCounter(3), envs.RewardSum, envs.InitTracker)
HARMLESS = (envs.StepCounter, envs.RewardSum, lambda: envs.VecNormV2(["time"]))
WORLDS = {
    "plain": {},
    "an override": {"kind": Overriding},
    "three transforms": {"stages": THREE},
    "own resets": {"restarts": True},
    "own resets and transforms": {"restarts": True, "stages": HARMLESS},
    "own resets and a time limit": {"restarts": True, "stages": THREE},
}
OPTIONS = [
    GO_ON,
    {},
    {"break_when_all_done": True},
    {"storing_device": "cpu", **GO_ON},
    {"callback": lambda env, td: None, **GO_ON},
]


def assert_same(actual, expected):
    actual, expected = (dict(td.cpu().items(True, True)) for td in (actual, expected))
    torch.testing.assert_close(actual, expected, equal_nan=True)


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options))
@pytest.mark.parametrize("policy", [negating, meddling])
@pytest.mark.parametrize("lengths", [2, [2, 2], [2, 5, 99]], ids=str)
@pytest.mark.parametrize("world", WORLDS)
def test_rollouts_are_those_of_the_cpu(device, world, lengths, policy, options):
    ours, expected = (
        clocks(lengths, place, **WORLDS[world]).rollout(8, policy, **options)
        for place in (device, "cpu")
    )
    assert ours.device == torch.device(options.get("storing_device", device))
    assert_same(ours, expected)


@pytest.mark.parametrize("world", WORLDS)
def test_collected_batches_are_those_of_the_cpu(device, world):
    collectors = [
        Collector(clocks([2, 5, 99], place, **WORLDS[world]), negating, frames_per_batch=12)
        for place in (device, "cpu")
    ]
    for _ in range(3):
        assert_same(*(collector.next() for collector in collectors))


def each_step(counted, run):
    """The waits and launches that one more step adds."""
    run(4)
    totals = []
    for steps in (4, 16):
        with counted() as events:
            run(steps)
        totals.append(events.counts())
    return tuple((long - short) / 12 for short, long in zip(*totals, strict=True))


NEVER, ALWAYS = [99, 99], [1, 99]


@pytest.mark.parametrize(
    ("lengths", "world", "options", "expected"),
    [
        (NEVER, {}, GO_ON, (1, 2)),
        (NEVER, {}, {}, (1, 2)),
        (NEVER, {}, {"storing_device": "cpu", **GO_ON}, (1, 2)),
        (NEVER, {}, {"break_when_all_done": True}, (1, 4)),
        (NEVER, {}, {"callback": lambda env, td: None, **GO_ON}, (1, 3)),
        (ALWAYS, {}, GO_ON, (1, 7)),
        (1, {}, GO_ON, (1, 7)),
        (ALWAYS, {"stages": THREE}, GO_ON, (1, 21)),
        (ALWAYS, {"restarts": True}, GO_ON, (0, 14)),
        (ALWAYS, {"restarts": True, "stages": HARMLESS[:2]}, GO_ON, (0, 20)),
    ],
)
def test_waits_and_launches_of_a_step(device, counted, lengths, world, options, expected):
    env = clocks(lengths, device, counted, **world)
    assert each_step(counted, lambda steps: env.rollout(steps, negating, **options)) == expected


def test_a_collector_waits_once_a_step(device, counted):
    def run(steps):
        env = clocks(ALWAYS, device, counted)
        Collector(env, negating, frames_per_batch=2 * steps).next()

    assert each_step(counted, run) == (1, 8)


@pytest.mark.parametrize(
    "spec",
    [
        envs.Bounded(-1, 1, (2, 1)),
        envs.Bounded(0, 5, (2, 1), dtype=torch.int64),
        envs.Categorical(3, (2,)),
        envs.OneHot(3, (2, 3)),
        envs.MultiOneHot([2, 3], (2, 5)),
    ],
    ids=lambda spec: type(spec).__name__,
)
def test_samples_take_no_wait(device, counted, spec):
    spec = spec.to(device)
    spec.rand()
    with counted() as events:
        sample = spec.rand()
    assert events.waits == []
    assert spec.is_in(sample)


def test_samples_follow_bounds_that_change_in_place(device):
    spec = envs.Bounded(0, 1, (50,), device=device)
    spec.rand()
    spec.high.fill_(torch.inf)
    assert spec.rand().isfinite().all()


@pytest.mark.parametrize("steps", [3, 9])
def test_a_flag_that_a_reset_leaves_set_is_an_error(device, steps):
    class Stuck(Clocks):
        def _reset(self, tensordict):
            return super()._reset(tensordict) if tensordict is None else self.outputs()

    with pytest.raises(RuntimeError, match="right after a reset"):
        clocks([2, 99], device, kind=Stuck).rollout(steps, negating, **GO_ON)
    with pytest.raises(RuntimeError, match="right after a reset"):
        Collector(clocks([2, 99], device, kind=Stuck), negating, frames_per_batch=4).next()


def test_gradients_reach_the_policy(device):
    scales = [torch.ones((), device=place, requires_grad=True) for place in (device, "cpu")]
    for scale in scales:
        env = clocks([2, 5], scale.device)
        policy = TensorDictModule(scale.mul, ["time"], ["action"])
        env.rollout(6, policy, **GO_ON)["next", "reward"].sum().backward()
    assert scales[0].grad.item() == scales[1].grad.item() == 13


# These need the host: to choose how many steps to take, to read lives, or as their target.
READING = ("skip", "noops", "random noops", "lives", "device")


@pytest.mark.parametrize("name", [name for name in transforms.CASES if name not in READING])
def test_transforms_add_no_wait(device, counted, name):
    class World(transforms.World):
        def _step(self, tensordict):
            with counted():
                return super()._step(tensordict)

        def _reset(self, tensordict, **kwargs):
            with counted():
                return super()._reset(tensordict, **kwargs)

    def policy(td):
        with counted():
            return script(td)

    with device:
        env = transforms.CASES[name].env([2, 3], World)
        script = transforms.script(env)
        waits, _ = each_step(counted, lambda steps: env.rollout(steps, policy, **GO_ON))
    assert waits == 1


def test_a_simulator_on_the_cpu(device):
    env = envs.GymEnv("Pendulum-v1", device=device)
    envs.check_env_specs(env)
    policy = TensorDictModule(torch.nn.Linear(3, 1).to(device), ["observation"], ["action"])
    assert env.rollout(3, policy)["next", "observation"].device == device
    on_cpu = envs.GymEnv("Pendulum-v1", device="cpu")
    assert on_cpu.rollout(3, policy, auto_cast_to_device=True)["action"].is_cpu


def test_a_policy_on_the_device_waits_once_a_step(device, counted):
    env = clocks(ALWAYS, "cpu")
    policy = TensorDictModule(torch.nn.Linear(1, 1).to(device), ["time"], ["action"])
    with torch.no_grad():
        options = {"auto_cast_to_device": True, **GO_ON}
        assert each_step(counted, lambda steps: env.rollout(steps, policy, **options))[0] == 1


def test_vmas(device):
    env = envs.VmasEnv("navigation", num_envs=4, n_agents=2, max_steps=3, device=device)
    envs.check_env_specs(env)
    rollout = env.rollout(7, **GO_ON)
    assert {leaf.device for leaf in rollout.values(True, True)} == {device}
    assert rollout["next", "done"][0].flatten().tolist() == [0, 0, 1, 0, 0, 1, 0]


def test_a_replay_buffer_takes_no_wait(device, counted):
    storage = data.LazyTensorStorage(20, device=device)
    buffer = data.TensorDictReplayBuffer(storage=storage, batch_size=4)
    steps = clocks([2, 5], device).rollout(4, negating, **GO_ON).reshape(-1)
    buffer.extend(steps)
    with counted() as events:
        buffer.extend(steps)
        sample = buffer.sample()
    assert events.waits == []
    assert sample["action"].equal(-sample["time"])
