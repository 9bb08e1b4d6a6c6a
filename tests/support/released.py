"""The objects whose pickles are kept in tests/formats/v1/pickles, so never to be changed.

Each group is stored as one dict, by `pickle` and by `torch.save`. Those that name files name them
below `HERE`, which leads to the working directory of whoever loads them.
"""

import functools

import torch
from torch import distributions
from torch.nn import Linear

import tensorgrove
from support import transforms
from support.stores import sample
from tensorgrove import TensorDict, envs, nn

HERE = "/proc/self/cwd"
REDIS = {"unix_socket_path": f"{HERE}/socket"}


def linear(size, in_key="x", out_key="y"):
    return nn.TensorDictModule(Linear(3, size), [in_key], [out_key])


def gaussian(distribution, **options):
    parameters = torch.nn.Sequential(Linear(3, 4), nn.NormalParamExtractor())
    return nn.ProbabilisticTensorDictSequential(
        nn.TensorDictModule(parameters, ["x"], ["loc", "scale"]),
        nn.ProbabilisticTensorDictModule(
            ["loc", "scale"],
            ["action"],
            distribution_class=distribution,
            return_log_prob=True,
            default_interaction_type=nn.InteractionType.RANDOM,
            **options,
        ),
    )


def policies():
    """Each reads the entry "x", of size 3."""
    choice = nn.ProbabilisticTensorDictModule(
        ["logits"], ["action"], distribution_class=nn.OneHotCategorical
    )
    composite = nn.ProbabilisticTensorDictModule(
        ["params"],
        ["gear"],
        distribution_class=nn.CompositeDistribution,
        distribution_kwargs={"distribution_map": {"gear": distributions.Categorical}},
    )
    scaled = torch.nn.Sequential(Linear(3, 2), nn.AddStateIndependentNormalScale(2))
    return {
        "module": linear(2),
        "sequence": nn.TensorDictSequential(linear(3), linear(1, "y", "z")).select_out_keys("z"),
        "normal": gaussian(distributions.Normal),
        "truncated": gaussian(nn.TruncatedNormal, distribution_kwargs={"a": -1.0, "b": 1.0}),
        "one-hot": nn.ProbabilisticTensorDictSequential(linear(4, out_key="logits"), choice),
        "composite": nn.ProbabilisticTensorDictSequential(
            linear(4, out_key=("params", "gear", "logits")), composite
        ),
        "scaled": nn.TensorDictModule(scaled, ["x"], ["loc", "scale"]),
        "ensemble": nn.EnsembleModule(linear(2), 3),
        "wrapper": nn.TensorDictModuleWrapper(linear(2)),
        "random": envs.RandomPolicy(envs.Bounded(-1, 1, (2,))),
    }


def specs():
    unlike = [envs.Composite(x=envs.Unbounded(size)) for size in (2, 5)]
    return {
        "bounded": envs.Bounded(torch.tensor([-1.0, 0.0]), 2, (3, 2)),
        "bounded integers": envs.Bounded(0, 255, (2,), dtype=torch.uint8),
        "unbounded": envs.Unbounded((2,), dtype=torch.float64),
        "unbounded integers": envs.Unbounded((2,), dtype=torch.int64),
        "binary": envs.Binary(3),
        "categorical": envs.Categorical(4, (2,)),
        "one-hot": envs.OneHot(4),
        "multi-categorical": envs.MultiCategorical([2, 3]),
        "multi-one-hot": envs.MultiOneHot([2, 3]),
        "non-tensor": envs.NonTensor(shape=(2,), example_data="text"),
        "choice": envs.Choice([envs.Bounded(0, 1, (1,)), envs.Bounded(4, 5, (1,))]),
        "composite": envs.Composite(a=envs.Categorical(2, (3,)), shape=[3]).lock_(),
        "stacked": torch.stack([spec["x"] for spec in unlike]),
        "stacked composite": torch.stack(unlike),
    }


def environments():
    pendulum = functools.partial(envs.GymEnv, "Pendulum-v1")
    counted = envs.Compose(envs.StepCounter(3), envs.RewardSum(), envs.InitTracker())
    return {
        "gym": envs.GymEnv("CartPole-v1"),
        "gym with tuples": envs.GymEnv("Blackjack-v1"),
        "native": envs.NativeEnv("Pendulum-v1", 3),
        "serial": envs.SerialEnv(2, pendulum),
        "serial of a creator": envs.SerialEnv(2, envs.EnvCreator(pendulum)),
        "parallel": envs.ParallelEnv(2, pendulum, mp_start_method="fork"),
        "creator": envs.EnvCreator(pendulum),
        "transformed": envs.TransformedEnv(pendulum(), counted),
        "subclass": transforms.World([3, 4]),
        "agents": envs.PettingZooEnv("mpe/simple_spread_v4", parallel=True),
    }


def built_in_transforms():
    """As they are before their first use."""
    return {name: case.make(envs) for name, case in transforms.CASES.items()}


def values():
    td = TensorDict(x=torch.arange(4.0), name=list("abcd"), batch_size=[4])
    return {
        "parameters": nn.TensorDictParams(gain=torch.ones(2), counts={"calls": 3}),
        "keys": td.keys(True, True),
        "description": td.describe(),
        "state": td.state_dict(),
        "collate": tensorgrove.collate,
        "interaction": nn.InteractionType.MEAN,
        "grouping": envs.MarlGroupMapType.ONE_GROUP_PER_AGENT,
    }


def stores():
    """Over sample.h5, sample.zarr and sample.folder, and the Redis keys of redis.json."""
    opened = {
        "h5": TensorDict.from_h5(f"{HERE}/sample.h5"),
        "zarr": TensorDict.from_zarr(f"{HERE}/sample.zarr"),
        "redis": sample().to_store(td_id="sample", **REDIS),
    }
    members = [TensorDict(x=torch.ones(size)) for size in (1, 3)]
    return {
        **opened,
        **{f"{name} rows": opened[name][1:3] for name in ("h5", "zarr")},
        **{f"{name} nested": store["next"] for name, store in opened.items()},
        "redis stack": tensorgrove.lazy_stack(members).to_store(td_id="stack", **REDIS),
        "folder": TensorDict.load_memmap(f"{HERE}/sample.folder")["plain"],
    }


NORMALISERS = {
    "VecNorm": lambda: envs.VecNorm(["observation", "reward"], decay=0.99),
    "VecNormV2": lambda: envs.VecNormV2(["observation", "reward"], decay=0.99),
    "VecNormV2 without decay": lambda: envs.VecNormV2(["observation"], decay=1.0),
    "VecNormV2, pooled": lambda: envs.VecNormV2(
        ["observation"], decay=0.99, reduce_batch_dims=True
    ),
    "ObservationNorm": lambda: envs.ObservationNorm(
        torch.arange(3.0), torch.full((3,), 2.0), ["observation"], standard_normal=True
    ),
}
NORMALISED_STEPS = 40


def endless_world():
    return transforms.World([99, 98])


def normalisers():
    """Each after a rollout: its state dict, that of its environment, and itself."""
    made = {}
    for name, make in NORMALISERS.items():
        env = envs.TransformedEnv(endless_world(), make())
        transforms.play(env, NORMALISED_STEPS)
        made[name] = {"state": env.transform.state_dict(), "all": env.state_dict(), "env": env}
    return made


GROUPS = {
    "policies": policies,
    "specs": specs,
    "environments": environments,
    "transforms": built_in_transforms,
    "values": values,
    "normalisers": normalisers,
    "stores": stores,
}


def made(group):
    torch.manual_seed(0)
    return GROUPS[group]()
