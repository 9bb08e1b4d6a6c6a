"""The statements of the sweep: those of growth_calls.py on other inputs, and all the rest."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import growth_calls
from growth_calls import Group, each


class Case(NamedTuple):
    area: str
    peer: str
    label: str
    """Names the input."""
    data: str
    """Makes the input, once."""
    setup: str
    """Runs before each timing."""
    statement: str


# By the axis of growth_calls.py that each stands for.
CONTAINERS = {
    "keys": ("uneven(7)", "uneven(3, keys=45)"),
    "rows": ("uneven(1501)", "as_class(uneven(7))"),
    "members": ("lazy_stack(list(uneven(13).unbind(0))).clone()",),
    "text rows": ("with_text(7)", "with_text(101)"),
}
OPERANDS = "globals().update(operands({}))"
SPECS = """Bounded(-1, torch.rand(*s, 3)); Unbounded((*s, 3), dtype=torch.float64)
Bounded(0, 9, (*s, 3), dtype=torch.int32); Binary(3, (*s, 3)); Categorical(5, s); OneHot(5, (*s, 5))
MultiCategorical([2, 3, 4], (*s, 3)); MultiOneHot([2, 3], (*s, 5)); NonTensor(s, example_data="a")
Categorical(5, s, mask=torch.arange(5).expand(*s, 5) > 1)
Choice([Bounded(0, 1, s), Bounded(2, 3, s)])
torch.stack([Unbounded((*s[1:], n + 1)) for n in range(s[0])])
torch.stack([Composite({f"k{n % 2}": Unbounded(s[1:])}, shape=s[1:]) for n in range(s[0])])"""
SPEC_CALLS = [
    each("spec.{}()", "rand zero one clone cpu cardinality enumerate squeeze"),
    each("spec.{}(value)", "is_in project encode to_numpy type_check assert_is_in"),
    "spec.shape; spec.dtype; spec.rand((3,)); spec.expand(2, *spec.shape); spec.unsqueeze(0)",
    "spec[0]; spec.unbind(0); spec.flatten(0, 1); spec == twin; torch.stack([spec, twin])",
    "repr(spec); pickle.loads(pickle.dumps(spec)); copy.deepcopy(spec); spec.to(torch.float64)",
    "contains_lazy_spec(spec); check_no_exclusive_keys(spec); consolidate_spec(spec)",
]
TRANSFORMS = """ActionMask(mask_key="legal"); CatFrames(3, -1, ["obs"]); CatFrames(3, -3, ["image"])
CatTensors(["obs", "legal"], "joined"); CenterCrop(9, 7, ["image"]); DoubleToFloat()
ClipTransform(["obs"], low=-1, high=1); DTypeCastTransform(torch.uint8, torch.int32)
DeviceCastTransform("cpu"); ExcludeTransform("pixels"); FlattenObservation(-3, -1, ["pixels"])
FrameSkipTransform(3); GrayScale(["image"]); InitTracker(); LineariseRewards(["reward"])
NoopResetEnv(3, False); ObservationNorm(0.5, 2.0, ["obs", ("a", "b", "wide")]); RewardSum()
PermuteTransform([-1, -3, -2], ["pixels"]); RenameTransform(["obs"], [("a", "obs")])
Resize(13, 17, in_keys=["image"]); RewardClipping(-1, 1); RewardScaling(0, 2); StepCounter(3)
SelectTransform("obs"); SignTransform(); SqueezeTransform(-1, in_keys=[("a", "b", "wide")])
TensorDictPrimer(hidden=Unbounded(5), expand_specs=True); ToTensorImage(); VecNorm(["obs"])
UnsqueezeTransform(-1, in_keys=["obs"]); VecNormV2(["obs", "reward"]); Transform()
Compose(ToTensorImage(), GrayScale(), Resize(9, 9), CatFrames(2, -3, ["pixels"]), StepCounter())"""
TRANSFORM_CALLS = """env.reset(); env.step(td.copy()); env.rollout(5, break_when_any_done=False)
env.transform(batch.copy()); env.transform.inv(batch.copy()); env.transform.clone()
env.state_dict(); TransformedEnv(base, env.transform.clone()).observation_spec"""
ENV_CALLS = [
    each("env.{}", "action_key action_keys done_keys done_keys_groups reset_keys reward_keys"),
    each("env.{}", "observation_keys state_keys batch_size device specs input_spec output_spec"),
    each("env.{}", "done_key reward_key batch_locked is_closed is_spec_locked"),
    each("env.{0}_spec; env.{0}_spec_unbatched", "action done observation reward state"),
    each("env.full_{0}_spec; env.full_{0}_spec_unbatched", "action done observation reward state"),
    each("env.{}()", "reset rand_action rand_step fake_tensordict empty_cache state_dict"),
    each("env.{}(td.copy())", "step step_and_maybe_reset maybe_reset any_done all_actions"),
    "env.step_mdp(batch[..., 0]); step_mdp(batch); terminated_or_truncated(batch['next'].copy())",
    "env.set_seed(0); env.rollout(9); env.rollout(9, RandomPolicy(env.action_spec)); repr(env)",
    "env.rollout(9, return_contiguous=False); make_composite_from_td(td); check_env_specs(env)",
    "env.cardinality(); env.to('cpu'); copy.deepcopy(env); env.append_transform(InitTracker())",
    "with set_exploration_type(ExplorationType.RANDOM): exploration_type()",
]
ENVS = """toy(); toy(*s); GymEnv("Pendulum-v1"); SerialEnv(3, lambda: toy(2))"""

MODULES = """TensorDictModule(torch.nn.Identity(), ["obs"], [("a", "b", "out")])
TensorDictModule(lambda x, y: x, {"obs": "x", "action": "y"}, ["out"], out_to_in_map=False)
TensorDictModule(lambda x: x, ["obs"], ["out"], inplace=False); WrapModule(lambda td: td)
TensorDictModule(lambda x: (x, x), ["obs"], ["out", "more"]).select_out_keys("out")
TensorDictModuleWrapper(linear); TensorDictSequential(linear, linear, partial_tolerant=True)
TensorDictSequential(linear, scales, selected_out_keys=["loc"]); EnsembleModule(linear, 3)
TensorDictModule(AddStateIndependentNormalScale(11), ["obs"], ["loc", "scale"])
ProbabilisticTensorDictSequential(scales, sampler(TanhNormal, return_log_prob=True))
ProbabilisticTensorDictSequential(scales, sampler(IndependentNormal), return_composite=True)
EGreedyModule(OneHot(3, dtype=torch.float32)); QValueModule("one_hot", "obs")"""
MODULE_DATA = """td = steps(*s)
linear = TensorDictModule(torch.nn.Linear(11, 6), ["obs"], ["out"])
split = TensorDictModule(NormalParamExtractor(), ["out"], ["loc", "scale"])
scales = TensorDictSequential(linear, split)
sampler = lambda make, **options: ProbabilisticTensorDictModule(
    ["loc", "scale"], ["action"], distribution_class=make, **options)
