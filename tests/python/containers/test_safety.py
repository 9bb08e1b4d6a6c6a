"""Leaks, cycles, depth and threads. Nothing here may crash the interpreter."""

import gc
import itertools
import sys
import weakref

import gymnasium
import numpy as np
import pytest
import torch

from support.concurrency import together
from support.containers import numbered, traceable
from support.envs import Clocks, Echo, box
from tensorgrove import _C, LazyStackedTensorDict, NonTensorData, TensorDict
from tensorgrove.envs import Composite, GymWrapper, NonTensor, OneHot, Unbounded


class Payload:
    pass


def exercise(tensor, payload):
    td = TensorDict({"a": tensor, "n": {"b": tensor, "object": payload}}, [4])
    td[0] = td[1]
    td.update(td.copy()).select("n").flatten_keys().unflatten_keys().apply(torch.neg)
    torch.cat([td[[0, 1]], torch.stack(td.unbind(0))]).to_dict()
    list(td.items(True)), repr(td), td.names, td.batch_size, td == td
    for failure in (lambda: td["absent"], lambda: td.update({"object": payload, "a": tensor[:1]})):
        with pytest.raises((KeyError, RuntimeError)):
            failure()


def test_operations_leave_reference_counts_as_they_were():
    tensor, payload = torch.ones(4), Payload()
    exercise(tensor, payload)
    for _ in range(3):  # finalizers make some of an earlier test's garbage outlast a pass
        gc.collect()
    before = (
        sys.getrefcount(tensor),
        tensor._use_count(),
        sys.getrefcount(payload),
        sys.getrefcount(TensorDict),
    )
    for _ in range(20):
        exercise(tensor, payload)
    gc.collect()
    assert (
        sys.getrefcount(tensor),
        tensor._use_count(),
        sys.getrefcount(payload),
        sys.getrefcount(TensorDict),
    ) == before


@pytest.mark.one_route
def test_repeated_work_allocates_no_python_objects_for_good():
    env = GymWrapper(Echo(gymnasium.spaces.Dict(a=box(2), b=gymnasium.spaces.Discrete(3))))

    def blocks_after_work():
        for _ in range(200):
            exercise(torch.ones(4), Payload())
            env.rollout(3, lambda td: env.rand_action(td))
            env.seen.clear()
        gc.collect()
        return sys.getallocatedblocks()

    for _ in range(3):  # fills the caches, which are bounded
        before = blocks_after_work()
    assert blocks_after_work() - before < 100


@pytest.mark.usefixtures("no_collector")
def test_dropping_a_container_frees_its_contents_at_once():
    td = TensorDict({"n": {"x": torch.ones(2), "object": Payload()}})
    alive = [weakref.ref(item) for item in (td, td["n"], td["n", "x"], td["n", "object"])]
    del td
    assert [ref() for ref in alive] == [None] * 4


@pytest.mark.parametrize(
    "owner_of",
    [
        lambda payload: TensorDict(object=payload),
        lambda payload: TensorDict({"n": {"m": {"object": payload}}}, lock=True),
        lambda payload: TensorDict(objects=[payload, payload], batch_size=[2]),
        lambda payload: TensorDict(n=TensorDict(object=NonTensorData(payload))),
        lambda payload: Composite(n=Composite(object=NonTensor(example_data=payload))),
        lambda payload: GymWrapper(Echo(box(1), observe=payload)),
    ],
)
def test_cycles_are_collected(owner_of):
    payload = Payload()
    payload.owner = owner_of(payload)
    alive = weakref.ref(payload)
    del payload
    gc.collect()
    assert alive() is None


def test_the_collector_leaves_a_child_that_two_parents_share():
    payload = Payload()
    payload.garbage = TensorDict({"n": {"object": payload}})
    kept = payload.garbage.select("n")
    del payload
    gc.collect()
    assert kept["n", "object"].garbage["n"] is kept["n"]


@pytest.mark.usefixtures("no_collector")
def test_an_environment_is_freed_without_the_collector():
    env = Clocks([2])
    env.rollout(3)
    alive = weakref.ref(env)
    del env
    assert alive() is None


def test_endless_distinct_keys_do_not_pile_up():
    before = _C.live_key_count()
    for number in range(30_000):
        list(TensorDict({f"key {number}": "value"}).keys())
    assert _C.live_key_count() - before < 5_000


def test_a_destructor_may_change_the_container_that_drops_it():
    td = TensorDict()

    class Meddler:
        def __del__(self):
            td.select(inplace=True).update({f"key {number}": number for number in range(40)})

    for drop in (lambda: td.set("m", 0), lambda: td.update({"m": 0}), lambda: td.del_("m")):
        td["m"] = Meddler()
        drop()
        assert len(td.keys()) == 40


def test_cycles_of_containers_are_refused():
    td, looped, listed = TensorDict(n={"m": {}}), {}, []
    looped["self"] = looped
    listed += [listed, listed]
    for attempt in (lambda: td.set("self", td), lambda: td["n", "m"].update({"up": {"top": td}})):
        with pytest.raises(ValueError, match="contain itself"):
            attempt()
    for value in (looped, listed):
        with pytest.raises(ValueError, match="contains itself"):
            td["x"] = value
    assert list(td.keys(True)) == [("n", "m"), "n"]


