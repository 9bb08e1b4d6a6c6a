"""A transform acts by its present settings and methods, however they got there."""

import copy
import functools
import gc
import weakref

import pytest
import torch

import tensorgrove
from support.envs import Clocks, ints
from support.transforms import OBS, World, assert_same, play
from tensorgrove import TensorDict, envs
from tensorgrove.envs import Compose, SerialEnv, Transform, TransformedEnv, Unbounded

TIME = ["time"]


def shift(loc, keys=TIME):
    return envs.ObservationNorm(torch.tensor([float(loc)]), torch.ones(1), keys)


def first_time(env):
    return env.reset()["time"].item()


def put_in_dict(norm, state):
    del norm._buffers["loc"]
    vars(norm)["loc"] = state["loc"]


ROUTES = {
    "to_module": lambda norm, state: TensorDict(state).to_module(norm),
    "to_module in place": lambda norm, state: TensorDict(state).to_module(norm, inplace=True),
    "load": lambda norm, state: norm.load_state_dict(state),
    "assign": lambda norm, state: norm.load_state_dict(state, assign=True),
    "register": lambda norm, state: norm.register_buffer("loc", state["loc"]),
    "parameter": lambda norm, state: setattr(norm, "loc", torch.nn.Parameter(state["loc"])),
    "data": lambda norm, state: setattr(norm.loc, "data", state["loc"]),
    "numpy": lambda norm, state: norm.loc.numpy().fill(7),
    "plain attribute": put_in_dict,
}


@pytest.mark.parametrize("route", ROUTES)
def test_data_and_bounds_follow_a_new_buffer(route):
    norm = shift(1, OBS)
    env, expected = TransformedEnv(World(), Compose(norm)), TransformedEnv(World(), shift(7, OBS))
    env.reset()
    ROUTES[route](norm, shift(7).state_dict())
    assert norm(TensorDict(observation=torch.zeros(1)))["observation"].item() == 7
    assert env.observation_spec == expected.observation_spec
    env.set_seed(0)
    assert_same(play(env), play(expected))


def test_a_flag_in_a_buffer_can_change_in_place():
    env = TransformedEnv(Clocks(3), shift(1))
    env.reset()
    env.transform.standard_normal.data.fill_(True)
    assert first_time(env) == -1


def test_buffers_that_are_lent_for_a_while_are_given_back():
    env = TransformedEnv(Clocks(3), shift(1))
    env.reset()
    with tensorgrove.from_module(shift(7)).to_module(env.transform):
        assert first_time(env) == 7
    assert first_time(env) == 1


def test_a_functional_call_has_its_own_buffers_and_their_gradients():
    norm, loc = shift(1), torch.tensor([7.0], requires_grad=True)
    result = torch.func.functional_call(norm, {"loc": loc}, (TensorDict(time=torch.ones(1)),))
    (3 * result["time"]).backward()
    assert (result["time"].item(), loc.grad.item()) == (8, 3)
    assert norm(TensorDict(time=torch.ones(1)))["time"].item() == 2


def test_a_conversion_of_the_environment_reaches_its_stages():
    env = TransformedEnv(Clocks(3), Compose(shift(1)))
    env.reset()
    assert env.double().reset()["time"].dtype == env.observation_spec["time"].dtype == torch.float64


def test_a_change_within_a_rollout_counts_from_the_next_step():
    env = TransformedEnv(Clocks(9), shift(0))
    data = env.rollout(
        3, callback=lambda *_: env.transform._buffers.update(loc=torch.tensor([9.0]))
    )
    assert ints(data["next", "time"]) == [1, 11, 12]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda compose: compose.transforms.__delitem__(0), 10),
        (lambda compose: compose.transforms.append(shift(100)), 111),
        (lambda compose: compose.transforms.insert(0, shift(100)), 111),
        (lambda compose: compose.transforms.__setitem__(0, shift(100)), 110),
        (lambda compose: compose[1].transforms.pop(0), 1),
        (lambda compose: setattr(compose, "transforms", torch.nn.ModuleList([shift(5)])), 5),
        (lambda compose: setattr(compose, "_reset", lambda _, fresh: fresh), 0),
    ],
)
def test_the_list_of_a_compose_can_be_edited(edit, expected):
    env = TransformedEnv(Clocks(3), Compose(shift(1), Compose(shift(10))))
    assert first_time(env) == 11
    edit(env.transform)
    assert first_time(env) == expected
    assert all(member.container is env for member in env.transform)


