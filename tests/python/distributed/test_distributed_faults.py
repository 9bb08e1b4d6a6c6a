"""Ranks that disagree, fail, fall silent or die."""

import contextlib
import datetime
import os
import signal
import threading

import pytest
import torch
import torch.distributed as dist

from support.kinds import lazily
from support.transfers import LARGE, assert_same, jagged, noise, pass_on, sample, wait
from tensorgrove import TensorDict

DISAGREEMENTS = {
    "larger": (lambda: torch.ones(9), "is float32 of shape \\[9\\] on rank 0, but .*\\[2, 3\\]"),
    "much larger": (lambda: torch.ones(LARGE), "shape"),
    "as many elements": (lambda: torch.ones(3, 2), "shape"),
    "as many bytes": (lambda: torch.ones(2, 3, dtype=torch.int32), "int32"),
    "missing": (lambda: None, "lacks"),
    "nested": (lambda: TensorDict(deeper=torch.ones(2, 3)), "deeper"),
    "text": (lambda: "text", "non-tensor data|lacks"),
    "jagged": (lambda: jagged(0, [1, 2]), "jagged rows of 1, 2"),
}


@pytest.mark.parametrize("case", DISAGREEMENTS)
def test_a_disagreement_is_named_on_all_ranks_and_changes_nothing(ranks, case):
    odd, words = DISAGREEMENTS[case]

    def make(rank):
        td = TensorDict(a=noise(rank, LARGE), b=noise(rank, 2), n={"odd": noise(rank, 2, 3)})
        if rank == 0:
            td.del_(("n", "odd"))
            td.update({} if odd() is None else {("n", "odd"): odd()})
        return td

    def refused(call, td, rank):
        with pytest.raises(RuntimeError, match=words) as caught:
            call(td)
        assert '("n", "odd"' in str(caught.value)
        assert_same(td, make(rank))

    @ranks.two
    def _(rank):
        refused(lambda td: pass_on(rank, td), make(rank), rank)
        if rank:
            refused(lambda td: wait(td.irecv(0, return_premature=True)), make(rank), rank)
        else:
            refused(lambda td: wait(td.isend(1, return_early=True)), make(rank), rank)
        td = sample(rank)
        pass_on(rank, td)
        assert_same(td, sample(0))

    @ranks.all
    def _(rank):
        refused(lambda td: td.all_reduce(), make(rank), rank)
        refused(lambda td: td.reduce(2), make(rank), rank)
        rows = TensorDict(a=torch.zeros(2, LARGE), batch_size=[2])
        with pytest.raises(RuntimeError, match='"n", "odd"'):
            (rows if rank == 2 else make(rank)).gather_and_stack(2)
        assert not rows.any()


def test_layouts_that_would_move_elements_are_told_apart(ranks):
    @ranks.two
    def _(rank):
        with pytest.raises(RuntimeError, match='member 0 along dim 1, "x"'):
            pass_on(rank, lazily(TensorDict(x=torch.eye(2), batch_size=[2, 2]), rank))
        with pytest.raises(RuntimeError, match=r'"x" .* rows of 1, 2 .* rows of 2, 1'):
            pass_on(rank, TensorDict(x=jagged(0, [1 + rank, 2 - rank])))

    @ranks.all
    def _(rank):
        td = TensorDict(x=torch.zeros(2, 3), batch_size=[2]) if rank == 0 else TensorDict(x=1.0)
        with pytest.raises(RuntimeError, match='entry "x"'):
            td.gather_and_stack(0)


def test_ranks_in_different_calls(ranks):
    @ranks.two
    def _(rank):
        with pytest.raises(RuntimeError, match="rank 0 called init_remote, not send"):
            sample(0).recv(0) if rank else sample(0).init_remote(1)

    @ranks.all
    def _(rank):
        td = sample(rank)
        for call in (
            lambda: td.all_gather() if rank else td.all_reduce(),
            lambda: td.broadcast(rank),
            lambda: td.all_reduce(dist.ReduceOp.MAX if rank else None),
            lambda: td.all_reduce(bucket_bytes=8 + rank),
        ):
            with pytest.raises(RuntimeError, match=r"was called here, but .* on rank"):
                call()
        assert_same(td, sample(rank))


def test_a_failure_on_one_rank_reaches_the_others(ranks):
    def make(is_expanded):
        return TensorDict(a=torch.ones(2), b=torch.ones(1).expand(2) if is_expanded else [1.0, 1.0])

    @ranks.two
    def _(rank):
        with pytest.raises(RuntimeError, match='"b" is expanded'):
            pass_on(rank, make(rank == 1))

    @ranks.all
    def _(rank):
        td = make(rank == 2)
        with pytest.raises(RuntimeError, match='"b" is expanded'):
            td.all_reduce()
        assert (td == 1).all()
        with pytest.raises(RuntimeError if rank else TypeError, match='"lock" cannot be pickled'):
            TensorDict().set_non_tensor("lock", threading.Lock()).broadcast(0)
        with pytest.raises(RuntimeError if rank else ValueError, match="needs 3 tensordicts"):
            td.scatter(0, [td])
        with pytest.raises(RuntimeError, match="a row for each of the 2 other ranks"):
            td.gather_and_stack(0)
        with pytest.raises(ValueError, match='"a" is float32, which cannot be reduced'):
            make(False).all_reduce(dist.ReduceOp.BOR)
        with pytest.raises(ValueError, match="bucket_bytes"):
            make(False).all_reduce(bucket_bytes=0)


