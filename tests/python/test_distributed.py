"""Containers between real gloo ranks. A function under `@ranks.two` or `@ranks.all` runs there."""

import asyncio
import contextlib
import copy
import datetime
import os
import signal
import threading

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from support.kinds import KINDS, Record, lazily
from support.ranks import Doubling, Ranks
from tensorgrove import (
    _C,
    NonTensorStack,
    TensorDict,
    UnbatchedTensor,
    is_tensorclass,
    lazy_stack,
)
from tensorgrove.nn import TensorDictModule, TensorDictParams, TensorDictSequential

LARGE = 40_000  # so many floats go in a message of their own


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    ranks = Ranks(3, lambda: tmp_path_factory.mktemp("ranks"))
    yield ranks
    ranks.close()


def noise(seed, *shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact."""
    return torch.randint(9, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def sample(seed):
    entries = {
        "id": noise(seed, 2, 3, 2, dtype=torch.int64),
        "x": noise(seed, 2, 3, 2, LARGE // 8),
        "n": {"y": noise(seed, 2, 3, 2, 4, dtype=torch.float64)},
    }
    return TensorDict(entries, [2, 3, 2])


def jagged(seed, lengths, layout=torch.jagged):
    rows = [noise(seed + at, length, 2) for at, length in enumerate(lengths)]
    return torch.nested.nested_tensor(rows, layout=layout)


def awkward(seed):
    """Leaves that cannot simply be sent as they lie in memory."""
    entries = {
        "flag": noise(seed, 3) > 4,
        "byte": noise(seed, 3, dtype=torch.int8),
        "short": noise(seed, 3, dtype=torch.int16),
        "half": noise(seed, 3, dtype=torch.bfloat16),
        "conjugate": (noise(seed, 3) * 1j).conj(),
        "large complex": noise(seed, 3, LARGE) * 1j,
        "empty": torch.zeros(3, 0),
        "transposed": noise(seed, 2, 3).T,
        "large transposed": noise(seed, LARGE, 3).T,
        "offset": noise(seed, 5, 2)[2:],
        "parameter": nn.Parameter(noise(seed, 3)),
        "large parameter": nn.Parameter(noise(seed, 3, LARGE)),
        "jagged": jagged(seed, [1, 0, 3]),
        "unbatched": UnbatchedTensor(noise(seed, 5)),
        'a "key"\twith\nanything': noise(seed, 3),
    }
    with torch.inference_mode():
        entries["inference"] = noise(seed, 3)
        entries["large inference"] = noise(seed, 3, LARGE)
    return TensorDict(dict(sorted(entries.items(), reverse=seed % 2 == 1)), [3])


def texts(seed):
    rows = NonTensorStack(*(f"row {at} of {seed}" for at in range(2)))
    return TensorDict(x=noise(seed, 2), rows=rows, n={"one": f"all of {seed}"}, batch_size=[2])


def flat(tensor):
    return torch.cat(tensor.unbind()) if tensor.is_nested else tensor


def assert_same(td, expected):
    assert td.batch_size == expected.batch_size
    ours, theirs = (dict(each.items(True, True)) for each in (td, expected))
    assert ours.keys() == theirs.keys()
    for key, tensor in ours.items():
        assert tensor.dtype == theirs[key].dtype, key
        assert torch.equal(flat(tensor), flat(theirs[key])), key


def assert_texts(td, seed):
    assert_same(td, texts(seed))
    assert list(td["rows"]) == [f"row 0 of {seed}", f"row 1 of {seed}"]
    assert td["n", "one"] == f"all of {seed}"


def pass_on(rank, td, **options):
    return td.recv(0, **options) if rank else td.send(1, **options)


def wait(works):
    assert works
    for work in works:
        assert work.wait()
        assert work.is_completed()
        assert work.is_success()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind(ranks, kind):
    @ranks.two
    def _(rank):
        td = KINDS[kind](sample(rank))
        pass_on(rank, td)
        assert_same(td, KINDS[kind](sample(0)))

    @ranks.all
    def _(rank):
        def make(seed):
            return KINDS[kind](sample(seed))

        td = make(rank)
        arrived = td.broadcast(1)
        assert type(arrived) is type(td)
        assert arrived.is_consolidated()
        assert_same(arrived, make(1))
        for seed, each in enumerate(td.all_gather()):
            assert not is_tensorclass(each)
            assert_same(each, make(seed))
        assert_same(td.scatter(2, [make(5), make(6), make(7)]), make(5 + rank))
        assert_same(td, make(rank))
        assert td.all_reduce() is None
        assert_same(td, KINDS[kind](sample(0) + sample(1) + sample(2)))


def test_awkward_leaves_are_written_in_place(ranks):
    @ranks.two
    def _(rank):
        td = awkward(rank).lock_()
        before = dict(td.items())
        pass_on(rank, td)
        assert_same(td, awkward(0))
        assert all(td[key] is tensor for key, tensor in before.items())
        assert td["parameter"].is_leaf
        if rank == 0:
            td.init_remote(1)
        else:
            arrived = TensorDict.from_remote_init(0)
            assert_same(arrived, awkward(0))
            assert isinstance(arrived["unbatched"], UnbatchedTensor)


def test_awkward_leaves_are_reduced(ranks):
    @ranks.all
    def _(rank):
        parts = [awkward(seed) for seed in range(3)]
        for bucket_bytes in (None, 1, 16, 1 << 30):
            td = awkward(rank)
            td.all_reduce(bucket_bytes=bucket_bytes)
            for key, tensor in td.items():
                first, second, third = (flat(part[key]) for part in parts)
                assert torch.equal(flat(tensor), first + second + third), key
            assert td["flag"].view(torch.uint8).max() <= 1


def test_small_leaves_share_a_message_and_large_ones_are_not_copied():
    td = TensorDict({f"leaf {at}": torch.ones(at) for at in range(100)}, [])
    td["one"], td["two"] = torch.ones(LARGE), nn.Parameter(torch.ones(LARGE))
    for messages in (
        _C.Cargo("send", td).load("cpu"),
        _C.Cargo("recv", td).make_room("cpu", []),
        _C.Cargo("all_reduce", td, True).load_buckets("SUM", None, True),
    ):
        _, *large = (message.data_ptr() for message in messages)
        assert large == [td["one"].data_ptr(), td["two"].data_ptr()]
    buckets = _C.Cargo("all_reduce", td.exclude("one", "two"), True).load_buckets("SUM", 999, True)
    assert max(bucket.nbytes for bucket in buckets) <= 999
    assert len(buckets) < 30


def test_autograd_hears_of_a_receive(ranks):
    @ranks.two
    def _(rank):
        td = TensorDict(small=nn.Parameter(torch.ones(2)), large=nn.Parameter(torch.ones(LARGE)))
        losses = [tensor.square().sum() for tensor in td.values()]
        pass_on(rank, td)
        for loss in losses if rank else ():
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()


def test_text_goes_with_its_rows_and_stays_out_of_reductions(ranks):
    @ranks.two
    def _(rank):
        for make in (texts, lambda seed: lazily(texts(seed))):
            td = make(rank).lock_()
            pass_on(rank, td)
            assert list(td["rows"]) == ["row 0 of 0", "row 1 of 0"]
            assert td[1]["n", "one"] == "all of 0"

    @ranks.all
    def _(rank):
        assert_texts(texts(rank).broadcast(2), 2)
        td = texts(rank)
        td.all_reduce(dist.ReduceOp.MAX)
        assert td["n", "one"] == f"all of {rank}"
        assert td["x"].equal(torch.stack([noise(seed, 2) for seed in range(3)]).amax(0))


def test_mapped_files_and_stores_get_what_arrives(ranks, tmp_path):
    @ranks.two
    def _(rank):
        def make(seed):
            return texts(seed).set("large", noise(seed, 2, LARGE))

        pass_on(rank, make(rank).memmap(tmp_path / f"mapped {rank}"))
        loaded = TensorDict.load_memmap(tmp_path / f"mapped {rank}")
        assert_same(loaded, make(0))
        assert_texts(loaded.exclude("large"), 0)

        stored = sample(rank).to_h5(tmp_path / f"{rank}.h5")
        pass_on(rank, stored)
        assert_same(stored, sample(0))
        stored.close()


def test_uneven_lazy_stacks_and_nested_rows(ranks):
    @ranks.two
    def _(rank):
        def make(seed):
            strided = jagged(seed, [2, 1], torch.strided)
            return lazy_stack([TensorDict(a=noise(seed, 2)), TensorDict(a=strided, b=noise(seed))])

        td = make(rank)
        pass_on(rank, td)
        for member, expected in zip(td.tensordicts, make(0).tensordicts, strict=True):
            assert_same(member, expected)


def test_return_values_and_tags(ranks):
    @ranks.two
    def _(rank):
        td = sample(rank)
        assert pass_on(rank, td, init_tag=10) == (12 if rank else None)
        assert pass_on(rank, td, consolidated=True) is None
        assert (td.irecv(0) if rank else td.isend(1)) == (None if rank else 2)
        assert pass_on(rank, TensorDict()) == (-1 if rank else None)

        # Transfers under different tags, and bare tensors, may pass each other.
        if rank == 0:
            works = sample(3).isend(1, init_tag=1, return_early=True)
            dist.send(torch.ones(LARGE), 1)
            sample(4).send(1, init_tag=0)
            wait(works)
        else:
            first, second, bare = sample(1), sample(1), torch.zeros(LARGE)
            works = second.irecv(0, init_tag=0, return_premature=True)
            dist.recv(bare, 0)
            wait(works)
            first.recv(0, init_tag=1)
            assert_same(first, sample(3))
            assert_same(second, sample(4))
            assert bare.all()


def test_early_transfers_go_on_unwatched_and_keep_their_order(ranks):
    @ranks.two
    def _(rank):
        def make(seed):
            return sample(seed).set("own", noise(seed, 2, 3, 2, seed % 4 * LARGE // 8))

        other = 1 - rank
        targets = [make(at).zero_() for at in range(4)]
        works = [work for td in targets for work in td.irecv(other, return_premature=True)]
        for at in range(4):
            make(4 * rank + at).send(other)
        wait(works)
        wait(works)
        for at, td in enumerate(targets):
            assert_same(td, make(4 * other + at))


def test_a_wait_that_runs_out_harms_nothing(ranks):
    @ranks.two
    def _(rank):
        td = sample(rank)
        if rank == 0:
            dist.recv(torch.zeros(1), 1)
            td.send(1)
            return
        (work,) = td.irecv(0, return_premature=True)
        with pytest.raises(RuntimeError, match="not done"):
            work.wait(datetime.timedelta(milliseconds=1))
        assert not work.is_completed()
        dist.send(torch.zeros(1), 0)
        work.get_future().wait()
        assert_same(td, sample(0))


def test_remote_init_then_steady_transfers(ranks):
    @ranks.two
    def _(rank):
        if rank == 0:
            texts(0).refine_names("row").init_remote(1)
            texts(5).send(1, consolidated=True)
            return
        td = TensorDict.from_remote_init(0)
        assert_texts(td, 0)
        assert td.names == ["row"]
        td.recv(0, consolidated=True)
        assert_texts(td, 5)
        assert td.is_consolidated()

    @ranks.all
    def _(rank):
        if rank == 1:
            KINDS["tensorclass"](sample(1)).init_remote(use_broadcast=True)
        else:
            td = TensorDict.from_remote_init(1, use_broadcast=True)
            assert type(td) is Record
            assert_same(td, sample(1))
        assert Doubling(x=torch.ones(())).broadcast(0).x == 2


def test_all_gather_takes_any_structures_and_shares_nothing(ranks):
    @ranks.all
    def _(rank):
        makers = [TensorDict, lambda: texts(1), lambda: sample(2)]
        own = makers[rank]().consolidate()
        gathered = own.all_gather()
        own.zero_()
        for td, make in zip(gathered, makers, strict=True):
            assert_same(td, make())


def test_gather_and_stack(ranks):
    @ranks.all
    def _(rank):
        if rank != 1:
            assert texts(rank).gather_and_stack(1) is None
            TensorDict(x=noise(rank, rank + 1)).gather_and_stack(1)
            return
        td = TensorDict(x=(x := torch.zeros(2, 2)), own=torch.ones(2), batch_size=[2])
        assert td.gather_and_stack(1) is td
        assert x.equal(torch.stack([noise(0, 2), noise(2, 2)]))
        assert td["rows"][1][0] == "row 0 of 2"
        assert td["own"].all()
        uneven = lazy_stack([TensorDict(x=torch.zeros(1)), TensorDict(x=torch.zeros(3))])
        assert uneven.gather_and_stack(1)[1]["x"].equal(noise(2, 3))


@pytest.mark.parametrize("early", [False, True])
def test_reduce_changes_only_the_destination(ranks, early):
    @ranks.all
    def _(rank):
        # Lazy stacks meet dense tensordicts.
        for make in (sample, lambda seed: lazily(sample(seed)) if seed else sample(seed)):
            td = make(rank)
            works = td.reduce(1, dist.ReduceOp.PRODUCT, async_op=True, return_premature=early)
            if early:
                wait(works)
            else:
                assert works is None
            assert_same(td, sample(0) * sample(1) * sample(2) if rank == 1 else sample(rank))


def test_shared_memory_is_reduced_once(ranks):
    @ranks.all
    def _(rank):
        large, small = torch.ones(2 * LARGE), torch.ones(2)
        td = TensorDict(a=large[5:], b=large, c=large, d=large[:3], e=small, f=small)
        wait(td.all_reduce(async_op=True))
        assert (td == 3).all()


def test_sparse_leaves_and_dimensions_of_size_one_in_a_reduction(ranks):
    @ranks.all
    def _(rank):
        td = TensorDict(s=torch.eye(3)[rank].to_sparse(), x=torch.ones([1] * rank + [2]))
        td.all_reduce()
        assert td["s"].to_dense().equal(torch.ones(3))
        assert (td["x"] == 3).all()


def test_groups(ranks, tmp_path):
    @ranks.all
    def _(rank):
        group, td = dist.new_group([1, 2]), sample(rank)
        if rank == 0:
            with pytest.warns(UserWarning, match="not in the group"):
                td.all_reduce(group=group)
            with pytest.raises(ValueError, match="not in the group"):
                td.broadcast(1, group=group)
            return
        assert_same(td.broadcast(2, group=group), sample(2))
        assert_same(td.all_gather(group=group)[0], sample(1))
        assert_same(td.scatter(2, [sample(7), sample(8)], group=group), sample(6 + rank))
        rows = (td.unsqueeze(0).clone() if rank == 2 else td).gather_and_stack(2, group)
        assert rows is None if rank == 1 else (rows[0] == sample(1)).all()
        td.reduce(2, group=group)
        td.send(1, group=group) if rank == 2 else td.recv(group=group, group_src=1)
        assert_same(td, sample(1) + sample(2))
        with pytest.raises(RuntimeError, match='rank 2 has the entry "2"'):
            TensorDict({str(rank): torch.ones(1)}).all_reduce(group=group)

    @ranks.two
    def _(rank):
        store = dist.FileStore(str(tmp_path / "store"), 2)
        group = dist.ProcessGroupGloo(store, rank, 2, datetime.timedelta(minutes=3))
        td = sample(rank)
        td.recv(group=group, group_src=0) if rank else td.send(group=group, group_dst=1)
        assert_same(td, sample(0))


def test_pipes_are_awaited():
    class Pipe:
        async def asend(self, td):
            self.held = td

        async def arecv(self, td, device):
            return td.update(self.held.to(device))

    pipe, td = Pipe(), TensorDict()
    asyncio.run(TensorDict(a=torch.ones(1)).asend(pipe))
    assert asyncio.run(td.arecv(pipe, device="meta"))["a"].is_meta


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


class Scaling(nn.Module):
    def __init__(self, *, spare):
        super().__init__()
        self.params = TensorDictParams(
            TensorDict(n={"scale": torch.randn(2)}, count=torch.tensor(0))
        )
        self.body = TensorDictSequential(
            TensorDictModule(nn.Linear(3, 4), ["x"], [("n", "hidden")]),
            TensorDictModule(nn.Linear(4, 2), [("n", "hidden")], ["y"]),
        )
        self.spare = nn.Linear(1, 1) if spare else None

    def forward(self, td):
        td = self.body(td)
        return td.set("y", td["y"] * self.params["n", "scale"])


@pytest.mark.one_route
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("option", [None, "find_unused_parameters", "static_graph"])
def test_distributed_data_parallel(ranks, option, lazy):
    @ranks.all
    def _(rank):
        def batch(seed):
            td = TensorDict(x=noise(seed, 2, 3), batch_size=[2]).update(texts(seed).exclude("x"))
            return lazily(td) if lazy else td

        torch.manual_seed(rank)
        model = Scaling(spare=option is not None)
        parallel = DistributedDataParallel(model, **({option: True} if option else {}))
        torch.manual_seed(0)
        alone = Scaling(spare=option is not None)
        for _ in range(2):
            model.zero_grad()
            alone.zero_grad()
            result = parallel(batch(rank))
            assert type(result) is type(batch(rank))
            assert result.batch_size == (2,)
            assert result["rows"][1] == f"row 1 of {rank}"
            result["y"].sum().backward()
            sum(alone(batch(seed))["y"].sum() / 3 for seed in range(3)).backward()
            for ours, expected in zip(model.parameters(), alone.parameters(), strict=True):
                torch.testing.assert_close(ours.grad, expected.grad, atol=1e-4, rtol=1e-4)


def test_parameters_are_sent_into_a_module(ranks):
    @ranks.two
    def _(rank):
        torch.manual_seed(0)
        expected = Scaling(spare=False)
        model = Scaling(spare=False) if rank else copy.deepcopy(expected)
        pass_on(rank, model.params)
        pass_on(rank, TensorDict.from_module(model.body))
        assert all(map(torch.equal, model.parameters(), expected.parameters()))


@pytest.mark.one_route
def test_compiled_code_breaks_its_graph_and_talks_each_time(ranks):
    @ranks.two
    def _(rank):
        graphs = []

        def backend(graph, inputs):
            graphs.append(graph)
            return graph

        def step(td):
            td["x"] = td["x"] + 1
            td.recv(0) if rank else td.send(1)
            return td["x"] * 2

        given = torch.compile(step, backend=backend)
        made_inside = torch.compile(lambda x: step(TensorDict(x=x)), backend="eager")
        inputs = [torch.tensor(at + 10.0 * rank) for at in range(3)]
        assert [given(TensorDict(x=x)) for x in inputs] == [2, 4, 6]
        assert len(graphs) == 2
        assert [made_inside(x) for x in inputs] == [2, 4, 6]
        with pytest.raises(torch._dynamo.exc.Unsupported):
            torch.compile(lambda td: td.all_reduce(), backend="eager", fullgraph=True)(sample(0))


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
def test_a_dead_rank_is_an_error_and_the_others_end_cleanly(ranks):
    def survive(rank):
        td = sample(rank)
        works = td.irecv(2, return_premature=True) if rank < 2 else []
        if rank == 2:
            for other in range(2):
                dist.recv(torch.zeros(1), other)
            os.kill(os.getpid(), signal.SIGKILL)
        dist.send(torch.zeros(1), 2)
        with pytest.raises(RuntimeError, match="irecv: the exchange with rank 2 failed"):
            works[0].wait()
        with pytest.raises(RuntimeError, match="rank 2"):
            works[0].is_completed()
        with pytest.raises(RuntimeError, match="send: the exchange with rank 2 failed"):
            td.send(2)
        assert_same(td, sample(rank))
        pass_on(rank, td)
        assert_same(td, sample(0))
        td.irecv(1 - rank, return_premature=True)  # which nothing ever answers

    ranks.all(survive, dying=[2])
    assert ranks.close() == [0, 0, -signal.SIGKILL]
