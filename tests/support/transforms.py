"""A deterministic environment and a table of transforms, written once for any library."""

import dataclasses
import itertools
import math
from collections.abc import Callable

import torch

from tensorgrove import TensorDict, envs

# The shape and dtype of each observation that a world can give, and its bounds if it has any.
OBSERVATIONS = {
    "observation": ((3,), torch.float32, (-4, 4)),
    "extra": ((2,), torch.float32, None),
    "scalar": ((), torch.float32, None),
    "precise": ((2,), torch.float64, (-4, 4)),
    "whole": ((2,), torch.int64, (-4, 4)),
    ("nested", "column"): ((2, 1), torch.float32, (-4, 4)),
    "pixels": ((6, 8, 3), torch.uint8, (0, 255)),
    "bytes": ((3, 6, 8), torch.uint8, (0, 255)),
    "planes": ((3, 6, 8), torch.float32, (0, 1)),
}


def wave(phase, shape):
    """Values between -1 and 1, of shape `[*phase.shape, *shape]`."""
    offsets = torch.arange(math.prod(shape), dtype=torch.float64)
    return (phase.unsqueeze(-1) + 1.3 * offsets).sin().reshape((*phase.shape, *shape))


class Dynamics:
    """Row `i` ends after `lengths[i]` steps. It shows its length, episode, time and last action.

    Args:
        keys: those of `OBSERVATIONS` to give.
        action: the shape of a continuous action, or the class name of a masked choice of four.
        rewards: how many there are at each step.
        dtype: that of actions and rewards.
        groups: for each key that holds flags and a reward, how many steps sooner it ends.
            `()` is the root, and `("agents",)` has a batch dimension more.
    """

    def __init__(
        self,
        lengths=4,
        keys=("observation",),
        action=(2,),
        rewards=1,
        dtype=torch.float32,
        groups=None,
        **options,
    ):
        lengths = torch.tensor(lengths)
        super().__init__(batch_size=lengths.shape, **options)
        self.lengths, self.shown, self.groups = lengths, keys, groups or {(): 0}
        self.time, self.episode = torch.zeros_like(lengths), torch.zeros_like(lengths)
        self.masked, self.reward_count, self.number_type = isinstance(action, str), rewards, dtype
        self.played = []
        specs, batch = self.library, self.batch_size

        observations = specs.Composite(shape=batch)
        for key in keys:
            shape, kind, bounds = OBSERVATIONS[key]
            form = {"shape": (*batch, *shape), "dtype": kind}
            observations[key] = (
                specs.Bounded(*bounds, **form) if bounds else specs.Unbounded(**form)
            )
        if self.masked:
            observations["action_mask"] = specs.Binary(4, (*batch, 4), dtype=torch.bool)
            shape = (*batch, 4) if action == "OneHot" else batch
            self.action_spec = getattr(specs, action)(4, shape)
        else:
            self.action_spec = specs.Bounded(-1, 1, (*batch, *action), dtype=dtype)
        self.observation_spec = observations

        def for_groups(names, make):
            spec = specs.Composite(shape=batch)
            for group in self.groups:
                shape = self.group_shape(group)
                if group:
                    spec[group] = specs.Composite(shape=shape)
                for name in names:
                    spec[(*group, name)] = make(shape)
            return spec

        self.full_reward_spec = for_groups(
            ["reward"], lambda shape: specs.Unbounded((*shape, rewards), dtype=dtype)
        )
        self.full_done_spec = for_groups(
            ["done", "terminated"],
            lambda shape: specs.Categorical(2, (*shape, 1), dtype=torch.bool),
        )

    def lives(self):
        lives = 9 - self.time // 2
        return lives if self.batch_size else int(lives)

    def group_shape(self, group):
        return (*self.batch_size, 2) if group == ("agents",) else tuple(self.batch_size)

    def phase(self):
        return 0.9 * self.lengths.double() + 2.3 * self.episode + 0.7 * self.time

    def observe(self, push):
        td = self.container_class({}, self.batch_size)
        for key in self.shown:
            shape, dtype, bounds = OBSERVATIONS[key]
            low, high = bounds or (-4, 4)
            # Whole numbers ignore the action, so that its last digit cannot change them.
            unit = wave(self.phase() + (push if dtype.is_floating_point else 0), shape) / 2 + 0.5
            td[key] = (low + (high - low) * unit).to(dtype)
        if self.masked:
            td["action_mask"] = (self.time.unsqueeze(-1) + torch.arange(4)) % 3 == 0
        for group, sooner in self.groups.items():
            shape = self.group_shape(group)
            if group:
                td[group] = self.container_class({}, shape)
            ended = (self.time >= self.lengths - sooner).flatten()
            for name in ("done", "terminated"):
                flags = ended.repeat_interleave(math.prod(shape[self.ndim :]))
                td[(*group, name)] = flags.reshape(*shape, 1)
        return td

    def _reset(self, tensordict, **kwargs):
        masks = [] if tensordict is None else [tensordict.get(key) for key in self.reset_keys]
        masks = [mask.reshape((*self.batch_size, -1)) for mask in masks if mask is not None]
        rows = torch.cat(masks, -1).any(-1) if masks else torch.tensor(True)
        self.time, self.episode = self.time * ~rows, self.episode + rows
        return self.observe(0)

    def _step(self, tensordict):
        action = tensordict["action"]
        self.played.append(action)
        assert (action.shape, action.dtype) == (self.action_spec.shape, self.action_spec.dtype)
        self.time = self.time + 1
        flat = action.reshape((*self.batch_size, -1)).double()
        push = (flat * torch.arange(1, flat.shape[-1] + 1)).sum(-1) / 5
        td = self.observe(push)
        for group in self.groups:
            shape = (*self.group_shape(group)[self.ndim :], self.reward_count)
            reward = 2 * wave(self.phase() - push + len(group), shape)
            td[(*group, "reward")] = reward.to(self.number_type)
        return td

    def _set_seed(self, seed):
        self.episode = torch.full_like(self.episode, seed)


