"""Containers that change while they are in use, from another thread or from a callback."""

import contextlib
import gc

import pytest
import torch

from support.concurrency import together
from support.containers import as_lists, assert_holds, numbered, traceable
from support.kinds import lazily
from tensorgrove import TensorDict, TensorDictBase, lazy_stack, merge_tensordicts

THREADS, TURNS = 4, 100
TOTAL = THREADS * TURNS


def in_threads(work):
    """Calls `work` with each number below `TOTAL`, from threads that take very short turns."""
    shares = together(lambda first: [work(n) for n in range(first, TOTAL, THREADS)], THREADS)
    return [result for share in shares for result in share]


def test_threads_fill_the_rows_of_an_empty_container():
    source, td = traceable(numbered((TOTAL,))), TensorDict(batch_size=[TOTAL])
    in_threads(lambda row: td.__setitem__(row, source[row]))
    assert_holds(td, numbered((TOTAL,)))


@pytest.mark.parametrize("make", [lambda td: td, lazily], ids=["dense", "lazy"])
def test_threads_update_one_container(make):
    td = make(TensorDict(batch_size=[2]))
    in_threads(lambda n: td.update({f"group {n // THREADS}": {f"key {n}": torch.tensor([n, n])}}))
    assert sorted(leaf[1] for leaf in td.values(True, True)) == list(range(TOTAL))


def test_threads_append_to_one_lazy_stack():
    stack = lazy_stack([TensorDict(n=-1)])
    in_threads(lambda n: (stack.append(TensorDict(n=n)), stack[-3:]["n"]))
    assert sorted(stack["n"].tolist()) == list(range(-1, TOTAL))


def test_each_entry_is_popped_by_one_thread():
    td = TensorDict({f"key {n}": n for n in range(TURNS)})
    popped = in_threads(lambda n: td.pop(f"key {n // THREADS}", None))
    assert sorted(value for value in popped if value is not None) == list(range(TURNS))


def test_readers_see_whole_entries_while_a_writer_changes_the_keys():
    td = TensorDict(kept=torch.ones(2), batch_size=[2])

    def work(n):
        if n % THREADS == 0:
            td[f"key {n}"] = torch.ones(2)
            td.pop(f"key {n - THREADS}", None)
        return ((td.clone() * 2)[0].apply(torch.neg) == -2).all()

    assert all(in_threads(work))


def empty_it(td):
    for member in getattr(td, "tensordicts", [td]):
        member.get("n", member).clear()
        member.clear()


def crowd_it(td):
    for member in getattr(td, "tensordicts", [td]):
        member.update({f"key {n}": torch.zeros(member.batch_size) for n in range(40)})


def reshape_it(td):
    if hasattr(td, "tensordicts"):
        td.extend([td[0].clone() for _ in range(20)])
    else:
        td.batch_size = []


@pytest.fixture(params=[empty_it, crowd_it, reshape_it])
def meddle(request, td):
    """Changes `td` the first time that it is called."""
    calls = []

    def meddle():
        calls.append(None)
        if len(calls) == 1:
            request.param(td)
            gc.collect(0)

    yield meddle
    assert calls


@pytest.fixture(params=["dense", "lazy"])
def td(request):
    td = TensorDict(
        {"a": torch.ones(2, 3), "n": {"b": torch.ones(2, 3)}, "c": torch.ones(2, 3)}, [2, 3]
    )
    return lazily(td) if request.param == "lazy" else td


@contextlib.contextmanager
def survived(td):
    """The block may find the container changed and say so, but leaves it usable."""
    with contextlib.suppress(KeyError, IndexError, RuntimeError, ValueError):
        yield
    for member in getattr(td, "tensordicts", [td]):
        assert as_lists(member.clone()) == as_lists(member)


@pytest.mark.parametrize(
    "walk",
    [
        lambda td, call: td.apply(lambda x: call() or x),
        lambda td, call: td.apply(lambda x, y: call() or x + y, td),
        lambda td, call: td.apply_(lambda x: call() or x + 1),
        lambda td, call: td.apply(lambda x: call() or x, out=td),
        lambda td, call: td.named_apply(lambda key, x: call() or x, call_on_nested=True),
        lambda td, call: list(
            td.items(True, True, is_leaf=lambda cls: call() or cls is torch.Tensor)
        ),
        lambda td, call: td.flatten_keys(
            inplace=True, is_leaf=lambda cls: call() or cls is torch.Tensor
        ),
        lambda td, call: td.sum(0, key_transform=lambda key: call() or key),
        lambda td, call: merge_tensordicts(td, td, callback_exist=lambda x, y: call() or x),
        lambda td, call: [call() for _ in td],
        lambda td, call: [call() for _ in td.values(True)],
    ],
)
def test_a_callback_may_change_the_container_that_calls_it(td, meddle, walk):
    with survived(td):
        walk(td, meddle)


@pytest.mark.parametrize(
    "operation",
    [
        lambda td: td + td,
        lambda td: td.mul_(2),
        lambda td: td.sum(reduce=True),
        lambda td: td.double(),
        lambda td: td[:, [2, 0]],
        lambda td: td.__setitem__((slice(None), 0), td[:, 1]),
        lambda td: td.update_(td.flip(1)),
        lambda td: td.permute(1, 0).unbind(0),
        lambda td: td.stack([td, td]),
        lambda td: td.where(torch.eye(2, 3) > 0, 0).pad([1, 1]),
        lambda td: td.clone(),
    ],
)
def test_a_function_mode_may_change_the_container_in_mid_operation(td, meddle, operation):
    class Meddling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if not any(issubclass(cls, TensorDictBase) for cls in types):
                meddle()
            return func(*args, **(kwargs or {}))

    with survived(td), Meddling():
        operation(td)


def test_apply_walks_the_members_that_a_stack_had_when_it_began():
    stack = lazy_stack([TensorDict(x=1), TensorDict(x=2)])
    result = stack.apply(lambda x: stack.append(TensorDict(x=0)) or -x)
    assert (result["x"].tolist(), stack["x"].tolist()) == ([-1, -2], [1, 2, 0, 0])
