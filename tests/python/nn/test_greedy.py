"""The greedy choice from action values, and epsilon-greedy exploration."""

import pickle

import pytest
import torch
from torch.nn.functional import one_hot

from tensorgrove import TensorDict, nn
from tensorgrove.envs import NativeEnv
from tensorgrove.specs import Bounded, Categorical, Composite, MultiOneHot, OneHot

ROWS = 20000
SPECS = [OneHot(4), OneHot(4, (7, 4), dtype=torch.float32), Categorical(4, dtype=torch.int32)]
with_specs = pytest.mark.parametrize("spec", SPECS, ids=["one-hot", "batched", "categorical"])


def encoded(spec, index):
    return (one_hot(index, 4) if isinstance(spec, OneHot) else index).to(spec.dtype)


def shares(spec, action):
    """How often each option was taken."""
    assert action.dtype == spec.dtype
    flags = action if isinstance(spec, OneHot) else one_hot(action.long(), 4)
    assert flags.sum(-1).eq(1).all()
    return flags.float().mean(0).tolist()


@with_specs
def test_the_first_best_allowed_action_is_chosen(spec):
    values = torch.tensor([[1.0, 5, 5, 0], [9, 2, 3, -1], [1, 2, 3, 4]], requires_grad=True)
    mask = torch.tensor([[1, 1, 1, 1], [0, 1, 1, 1], [0, 0, 0, 0]]).bool()
    module = nn.QValueModule(spec=Composite(action=spec), action_mask_key="mask")
    td = module(TensorDict(action_value=values, mask=mask, batch_size=[3]))
    torch.testing.assert_close(td["action"], encoded(spec, torch.tensor([1, 2, 0])))
    assert td["chosen_action_value"].tolist() == [[5], [3], [torch.finfo().min]]
    assert td["action_value"][1].tolist() == [torch.finfo().min, 2, 3, -1]
    td["chosen_action_value"].sum().backward()
    assert values.grad.nonzero().tolist() == [[0, 1], [1, 2]]


def test_action_spaces_by_name():
    values = torch.tensor([0.0, 2.0, 1.0])
    assert nn.QValueModule("one-hot")(values)[0].tolist() == [0, 1, 0]
    module = nn.QValueModule("categorical", ("a", "q"), out_keys=[("a", "pick"), "_", "best"])
    td = module(TensorDict({("a", "q"): values}))
    assert td.to_dict() == {"a": {"q": values, "pick": 1}, "best": 2}


@with_specs
def test_each_row_explores_with_probability_epsilon(spec):
    greedy = encoded(spec, torch.full((ROWS,), 2))
    td = nn.EGreedyModule(spec, 0.4)(TensorDict(action=greedy, batch_size=[ROWS]))
    assert shares(spec, td["action"]) == pytest.approx([0.1, 0.1, 0.7, 0.1], abs=0.01)
    assert shares(spec, greedy) == [0, 0, 1, 0]
    alone = nn.EGreedyModule(spec)(greedy[0])
    assert (alone.shape, alone.dtype) == (greedy[0].shape, spec.dtype)


@with_specs
def test_only_allowed_actions_are_drawn(spec):
    module = nn.EGreedyModule(spec, action_key=("a", "action"), action_mask_key=("a", "mask"))
    mask = torch.tensor([[1, 0, 1, 1], [0, 1, 0, 0], [0, 0, 0, 0]]).bool()
    action = encoded(spec, torch.full((ROWS, 3), 2))
    td = module(TensorDict(a={"action": action, "mask": mask.expand(ROWS, 3, 4)}))
    found = [shares(spec, agent) for agent in td["a", "action"].unbind(1)]
    assert found[0] == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3], abs=0.015)
    assert (found[0][1], found[1], found[2]) == (0, [0, 1, 0, 0], [0, 0, 1, 0])
    assert spec.mask is None


