"""`map` and `map_iter` keep rows in order, report failures, and leave no process behind."""

import multiprocessing
import os
import signal
import threading
import time

import numpy as np
import pytest
import torch

from support.containers import assert_holds, numbered, traceable
from support.kinds import Record
from support.processes import run_code
from tensorgrove import LazyStackedTensorDict, TensorDict

pytestmark = pytest.mark.one_route

# Forked workers start at once, and can run the lambdas below.
FORK = {"num_workers": 2, "mp_start_method": "fork"}


@pytest.fixture(autouse=True)
def _no_process_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("dim", [0, -1])
@pytest.mark.parametrize("cut", [{}, {"chunksize": 0}, {"chunksize": 2}, {"num_chunks": 9}])
def test_rows_come_back_in_order(dim, cut):
    def slow_at_first(td):
        time.sleep(0.05 * (td["id"] == 0).any().item())
        return td

    ids = numbered((5, 3))
    assert_holds(traceable(ids).map(slow_at_first, dim, **cut, **FORK), ids)


def test_results_of_other_forms():
    td = traceable(numbered((4,)))
    assert td.map(lambda td: None, **FORK) is None
    assert td.map(lambda td: td["id"] * 2, **FORK).tolist() == [0, 2, 4, 6]
    assert td.map(lambda td: td[td["id"] > 0], **FORK)["text"] == ["t1", "t2", "t3"]
    assert td[:0].map(lambda td: td, **FORK)["id"].shape == (0,)
    uneven = td.map(lambda row: TensorDict(a=torch.arange(row["id"])), chunksize=0, **FORK)
    assert (type(uneven), uneven[3]["a"].tolist()) == (LazyStackedTensorDict, [0, 1, 2])
    record = Record(td["id"], td["id"], td["n"], batch_size=[4])
    assert record.map(lambda rows: rows.set("x", -rows.id), **FORK).x.tolist() == [0, -1, -2, -3]


@pytest.mark.parametrize("chunksize", [0, 2])
def test_out_takes_the_results(chunksize):
    ids = numbered((5,))
    out = traceable(ids + 10)
    assert traceable(ids).map(lambda td: td, out=out, chunksize=chunksize, **FORK) is out
    assert_holds(out, ids)


def test_a_chunk_without_a_result_keeps_its_rows_of_out():
    td, out = TensorDict(a=[0, 1, 2], batch_size=[3]), TensorDict(a=[9, 9, 9], batch_size=[3])
    td.map(lambda td: td if td["a"] != 1 else None, out=out, chunksize=1, **FORK)
    assert out["a"].tolist() == [0, 9, 2]


@pytest.mark.parametrize("chunksize", [0, 3])
def test_shuffling_visits_each_row_once(chunksize):
    td = traceable(numbered((10,)))
    chunks = list(td.map_iter(lambda td: td, shuffle=True, chunksize=chunksize, **FORK))
    joined = torch.cat(chunks) if chunksize else torch.stack(chunks)
    assert_holds(joined, joined["id"])
    assert sorted(joined["id"].tolist()) == list(range(10)) != joined["id"].tolist()


def test_workers_are_seeded_apart_and_replaced():
    def draw(_):
        return TensorDict(torch=torch.rand(()), numpy=np.random.rand(), pid=os.getpid())

    def run(seed):
        options = {"generator": torch.Generator().manual_seed(seed), "max_tasks_per_child": 1}
        return TensorDict(batch_size=[4]).map(draw, chunksize=0, **options, **FORK)

    first = run(0)
    assert [len(column.unique()) for column in first.values()] == [4, 4, 4]
    assert (first == run(0)).exclude("pid").all()
    assert (first != run(1)).all()


def test_a_pool_can_be_given(capsys):
    ids = numbered((5,))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert_holds(traceable(ids).map(torch.clone, pool=pool, pbar=True), ids)
    assert "2/2" in capsys.readouterr().err


class Unsendable(Exception):
    def __init__(self, one, two):
        super().__init__(f"{one} and {two}")


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: throw(KeyError("mine")), KeyError, "mine"),
        (lambda: throw(Unsendable(1, 2)), RuntimeError, "Unsendable: 1 and 2"),
        (threading.Lock, TypeError, "pickle"),
        (lambda: "text", TypeError, "not str"),
        (lambda: os._exit(3), RuntimeError, "chunk 0 exited with code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "was killed by SIGKILL"),
    ],
)
def test_a_failure_stops_the_other_workers(fault, error, message):
    td, start = TensorDict(a=[0, 1], batch_size=[2]), time.monotonic()
    with pytest.raises(error, match=message):
        td.map(lambda td: time.sleep(60) if td["a"] else fault(), **FORK)
    assert time.monotonic() - start < 30


def test_an_iterator_that_is_dropped_stops_its_workers():
    results = TensorDict(batch_size=[100]).map_iter(lambda _: os.getpid(), chunksize=1, **FORK)
    worker = next(results)
    del results
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"dim": 1}, IndexError),
        ({"chunksize": 1, "num_chunks": 1}, ValueError),
        ({"chunksize": -1}, ValueError),
        ({"num_chunks": 0}, ValueError),
        ({"num_workers": 0}, ValueError),
    ],
)
def test_bad_arguments_are_refused_at_once(options, error):
    with pytest.raises(error, match=next(iter(options))):
        TensorDict(batch_size=[2]).map_iter(print, **options)


def test_spawned_workers():
    code = """
        import torch
        from tensorgrove import TensorDict
        td = TensorDict(a=[1, 2], s=["x", "y"], batch_size=[2])
        result = td.map(torch.clone, num_workers=1, chunksize=1, mp_start_method="spawn")
        print(result.to_dict(convert_tensors=True))
    """
    assert run_code(code).stdout == "{'a': [1, 2], 's': ['x', 'y']}\n"
