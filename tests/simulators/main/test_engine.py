"""What all adapters share, on a simulator made for it, by the direct route and the plain one."""

import itertools

import numpy
import pytest
import torch

import tensorgrove
from support.switches import direct_route
from tensorgrove.envs import Categorical, Composite, OneHot, Unbounded
from tensorgrove.envs._adapters._adapter import Adapter, flag_specs
from tensorgrove.envs._adapters._ports import Input, Output
from tensorgrove.nn import TensorDictModule


class Race(Adapter):
    """Two runners in each row, whose steps are masked and whose places are the state."""

    def __init__(self, batch=(), flags=("terminated", "truncated"), bonus=lambda steps: 0, **ports):
        super().__init__(batch_size=batch)
        self._env, self.bonus, self.steps = None, bonus, 0
        self.clock = numpy.zeros(batch, int)
        team, places = (*batch, 2), Unbounded((*batch, 2), dtype=torch.int32)
        mask = Categorical(2, (*team, 4), dtype=torch.bool)

        def with_team(**specs):
            return Composite(team=Composite(specs, shape=team), shape=batch)

        self.observation_spec = with_team(mask=mask).update({"places": places})
        self.state_spec = Composite(places=places.clone(), shape=batch)
        self.action_spec = with_team(action=OneHot(4, (*team, 4), dtype=torch.int64))
        self.reward_spec = with_team(reward=Unbounded((*team, 1)))
        done = flag_specs((*batch, 1), batch_size=batch)
        done["team"] = flag_specs((*team, 1), batch_size=team)
        self.done_spec = done
        outputs = {
            "places": ("places",),
            ("team", "mask"): ("mask",),
            ("team", "reward"): Output(agents=[("rewards", 0), ("rewards", 1)]),
            ("team", "terminated"): ("arrived",),
            **{name: (name,) for name in flags},
        }
        inputs = {("team", "action"): Input(), "places": Input()}
        self._connect(outputs, inputs, masks={("team", "action"): ("team", "mask")}, **ports)

    def outcome(self, places):
        won, late = (places > 5).all(-1), self.clock > 5
        return {
            "places": places,
            "mask": (places[..., None] + numpy.arange(4)) % 3 > 0,
            "rewards": [places[..., 0] / 2, self.bonus(self.steps) + torch.zeros(self.batch_size)],
            "arrived": places > 5,
            "terminated": won,
            "truncated": late,
            "done": won | late,
        }

    def _restart(self, rows, tensordict, /, **kwargs):
        self.clock[... if rows is None else rows.numpy()] = 0
        return self.outcome(numpy.full((*self.batch_size, 2), self.steps % 2))

    def _simulate(self, action, places):
        self.steps += 1
        self.clock += 1
        return self.outcome(places + action)

    def _set_seed(self, seed):
        pass


class Echo(Adapter):
    def __init__(self, value, spec):
        super().__init__()
        self._env = value
        self.observation_spec, self.action_spec = Composite(value=spec), Unbounded(1)
        self._connect({"value": (0,)}, {"action": Input()})

    def _restart(self, *args, **kwargs):
        return [self._env]

    _simulate = _set_seed = _restart


def on_both_routes(work):
    results = []
    for direct in (True, False):
        with direct_route(direct):
            torch.manual_seed(0)
            results.append(work())
    return results


def assert_same(ours, theirs):
    assert repr(ours) == repr(theirs)
    assert (ours == theirs).all()


def first_allowed():
    def choose(mask):
        return torch.nn.functional.one_hot(mask.long().argmax(-1), 4), mask.sum(-1)

    return TensorDictModule(choose, [("team", "mask")], [("team", "action"), "options"])