def test_members_come_and_go_with_their_specs_and_their_container():
    env = TransformedEnv(Clocks(3), Compose(counter := envs.StepCounter()))
    assert counter.parent is not None
    env.transform.transforms[0] = envs.InitTracker()
    assert counter.container is counter.parent is None
    assert env.observation_keys == ["is_init", "time"]
    other = TransformedEnv(Clocks(3), counter)
    env.transform.transforms.append(counter)
    with pytest.raises(AttributeError, match="clone"):
        env.reset()
    assert counter.container is other


def test_lists_of_keys_can_change_in_place():
    env = TransformedEnv(World(keys=["observation", "extra"]), envs.SignTransform(OBS))
    twin = env.transform.clone()
    env.reset()
    env.transform.in_keys.append("extra")
    env.transform.out_keys.append("sign")
    env.transform.in_keys_inv.append("action")
    env.transform.out_keys_inv.append("action")
    assert "sign" in env.observation_keys
    data = play(env, 1)
    assert torch.equal(data["sign"], data["extra"].sign())
    assert torch.equal(env.played[0], data["action"][0].sign())
    assert twin.in_keys == OBS


def test_other_settings_can_change_in_place():
    primer, drop = envs.TensorDictPrimer(a=Unbounded(1)), envs.ExcludeTransform("a")
    env = TransformedEnv(Clocks(3), Compose(primer, drop))
    env.reset()
    primer.primers["b"] = Unbounded(2)
    drop.excluded_keys[0] = "time"
    assert env.observation_keys == ["a", "b"]
    assert env.rollout(2)["next", "b"].shape == (2, 2)


def test_specs_are_kept_while_nothing_changes():
    def make():
        members = envs.TensorDictPrimer(a=Unbounded(1)), shift(1), envs.VecNorm(TIME), lambda td: td
        return TransformedEnv(Clocks(3), Compose(*members))

    env = make()
    specs = env.output_spec
    for each in (env, make(), env):
        each.rollout(5, break_when_any_done=False)
    assert env.output_spec is specs


def test_a_change_keeps_the_mask_of_the_actions():
    env = TransformedEnv(World(action="OneHot"), Compose(envs.ActionMask(), shift(0, OBS)))
    mask = env.reset()["action_mask"]
    env.transform[1].loc.add_(1)
    assert torch.equal(env.action_spec.mask, mask)


def test_tolerance_reaches_the_stage_after_a_parent_was_used():
    env = TransformedEnv(Clocks(3), Compose(shift(1, ["absent"]), envs.StepCounter()))
    env.reset()
    env.transform[1].parent.reset()
    env.set_missing_tolerance(True)
    assert len(env.rollout(3)) == 3


def test_truncation_flags_outlast_a_change():
    env = TransformedEnv(Clocks(3), shift(1)).add_truncated_keys()
    env.transform.loc.add_(1)
    assert ints(env.rollout(2, set_truncated=True)["next", "truncated"]) == [0, 1]


def test_a_setting_can_be_a_property():
    class Growing(envs.StepCounter):
        episodes = 0
        max_steps = property(lambda self: 1 + self.episodes)

    env = TransformedEnv(Clocks(9), Growing())
    assert len(env.rollout(9)) == 1
    env.transform.__dict__["episodes"] = 2
    assert len(env.rollout(9)) == 3


def test_a_wrapped_override_and_a_patched_class_count(monkeypatch):
    class Negated(envs.ObservationNorm):
        @functools.wraps(envs.ObservationNorm._apply_transform)
        def _apply_transform(self, value):
            return -super()._apply_transform(value)

    assert first_time(TransformedEnv(Clocks(3), Negated(1.0, 1.0, TIME))) == -1
    env = TransformedEnv(Clocks(3), shift(1))
    env.reset()
    monkeypatch.setattr(envs.ObservationNorm, "_apply_transform", lambda _, value: value + 5)
    assert first_time(env) == 5


@pytest.mark.parametrize(
    ("base", "arguments"),
    [(envs.CatFrames, (2, -1, OBS)), (envs.VecNorm, (OBS,)), (envs.VecNormV2, (OBS,))],
)
def test_an_override_of_call_sees_steps_and_resets(base, arguments):
    class Doubled(base):
        def _call(self, data):
            data = super()._call(data)
            return data.set("observation", 2 * data["observation"])

    plain = Compose(base(*arguments), envs.ObservationNorm(0.0, 2.0, OBS))
    rollouts = (play(TransformedEnv(World([2, 5]), it)) for it in (Doubled(*arguments), plain))
    assert_same(*rollouts)