@pytest.mark.parametrize("kind", [None, *nn.InteractionType])
def test_the_interaction_type_decides(kind):
    state = torch.get_rng_state()
    with nn.set_interaction_type(kind):
        action = nn.EGreedyModule(Categorical(4))(torch.zeros(50, dtype=torch.long))
    assert action.any() == (kind in (None, "random")) != torch.get_rng_state().equal(state)


def test_epsilon_is_annealed_in_place_and_saved():
    module = nn.EGreedyModule(OneHot(4), 0.9, 0.1, 100)
    eps = module.eps
    module.step()
    module.step(24)
    assert eps.item() == pytest.approx(0.7)
    loaded = nn.EGreedyModule(OneHot(4), 0.9, 0.1, 100)
    loaded.load_state_dict(module.state_dict())
    for copy in (loaded, pickle.loads(pickle.dumps(module))):
        assert copy.eps == eps
        copy.step(25)
        assert copy.eps.item() == pytest.approx(0.5)
    module.step(10**9)
    assert eps.item() == pytest.approx(0.1)


def test_steps_too_small_for_the_dtype_add_up():
    module = nn.EGreedyModule(OneHot(4), 1.0, 0.0, 2000).bfloat16()
    for _ in range(1000):
        module.step()
    assert module.eps == 0.5


@pytest.mark.parametrize("categorical", [False, True])
def test_a_dqn_policy_plays(categorical):
    env = NativeEnv("CartPole-v1", 8, categorical_action_encoding=categorical)
    env.set_seed(0)
    explore = nn.EGreedyModule(env.action_spec, 1.0, 0.0, 1)
    values = nn.TensorDictModule(torch.nn.Linear(4, 2), "observation", "action_value")
    policy = nn.TensorDictSequential(values, nn.QValueModule(spec=env.action_spec), explore)
    for expected in (0.5, 1):
        data = env.rollout(50, policy, break_when_any_done=False)
        index = data["action"] if categorical else data["action"].long().argmax(-1)
        agreement = (index == data["action_value"].argmax(-1)).float().mean()
        assert agreement.item() == pytest.approx(expected, abs=0.1)
        explore.step()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.QValueModule(), ValueError, "give spec="),
        (lambda: nn.QValueModule("one_hot", spec=Categorical(2)), ValueError, "is categorical"),
        (lambda: nn.QValueModule("one_hot", out_keys=["a"]), ValueError, "three out_keys"),
        (lambda: nn.QValueModule(spec=MultiOneHot([2, 2])), TypeError, "got MultiOneHot"),
        (lambda: nn.QValueModule("one_hot")(TensorDict()), KeyError, "action_value"),
        (lambda: nn.QValueModule(spec=OneHot(2))(torch.ones(3)), ValueError, r"2 options.*\[3\]"),
        (lambda: nn.EGreedyModule(Bounded(0, 1, (2,))), TypeError, "got BoundedContinuous"),
        (lambda: nn.EGreedyModule(OneHot(2), 0.1, 0.2), RuntimeError, "eps_end=0.2"),
        (lambda: nn.EGreedyModule(OneHot(2), 1, 0, 0), ValueError, "must be positive"),
        (lambda: nn.EGreedyModule(OneHot(2)).step(-1), ValueError, "negative"),
        (lambda: nn.EGreedyModule(OneHot(2))(torch.ones(3)), ValueError, r"2 options.*\[3\]"),
        (lambda: nn.EGreedyModule(OneHot(2))(TensorDict(action="up")), TypeError, "a tensor"),
        (lambda: nn.EGreedyModule(OneHot(2, mask=torch.ones(2) > 0)), ValueError, "has a mask"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 4), (5, 1, 4), None])
def test_a_mask_that_does_not_fit_changes_nothing(shape):
    mask = torch.ones(4) if shape is None else torch.ones(shape) > 0
    td = TensorDict(action=torch.ones(1, 4), action_value=torch.ones(1, 4), mask=mask)
    for kind in (nn.QValueModule, nn.EGreedyModule):
        with pytest.raises(ValueError, match=r"mask 'mask' must be boolean.*\[1, 4\]"):
            kind(spec=OneHot(4), action_mask_key="mask")(td)
    assert td["action"].eq(1).all()