class World(Dynamics, envs.EnvBase):
    library = envs
    container_class = TensorDict


def script(env):
    """A policy that plays the same actions in every row, whatever it sees."""
    steps = itertools.count()

    def policy(td):
        step = torch.tensor(next(steps))
        for key, spec in env.full_action_spec.items(True, True):
            if spec.dtype.is_floating_point:
                action = 0.9 * wave(step, spec.shape[env.ndim :]).to(spec.dtype)
                td[key] = action.expand(spec.shape).clone()
            else:
                td[key] = spec.rand()
        return td

    return policy


def play(env, steps=7, **options):
    """A seeded rollout that goes on past the ends of episodes, unless `options` say otherwise."""
    torch.manual_seed(0)
    return env.rollout(steps, script(env), **(options or {"break_when_any_done": False}))


def assert_same(actual, expected, tolerance=1e-5):
    """Compares batch sizes, keys, shapes, dtypes and values."""
    assert actual.batch_size == expected.batch_size
    actual, expected = dict(actual.items(True, True)), dict(expected.items(True, True))
    assert set(actual) == set(expected)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


@dataclasses.dataclass
class Case:
    """`make` builds the transform from a library's `envs`; `world` has the options of its world."""

    make: Callable
    world: dict

    def env(self, lengths=4, world=World):
        return world.library.TransformedEnv(world(lengths, **self.world), self.make(world.library))


def case(make, *keys, **world):
    return Case(make, {"keys": keys or ("observation",), **world})


def primer(library, **options):
    return library.TensorDictPrimer({"memory": library.Unbounded(2)}, expand_specs=True, **options)


OBS, COLUMN = ["observation"], ("nested", "column")
BOTH = ["observation", "reward"]
AGENTS = {(): 0, ("agents",): 0}
TEAMS = {("red",): 0, ("blue",): 0}
RAMP = torch.tensor([0.5, 1.0, 2.0])