@pytest.mark.parametrize("wrap", [lambda it: it, Compose])
@pytest.mark.parametrize("base", [Transform, envs.StepCounter])
def test_an_override_of_inv_gets_the_actions(wrap, base):
    class Still(base):
        def inv(self, tensordict):
            return super().inv(tensordict).set("action", torch.tensor([0.25]))

    env = TransformedEnv(Clocks(3), wrap(Still()))
    assert env.rollout(2)["next", "reward"].flatten().tolist() == [0.25, 0.25]


def test_the_public_parts_of_built_in_transforms_are_called():
    class Lives(envs.EndOfLifeTransform):
        def _get_lives(self):
            return 77

    class Frames(envs.CatFrames):
        def unfolding(self, tensordict):
            return super().unfolding(tensordict).set("seen", tensordict["next", "done"])

    class Rounded(envs.DoubleToFloat):
        def _apply_transform(self, value):
            return super()._apply_transform(value).round()

    assert TransformedEnv(World(), Lives()).reset()["lives"] == 77
    assert "seen" in Frames(2, -1, OBS)(play(World()))
    assert Rounded()(TensorDict(x=torch.tensor(0.8, dtype=torch.float64)))["x"] == 1


def test_a_subclass_of_the_auto_reset_still_spares_its_base_a_reset():
    class Own(envs.AutoResetTransform):
        def _step(self, tensordict, next_tensordict):
            return super()._step(tensordict, next_tensordict)

    base = World(2)
    play(TransformedEnv(base, Compose(Own())), 4)
    assert base.episode == 1


@pytest.mark.parametrize(
    ("base", "name", "arguments"),
    [
        (envs.VecNorm, "_update", ()),
        (envs.SqueezeTransform, "_transform_spec", (-1,)),
        (envs.TensorDictPrimer, "_reset_func", ()),
        (TransformedEnv, "_make_output_spec", (Clocks(3),)),
    ],
)
def test_an_override_that_would_never_run_is_refused(base, name, arguments):
    with pytest.raises(TypeError, match=f"Own overrides {name}"):
        type(base)("Own", (base,), {name: lambda self: None})(*arguments)


@pytest.mark.parametrize("base", [Transform, Compose, envs.StepCounter])
def test_a_stored_rollout_does_not_pass_over_an_override(base):
    own = type("Own", (base,), {"_step": lambda self, before, after: after})()
    with pytest.raises(NotImplementedError, match="Own overrides _step"):
        own.apply_to_rollout(play(World()))


class Forgetful(Transform):
    """Leaves the time out of "next", once the following input has it."""

    def _post_step_mdp_hooks(self, tensordict, tensordict_):
        return tensordict.exclude(("next", "time")), tensordict_.set("time", -tensordict_["time"])

    def transform_fake_tensordict(self, fake_tensordict):
        return fake_tensordict.exclude(("next", "time"))

    def _check_batched_worker_compat(self):
        raise RuntimeError("not in a batch")

    def to(self, *args, **kwargs):
        self.moved_to = args
        return self


@pytest.mark.parametrize("stops", [False, True])
def test_post_step_hooks_change_the_transition_and_the_next_input(stops):
    env = TransformedEnv(Clocks(9), Compose(envs.StepCounter(), Forgetful()))
    data = env.rollout(3, break_when_any_done=stops)
    assert ints(data["time"]) == [0, -1, -2]
    assert set(data.keys(True, True)) == set(env.fake_tensordict().keys(True, True))
    transition, following = env.step_and_maybe_reset(env.rand_action(env.reset()))
    assert "time" not in transition["next"]
    assert following["time"] == -1
    assert "time" in env.rand_step(following)["next"]


def test_a_method_that_runs_the_hooks_keeps_its_environment():
    step = Clocks(9).append_transform(Forgetful()).step_and_maybe_reset
    other = Clocks(9)
    assert step(other.rand_action(other.reset()))[1]["time"] == -1


def with_assigned_hook():
    env = TransformedEnv(Clocks(9), Transform())
    env.transform._post_step_mdp_hooks = Forgetful()._post_step_mdp_hooks
    return env


@pytest.mark.parametrize(
    "make",
    [
        lambda: Clocks(9).append_transform(Forgetful()),
        lambda: TransformedEnv(Clocks(9)).append_transform(Forgetful()),
        lambda: TransformedEnv(TransformedEnv(Clocks(9), Forgetful()), auto_unwrap=False),
        lambda: copy.deepcopy(TransformedEnv(Clocks(9), Forgetful())),
        with_assigned_hook,
    ],
)
def test_post_step_hooks_run_in_the_first_step(make):
    env = make()
    transition, _ = env.step_and_maybe_reset(env.rand_action(env.reset()))
    assert "time" not in transition["next"]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_post_step_hook_that_is_put_into_the_list_runs_in_the_next_step(is_wrapped):
    inner = TransformedEnv(Clocks(9), Compose(envs.StepCounter()))
    env = TransformedEnv(inner, auto_unwrap=False) if is_wrapped else inner
    start = env.rand_action(env.reset())
    inner.transform.transforms.append(Forgetful())
    transition, following = env.step_and_maybe_reset(start)
    assert "time" not in transition["next"]
    assert following["time"] == -1


