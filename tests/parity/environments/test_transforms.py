"""The same transforms on TorchRL 0.15 and on tensorgrove. Run with .peers/torchrl on the path."""

import inspect

import pytest
import torch

from support.peer_world import PeerWorld
from support.transforms import (
    BOTH,
    CASES,
    COLUMN,
    OBS,
    RAMP,
    World,
    assert_same,
    play,
)

pytestmark = pytest.mark.filterwarnings("ignore:::torchrl")


WORLDS = (World, PeerWorld)
ROWS = [2, 4, 6]
# When some rows reset, the peer's running statistics count the other rows as well.
LONG_ROWS = [30, 31, 32]

# Left to our own tests: the peer fails on these, or its specs contradict its data.
PEER_FAILS = {"permute actions", "running v2 of integers"}
PEER_FAILS_IN_BATCHES = {"cat of all", "cat of scalars", "noops", "random noops"}
# With a decay, the peer takes the bias out of the variance after it has subtracted the mean.
PEER_VALUES_ARE_WRONG = {"running v2", "running v2, pooled", "running v2, stateless"}
PEER_SPECS_ARE_WRONG = {"norm of bytes", "cat of planes"}


def agree(program, tolerance=1e-5):
    """Runs `program(envs, world)` on each library, and compares the tensordicts that it yields."""
    ours, theirs = (list(program(world.library, world)) for world in WORLDS)
    assert ours
    for pair in zip(ours, theirs, strict=True):
        assert_same(*pair, tolerance)


def layout(env):
    return {
        (part, key): (spec.shape, spec.dtype)
        for part in ("observation", "reward", "done", "action", "state")
        for key, spec in getattr(env, f"full_{part}_spec").items(True, True)
    }


def assert_same_but_for_ties(ours, theirs, raw):
    """A resized value that is halfway between two integers may round to either."""
    keys = ["bytes", ("next", "bytes")]
    for key in keys:
        planes = raw[key].double().flatten(0, -3).unsqueeze(0)
        exact = torch.nn.functional.interpolate(planes, (5, 5), mode="bilinear", antialias=True)
        differs = ours[key] != theirs[key]
        for rounded in (ours[key], theirs[key]):
            errors = (rounded - exact.view_as(rounded))[differs].abs()
            assert ((errors - 0.5).abs() < 1e-4).all()
    assert_same(ours.exclude(*keys), theirs.exclude(*keys))


@pytest.mark.parametrize(
    ("name", "lengths"),
    [(name, 4) for name in CASES if name not in PEER_FAILS]
    + [(name, ROWS) for name in CASES if name not in PEER_FAILS | PEER_FAILS_IN_BATCHES],
    ids=str,
)
def test_rollouts_and_specs(name, lengths):
    if name.startswith("running") and lengths is ROWS:
        lengths = LONG_ROWS
    ours, theirs = (CASES[name].env(lengths, world) for world in WORLDS)
    if name == "resize bytes":
        assert_same_but_for_ties(play(ours), play(theirs), play(World(lengths, ("bytes",))))
    elif name not in PEER_VALUES_ARE_WRONG:
        assert_same(play(ours), play(theirs))
    assert layout(ours) == layout(theirs) or name in PEER_SPECS_ARE_WRONG


@pytest.mark.parametrize(
    "name",
    [
        *("scale", "scale to a copy", "clip rewards", "sign", "clip", "linearise with weights"),
        *("to float", "to float by key", "cast", "device", "norm", "norm to a copy", "running"),
        *("cat", "cat in order", "flatten", "unsqueeze", "squeeze", "permute", "image", "gray"),
        *("resize", "crop", "rename", "rename to a copy", "exclude"),
    ],
)
def test_forward_with_no_environment(name):
    def program(envs, world):
        stored = play(world(ROWS, **CASES[name].world), 3)
        yield CASES[name].make(envs)(stored["next"])

    agree(program)


@pytest.mark.parametrize(
    "name",
    [
        *("sign of actions", "clip actions", "to float", "to float, actions too"),
        *("norm of actions", "unsqueeze actions", "squeeze actions", "permute actions"),
        "rename actions",
    ],
)
def test_inv_with_no_environment(name):
    def program(envs, world):
        action = torch.linspace(-2, 2, 12).reshape(2, 3, 1, 2, 1).transpose(1, 3)
        td = world.container_class({"action": action, "pilot": {"stick": -action}}, [2])
        yield CASES[name].make(envs).inv(td)
        yield td

    agree(program)