CASES = {
    "count": case(lambda e: e.StepCounter()),
    "count to a limit": case(lambda e: e.StepCounter(3)),
    "count under other keys": case(lambda e: e.StepCounter(3, step_count_key="age")),
    "count, leaving done": case(lambda e: e.StepCounter(3, update_done=False)),
    "count agents": case(lambda e: e.StepCounter(3), groups=AGENTS),
    "count teams": case(lambda e: e.StepCounter(3), groups=TEAMS, keys=()),
    "init": case(lambda e: e.InitTracker()),
    "init under another key": case(lambda e: e.InitTracker("fresh")),
    "init agents": case(lambda e: e.InitTracker(), groups=AGENTS),
    "init teams": case(lambda e: e.InitTracker(), groups=TEAMS, keys=()),
    "sum": case(lambda e: e.RewardSum()),
    "sum of vectors": case(lambda e: e.RewardSum(["reward"], ["return"]), rewards=3),
    "sum of doubles": case(lambda e: e.RewardSum(), dtype=torch.float64),
    "sum agents": case(lambda e: e.RewardSum(), groups=AGENTS),
    "sum teams": case(lambda e: e.RewardSum(), groups=TEAMS, keys=()),
    "sum with reset keys": case(
        lambda e: e.RewardSum([("agents", "reward")], reset_keys=["_reset"]), groups=AGENTS
    ),
    "scale": case(lambda e: e.RewardScaling(1.0, 0.5)),
    "scale to a copy": case(lambda e: e.RewardScaling(1, 3, ["reward"], ["scaled"], True)),
    "scale vectors": case(lambda e: e.RewardScaling(-RAMP, RAMP), rewards=3),
    "clip rewards": case(lambda e: e.RewardClipping(-0.5, 1.0)),
    "clip agents' rewards": case(
        lambda e: e.RewardClipping(-1, 1, [("agents", "reward")]), groups=AGENTS
    ),
    "sign": case(lambda e: e.SignTransform(BOTH)),
    "sign of actions": case(lambda e: e.SignTransform(in_keys_inv=["action"])),
    "clip": case(lambda e: e.ClipTransform(BOTH, low=-1, high=0.5)),
    "clip one side": case(lambda e: e.ClipTransform(OBS, ["clipped"], low=0)),
    "clip actions": case(lambda e: e.ClipTransform(in_keys_inv=["action"], high=0.2)),
    "linearise": case(lambda e: e.LineariseRewards(["reward"]), rewards=3),
    "linearise with weights": case(
        lambda e: e.LineariseRewards(["reward"], ["total"], weights=[1.0, -2.0, 0.5]), rewards=3
    ),
    "to float": case(lambda e: e.DoubleToFloat(), "precise", "observation", dtype=torch.float64),
    "to float by key": case(
        lambda e: e.DoubleToFloat(["precise"], ["rough"]), "precise", dtype=torch.float64
    ),
    "to float, actions too": case(
        lambda e: e.DoubleToFloat(["reward"], in_keys_inv=["action"]), dtype=torch.float64
    ),
    "cast": case(lambda e: e.DTypeCastTransform(torch.int64, torch.float32), "whole", "extra"),
    "cast up": case(lambda e: e.DTypeCastTransform(torch.float32, torch.float64), COLUMN),
    "device": case(lambda e: e.DeviceCastTransform("cpu")),
    "norm": case(lambda e: e.ObservationNorm(1.0, 2.0, OBS)),
    "norm to a copy": case(
        lambda e: e.ObservationNorm(-RAMP, RAMP, OBS, ["normal"], standard_normal=True)
    ),
    "norm of bytes": case(lambda e: e.ObservationNorm(-1.0, 0.01, ["pixels"]), "pixels"),
    "norm of actions": case(lambda e: e.ObservationNorm(0.1, 2.0, [], in_keys_inv=["action"])),
    "running": case(lambda e: e.VecNorm()),
    "running, with options": case(
        lambda e: e.VecNorm([COLUMN], ["normal"], decay=0.8, eps=0.01), COLUMN
    ),
    "running, with shapes": case(lambda e: e.VecNorm(OBS, shapes=[(3,)], decay=0.9)),
    "running v2": case(lambda e: e.VecNormV2(BOTH, decay=0.9)),
    "running v2 to a copy": case(lambda e: e.VecNormV2(OBS, ["normal"], decay=1.0, eps=0.1)),
    "running v2 of integers": case(lambda e: e.VecNormV2(["whole"], decay=0.9), "whole"),
    "running v2, pooled": case(lambda e: e.VecNormV2(BOTH, decay=0.9, reduce_batch_dims=True)),
    "running v2, stateless": case(lambda e: e.VecNormV2(OBS, decay=0.9, stateful=False)),
    "cat": case(lambda e: e.CatTensors(["observation", "extra"]), "observation", "extra"),
    "cat of all": case(lambda e: e.CatTensors(), "observation", "extra"),
    "cat in order": case(
        lambda e: e.CatTensors(["observation", "extra"], ("all", "x"), del_keys=False, sort=False),
        "observation",
        "extra",
    ),
    "cat over an input": case(
        lambda e: e.CatTensors(["observation", "extra"], "observation"), "observation", "extra"
    ),
    "cat of scalars": case(
        lambda e: e.CatTensors(["extra", "scalar"], unsqueeze_if_oor=True), "extra", "scalar"
    ),
    "cat of planes": case(lambda e: e.CatTensors(["bytes", "planes"], dim=-3), "bytes", "planes"),
    "frames": case(lambda e: e.CatFrames(3, -1, OBS)),
    "frames, padded": case(lambda e: e.CatFrames(4, -1, OBS, ["history"], "constant", -7)),
    "frames of planes": case(lambda e: e.CatFrames(2, -3, ["bytes"]), "bytes"),
    "frames of two keys": case(lambda e: e.CatFrames(2, -1, ["extra", COLUMN]), "extra", COLUMN),
    "frames among agents": case(
        lambda e: e.CatFrames(2, -1, OBS, reset_key="_reset"), groups=AGENTS
    ),
    "flatten": case(lambda e: e.FlattenObservation(-3, -1), "pixels"),
    "flatten from the front": case(
        lambda e: e.FlattenObservation(0, 1, ["planes"], ["rows"], True), "planes"
    ),
    "unsqueeze": case(lambda e: e.UnsqueezeTransform(-2, in_keys=OBS)),
    "unsqueeze from the front": case(
        lambda e: e.UnsqueezeTransform(0, allow_positive_dim=True, in_keys=OBS, out_keys=["row"])
    ),
    "unsqueeze actions": case(lambda e: e.UnsqueezeTransform(-1, in_keys_inv=["action"])),
    "squeeze": case(lambda e: e.SqueezeTransform(-1, in_keys=[COLUMN]), COLUMN),
    "squeeze actions": case(
        lambda e: e.SqueezeTransform(-2, in_keys_inv=["action"]), action=(1, 2)
    ),
    "permute": case(lambda e: e.PermuteTransform((-1, -3, -2), ["pixels"]), "pixels"),
    "permute actions": case(
        lambda e: e.PermuteTransform((-1, -3, -2), in_keys_inv=["action"]), action=(1, 2, 3)
    ),
    "image": case(lambda e: e.ToTensorImage(), "pixels"),
    "image, unscaled": case(
        lambda e: e.ToTensorImage(False, dtype=torch.float64, out_keys=["image"]), "pixels"
    ),
    "image, unsqueezed": case(lambda e: e.ToTensorImage(unsqueeze=True), "pixels"),
    "image, tolerant": case(
        lambda e: e.ToTensorImage(in_keys=["bytes"], shape_tolerant=True), "bytes"
    ),
    "gray": case(lambda e: e.GrayScale(["planes"]), "planes"),
    "gray bytes": case(lambda e: e.GrayScale(["bytes"], ["gray"]), "bytes"),
    "resize": case(lambda e: e.Resize(4, 5, in_keys=["planes"]), "planes"),
    "resize bytes": case(lambda e: e.Resize(5, in_keys=["bytes"]), "bytes"),
    "resize, nearest": case(lambda e: e.Resize((9, 3), None, "nearest", ["bytes"]), "bytes"),
    "resize, bicubic": case(lambda e: e.Resize(9, 11, "bicubic", ["planes"]), "planes"),
    "crop": case(lambda e: e.CenterCrop(3, 5, ["planes"]), "planes"),
    "crop past the edge": case(lambda e: e.CenterCrop(7, in_keys=["bytes"]), "bytes"),
    "rename": case(lambda e: e.RenameTransform(BOTH, [("seen", "x"), "prize"])),
    "rename to a copy": case(lambda e: e.RenameTransform(OBS, ["twin"], create_copy=True)),
    "rename actions": case(lambda e: e.RenameTransform([], [], ["action"], [("pilot", "stick")])),
    "select": case(lambda e: e.SelectTransform("extra"), "observation", "extra"),
    "select nested": case(lambda e: e.SelectTransform(COLUMN), "observation", COLUMN),
    "exclude": case(lambda e: e.ExcludeTransform("extra"), "observation", "extra"),
    "prime": case(primer),
    "prime with a value": case(lambda e: primer(e, default_value=2.5)),
    "prime at random": case(lambda e: primer(e, random=True)),
    "mask": case(lambda e: e.ActionMask(), action="Categorical"),
    "mask one-hot": case(lambda e: e.ActionMask(), action="OneHot"),
    "skip": case(lambda e: e.FrameSkipTransform(2)),
    "noops": case(lambda e: e.NoopResetEnv(1, random=False)),
    "random noops": case(lambda e: e.NoopResetEnv(3)),
    "lives": case(lambda e: e.EndOfLifeTransform(eol_attribute="lives")),
    "nothing": case(lambda e: e.Compose()),
    "bookkeeping": case(
        lambda e: e.Compose(
            e.RewardScaling(0.0, 2.0), e.RewardSum(), e.StepCounter(), e.InitTracker()
        )
    ),
    "vision": case(
        lambda e: e.Compose(
            e.ToTensorImage(), e.GrayScale(), e.Compose(e.Resize(4, 4), e.CatFrames(3, -3))
        ),
        "pixels",
    ),
}