loc, scale = td["obs"], td["obs"] + 1
params = TensorDict(u=dict(loc=loc, scale=scale), v=dict(logits=loc), batch_size=td.shape)
kinds = dict(u=torch.distributions.Normal, v=torch.distributions.Categorical)
"""
MODULE_CALLS = """module(td.copy()); module(obs=td["obs"], action=td["action"]); repr(module)
copy.deepcopy(module); module.in_keys; module.select_subsequence(out_keys=["out"]); module[:1]
module.get_dist(td.copy()); module.log_prob(module(td.copy())); module.state_dict()
module.reset_parameters_recursive(); module.reset_out_keys(); module.out_keys_source
with set_interaction_type(InteractionType.RANDOM): module(td.copy()), interaction_type()
with set_skip_existing(True): module(td.copy()), skip_existing()
with set_composite_lp_aggregate(False): module(td.copy()), composite_lp_aggregate()"""
DISTRIBUTIONS = """TanhNormal(loc, scale); TanhNormal(loc, scale, low=-2.0, high=3.0); Delta(loc)
IndependentNormal(loc, scale); OneHotCategorical(loc); CompositeDistribution(params, kinds)"""
DISTRIBUTION_CALLS = """dist.sample(); dist.rsample(); dist.sample((3,)); dist.log_prob(value)
dist.entropy(); dist.mode; dist.mean; dist.deterministic_sample"""
NN_FUNCTIONS = """rand_one_hot(loc); mappings("biased_softplus_1.0")(loc); expln(loc)
biased_softplus(1.0)(loc); inv_softplus(scale)"""
HELPERS = """unravel_key(("a", ("b", ("c",)))); is_seq_of_nested_key(half); is_tensorclass(other)
is_tensor_collection(other); expand_as_right(mask, leaf); expand_right(mask, leaf.shape)
convert_ellipsis_to_idx((..., 1), leaf.shape); MemoryMappedTensor.from_tensor(leaf, filename=path)
UnbatchedTensor(leaf); MetaData("a"); LazyStackedTensorDict(other, other); NonTensorStack(*half)
with set_list_to_stack(True): list_to_stack()
with set_capture_non_tensor_stack(False): capture_non_tensor_stack()"""
PARAMS = "params, locked = (TensorDictParams(other.clone(), lock=lock) for lock in (False, True))"
PARAMS_CALLS = """params.update({key: leaf}); params.update(other); params.set(key, leaf)
locked.set(key, leaf); params.set("note", "text"); params[key]; params[1]; params.data
params.detach(); list(params.items(True, True)); list(params.keys()); params.batch_size
params.to(torch.float64); params.zero_grad(); params.load_state_dict(params.state_dict())
params.data.lerp_(other, 0.1); params.apply(torch.neg); list(params.named_buffers())
copy.deepcopy(params); key in params; params.select(key); params.train()"""

STORAGE = "storage=LazyTensorStorage(2 * len(td)), batch_size=24"
SLICES = 'num_slices=3, end_key=("next", "done"), strict_length=False'
BUFFERS = f"""ReplayBuffer({STORAGE}); TensorDictReplayBuffer({STORAGE})
PrioritizedReplayBuffer(alpha=0.7, beta=0.5, {STORAGE})
TensorDictPrioritizedReplayBuffer(alpha=0.7, beta=0.5, {STORAGE})
ReplayBuffer(storage=LazyMemmapStorage(2 * len(td)), sampler=RandomSampler(), batch_size=24)
ReplayBuffer(sampler=SamplerWithoutReplacement(), transform=RewardScaling(0, 2), {STORAGE})
ReplayBuffer(sampler=SliceSampler({SLICES}), {STORAGE})
ReplayBuffer(sampler=PrioritizedSliceSampler(2 * len(td), 0.7, 0.5, {SLICES}), {STORAGE})
ReplayBuffer(transform=MultiStepTransform(3, 0.9), {STORAGE})"""
BUFFER_CALLS = """rb.sample(); rb.sample(24, return_info=True); rb[3]; rb[few]; rb[:]; len(rb)
rb.extend(td.copy()); rb.add(td[0]); rb[3] = td[0]; rb.update_priority(few, few + 1.0); repr(rb)
rb.write_count; rb.load_state_dict(rb.state_dict()); rb.dumps(path), rb.loads(path)"""
RETURNS = [
    each("{}(0.9, 0.8, v, v, r, done)", "generalized_advantage_estimate"),
    each("{}_advantage_estimate(0.9, v, v, r, done)", "td0 td1"),
    each("{}_return_estimate(0.9, v, r, done)", "td0 td1"),
    "td_lambda_advantage_estimate(0.9, 0.8, v, v, r, done); reward2go(r, done, 0.9)",
    "td_lambda_return_estimate(0.9, 0.8, v, r, done); split_trajectories(td)",
    each("{}(gamma=0.9, value_network=None)(td.copy())", "TD0Estimator TD1Estimator"),
    each("{}(gamma=0.9, lmbda=0.8, value_network=None)(td.copy())", "GAE TDLambdaEstimator"),
]
TABLE = """td = steps(*s).select("state_value", ("a", "b", "id"), ("next", "done")).flatten_keys()
td = td.apply(torch.squeeze).set("text", NonTensorStack(*(f"é, {{n}}" for n in range(*s))))
frame = td.to_pandas()"""
TABLE_CALLS = each("td.to_{0}(path); td.to_{0}(path), from_{0}(path)", "csv json parquet")

# What only TorchRL has, and so runs on our containers under the alias.
THEIR_TRANSFORMS = """BinarizeReward(); TargetReturn(1.0); TimeMaxPool(["obs"], T=3); TrajCounter()
Crop(5, in_keys=["image"]); RemoveEmptySpecs(); FiniteTensorDictCheck(); Timer()"""
THEIR_BUFFERS = each("ReplayBuffer(storage={}(99), batch_size=24)", "ListStorage LazyStackStorage")
LOSS_DATA = """spec = Bounded(-1, 1, (3,))
actor = ProbabilisticActor(scales, ["loc", "scale"], spec=spec, distribution_class=TanhNormal,
    return_log_prob=True)