def test_a_leaf_that_cannot_be_reduced_stops_all_before_they_change(ranks):
    @ranks.all
    def _(rank):
        for op, odd, words in (
            (dist.ReduceOp.AVG, torch.tensor(rank), "int64"),
            (dist.ReduceOp.MAX, torch.eye(2).to_sparse(), "sparse float32"),
            (dist.ReduceOp.MIN, torch.tensor(1j), "complex64"),
        ):
            td = TensorDict(large=noise(rank, LARGE), odd=odd)
            with pytest.raises(ValueError, match=f'"odd" is {words}, which cannot be reduced'):
                td.all_reduce(op)
            assert td["large"].equal(noise(rank, LARGE))


def test_bad_calls_fail_before_anything_is_sent(ranks):
    td = TensorDict(a=torch.ones(1))
    with pytest.raises(ValueError, match="init_process_group"):
        td.send(0)
    with pytest.raises(ValueError, match="Exactly one"):
        td.recv()
    with pytest.raises(ValueError, match="requires `group`"):
        td.isend(group_dst=0)
    with pytest.raises(ValueError, match="exclusive"):
        td.irecv(0, group_src=0)

    @ranks.two
    def _(rank):
        for peer, words in ((rank, "this very process"), (3, "no rank 3"), (-1, "no rank -1")):
            with pytest.raises(ValueError, match=words):
                TensorDict().send(peer)
        for leaf in (torch.eye(2).to_sparse(), torch.eye(2, device="meta")):
            with pytest.raises(TypeError, match='entry "a"'):
                TensorDict(a=leaf).send(1 - rank)


def impatient_pair(rank, folder):
    """A group of ranks 0 and 1 with a short timeout, in which they must also manage to meet."""
    for seconds in (2, 8, 32):
        group = None
        dist.barrier()
        with contextlib.suppress(RuntimeError):
            if rank < 2:
                store = dist.FileStore(str(folder / str(seconds)), 2)
                group = dist.ProcessGroupGloo(store, rank, 2, datetime.timedelta(seconds=seconds))
        dist.all_reduce(members := torch.tensor(int(group is not None)))
        if members == 2:
            return group
    raise AssertionError("the ranks did not meet")


@pytest.mark.one_route
def test_a_silent_rank_is_an_error_after_the_timeout_of_the_group(ranks, tmp_path):
    @ranks.all
    def _(rank):
        pair, group, td = impatient_pair(rank, tmp_path), dist.new_group(), sample(rank)
        dist.barrier()
        if rank == 0:
            with pytest.raises(RuntimeError, match=r"recv: the exchange with rank 1 .*Timed out"):
                td.recv(group=pair, group_src=1)
            group.set_timeout(datetime.timedelta(seconds=0.05))
            with pytest.raises(RuntimeError, match=r"all_reduce: the exchange with .*Timed out"):
                td.all_reduce(group=group)
            assert_same(td, sample(0))
        dist.barrier()


@pytest.mark.one_route
def test_a_dead_rank_is_an_error_and_the_others_end_cleanly(ranks, tmp_path):
    """Rank 2 dies while it receives from rank 0 and sends to rank 1."""
    size = 10_000_000
    TensorDict(x=torch.zeros(size)).memmap(tmp_path)

    def survive(rank):
        td, mapped = sample(rank), TensorDict.load_memmap(tmp_path)
        ones, zeros = (TensorDict(x=torch.full([size], value)) for value in (1.0, 0.0))
        if rank == 2:
            ones.isend(1, init_tag=1, return_early=True)
            zeros.irecv(0, init_tag=1, return_premature=True)
            while not (zeros["x"][0] and mapped["x"][0]):
                os.sched_yield()
            os.kill(os.getpid(), signal.SIGKILL)

        (unanswered,) = td.irecv(2, return_premature=True)
        if rank == 0:
            (cut_off,) = ones.isend(2, init_tag=1, return_early=True)
        else:
            (cut_off,) = mapped.irecv(2, init_tag=1, return_premature=True)
        with contextlib.suppress(RuntimeError):  # it may have got through in time
            cut_off.wait()
        assert "Timed out" not in str(cut_off.exception())
        assert not cut_off.is_success() or rank == 0 or mapped["x"].all()

        with pytest.raises(RuntimeError, match="irecv: the exchange with rank 2 failed"):
            unanswered.wait()
        with pytest.raises(RuntimeError, match="rank 2"):
            unanswered.is_completed()
        with pytest.raises(RuntimeError, match="send: the exchange with rank 2 failed"):
            td.send(2)
        assert_same(td, sample(rank))
        pass_on(rank, td)
        with pytest.raises(RuntimeError, match="all_reduce: the exchange with the group failed"):
            td.all_reduce()
        assert_same(td, sample(0))
        td.irecv(1 - rank, return_premature=True)  # which nothing ever answers

    ranks.start("spawn")
    ranks.all(survive, dying=[2])
    assert ranks.close() == [0, 0, -signal.SIGKILL]