@pytest.mark.parametrize("batch", [(), (3,), (2, 2)])
@pytest.mark.parametrize("flags", [("terminated", "truncated"), ("done",), ("truncated",)])
@pytest.mark.parametrize("policy", [None, first_allowed()])
@pytest.mark.parametrize(
    "until", [{}, {"break_when_any_done": False}, {"break_when_all_done": True}]
)
def test_a_rollout_is_the_same_on_both_routes(batch, flags, policy, until):
    direct, plain = on_both_routes(lambda: Race(batch, flags).rollout(30, policy, **until))
    assert direct["next", "done"].any()
    assert_same(direct, plain)


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("ports", [{"frame_skip": 4}, {"copies": False}])
def test_skipped_frames_and_shared_arrays_are_the_same_on_both_routes(batch, ports):
    def play():
        return Race(batch, ("truncated",), lambda steps: 1, **ports).rollout(
            9, break_when_any_done=False
        )

    direct, plain = on_both_routes(play)
    assert_same(direct, plain)
    # The second runner earns one for each frame, and the clock ends an episode after six.
    frames = direct["next", "team", "reward"][..., 1, 0].unique().tolist()
    assert frames == ([2, 4] if "frame_skip" in ports else [1])


@pytest.mark.parametrize("frame_skip", [1, 2])
@pytest.mark.parametrize("step", [3, 6])
def test_a_gradient_that_appears_during_a_rollout_is_kept(step, frame_skip):
    def play():
        weight = torch.ones((), requires_grad=True)
        env = Race(
            (3,),
            ("truncated",),
            bonus=lambda steps: weight * 2 if steps == step else 0,
            frame_skip=frame_skip,
        )
        data = env.rollout(9, break_when_any_done=False)
        data["next", "team", "reward"].sum().backward()
        assert weight.grad == 6
        return data

    assert_same(*on_both_routes(play))


def test_a_forbidden_action_later_in_a_rollout_never_reaches_the_simulator():
    def choose(mask):
        return torch.nn.functional.one_hot((mask ^ (env.steps == 3)).long().argmax(-1), 4)

    env = Race()
    with pytest.raises(RuntimeError, match="mask does not allow"):
        env.rollout(9, TensorDictModule(choose, [("team", "mask")], [("team", "action")]))
    assert env.steps == 3


def test_masked_samples_are_the_same_on_both_routes():
    spec = Categorical(70, (9,))
    spec.update_mask((torch.arange(9 * 70).view(9, 70) % 11) > 3)
    assert torch.equal(*on_both_routes(lambda: spec.rand([200])))


SOURCES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "int64",
    "uint64",
    "float32",
    "float64",
    ">i4",
]
TARGETS = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float32]


@pytest.mark.parametrize("dtype", TARGETS)
def test_numbers_are_cast_as_numpy_would_or_refused(dtype):
    def read():
        try:
            return Echo(value, Unbounded(value.shape, dtype=dtype)).reset()["value"].tolist()
        except RuntimeError as error:
            return "refused" if "do not fit" in str(error) else error

    target = torch.zeros(0, dtype=dtype).numpy().dtype
    for source, number in itertools.product(SOURCES, [1, 2, -1, 200, 2**31, 0.5]):
        with numpy.errstate(invalid="ignore"):
            block = numpy.array([[0, 1, 0], [number, 0, 0]]).astype(source)
            for value in (block, block.T, block[1, 0]):
                cast = value.astype(target)
                fits = dtype.is_floating_point or cast.tolist() == value.tolist()
                assert on_both_routes(read) == [cast.tolist() if fits else "refused"] * 2


@pytest.mark.parametrize("value", [numpy.zeros((3, 2)), numpy.zeros(6), bytearray(6), [0] * 5])
def test_a_value_of_another_shape_is_refused(value):
    with pytest.raises(RuntimeError, match="value.*has shape"):
        Echo(value, Unbounded((2, 3))).reset()


def test_gradients_reach_the_actions_of_a_differentiable_member_of_a_batch():
    class Doubling(Adapter):
        def __init__(self):
            super().__init__()
            self.observation_spec = Composite(value=Unbounded(1))
            self.action_spec = Unbounded(1)
            self._connect({"value": ()}, {"action": Input(as_tensor=True)})

        def _restart(self, rows, tensordict):
            return torch.ones(1)

        def _simulate(self, action):
            return 2 * action

        def _set_seed(self, seed):
            pass

    gain = torch.ones(1, requires_grad=True)
    policy = TensorDictModule(lambda value: gain.expand_as(value), ["value"], ["action"])
    tensorgrove.envs.SerialEnv(2, Doubling).rollout(3, policy)["next", "value"].sum().backward()
    assert gain.grad == 2 * 3 * 2