td = actor(td).detach().set("advantage", td["state_value"]).set("value_target", td["state_value"])
value = ValueOperator(MLP(11, 1, 1), ["obs"])
q = ValueOperator(MLP(14, 1, 1), ["obs", "action"])
loss = {}"""
LOSSES = "ClipPPOLoss(actor, value); A2CLoss(actor, value); SACLoss(actor, q); DDPGLoss(actor, q)"


def split(*texts: str) -> list[str]:
    return [statement for text in texts for statement in Group(text)]


def cases(area: str, label: str, data: str, *texts: str, peer: str = "torchrl") -> list[Case]:
    return [Case(area, peer, label, data, "", statement) for statement in split(*texts)]


def of_each(area: str, shape: str, data: str, makers: str, *texts: str) -> Iterator[Case]:
    """For each of `makers`: making it, and the statements after `data`, which has it as `{}`."""
    for make in split(makers):
        ready = f"s = ({shape})\n{data.format(make)}"
        yield from cases(area, f"{make:.50}, s = ({shape})", ready, make, *texts)


def containers() -> Iterator[Case]:
    for axis, inputs in CONTAINERS.items():
        for make, group in itertools.product(inputs, growth_calls.GROUPS):
            # Files and loops are slow enough on the first input.
            if axis in group.axes and (group.shrink < 4 or make == inputs[0]):
                peer = "torchrl" if "composite_of" in group.setup else "tensordict"
                data, setup = OPERANDS.format(make), f"td = other.clone()\n{group.setup}"
                yield from (Case("containers", peer, make, data, setup, it) for it in group)
    for make in CONTAINERS["keys"]:
        data = f"{OPERANDS.format(make)}\n{PARAMS}"
        yield from cases("parameters", make, data, PARAMS_CALLS, peer="tensordict")
        yield from cases("containers", make, data, HELPERS, peer="tensordict")


def others() -> Iterator[Case]:
    for shape in ("2, 1", "37, 29"):
        data = "spec = {}; twin, value = spec.clone(), spec.rand()"
        yield from of_each("specs", shape, data, SPECS, *SPEC_CALLS)
    data = "env = {}; batch = env.rollout(3); td = env.rand_action(env.reset())"
    yield from of_each("environments", "37, 3", data, ENVS, *ENV_CALLS)
    for shape in ("", "13, 3"):
        data = """base = toy(*s); batch = base.rollout(3); env = TransformedEnv(base, {})