@pytest.mark.parametrize("lengths", [4, ROWS], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"padding": "constant", "padding_value": -1},
        {"in_keys": ["observation", ("next", "observation")]},
        {"in_keys": ["observation", ("next", "observation")], "padding": "constant"},
        {"in_keys": ["planes"], "out_keys": ["film"], "dim": -3},
        {"done_key": "terminated", "mask_key": "padded"},
        {"future": True, "mask_key": "padded"},
        {"future": True, "padding": "constant", "in_keys": ["action"], "out_keys": ["plan"]},
        {"as_inverse": True},
    ],
    ids=str,
)
def test_frames_of_a_stored_rollout(options, lengths):
    def program(envs, world):
        transform = envs.CatFrames(**{"N": 3, "dim": -1, "in_keys": OBS, **options})
        stored = play(world(lengths, keys=("observation", "planes")))
        yield transform(stored.clone())
        yield transform.inv(stored)

    agree(program)


@pytest.mark.parametrize(
    ("lengths", "standard_normal", "options"),
    [
        (4, False, {}),
        (4, True, {"reduce_dim": (0, 1), "cat_dim": 0}),
        (ROWS, True, {"reduce_dim": (0, 1), "cat_dim": 1}),
        (4, False, {"reduce_dim": (0, 2, 3), "cat_dim": 0, "keep_dims": (2, 3), "key": "planes"}),
    ],
    ids=str,
)
def test_statistics_from_rollouts(lengths, standard_normal, options):
    def program(envs, world):
        key = options.get("key", "observation")
        norm = envs.ObservationNorm(in_keys=[key], standard_normal=standard_normal)
        before = envs.ClipTransform([key], high=0.9)
        env = envs.TransformedEnv(world(lengths, keys=[key]), envs.Compose(before, norm))
        assert not norm.initialized
        torch.manual_seed(0)
        norm.init_stats(10, **options)
        yield world.container_class({"loc": norm.loc, "scale": norm.scale})
        yield play(env)

    agree(program)


@pytest.mark.parametrize(
    ("name", "lengths", "options"),
    [
        ("VecNorm", 4, {}),
        ("VecNorm", LONG_ROWS, {"out_keys": ["normal", "reward"]}),
        ("VecNorm", 4, {"new_api": True}),
        ("VecNormV2", 4, {"out_keys": ["normal", "prize"]}),
        ("VecNormV2", LONG_ROWS, {}),
        ("VecNormV2", LONG_ROWS, {"reduce_batch_dims": True}),
    ],
    ids=str,
)
def test_running_statistics(name, lengths, options):
    def program(envs, world):
        def make():
            decay = 1.0 if name == "VecNormV2" or "new_api" in options else 0.9
            norm = getattr(envs, name)(in_keys=BOTH, decay=decay, **options)
            return norm, envs.TransformedEnv(world(lengths), norm)

        norm, env = make()
        step = play(env)["next"][..., -1]
        yield from (norm.loc, norm.scale, norm.denorm(step))
        yield norm.to_observation_norm()(step.clone())
        yield play(envs.TransformedEnv(world(lengths), norm.frozen_copy()))
        norm.freeze()
        yield play(env)
        norm.unfreeze()
        yield play(env)
        _, other = make()
        play(other, 2)
        other.load_state_dict(env.state_dict())
        yield play(other)

    agree(program, 1e-4)


def test_running_means_with_the_default_decay():
    def program(envs, world):
        env = envs.TransformedEnv(world(), envs.VecNormV2(BOTH))
        play(env, 20)
        yield env.transform.loc

    # The peer corrects for the bias in single precision, which leaves it three digits.
    agree(program, 2e-3)


def test_the_usual_atari_stack():
    def program(envs, world):
        env = envs.TransformedEnv(
            envs.GymEnv("ALE/Breakout-v5", frame_skip=4, categorical_action_encoding=True),
            envs.Compose(
                envs.EndOfLifeTransform(),
                envs.ToTensorImage(),
                envs.GrayScale(),
                envs.Resize(84, 84),
                envs.CatFrames(4, -3),
                envs.SignTransform(["reward"]),
            ),
        )
        env.set_seed(0)
        rollout = env.rollout(40, lambda td: td.set("action", torch.tensor(1)))
        assert rollout["next", "end-of-life"].any()
        yield rollout

    agree(program)


@pytest.mark.parametrize(
    "name",
    [
        *("Transform", "StepCounter", "InitTracker", "RewardSum", "RewardScaling"),
        *("RewardClipping", "SignTransform", "ClipTransform", "LineariseRewards", "DoubleToFloat"),
        *("DTypeCastTransform", "DeviceCastTransform", "ObservationNorm", "VecNorm", "VecNormV2"),
        *("CatTensors", "CatFrames", "FlattenObservation", "UnsqueezeTransform"),
        *("PermuteTransform", "ToTensorImage", "GrayScale", "Resize", "CenterCrop"),
        *("RenameTransform", "SelectTransform", "ExcludeTransform", "TensorDictPrimer"),
        *("ActionMask", "FrameSkipTransform", "NoopResetEnv", "EndOfLifeTransform"),
    ],
)
def test_constructors_take_the_same_arguments(name):
    def arguments(world):
        signature = inspect.signature(getattr(world.library, name).__init__)
        return [(each.name, each.kind, each.default) for each in signature.parameters.values()]

    assert arguments(World) == arguments(PeerWorld)


