import pytest
import torch

from support.processes import run_code
from tensorgrove import LazyStackedTensorDict, TensorClass, TensorDict, UnbatchedTensor, lazy_stack


def sample():
    x = torch.arange(24.0).view(2, 3, 4)
    return TensorDict(x=x, n={"y": x[..., 0]}, batch_size=[2, 3])


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("dim", "out_dim"), [(0, 0), (1, 0), (-1, 1), (0, -1)])
def test_a_batch_dimension_is_mapped(lazy, dim, out_dim):
    td = sample()

    def row_sums(row):
        assert row.ndim == 1
        return row.set("sum", row["x"].sum(-1) + row["n", "y"])

    source = lazy_stack(td.unbind(0)) if lazy else td
    result = torch.vmap(row_sums, dim, out_dim)(source)
    assert (result == torch.stack([row_sums(row) for row in td.unbind(dim)], out_dim)).all()
    assert "sum" not in source


def test_maps_nest_and_mix_with_tensors():
    td = sample()
    inner = torch.vmap(lambda row, scale: row["x"] * scale, (0, None))
    assert torch.vmap(inner)(td, torch.tensor([1.0, 2.0]))[1].equal(td["x"][1] * 2)


def test_chunks():
    td = sample()
    assert (torch.vmap(lambda row: row + 1, 1, chunk_size=2)(td) == td.transpose(0, 1) + 1).all()


def test_a_tensorclass_keeps_its_class():
    class Point(TensorClass):
        x: torch.Tensor

    result = torch.vmap(lambda point: point * 2)(Point(torch.ones(3), batch_size=[3]))
    assert (type(result), result.batch_size, result.x.tolist()) == (Point, (3,), [2, 2, 2])


def test_only_batch_dimensions_can_be_mapped():
    with pytest.raises(ValueError, match="in_dim"):
        torch.vmap(lambda row: row, 2)(sample())


def test_a_missing_batch_dimension_is_taken_from_the_leaves():
    td = TensorDict(x=torch.ones(2, 3))
    assert torch.vmap(lambda row: row["x"].sum(), 1)(td).tolist() == [2, 2, 2]
    assert td.batch_size == ()


def test_chunks_join_along_a_batch_dimension():
    td = sample().set("note", "kept")
    assert (torch.vmap(lambda row: row, 1, -1, chunk_size=2)(td) == td).all()


@pytest.mark.parametrize("stack_dim", [0, 1])
@pytest.mark.parametrize(("dim", "out_dim"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_lazy_stack_stays_lazy(stack_dim, dim, out_dim):
    td = sample()
    result = torch.vmap(lambda row: row, dim, out_dim)(td.to_lazystack(stack_dim))
    assert isinstance(result, LazyStackedTensorDict)
    assert (result == td.movedim(dim, out_dim)).all()


def test_the_members_of_a_lazy_stack_may_differ():
    members = [TensorDict(x=torch.ones(4, width), batch_size=[4]) for width in (2, 3)]
    result = torch.vmap(lambda row: row.apply(lambda x: x * 2), 1, 1)(lazy_stack(members))
    assert [member["x"].sum() for member in result] == [16, 24]


def test_locks_names_and_unbatched_tensors_pass_through():
    td = sample().set("table", UnbatchedTensor(torch.ones(7))).refine_names("a", "b").lock_()
    result, table = torch.vmap(lambda row: (row, row["table"]))(td)
    assert (result.is_locked, result.names) == (True, [None, "b"])
    assert (table.shape, table.batch_size) == ((7,), (2, 3))
    with pytest.raises(RuntimeError, match="locked"):
        torch.vmap(lambda row: row.set("z", row["x"]))(td)


def test_bad_dimensions():
    with pytest.raises(IndexError, match="out_dim 2"):
        torch.vmap(lambda row: row, 0, 2)(sample())
    with pytest.raises(ValueError, match="same size"):
        torch.vmap(lambda row, other: row)(sample(), torch.ones(5))


def test_gradients_of_each_row():
    td = sample()
    gradients = torch.vmap(torch.func.grad(lambda row: row["x"].square().sum()))(td)
    assert (gradients.batch_size, gradients["x"].equal(td["x"] * 2)) == ((2, 3), True)
    jacobian = torch.func.jacrev(lambda td: td["n", "y"] * 3)(td[0])
    assert jacobian["n", "y"].equal(torch.eye(3) * 3)


@pytest.mark.one_route
def test_a_map_compiles_whole():
    td = sample().refine_names("a", "b").lock_()
    mapped = torch.vmap(lambda row: row.copy().set("sum", row["x"].sum(-1)), 1, -1)
    result = torch.compile(mapped, fullgraph=True, backend="aot_eager")(td)
    assert (result == mapped(td)).all()
    assert (result.batch_size, result.names) == ((2, 3), ["a", None])


MOVED_HOOKS = """
import torch, torch._functorch.vmap as private
original = private._unwrap_batched
private._unwrap_batched = lambda *arguments: original(*arguments)
from tensorgrove import TensorDict
print(torch.vmap(torch.sum)(torch.ones(2, 3)).tolist())
torch.vmap(lambda row: row)(TensorDict(x=torch.ones(2), batch_size=[2]))
"""


@pytest.mark.one_route
def test_a_torch_whose_hooks_have_moved_loses_only_this():
    run = run_code(MOVED_HOOKS, check=False)
    assert run.stdout == "[3.0, 3.0]\n"
    assert "vmap over a tensordict does not work on torch" in run.stderr


@pytest.mark.parametrize("in_dims", [0, 1, (0, None), (None, 1), (1, 0), (-1, -2)])
@pytest.mark.parametrize("out_dims", [0, -1])
def test_flat_arguments_are_mapped_as_nested_ones_are(in_dims, out_dims):
    td, tensor = TensorDict(a=torch.randn(3, 3, 2), batch_size=[3, 3]), torch.randn(3, 3)

    def scaled(td, tensor):
        return td * tensor.sum()

    flat = torch.vmap(scaled, in_dims, out_dims)(td, tensor)
    (nested,) = torch.vmap(lambda pair: [scaled(*pair)], (in_dims,), out_dims)((td, tensor))
    assert flat.batch_size == nested.batch_size
    assert torch.equal(flat["a"], nested["a"])
