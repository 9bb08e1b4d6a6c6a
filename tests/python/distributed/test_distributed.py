"""Containers between real gloo ranks. A function under `@ranks.two` or `@ranks.all` runs there."""

import asyncio
import datetime

import pytest
import torch
import torch.distributed as dist
from torch import nn

from support.kinds import KINDS, Record, lazily
from support.ranks import Doubling
from support.transfers import (
    LARGE,
    assert_same,
    assert_texts,
    flat,
    jagged,
    noise,
    pass_on,
    sample,
    texts,
    wait,
)
from tensorgrove import (
    _C,
    TensorDict,
    UnbatchedTensor,
    is_tensorclass,
    lazy_stack,
)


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
        _C.Buckets("send", td).pack("cpu"),
        _C.Buckets("recv", td).allocate("cpu", []),
        _C.Buckets("all_reduce", td, True).pack_for_reduction("SUM", None, True),
    ):
        _, *large = (message.data_ptr() for message in messages)
        assert large == [td["one"].data_ptr(), td["two"].data_ptr()]
    buckets = _C.Buckets("all_reduce", td.exclude("one", "two"), True).pack_for_reduction(
        "SUM", 999, True
    )
    assert max(bucket.nbytes for bucket in buckets) <= 999
    assert len(buckets) < 30


def test_long_transfers_cross_each_other(ranks):
    @ranks.two
    def _(rank):
        def make(seed):
            return TensorDict(a=noise(seed, 9 * LARGE), b=noise(seed, LARGE), c=noise(seed))

        other, td = 1 - rank, make(5)
        for seed in (0, 2):
            works = make(seed + rank).isend(other, return_early=True)
            td.recv(other)
            wait(works)
            assert_same(td, make(seed + other))

    @ranks.all
    def _(rank):
        rows = [TensorDict(a=noise(seed, 9 * LARGE)) for seed in range(3)]
        assert_same(TensorDict().scatter(1, rows), rows[rank])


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
        td.reduce(1)
        assert td["s"].to_dense().equal(torch.full([3], 3.0 if rank == 1 else 1.0))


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