def run(world, transform, **options):
    return play(world.library.TransformedEnv(world(**options), transform), 2)


def test_a_primer_expands_a_spec_that_lacks_the_batch_size():
    def first(world):
        primer = world.library.TensorDictPrimer(a=world.library.Unbounded(2))
        return world.library.TransformedEnv(world(lengths=ROWS), primer).reset()["a"]

    assert torch.equal(first(World), first(PeerWorld))


MISTAKES = [
    lambda e, w: e.StepCounter(0),
    lambda e, w: e.StepCounter(step_count_key=("a", "b")),
    lambda e, w: e.InitTracker(("a", "b")),
    lambda e, w: e.RewardSum(["a"], ["b", "c"]),
    lambda e, w: e.ClipTransform(OBS),
    lambda e, w: e.ClipTransform(OBS, low=1, high=0),
    lambda e, w: e.ClipTransform(OBS, low=RAMP),
    lambda e, w: e.LineariseRewards(["reward"], weights=torch.ones(2, 2)),
    lambda e, w: e.ObservationNorm(0.0, 1.0),
    lambda e, w: e.ObservationNorm(0.0, in_keys=OBS),
    lambda e, w: e.ObservationNorm(in_keys=OBS).init_stats(3),
    lambda e, w: e.ObservationNorm(0.0, 1.0, OBS).init_stats(3),
    lambda e, w: e.ObservationNorm(in_keys=OBS).init_stats(3, reduce_dim=(0, 1)),
    lambda e, w: e.VecNorm().frozen_copy(),
    lambda e, w: e.VecNormV2(OBS, stateful=False, reduce_batch_dims=True),
    lambda e, w: e.VecNormV2(OBS, stateful=False).loc,
    lambda e, w: e.CatTensors(dim=-2),
    lambda e, w: e.CatFrames(2, 0),
    lambda e, w: e.CatFrames(2, -1, padding="mirror"),
    lambda e, w: e.CatFrames(2, -1, OBS)(w().reset()),
    lambda e, w: e.CatFrames(2, -1, OBS)(play(w()).exclude("next")),
    lambda e, w: e.FlattenObservation(0, -1),
    lambda e, w: e.UnsqueezeTransform(0),
    lambda e, w: e.SqueezeTransform(),
    lambda e, w: e.PermuteTransform((0, 1)),
    lambda e, w: e.Resize(2, interpolation="guess"),
    lambda e, w: e.RenameTransform(["a"], ["b", "c"]),
    lambda e, w: e.RenameTransform(["a"], ["a"]),
    lambda e, w: e.SelectTransform(3),
    lambda e, w: e.TensorDictPrimer({"a": e.Unbounded(1)}, b=e.Unbounded(1)),
    lambda e, w: e.TensorDictPrimer(a=e.Unbounded(1), random=True, default_value=1.0),
    lambda e, w: e.TensorDictPrimer(a=e.Unbounded(1), default_value={"b": 1.0}),
    lambda e, w: e.ActionMask(3),
    lambda e, w: e.FrameSkipTransform(0),
    lambda e, w: e.FrameSkipTransform(2)(w().reset()),
    lambda e, w: e.Compose(3),
    lambda e, w: e.Compose().append(3),
    lambda e, w: e.Compose().insert(2, e.StepCounter()),
    lambda e, w: e.TransformedEnv(w(), 3),
    lambda e, w: e.TransformedEnv(w()).absent,
    lambda e, w: e.Transform(OBS, OBS)(w().reset()),
    lambda e, w: e.SignTransform(["absent"])(w().reset()),
    lambda e, w: run(w, e.SignTransform(["absent"])),
    lambda e, w: run(w, e.RewardSum(["absent"])),
    lambda e, w: run(w, e.CatTensors(["observation", "absent"])),
    lambda e, w: run(w, e.ExcludeTransform("absent")),
    lambda e, w: run(w, e.ObservationNorm(in_keys=OBS)),
    lambda e, w: run(w, e.LineariseRewards(["reward"], weights=[1.0, 2.0]), rewards=3),
    lambda e, w: run(w, e.DoubleToFloat([COLUMN]), keys=[COLUMN]),
    lambda e, w: run(w, e.CatFrames(2, -1, OBS, future=True)),
    lambda e, w: run(w, e.NoopResetEnv(5, random=False)),
    lambda e, w: run(w, e.TensorDictPrimer(a=e.Unbounded((3, 2))), lengths=ROWS),
]


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda f: f"line {f.__code__.co_firstlineno}")
def test_mistakes_raise_the_same_type(mistake):
    with pytest.raises(Exception, match=r"(?s).*") as theirs:
        mistake(PeerWorld.library, PeerWorld)
    with pytest.raises(theirs.type):
        mistake(World.library, World)