td = env.rand_action(env.reset())"""
        yield from of_each("transforms", shape, data, TRANSFORMS, TRANSFORM_CALLS)
        yield from of_each("TorchRL's own", shape, data, THEIR_TRANSFORMS, TRANSFORM_CALLS)
    for shape in ("3,", "67, 31"):
        yield from of_each("modules", shape, MODULE_DATA + "module = {}", MODULES, MODULE_CALLS)
        data = MODULE_DATA + "dist = {}; value = dist.sample()"
        yield from of_each("distributions", shape, data, DISTRIBUTIONS, DISTRIBUTION_CALLS)
        yield from of_each("distributions", shape, MODULE_DATA, NN_FUNCTIONS)
        data = """td = steps(*s)
v, r, done = td["state_value"], td["next", "reward"], td["next", "done"]"""
        yield from of_each("returns", shape, data, "\n".join(RETURNS))
    for shape in ("53,", "2003,"):
        data = "td = steps(*s); few = torch.tensor([2, 0]); rb = {}; rb.extend(td.copy())"
        yield from of_each("buffers", shape, data, BUFFERS, BUFFER_CALLS)
        tables = f"{TABLE_CALLS}; td.to_pandas(); from_pandas(frame)"
        yield from (
            it._replace(peer="tensordict") for it in of_each("tables", shape, TABLE, tables)
        )
    yield from of_each("TorchRL's own", "53,", data, THEIR_BUFFERS, BUFFER_CALLS)
    data = MODULE_DATA + LOSS_DATA
    yield from of_each("TorchRL's own", "67,", data, LOSSES, "loss(td.copy()); loss.state_dict()")


CASES = [*containers(), *others()]