def test_a_parent_prints_like_any_environment():
    env = TransformedEnv(Clocks(9), Compose(envs.StepCounter(), envs.InitTracker()))
    expected = TransformedEnv(Clocks(9), Compose(envs.StepCounter()))
    assert repr(env.transform[1].parent) == repr(expected)


def test_a_member_of_a_compose_hears_of_moves_and_of_batches():
    env = TransformedEnv(Clocks(9), Compose(Forgetful())).to("cpu")
    assert env.transform[0].moved_to == ("cpu",)
    assert "time" not in env.fake_tensordict()["next"]
    with pytest.raises(RuntimeError, match="not in a batch"):
        SerialEnv(1, lambda: env)


class Hold(Transform):
    """Holds the first row back in every second step."""

    steps = 0

    def _inv_call(self, tensordict):
        self.steps += 1
        return tensordict.set("_step", torch.tensor([self.steps % 2 == 1, True]))


@pytest.mark.parametrize("position", [0, 2, 5])
def test_a_row_that_a_transform_holds_back_stands_still(position):
    def members():
        norm, frames = envs.VecNormV2(TIME, ["normal"]), envs.CatFrames(2, -1, TIME)
        return [shift(10), norm, frames, envs.StepCounter(), envs.RewardSum()]

    def run(env, steps):
        return env.rollout(steps, actions=torch.ones(steps, *env.batch_size, 1))["next"]

    env = TransformedEnv(SerialEnv(2, lambda: Clocks(9)), Compose(*members()))
    after = run(env.insert_transform(position, Hold()), 5)
    alone = run(TransformedEnv(Clocks(9), Compose(*members())), 5)
    assert_same(after[1], alone)
    assert_same(after[0].exclude("reward"), alone[[0, 0, 1, 1, 2]].exclude("reward"))
    assert ints(after["reward"][0]) == [1, 0, 1, 0, 1]


class Rest(Transform):
    """Holds the environment back in every second step."""

    steps = 0

    def _inv_call(self, tensordict):
        self.steps += 1
        return tensordict.set("_step", torch.tensor(self.steps % 2 == 1))


def test_a_held_row_passes_through_outer_transforms_once():
    def resting():
        return TransformedEnv(Clocks(3), Rest())

    for inner in (resting(), SerialEnv(2, resting)):
        data = play(TransformedEnv(inner, shift(10), auto_unwrap=False), 7)
        assert ints(data["next", "time"].view(-1, 7, 1))[0] == [11, 11, 12, 12, 13, 10, 11]


def test_a_held_row_keeps_its_observation_when_another_is_reset():
    inner = TransformedEnv(SerialEnv(2, [lambda: Clocks(9), lambda: Clocks(1)]), Hold())
    data = play(TransformedEnv(inner, shift(10), auto_unwrap=False), 4)
    assert ints(data["next", "time"]) == [[11, 11, 12, 12], [11] * 4]


class Owner:
    def __init__(self, make):
        self.env = TransformedEnv(World(2), Compose(envs.StepCounter(), make(self)))
        play(self.env, 2)

    def one(self, *args):
        return torch.ones(1)

    def all(self, reset):
        return TensorDict(a=torch.ones(1))


def learnt(owner):
    loc = torch.nn.Parameter(torch.zeros(()))
    loc.register_hook(owner.one)
    return envs.ObservationNorm(loc, 1.0, OBS)


def remembering(owner):
    frames = envs.CatFrames(2, -1, OBS)
    frames._state["owner"] = owner
    return frames


@pytest.mark.parametrize(
    "make",
    [
        lambda owner: envs.TensorDictPrimer(a=Unbounded(1), default_value=owner.one),
        lambda owner: envs.TensorDictPrimer(a=Unbounded(1), default_value={"a": owner.one}),
        lambda owner: envs.TensorDictPrimer(
            a=Unbounded(1), default_value=owner.all, single_default_value=True
        ),
        learnt,
        remembering,
    ],
)
def test_a_cycle_through_what_a_stage_uses_is_collected(make):
    owner = Owner(make)
    gc.collect()
    assert len(play(owner.env, 2)) == 2
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None
