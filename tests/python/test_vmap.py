import pytest
import torch

from tensorgrove import TensorClass, TensorDict, lazy_stack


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