def test_nesting_stops_at_the_limit():
    deepest = ("k",) * _C.MAX_DEPTH
    td = TensorDict({deepest: 1})
    assert td.clone()[deepest] == 1
    for attempt in (lambda: TensorDict(top=td), lambda: TensorDict({(*deepest, "k"): 1})):
        with pytest.raises(ValueError, match="limit of 100"):
            attempt()


@pytest.mark.parametrize("make", [TensorDict, Composite])
def test_a_chain_grown_from_the_bottom_overflows_nothing(make):
    root = last = make()
    for _ in range(50_000):
        last["n"] = make()
        last = last["n"]
    for walk in (root.clone, root.__repr__, lambda: list(root.keys(True))):
        with pytest.raises(ValueError, match="limit of 100"):
            walk()
    gc.collect()


def test_threads_that_share_a_container_lose_no_write():
    td = TensorDict()

    def write(thread):
        for number in range(3000):
            td[f"group {number}", "ab"[thread]] = number

    together(write, 2)
    assert len(td.keys(True, True)) == 6000


def test_a_leaf_resized_behind_our_back_gives_errors_and_no_stray_access():
    td = TensorDict(x=torch.zeros(1000, 8), batch_size=[1000])
    td["x"].data = torch.zeros(2, 8)
    for use in (
        lambda: td[999],
        lambda: td[[999]],
        lambda: td.view(10, 100),
        lambda: td.__setitem__(999, 1),
    ):
        with pytest.raises((IndexError, RuntimeError)):
            use()


def odd_arguments():
    return [
        *(
            None,
            True,
            -1,
            0,
            2**62,
            0.5,
            "",
            "id",
            ("n", "pair"),
            (),
            [],
            [-1, 1],
            {},
            {"id": None},
        ),
        *(
            ...,
            slice(9, None),
            Payload(),
            len,
            np.array(["a"]),
            torch.ones(()),
            torch.zeros(0).long(),
        ),
        *(torch.ones(2, 2).to_sparse(), TensorDict(), NonTensorData("x"), Unbounded()),
    ]


@pytest.mark.one_route
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: traceable(numbered((2, 2))),
        lambda: traceable(numbered((2, 2))).get("text"),
        lambda: traceable(numbered((2, 2))).to_lazystack(1),
        lambda: object.__new__(TensorDict),
        lambda: object.__new__(LazyStackedTensorDict),
        lambda: OneHot(2, (2, 2)),
        lambda: object.__new__(OneHot),
        lambda: Composite(a=Unbounded(2)),
        lambda: GymWrapper(Echo(box(1))),
        lambda: object.__new__(GymWrapper),
    ],
)
def test_every_compiled_method_returns_or_raises_on_odd_arguments(make):
    compiled = [cls for cls in type(make()).__mro__ if cls.__module__ == _C.__name__]
    names = sorted(
        {name for cls in compiled for name in vars(cls)} - {"__dict__", "__doc__", "__module__"}
    )
    odd = odd_arguments()
    calls = [
        (),
        *itertools.product(odd),
        *zip(odd * 3, odd[1:] + odd[7:] + odd[::-1], strict=False),
    ]
    outcomes, subject = set(), make()
    for name, arguments in itertools.product(names, calls):
        try:
            if callable(getattr(type(subject), name)):
                getattr(subject, name)(*arguments)
            else:
                getattr(subject, name), setattr(subject, name, *arguments)
            repr(subject.clone() if hasattr(subject, "clone") else subject)
        except TypeError:
            # Most calls end so, at once. Their subject serves again, as making one takes longer.
            outcomes.add(TypeError)
            continue
        except Exception as error:
            outcomes.add(type(error))
        subject = make()
    assert TypeError in outcomes
    assert SystemError not in outcomes


def test_very_many_batch_dimensions_do_not_overflow_the_stack(tmp_path):
    ones = [1] * 100_000
    text = TensorDict(text=["a", "b"], batch_size=[2]).expand(*ones, 2)
    lazy = LazyStackedTensorDict(TensorDict(x=1), TensorDict(x=2))
    for call in (text.to_dict, text.get("text").tolist, lambda: text.save(tmp_path / "text")):
        with pytest.raises(ValueError, match="dimensions"):
            call()
    with pytest.raises(ValueError, match="nest deeper"):
        lazy.reshape(*ones, 2, 1)


@pytest.mark.parametrize("name", ["folder", "a.tdz", "a.consolidated", "a.safetensors"])
def test_a_shape_too_long_to_load_is_not_saved(tmp_path, name):
    TensorDict(x=torch.ones([1] * 64)).save(tmp_path / name)
    with pytest.raises(ValueError, match="65 dimensions"):
        TensorDict(x=torch.zeros([1] * 65)).save(tmp_path / name)
    assert TensorDict.load(tmp_path / name)["x"].item() == 1
