"""Modules on several ranks: DistributedDataParallel, sharded parameters and torch.compile."""

import copy

import pytest
import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

from support.kinds import KINDS, lazily
from support.transfers import assert_same, assert_texts, noise, pass_on, sample, texts
from tensorgrove import TensorDict
from tensorgrove.nn import TensorDictModule, TensorDictParams, TensorDictSequential

pytestmark = pytest.mark.one_route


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


def test_sharded_leaves_are_saved_whole_and_not_sent(ranks, tmp_path):
    @ranks.all
    def _(rank):
        whole = texts(0).set("large", noise(0, 2, 7))
        sharded = distribute_tensor(whole["large"], init_device_mesh("cpu", (3,)), [Shard(1)])
        td = whole.copy().set("large", nn.Parameter(sharded))
        assert_same(td.memmap(), whole)
        td.save(tmp_path / str(rank))
        loaded = TensorDict.load_memmap(tmp_path / str(rank))
        assert_same(loaded, whole)
        assert_texts(loaded.exclude("large"), 0)
        with pytest.raises(TypeError, match='entry "large" is not a plain tensor'):
            td.all_reduce()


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
            return torch.mul(td["x"], 2)  # Dynamo skips code that shows no sign of torch

        given = torch.compile(step, backend=backend)
        made_inside = torch.compile(lambda x: step(TensorDict(x=x)), backend="eager")
        inputs = [torch.tensor(at + 10.0 * rank) for at in range(3)]
        assert [given(TensorDict(x=x)) for x in inputs] == [2, 4, 6]
        assert len(graphs) == 2
        assert [made_inside(x) for x in inputs] == [2, 4, 6]
        for call in (lambda td: td.all_reduce(), lambda _: TensorDict.from_remote_init(0)):
            with pytest.raises(torch._dynamo.exc.Unsupported, match="talks to other processes"):
                torch.compile(call, backend="eager", fullgraph=True)(sample(0))

    @ranks.all
    def _(rank):
        @torch.compile(backend="eager")
        def total(td):
            doubled = td * 2
            doubled.all_reduce()
            return doubled.broadcast(0)

        for kind in ("nested", "lazy", "tensorclass"):
            whole = KINDS[kind](2 * (sample(0) + sample(1) + sample(2)))
            assert_same(total(KINDS[kind](sample(rank))), whole)
